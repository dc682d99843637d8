"""A bundle's id and its stem's id, from the JSON of its stored manifest.

Cases, messages and installed devices hold these ids, so no id may ever change. Nothing here reads
a model class, whose fields and defaults are free to change. Spacing, the order of keys and the
spelling of a number (`1`, `1.0`) do not count, as editors and tools change them.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

type Json = Mapping[str, Any]

# What a manifest of format 1 means by leaving a key out.
_TOP_DEFAULTS = {"purpose": "general"}
_PREPROCESSING_DEFAULTS = {
    "version": 1,
    "finder_side": 96,
    "side": 224,
    "margin": 0.13,
    "percentiles": [1, 99],
}
# The kind of every number in format 1, which may also be typed in quotes.
_TOP_NUMBERS = {"format": int, "feature_shape": int, "thresholds": float, "head_thresholds": float}
_PREPROCESSING_NUMBERS = {
    "version": int,
    "finder_side": int,
    "side": int,
    "margin": float,
    "percentiles": float,
}
STEM_FILES = ("lungs.tflite", "stem.tflite", "tables.npy")
HEAD_FILES = ("head.tflite", "head-stacker.tflite")


def bundle_id(stored: Json) -> str:
    if _as(int, stored["format"]) == 1:
        fields = _TOP_DEFAULTS | _typed(stored, _TOP_NUMBERS)
        fields["preprocessing"] = _preprocessing(stored)
    else:
        fields = json.loads(json.dumps(stored), parse_int=float)
    return digest(fields).hex()[:12]


def stem_id(stored: Json) -> bytes:
    """The same in every format, so that a new format can serve the devices of an old one."""
    return digest([_preprocessing(stored), *(stored["sha256"][name] for name in STEM_FILES)])[:8]


def head_id(stored: Json) -> str:
    """Names everything that the head's scores depend on."""
    return digest([stem_id(stored).hex(), *map(stored["sha256"].get, HEAD_FILES)]).hex()[:12]


def digest(value: object) -> bytes:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()


def _preprocessing(stored: Json) -> dict[str, Any]:
    return _PREPROCESSING_DEFAULTS | _typed(stored["preprocessing"], _PREPROCESSING_NUMBERS)


def _typed(fields: Json, kinds: Mapping[str, type]) -> dict[str, Any]:
    return {key: _as(kinds[key], each) if key in kinds else each for key, each in fields.items()}


def _as(kind: type, numbers: Any) -> Any:
    if isinstance(numbers, dict):
        return {key: _as(kind, each) for key, each in numbers.items()}
    if isinstance(numbers, list):
        return [_as(kind, each) for each in numbers]
    return kind(float(numbers))

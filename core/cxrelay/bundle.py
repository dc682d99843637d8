"""A bundle: the folder of models, tables and thresholds that one training run makes."""

import hashlib
import json
from collections.abc import Mapping
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from cxrelay.codec import Codec
from cxrelay.errors import CxrelayError
from cxrelay.files import write_durably
from cxrelay.framing import Preprocessing

FORMAT = 1
DEFAULT_BUNDLE = Path(__file__).parent / "bundles" / "default"

MANIFEST = "manifest.json"
LUNG_FINDER = "lungs.tflite"
GATE = "gate.tflite"
LETTERING_FINDER = "lettering.tflite"
STEM = "stem.tflite"
FLOAT_STEM = "stem.weights.h5"
TABLES = "tables.npy"
STACKER = "stacker.tflite"
HEAD = "head.tflite"
HEAD_STACKER = "head-stacker.tflite"
FAMILIAR = "familiar.npy"
MODEL_CARD = "MODEL_CARD.md"


def member_file(name: str) -> str:
    return f"members/{name}.tflite"


class Thresholds(BaseModel):
    """A score at or over its threshold counts."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    abnormality: float
    findings: dict[str, float]


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format: int = FORMAT
    labels: dict[str, str]  # each label and its name on screens, in the models' order
    normal: str  # the one label that is not a finding
    preprocessing: Preprocessing
    feature_shape: tuple[int, int, int]
    members: tuple[str, ...]
    thresholds: Thresholds
    head_thresholds: Thresholds
    sha256: dict[str, str]


class Bundle:
    def __init__(self, folder: Path = DEFAULT_BUNDLE) -> None:
        self.folder = folder
        try:
            fields = json.loads((folder / MANIFEST).read_bytes())
            if fields["format"] > FORMAT:
                raise CxrelayError(f"The bundle in {folder} needs a newer cxrelay.")
            self.manifest = Manifest.model_validate(fields)
        except OSError as error:
            raise CxrelayError(
                f"{folder} is not a bundle: {MANIFEST}: {error.strerror}."
            ) from error
        except (ValueError, KeyError, TypeError) as error:
            raise CxrelayError(
                f"{folder / MANIFEST} is not a bundle's manifest: {error}"
            ) from error

    @cached_property
    def id(self) -> str:
        """Names everything that a diagnosis depends on."""
        return _digest(self.manifest.model_dump()).hex()[:12]

    @cached_property
    def stem_id(self) -> bytes:
        """Names everything that a message depends on. New members leave it as it is."""
        hashes = [self.manifest.sha256[name] for name in (LUNG_FINDER, STEM, TABLES)]
        return _digest([self.manifest.preprocessing.model_dump(), *hashes])[:8]

    @cached_property
    def codec(self) -> Codec:
        return Codec(np.load(BytesIO(self.read(TABLES))), self.manifest.feature_shape)

    def read(self, name: str) -> bytes:
        path = self.folder / name
        try:
            content = path.read_bytes()
        except OSError as error:
            raise CxrelayError(f"The bundle's {path} cannot be read: {error.strerror}.") from error
        if hashlib.sha256(content).hexdigest() != self.manifest.sha256.get(name):
            raise CxrelayError(
                f"{path} differs from its hash in {MANIFEST}. Copy the bundle again."
            )
        return content


def write_bundle(folder: Path, files: Mapping[str, bytes], **fields: Any) -> Bundle:
    """The manifest goes last, so a half-written bundle never passes its hashes."""
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    manifest = Manifest(sha256=hashes, **fields)
    for name, content in files.items():
        write_durably(folder / name, content)
    write_durably(folder / MANIFEST, manifest.model_dump_json(indent=2).encode() + b"\n")
    return Bundle(folder)


def _digest(value: object) -> bytes:
    return hashlib.sha256(json.dumps(value).encode()).digest()

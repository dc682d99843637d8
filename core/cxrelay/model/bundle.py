"""A bundle: the folder of models, tables and thresholds that one training run makes."""

import hashlib
import json
from collections.abc import Mapping
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from cxrelay.errors import CxrelayError
from cxrelay.model import bundle_ids
from cxrelay.model.codec import Codec
from cxrelay.model.manifest import Manifest
from cxrelay.model.profile import Profile
from cxrelay.runtime.files import exists, write_durably

DEFAULT_BUNDLE = Path(__file__).parents[1] / "bundles" / "default"

MANIFEST = "manifest.json"
RUN_MANIFEST = "run.json"  # marks a research run, which reads whole images and has no stem
LUNG_FINDER = "lungs.tflite"
VIEW_CHECK = "gate.tflite"
STEM = "stem.tflite"
FLOAT_STEM = "stem.weights.h5"
TABLES = "tables.npy"
STACKER = "stacker.tflite"
HEAD = "head.tflite"
HEAD_STACKER = "head-stacker.tflite"
OOD_REFERENCE = "familiar.npy"
PROFILE = "profile.json"
MODEL_CARD = "MODEL_CARD.md"
ON_DEVICES = (VIEW_CHECK, LUNG_FINDER, STEM, TABLES, HEAD, HEAD_STACKER, OOD_REFERENCE, PROFILE)


def member_file(name: str) -> str:
    return f"members/{name}.tflite"


class Bundle:
    def __init__(self, folder: Path = DEFAULT_BUNDLE) -> None:
        self.folder = folder
        if exists(folder / RUN_MANIFEST):
            raise CxrelayError(
                f"{folder} is a research run, which reads whole images, so the relay cannot serve "
                "it. An X-ray recipe writes a bundle when it is trained with --on-stem."
            )
        self.stored_manifest = _stored_manifest(folder / MANIFEST, "bundle")
        self.manifest = _parsed(self.stored_manifest, folder / MANIFEST, Manifest, "bundle")

    @cached_property
    def id(self) -> str:
        """Names everything that a diagnosis depends on."""
        return bundle_ids.bundle_id(json.loads(self.stored_manifest))

    @cached_property
    def stem_id(self) -> bytes:
        """Names everything that a message depends on. New members leave it as it is."""
        return bundle_ids.stem_id(json.loads(self.stored_manifest))

    @cached_property
    def profile(self) -> Profile | None:
        """The site's profile that it carries. One that is approved for the site replaces it."""
        if PROFILE not in self.manifest.sha256:
            return None
        return _parsed(self.read(PROFILE), self.folder / PROFILE, Profile, "profile")

    @property
    def starting_profile(self) -> Profile:
        """The one that it carries, or else one that changes nothing."""
        return self.profile or Profile.neutral(json.loads(self.stored_manifest))

    @cached_property
    def rules(self) -> Manifest:
        """The manifest, under the profile that it carries."""
        return self.starting_profile.over(self.manifest)

    @cached_property
    def codec(self) -> Codec:
        return Codec(np.load(BytesIO(self.read(TABLES))), self.manifest.feature_shape)

    def read(self, name: str) -> bytes:
        return read_part(self.folder, name, self.manifest.sha256)


def bundle_folder(named: Path) -> Path:
    """As a user names a bundle: by its folder, or the shipped one by the word `default`."""
    return DEFAULT_BUNDLE if named == Path("default") and not exists(named) else named


def read_manifest[Fields: BaseModel](path: Path, model: type[Fields], kind: str) -> Fields:
    return _parsed(_stored_manifest(path, kind), path, model, kind)


def _stored_manifest(path: Path, kind: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise CxrelayError(
            f"{path.parent} is not a {kind}: {path.name}: {error.strerror}."
        ) from error


def _parsed[Fields: BaseModel](stored: bytes, path: Path, model: type[Fields], kind: str) -> Fields:
    try:
        fields = json.loads(stored)
        if int(fields["format"]) > model.model_fields["format"].default:
            raise CxrelayError(f"The {kind} in {path.parent} needs a newer cxrelay.")
        return model.model_validate_json(json.dumps(fields))
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"])) or path.name
        cause = fault["msg"].removeprefix("Value error, ")
        raise CxrelayError(f"In {path}, `{where}`: {cause}.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise CxrelayError(f"{path} is not a {kind}'s manifest: {error}") from error


def read_part(folder: Path, name: str, hashes: Mapping[str, str]) -> bytes:
    path = folder / name
    try:
        content = path.read_bytes()
    except OSError as error:
        raise CxrelayError(f"{path} cannot be read: {error.strerror}.") from error
    if hashlib.sha256(content).hexdigest() != hashes.get(name):
        raise CxrelayError(f"{path} differs from its hash in the manifest. Copy {folder} again.")
    return content


def write_parts(
    path: Path, model: type[BaseModel], files: Mapping[str, bytes], **fields: Any
) -> None:
    """The manifest, at `path`, goes last, so a half-written folder never passes its hashes."""
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    manifest = model(sha256=hashes, **fields)
    for name, content in files.items():
        write_durably(path.parent / name, content)
    write_durably(path, manifest.model_dump_json(indent=2).encode() + b"\n")


def write_bundle(folder: Path, files: Mapping[str, bytes], **fields: Any) -> Bundle:
    write_parts(folder / MANIFEST, Manifest, files, **fields)
    return Bundle(folder)

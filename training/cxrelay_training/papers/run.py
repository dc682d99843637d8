"""A research run: the folder that a paper's recipe writes, and how it scores an image.

It reads whole images, so no device can feed it. Scoring needs no TensorFlow.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from cxrelay.errors import RefusedError
from cxrelay.imaging.reading import read_film
from cxrelay.model.bundle import (
    RUN_MANIFEST,
    member_file,
    read_manifest,
    read_part,
    write_parts,
)
from cxrelay.model.bundle_ids import digest
from cxrelay.model.manifest import Names, Outputs
from cxrelay.model.scoring import Prediction
from cxrelay.result import Result
from cxrelay.runtime.files import exists
from cxrelay.runtime.litert import Model
from cxrelay_training.papers.pictures import member_input, whole_picture
from cxrelay_training.recipe import Ensemble, Table, Textures

FORMAT = 1
BACKBONE = "backbone.tflite"

Floats = NDArray[np.float32]


def combiner_file(name: str) -> str:
    return f"combiners/{name.replace(' ', '-')}.tflite"


class Trained(NamedTuple):
    """A recipe's members, by name."""

    origins: dict[str, str]  # the weights that each started from
    members: dict[str, bytes]
    logits: dict[str, Floats]  # for films that they did not train on
    truth: NDArray[np.int32]
    backbone: bytes | None = None  # what makes a slice's CNN features


class Manifest(Table):
    format: int = FORMAT
    name: str
    recipe: Ensemble | Textures = Field(discriminator="kind")
    labels: Names
    normal: str | None
    members: dict[str, str]  # each member, and the weights that it started from
    committees: dict[str, tuple[str, ...]]  # each combiner's members; the first decides
    sha256: dict[str, str]


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = read_manifest(folder / RUN_MANIFEST, Manifest, "research run")
        self.id = digest(self.manifest.model_dump()).hex()[:12]

    def model(self, name: str) -> Model:
        return Model(read_part(self.folder, name, self.manifest.sha256))


def is_run(folder: Path) -> bool:
    return exists(folder / RUN_MANIFEST)


def write_run(folder: Path, files: Mapping[str, bytes], **fields: Any) -> Run:
    write_parts(folder / RUN_MANIFEST, Manifest, files, **fields)
    return Run(folder)


class Inputs(NamedTuple):
    picture: NDArray[np.uint8]
    given: dict[str, Floats]  # to each member
    lungs: NDArray[np.bool_] | None = None  # of a CT slice


@dataclass(frozen=True)
class Scored:
    result: Result
    # Each combiner's, the deciding one first, and then each member's. A refused image has none.
    predictions: dict[str, Prediction] = field(default_factory=dict)
    maps: dict[str, Floats] = field(default_factory=dict)  # each member's, a grid for each label


class RunScorer:
    """Use it from one thread at a time."""

    def __init__(self, run: Run) -> None:
        self._run, manifest = run, run.manifest
        self._members = {name: run.model(member_file(name)) for name in manifest.members}
        self._combiners = {name: run.model(combiner_file(name)) for name in manifest.committees}
        self._backbone = run.model(BACKBONE) if BACKBONE in manifest.sha256 else None

    def __call__(self, file: Path) -> Scored:
        manifest = self._run.manifest
        try:
            given = self.read(file).given
        except RefusedError as refusal:
            return Scored(Result.refusal(str(refusal)))
        maps = {name: member(given[name]) for name, member in self._members.items()}
        logits = {name: each.mean(axis=(0, 1)) for name, each in maps.items()}
        probabilities = {
            name: combiner(np.stack([logits[member] for member in manifest.committees[name]]))
            for name, combiner in self._combiners.items()
        }
        probabilities |= {
            name: np.exp(own - np.logaddexp.reduce(own)) for name, own in logits.items()
        }
        findings = np.array([label != manifest.normal for label in manifest.labels])
        outputs = Outputs(list(manifest.labels), manifest.normal, [])
        predictions = {
            name: Prediction.of(outputs, np.append(each, each @ findings))
            for name, each in probabilities.items()
        }
        return Scored(self._result(next(iter(predictions.values()))), predictions, maps)

    def read(self, file: Path) -> Inputs:
        recipe = self._run.manifest.recipe
        if isinstance(recipe, Ensemble):
            picture, _ = whole_picture(read_film(file), recipe.side)
            return Inputs(picture, dict.fromkeys(self._members, member_input(picture, recipe)))
        from cxrelay_training.papers import slices  # only CT needs scikit-image

        assert self._backbone
        picture, lungs = slices.frame_slice(read_film(file, ct=True))
        return Inputs(picture, slices.describe(picture, lungs, self._backbone), lungs)

    def _result(self, prediction: Prediction) -> Result:
        """The likeliest label, with no threshold and no review."""
        manifest, probabilities = self._run.manifest, prediction.probabilities
        label = max(probabilities, key=probabilities.__getitem__)
        return Result(
            case=None,
            status="ok",
            headline=f"Research only: most like {manifest.labels[label]}",
            label=label,
            probabilities=probabilities,
            abnormality=prediction.abnormality if manifest.normal else None,
            flagged=(label,) if manifest.normal not in (label, None) else (),
            bundle=self._run.id,
        )

"""A site's profile: corrections of one bundle's scores, thresholds, and the findings it names."""

import json
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict

from cxrelay.model.bundle_ids import Json, bundle_id, digest, head_id
from cxrelay.model.manifest import Manifest, Thresholds

ABNORMALITY = "abnormality"  # beside the findings' keys, wherever scores go by name
SUREST = 1 - 1e-6  # scores are kept to six places

type Floats = NDArray[np.float64]


class Correction(BaseModel):
    """A new logit: linear in the old one, in that of abnormality, and in the pooled features."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", ser_json_bytes="base64", val_json_bytes="base64"
    )

    bias: float
    own: float
    abnormality: float
    step: float  # of the weights
    weights: bytes  # int8, one for each pooled feature

    def __call__(self, score: ArrayLike, abnormality: ArrayLike, features: Floats) -> Floats:
        of_scores = self.own * logit(score) + self.abnormality * logit(abnormality)
        of_features = self.step * (features @ np.frombuffer(self.weights, np.int8))
        return sigmoid(self.bias + of_scores + of_features).round(6)


class Adjustment(BaseModel):
    """What a profile changes for the ensemble, or for the head."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    thresholds: Thresholds
    corrections: dict[str, Correction] = {}  # by score

    def corrected(self, scores: Mapping[str, ArrayLike], features: Floats) -> dict[str, Floats]:
        """Only the scores that change, for one film or for many."""
        return {
            name: correct(scores[name], scores[ABNORMALITY], features)
            for name, correct in self.corrections.items()
        }


class Profile(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = 1
    id: str  # stored, so that no later change to this class changes it
    bundle: str  # the one that it was fitted on
    head_id: str  # a device may apply it to any bundle with this head
    named: tuple[str, ...]
    ensemble: Adjustment
    head: Adjustment

    @classmethod
    def neutral(cls, stored_manifest: Json) -> Self:
        """It has no id, and leaves the bundle as it is."""
        manifest = Manifest.model_validate(stored_manifest)
        return cls(
            id="",
            bundle=bundle_id(stored_manifest),
            head_id=head_id(stored_manifest),
            named=manifest.named,
            ensemble=Adjustment(thresholds=manifest.thresholds),
            head=Adjustment(thresholds=manifest.head_thresholds),
        )

    def changed(self, **fields: Any) -> Self:
        """A new profile, with an id of its own."""
        new = self.model_copy(update=fields)
        content = json.loads(new.model_dump_json(exclude={"id"}))
        return new.model_copy(update={"id": digest(content).hex()[:12]})

    def over(self, manifest: Manifest) -> Manifest:
        """The manifest, with this profile's thresholds and names."""
        limits = {"thresholds": self.ensemble.thresholds, "head_thresholds": self.head.thresholds}
        return manifest.model_copy(update=limits | {"named": self.named})

    def pack(self) -> bytes:
        return self.model_dump_json().encode()


def pooled(features: NDArray[np.int8]) -> Floats:
    """One film's features as a correction reads them: the sums of cells of 2 x 2, in a row."""
    sums = features.astype(float)
    for axis in (0, 1):
        sums = np.add.reduceat(sums, range(0, features.shape[axis], 2), axis)
    return sums.ravel()


def logit(score: ArrayLike) -> Floats:
    limited = np.clip(score, 1 - SUREST, SUREST)
    return np.asarray(np.log(limited / (1 - limited)))


def sigmoid[Float: np.floating](logits: NDArray[Float]) -> NDArray[Float]:
    return np.asarray((1 + np.tanh(logits / 2)) / 2)

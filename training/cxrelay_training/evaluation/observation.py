"""What is measured on each film."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from cxrelay.imaging.framing import Frame
from cxrelay.imaging.heat_map import smoothed
from cxrelay.model.decision import decide
from cxrelay.model.manifest import Manifest
from cxrelay.model.scoring import Prediction, Scores
from cxrelay.result import Result
from cxrelay_training.data.dataset import Example, Lesion


class Hit(NamedTuple):
    """Whether a heat map's peak lies in a region, and how often a blind guess would."""

    inside: bool
    by_chance: float


@dataclass(frozen=True)
class Reading:
    """What only the relay can measure."""

    ensemble: Scores
    head: Scores
    lungs_blanked: Prediction
    under_15: bool
    payload_bytes: int
    peak_in_lungs: Hit
    peak_in_lesion: Hit | None  # None where the film has no boxes


@dataclass(frozen=True)
class Observation:
    example: Example
    result: Result
    # The whole model's, then each part's own, such as a member's. A refused film has none.
    predictions: dict[str, Prediction] = field(default_factory=dict)
    reading: Reading | None = None

    @classmethod
    def relayed(cls, example: Example, reading: Reading, manifest: Manifest) -> Self:
        scores = reading.ensemble
        result = decide(scores, manifest.thresholds, manifest, under_15=reading.under_15)
        predictions = {"ensemble": scores.stacked, **scores.members, "head": reading.head.stacked}
        return cls(example, result, predictions, reading)

    @property
    def prediction(self) -> Prediction:
        return next(iter(self.predictions.values()))


class Look(NamedTuple):
    """What a model saw of one film, for a report's pictures."""

    picture: NDArray[np.uint8]
    heat_map: list[list[float]]
    maps: dict[str, NDArray[np.float32]]  # each member's, with a grid for each label


def activation_map(maps: NDArray[np.float32], label: int) -> list[list[float]]:
    """Where a member finds more of this label than of the others, from 0 to 1."""
    lead = maps[..., label] - maps.mean(axis=-1)
    return list(((lead - lead.min()) / max(np.ptp(lead), 1e-6)).tolist())


def lung_mask(frame: Frame) -> NDArray[np.bool_]:
    return np.asarray(Image.fromarray(frame.lungs).resize(frame.pixels.shape)) > 0.5


def lesion_mask(frame: Frame, lesions: tuple[Lesion, ...]) -> NDArray[np.bool_]:
    y, x = (np.indices(frame.pixels.shape, sparse=True)[axis] + 0.5 for axis in (0, 1))
    mask = np.zeros(frame.pixels.shape, bool)
    for lesion in lesions:
        left, top, right, bottom = np.multiply(lesion.box.seen_from(frame.box), len(mask))
        mask |= (left <= x) & (x <= right) & (top <= y) & (y <= bottom)
    return mask


def peak_hit(scores: Scores, region: NDArray[np.bool_]) -> Hit:
    peak = smoothed(scores.heat_map, len(region)).argmax()
    return Hit(bool(region.flat[peak]), float(region.mean()))


def without_lungs(frame: Frame) -> NDArray[np.uint8]:
    """The lungs, and a rim around them, in one flat grey."""
    cover = Image.fromarray(frame.lungs > 0.3).convert("L").filter(ImageFilter.MaxFilter(3))
    covered = np.asarray(cover.resize(frame.pixels.shape)) > 127
    return np.where(covered, np.uint8(frame.pixels.mean()), frame.pixels)

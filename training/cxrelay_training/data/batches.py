"""The batches that teach disease, drawn so that a film's source says little of its label."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from cxrelay.imaging.framing import Preprocessing
from cxrelay_training.data.augment import augment
from cxrelay_training.data.frames import Frames, split_mask
from cxrelay_training.data.lesion_pasting import LesionPaster, Sample
from cxrelay_training.loop import Batch

PASTED_SHARE = 0.3  # of the films that can take a lesion, or lose one
MAX_SOURCE_ODDS = 2.5  # a source with one label would otherwise teach nothing
MASK_STEP = 4  # a batch's masks are this much coarser, and still finer than any map


def sampling_weights(strata: Sequence[Hashable]) -> NDArray[np.float64]:
    """Films of a small stratum, such as a rare pair of source and label, are drawn more often."""
    sizes = Counter(strata)
    weights = np.array([max(sizes[stratum], 50) ** -0.4 for stratum in strata])
    return np.asarray(weights / weights.sum())


class Batches:
    def __init__(self, frames: Frames, normal: int, settings: Preprocessing) -> None:
        self._frames = frames
        self._normal = normal
        self._settings = settings
        self._paste = LesionPaster(frames, normal)
        present = frames.findings == 1
        rarest = np.where(present, present.sum(axis=0), len(frames)).min(axis=1)
        strata = list(zip(frames.sources, frames.labels, rarest, strict=True))
        self._weights = sampling_weights(strata)
        self._source_odds = self._log_odds_by_source()

    def steps(self, epochs: float, size: int) -> int:
        return max(1, round(epochs * len(self._frames) / size))

    def drawing(self, size: int) -> Callable[[Generator], Batch]:
        return partial(self.draw, size=size)

    def draw(self, rng: Generator, size: int) -> Batch:
        """Frames as bytes, and the fields of their `Truth`."""
        films = rng.choice(len(self._frames), size, p=self._weights)
        samples, odds = zip(*(self._sample(film, rng) for film in films), strict=True)
        pixels, lesions, labels, findings = map(np.stack, zip(*samples, strict=True))
        stated = np.column_stack([findings, labels != self._normal])
        masks = split_mask(lesions, findings.shape[1])
        boxed = masks.any(axis=(1, 2))
        boxed[:, -1] &= (boxed | (stated != 1)).all(axis=1)
        side = lesions.shape[1] // MASK_STEP
        blocks = masks.reshape(size, side, MASK_STEP, side, MASK_STEP, -1)
        return (
            pixels[..., None],
            labels.astype(np.int32),
            (stated == 1).astype(np.float32),
            (stated >= 0).astype(np.float32),
            blocks.mean(axis=(2, 4), dtype=np.float32),
            (boxed | (stated == 0)).astype(np.float32),
            np.array(odds, np.float32),
        )

    def _sample(self, film: int, rng: Generator) -> tuple[Sample, NDArray[np.float64]]:
        sample, odds = Sample.of(self._frames, film), self._source_odds[film]
        if self._paste.can_host(film) and rng.random() < PASTED_SHARE:
            sample, odds = self._paste(film, rng), np.zeros_like(odds)
        pixels, lesions = augment(sample.pixels, sample.lesions, rng, self._settings)
        return sample._replace(pixels=pixels, lesions=lesions), odds

    def _log_odds_by_source(self) -> NDArray[np.float64]:
        """For each film and output: how much likelier it is at that source than over all."""
        stated = self._frames.with_abnormality(self._normal)
        names, source = np.unique(self._frames.sources, return_inverse=True)
        drawn = np.eye(len(names))[source].T * self._weights
        present, absent = (drawn @ (stated == value) + 1e-9 for value in (1, 0))
        odds = np.log(present / absent) - np.log(present.sum(axis=0) / absent.sum(axis=0))
        return np.asarray(odds.clip(-MAX_SOURCE_ODDS, MAX_SOURCE_ODDS)[source])

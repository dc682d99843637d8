"""Lesion pasting: lesions move between films, so every source comes with and without disease."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from cxrelay_training.data.frames import NO_LABEL, UNKNOWN, Frames, Mask, Pixels, split_mask

CANDIDATES = 24  # the partner is the one of this many whose anatomy lines up best
MAX_HEALED = 0.1  # of the frame; a film with larger lesions looks ill all over
CHANGING_SHARE = 0.65  # the other pastes keep the label, so that a seam says nothing


class Sample(NamedTuple):
    """One row of `Frames`, without its source."""

    pixels: Pixels
    lesions: Mask
    label: int
    findings: NDArray[np.int8]

    @classmethod
    def of(cls, frames: Frames, film: int) -> Sample:
        return cls(
            frames.pixels[film], frames.lesions[film], frames.labels[film], frames.findings[film]
        )


class LesionPaster:
    def __init__(self, frames: Frames, normal: int) -> None:
        self._frames = frames
        self._normal = normal
        self._shares = (frames.lesions > 0).mean(axis=(1, 2))
        self._clear = np.flatnonzero(frames.labels == normal)
        self._boxed = np.flatnonzero((self._shares > 0) & (frames.labels != normal))
        sketches = frames.pixels[:, 4::8, 4::8].reshape(len(frames), -1).astype(np.float32)
        sketches -= sketches.mean(axis=1, keepdims=True)
        self._sketches = sketches / (np.linalg.norm(sketches, axis=1, keepdims=True) + 1e-6)

    def can_host(self, film: int) -> bool:
        """A film that is `other` cannot: its boxes need not hold all that is wrong with it."""
        label = self._frames.labels[film]
        can_heal = label != NO_LABEL and 0 < self._shares[film] < MAX_HEALED
        return len(self._boxed) > 0 and bool(label == self._normal or can_heal)

    def __call__(self, film: int, rng: Generator) -> Sample:
        host = Sample.of(self._frames, film)
        is_clear = host.label == self._normal
        if is_clear == (rng.random() < CHANGING_SHARE):
            donor = self._partner(film, self._boxed, rng)
            return Sample(
                _blend(host.pixels, donor.pixels, donor.lesions),
                host.lesions | donor.lesions,
                donor.label if is_clear else host.label,
                _findings_of_both(host, donor),
            )
        place = self._frames.lesions[rng.choice(self._boxed) if is_clear else film]
        donor = self._partner(film, self._clear, rng)
        return donor._replace(pixels=_blend(host.pixels, donor.pixels, place))

    def _partner(self, host: int, pool: NDArray[np.int64], rng: Generator) -> Sample:
        candidates = rng.choice(pool, CANDIDATES)
        likeness = self._sketches[candidates] @ self._sketches[host] - (candidates == host)
        return Sample.of(self._frames, int(candidates[likeness.argmax()]))


def _findings_of_both(host: Sample, donor: Sample) -> NDArray[np.int8]:
    """A finding of the donor's that has no box may or may not have come along."""
    boxed = split_mask(host.lesions | donor.lesions, len(host.findings)).any(axis=(0, 1))[:-1]
    absent = (host.findings == 0) & (donor.findings == 0)
    return np.select([boxed, absent], [1, 0], UNKNOWN).astype(np.int8)


def _blend(host: Pixels, donor: Pixels, place: Mask) -> Pixels:
    """The donor shows through a soft window, at the host's brightness along the seam."""
    sharp = Image.fromarray(place > 0).convert("L")
    soft = sharp.filter(ImageFilter.MaxFilter(5)).filter(ImageFilter.BoxBlur(2))
    window = np.asarray(soft.resize(host.shape, Image.Resampling.BILINEAR), np.float32) / 255
    change = donor.astype(np.float32) - host
    change -= np.average(change, weights=window * (1 - window) + 1e-6)
    return np.asarray(np.clip(host + window * change, 0, 255), np.uint8)

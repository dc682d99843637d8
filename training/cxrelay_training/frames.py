"""Labelled films as the stem sees them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from cxrelay.errors import CxrelayError, RefusedError
from cxrelay.film import read_film
from cxrelay.framing import Box, Preprocessing, Thumbnail, frame_lungs, make_thumbnail
from cxrelay.litert import Model
from cxrelay_training.dataset import Example
from cxrelay_training.fitting import progress

log = logging.getLogger(__name__)

MASK_SIDE = 56

Pixels = NDArray[np.uint8]
Made = TypeVar("Made")


@dataclass(frozen=True)
class Frames:
    pixels: Pixels
    lesions: Pixels  # 255 inside the publisher's boxes, on a coarser grid
    labels: NDArray[np.int32]
    sources: NDArray[np.str_]

    def __getitem__(self, kept: NDArray[np.bool_] | NDArray[np.int64]) -> "Frames":
        return Frames(self.pixels[kept], self.lesions[kept], self.labels[kept], self.sources[kept])

    def __len__(self) -> int:
        return len(self.labels)


def pack_frames(
    examples: list[Example], labels: list[str], finder: Model, settings: Preprocessing, cache: Path
) -> Frames:
    """Frame each film once, and keep the frames for a run that resumes."""

    def frame(thumbnail: Thumbnail) -> tuple[Pixels, Box]:
        found = frame_lungs(thumbnail, finder, settings)
        return found.pixels, found.box

    packed = cache.with_suffix(".npz")
    if not packed.exists():
        frames = _usable(examples, cache.name, settings, frame)
        draft = cache.with_suffix(".draft.npz")
        np.savez(
            draft,
            kept=list(frames),
            pixels=[pixels for pixels, _ in frames.values()],
            lesions=[_mask(examples[index], box) for index, (_, box) in frames.items()],
        )
        draft.replace(packed)

    with np.load(packed) as arrays:
        kept = [examples[index] for index in arrays["kept"]]
        if lost := set(labels) - {example.label for example in kept}:
            raise CxrelayError(
                f"No usable film is left in {examples[0].split} for: {', '.join(sorted(lost))}. "
                "Add films, or remove the files named above."
            )
        return Frames(
            arrays["pixels"],
            arrays["lesions"],
            np.array([labels.index(example.label) for example in kept], np.int32),
            np.array([example.source for example in kept]),
        )


def read_thumbnails(examples: list[Example], settings: Preprocessing) -> list[Image.Image]:
    thumbnails = _usable(examples, "thumbnails", settings, lambda small: small.pixels)
    return [Image.fromarray(pixels) for pixels in thumbnails.values()]


def _mask(example: Example, frame: Box) -> Pixels:
    mask = Image.new("L", (MASK_SIDE, MASK_SIDE))
    for lesion in example.lesions:
        ImageDraw.Draw(mask).rectangle([edge * MASK_SIDE for edge in lesion.seen_from(frame)], 255)
    return np.asarray(mask)


def _usable(
    examples: list[Example],
    title: str,
    settings: Preprocessing,
    render: Callable[[Thumbnail], Made],
) -> dict[int, Made]:
    """By index. A film that cannot be read or framed is named and left out."""
    images = {}
    with progress(title, len(examples), keep=False) as bar:
        for index, example in enumerate(examples):
            try:
                images[index] = render(make_thumbnail(read_film(example.path), settings))
            except RefusedError as refusal:
                log.warning("Leaving out %s. %s", example.path, refusal)
            bar.update()
    return images

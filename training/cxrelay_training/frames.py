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
from cxrelay.film import Film, read_film
from cxrelay.framing import Box, Preprocessing, frame_lungs, make_thumbnail
from cxrelay.litert import Model
from cxrelay_training.dataset import Example
from cxrelay_training.fitting import progress

log = logging.getLogger(__name__)

MASK_SIDE = 56

Pixels = NDArray[np.uint8]
Framer = Callable[[Film], tuple[Pixels, Box]]  # to a frame, and where it lies on the film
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


def lung_framer(lung_finder: bytes, settings: Preprocessing) -> Framer:
    finder = Model(lung_finder)

    def frame(film: Film) -> tuple[Pixels, Box]:
        found = frame_lungs(make_thumbnail(film, settings), finder, settings)
        return found.pixels, found.box

    return frame


def pack_frames(examples: list[Example], labels: list[str], frame: Framer, cache: Path) -> Frames:
    """Frame each film once, and keep the frames for a run that resumes."""
    packed = cache.with_suffix(".npz")
    if not packed.exists():
        frames = usable(examples, cache.name, lambda file: frame(read_film(file)))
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
        check_none_lost(kept, labels, examples[0].split)
        return Frames(
            arrays["pixels"],
            arrays["lesions"],
            np.array([labels.index(example.label) for example in kept], np.int32),
            np.array([example.source for example in kept]),
        )


def check_none_lost(kept: list[Example], labels: list[str], split: str) -> None:
    if lost := set(labels) - {example.label for example in kept}:
        raise CxrelayError(
            f"No usable film is left in {split} for: {', '.join(sorted(lost))}. "
            "Add films, or remove the files named above."
        )


def read_thumbnails(examples: list[Example], settings: Preprocessing) -> list[Image.Image]:
    thumbnails = usable(
        examples, "thumbnails", lambda file: make_thumbnail(read_film(file), settings).pixels
    )
    return [Image.fromarray(pixels) for pixels in thumbnails.values()]


def _mask(example: Example, frame: Box) -> Pixels:
    mask = Image.new("L", (MASK_SIDE, MASK_SIDE))
    for lesion in example.lesions:
        ImageDraw.Draw(mask).rectangle([edge * MASK_SIDE for edge in lesion.seen_from(frame)], 255)
    return np.asarray(mask)


def usable(examples: list[Example], title: str, render: Callable[[Path], Made]) -> dict[int, Made]:
    """By index. A film that cannot be read or framed is named and left out."""
    images = {}
    with progress(title, len(examples), keep=False) as bar:
        for index, example in enumerate(examples):
            try:
                images[index] = render(example.path)
            except RefusedError as refusal:
                log.warning("Leaving out %s. %s", example.path, refusal)
            bar.update()
    return images

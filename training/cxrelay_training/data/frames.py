"""Labelled films as the stem sees them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from cxrelay.errors import CxrelayError, RefusedError
from cxrelay.imaging.film import Film
from cxrelay.imaging.framing import Box, Preprocessing, frame_lungs, make_thumbnail
from cxrelay.imaging.reading import read_film
from cxrelay.model.manifest import Outputs
from cxrelay.runtime.files import exists
from cxrelay.runtime.litert import Model
from cxrelay_training.data.dataset import Example
from cxrelay_training.data.ground_truth import presence
from cxrelay_training.loop import progress

log = logging.getLogger(__name__)

MASK_SIDE = 56
MAX_FINDINGS = 30  # a mask has a bit for each, and one for any lesion
NO_LABEL = -1  # of a film that is `other`
UNKNOWN = -1  # of a finding, beside 1 for present and 0 for absent

Pixels = NDArray[np.uint8]
Mask = NDArray[np.int32]
Framer = Callable[[Film], tuple[Pixels, Box]]  # to a frame, and where it lies on the film


@dataclass(frozen=True)
class Frames:
    pixels: Pixels
    lesions: Mask  # the publisher's boxes: a bit for each finding, and the next for any lesion
    labels: NDArray[np.int32]
    findings: NDArray[np.int8]
    sources: NDArray[np.str_]

    def __getitem__(self, kept: NDArray[np.bool_] | NDArray[np.int64]) -> Frames:
        return Frames(*(getattr(self, each.name)[kept] for each in fields(self)))

    def __len__(self) -> int:
        return len(self.labels)

    def with_abnormality(self, normal: int) -> NDArray[np.int8]:
        """`findings`, and a last column for whether a film is abnormal."""
        return np.column_stack([self.findings, self.labels != normal])


def split_mask(lesions: Mask, finding_count: int) -> NDArray[np.bool_]:
    """With a last axis: each finding's boxes, and then all boxes."""
    return np.asarray(lesions[..., None] & (1 << np.arange(finding_count + 1, dtype=np.int32)) > 0)


def lung_framer(lung_finder: bytes, settings: Preprocessing) -> Framer:
    finder = Model(lung_finder)

    def frame(film: Film) -> tuple[Pixels, Box]:
        found = frame_lungs(make_thumbnail(film, settings), finder, settings)
        return found.pixels, found.box

    return frame


def pack_frames(examples: list[Example], outputs: Outputs, frame: Framer, cache: Path) -> Frames:
    """Frame each film once, and keep the frames for a run that resumes."""
    labels, normal, findings = outputs.labels, outputs.normal, outputs.scored
    packed = cache.with_suffix(".npz")
    if not exists(packed):
        frames = usable(examples, cache.name, lambda file: frame(read_film(file)))
        draft = cache.with_suffix(".draft.npz")
        np.savez(
            draft,
            kept=list(frames),
            pixels=[pixels for pixels, _ in frames.values()],
            lesions=[
                _mask(examples[index], box, outputs.findings) for index, (_, box) in frames.items()
            ],
        )
        draft.replace(packed)

    with np.load(packed) as arrays:
        kept = [examples[index] for index in arrays["kept"]]
        if examples[0].split in ("train", "val"):
            check_none_lost(kept, labels, examples[0].split)
        numbers = {label: number for number, label in enumerate(labels)}
        shown = [[presence(each, name, labels, normal) for name in findings] for each in kept]
        return Frames(
            arrays["pixels"],
            arrays["lesions"],
            np.array([numbers.get(example.label, NO_LABEL) for example in kept], np.int32),
            np.nan_to_num(np.array(shown, float), nan=UNKNOWN).astype(np.int8),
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


def _mask(example: Example, frame: Box, findings: list[str]) -> Mask:
    bits = {finding: 1 << number for number, finding in enumerate(findings)}
    mask = np.zeros((MASK_SIDE, MASK_SIDE), np.int32)
    for box, finding in example.lesions:
        inside = Image.new("1", mask.shape)
        ImageDraw.Draw(inside).rectangle([edge * MASK_SIDE for edge in box.seen_from(frame)], 1)
        mask[np.asarray(inside)] |= 1 << len(findings) | bits.get(finding, 0)
    return mask


def usable[Made](
    examples: list[Example], title: str, render: Callable[[Path], Made]
) -> dict[int, Made]:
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

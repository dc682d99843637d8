"""Labelled films as the stem sees them, and the batches drawn from them."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from cxrelay.errors import CxrelayError, RefusedError
from cxrelay.film import read_film
from cxrelay.framing import Preprocessing, Thumbnail, frame_lungs, make_thumbnail
from cxrelay.litert import Model
from cxrelay_training.augment import augment
from cxrelay_training.dataset import Example
from cxrelay_training.fitting import BATCH_SIZE, Batch, progress

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Frames:
    pixels: NDArray[np.uint8]
    labels: NDArray[np.int32]
    chances: NDArray[np.float64]  # of being drawn
    settings: Preprocessing

    def draw(self, rng: Generator) -> Batch:
        """Augmented frames in [0, 1], and their labels."""
        picks = rng.choice(len(self.labels), BATCH_SIZE, p=self.chances)
        frames = np.stack([augment(self.pixels[pick], rng, self.settings) for pick in picks])
        return frames[..., None] / np.float32(255), self.labels[picks]

    def steps(self, epochs: float) -> int:
        return max(1, round(epochs * len(self.labels) / BATCH_SIZE))


def pack_frames(
    examples: list[Example], labels: list[str], finder: Model, settings: Preprocessing, cache: Path
) -> Frames:
    """Frame each film once, and keep the frames for a run that resumes."""
    packed = cache.with_suffix(".npz")
    if not packed.exists():
        frames = _usable(
            examples,
            cache.name,
            settings,
            lambda small: frame_lungs(small, finder, settings).pixels,
        )
        draft = cache.with_suffix(".draft.npz")
        np.savez(draft, kept=list(frames), pixels=list(frames.values()))
        draft.replace(packed)

    with np.load(packed) as arrays:
        kept, pixels = [examples[index] for index in arrays["kept"]], arrays["pixels"]
    if lost := set(labels) - {example.label for example in kept}:
        raise CxrelayError(
            f"No usable film is left in {examples[0].split} for: {', '.join(sorted(lost))}. "
            "Add films, or remove the files named above."
        )
    # Rare pairs of source and label are drawn more often, so the source says less of the label.
    sizes = Counter((example.source, example.label) for example in kept)
    weights = np.array([max(sizes[example.source, example.label], 50) ** -0.4 for example in kept])
    indices = np.array([labels.index(example.label) for example in kept], np.int32)
    return Frames(pixels, indices, weights / weights.sum(), settings)


def read_thumbnails(examples: list[Example], settings: Preprocessing) -> list[Image.Image]:
    thumbnails = _usable(examples, "thumbnails", settings, lambda small: small.pixels)
    return [Image.fromarray(pixels) for pixels in thumbnails.values()]


def _usable(
    examples: list[Example],
    title: str,
    settings: Preprocessing,
    render: Callable[[Thumbnail], NDArray[np.uint8]],
) -> dict[int, NDArray[np.uint8]]:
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

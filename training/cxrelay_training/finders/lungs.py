"""Training the lung finder on films that have a lung mask."""

from pathlib import Path

import numpy as np
from keras import ops
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from cxrelay.imaging.framing import WHOLE, Preprocessing, crop, stretch
from cxrelay.imaging.reading import read_film
from cxrelay_training.data.augment import random_affine, random_tone, warp, warp_into_room
from cxrelay_training.data.dataset import Example
from cxrelay_training.loop import BATCH_SIZE, Batch, Objective, Tensor, Terms, fit
from cxrelay_training.models import convert, networks

PHOTOGRAPHED_SHARE = 0.35

Pair = tuple[Image.Image, Image.Image]  # a film and its mask


def train_lung_finder(
    examples: list[Example], settings: Preprocessing, steps: int, checkpoint: Path
) -> bytes:
    pairs = [
        (_small(example.path, settings), _small(example.lung_mask, settings))
        for example in examples
        if example.lung_mask
    ]
    finder = networks.lung_finder(settings.finder_side)

    def draw(rng: Generator) -> Batch:
        varied = [_vary(pairs[i], rng, settings) for i in rng.choice(len(pairs), BATCH_SIZE)]
        return tuple(
            np.stack(side)[..., None] / np.float32(255) for side in zip(*varied, strict=True)
        )

    def terms(films: Tensor, masks: Tensor) -> Terms:
        found = finder(films, training=True)
        return {"loss": ops.mean(ops.binary_crossentropy(masks, found))}

    fit(Objective([finder], terms), draw, steps=steps, rate=6e-3, checkpoint=checkpoint)
    return convert.to_float(finder)


def _small(path: Path, settings: Preprocessing) -> Image.Image:
    pixels = crop(
        Image.fromarray(read_film(path).pixels.astype(np.float32)),
        WHOLE,
        (settings.finder_side,) * 2,
    )
    return Image.fromarray(stretch(pixels, settings))


def _vary(pair: Pair, rng: Generator, settings: Preprocessing) -> tuple[NDArray[np.uint8], ...]:
    film, mask = pair
    if rng.random() < 0.3:
        film = _white_out(film, mask, rng)
    if rng.random() < PHOTOGRAPHED_SHARE:
        affine = random_affine(rng, (1, 1.8), shift=0.12, squash=0.2)
        film = warp_into_room(film, affine, rng)
    else:
        affine = random_affine(rng, (0.85, 1.2) if rng.random() < 0.7 else (1.2, 1.9), shift=0.1)
        film = warp(film, affine, fill=int(rng.choice((0, 0, 255, int(rng.integers(256))))))
    pixels = random_tone(np.asarray(film), rng, strength=0.5)
    pixels += rng.standard_normal(pixels.shape, np.float32) * rng.uniform(0, 5)
    return stretch(pixels, settings), np.asarray(warp(mask, affine).reduce(4))


def _white_out(film: Image.Image, mask: Image.Image, rng: Generator) -> Image.Image:
    """Fill a lung from its base, as fluid would. It stays in the mask, so the frame keeps it."""
    fluid, middle = np.array(mask), mask.width // 2
    fluid[: int(rng.uniform(0, 0.55) * mask.height)] = 0
    fluid[:, slice(middle) if rng.random() < 0.5 else slice(middle, None)] = 0
    cover = Image.fromarray(fluid).filter(ImageFilter.MaxFilter(3)).filter(ImageFilter.BoxBlur(2))
    tissue = int(np.percentile(np.asarray(film), rng.uniform(60, 90)))
    return Image.composite(Image.new("L", film.size, tissue), film, cover)

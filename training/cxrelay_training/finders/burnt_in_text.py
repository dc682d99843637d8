"""Training the text finder, on frames with made-up writing drawn over them."""

import string
from functools import cache
from pathlib import Path

import numpy as np
from keras import ops
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from cxrelay_training.data.augment import random_tone
from cxrelay_training.loop import BATCH_SIZE, Batch, Objective, Tensor, Terms, fit
from cxrelay_training.models import convert, networks

PICTURE_SIDE = 512  # the device makes its pictures as large as the finder takes
PATCH = 96
HEIGHTS = (6, 44)  # of a line of writing, in the picture's pixels
ALPHABETS = (string.ascii_uppercase, string.ascii_letters, string.digits + "-/:.")

_font = cache(ImageFont.load_default)


def train_text_finder(frames: NDArray[np.uint8], steps: int, checkpoint: Path) -> bytes:
    finder = networks.text_finder(PATCH)

    def draw(rng: Generator) -> Batch:
        pairs = [_patch(frames[pick], rng) for pick in rng.choice(len(frames), BATCH_SIZE)]
        return tuple(
            np.stack(each)[..., None] / np.float32(255) for each in zip(*pairs, strict=True)
        )

    def terms(patches: Tensor, lines: Tensor) -> Terms:
        return {"loss": ops.mean(ops.binary_crossentropy(lines, finder(patches, training=True)))}

    fit(Objective([finder], terms), draw, steps=steps, rate=6e-3, checkpoint=checkpoint)
    full_size = networks.text_finder(PICTURE_SIDE)
    full_size.set_weights(finder.get_weights())
    return convert.to_float(full_size)


def scribble(side: int, rng: Generator) -> Image.Image:
    """The ink of one line, somewhere on a square. Random strokes stand for other scripts."""
    # Drawn at twice the size, as a film's writing is shrunk with the film.
    height = round(2 * np.exp(rng.uniform(*np.log(HEIGHTS))))
    ink = Image.new("L", (2 * side, 2 * side))
    pen = ImageDraw.Draw(ink)
    corner = rng.uniform((-0.4, -0.1), (1.4, 1.8)) * side
    length = int(rng.integers(3, 14))
    if rng.random() < 0.8:
        text = "".join(rng.choice([*ALPHABETS[rng.integers(len(ALPHABETS))], " "], length))
        bold = height * rng.choice((0, 0, 0.02, 0.05))
        pen.text(tuple(corner), text, 255, _font(height), stroke_width=bold)
    else:
        for place in range(length):
            for stroke in rng.integers(0, 5, (rng.integers(2, 6), 2, 2)) / 6:
                ends = corner + (stroke + np.array([place * 0.85, 0])) * height
                pen.line(ends.ravel().tolist(), 255, max(1, height // 12))
    return ink.reduce(2)


def _patch(frame: NDArray[np.uint8], rng: Generator) -> tuple[NDArray[np.uint8], ...]:
    """Part of a film, mostly with writing, and where each whole line of it lies."""
    span = rng.uniform(0.4, 1.7) * PATCH
    # Not from the top of the frame, where films have writing of their own that has no label.
    left, top = rng.uniform((0, 0.1 * len(frame)), len(frame) - span)
    image = Image.fromarray(frame).resize((PATCH, PATCH), box=(left, top, left + span, top + span))
    if rng.random() < 0.4:  # as sharp as a film that was shrunk from full size
        image = image.filter(
            ImageFilter.UnsharpMask(rng.uniform(0.7, 2), int(rng.integers(50, 250)))
        )
    pixels = random_tone(np.asarray(image), rng, strength=0.3)
    pixels += rng.standard_normal(pixels.shape, np.float32) * rng.uniform(0, 4)
    image, lines = Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), Image.new("L", image.size)
    for _ in range(rng.choice((0, 0, 1, 1, 2))):
        ink = scribble(PATCH, rng)
        if rng.random() < 0.15:
            ink = ink.transpose(Image.Transpose(int(rng.integers(7))))
        if box := ink.getbbox():
            if rng.random() < 0.15:  # on a label of its own
                image.paste(int(rng.choice((0, 255))), box)
            under = np.asarray(image.crop(box)).mean()
            shade = rng.choice((255, 255, 0, int(rng.integers(256))))
            image.paste(
                int(shade if abs(shade - under) > 8 else 255 - 255 * (under > 128)), mask=ink
            )
            lines.paste(255, box)
    return np.asarray(image), np.asarray(lines.reduce(4))

"""Training the text finder, on films with made-up writing drawn over them.

It ships with the device's code, and in no bundle. `make text-finder` runs this file.
"""

from io import BytesIO
from pathlib import Path

import click
import keras
import numpy as np
from keras import ops
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from cxrelay.imaging.framing import Preprocessing, frame_lungs, make_thumbnail, stretch
from cxrelay.imaging.image_file import image_file
from cxrelay.imaging.reading import read_film
from cxrelay.model.bundle import LUNG_FINDER, Bundle
from cxrelay.runtime.files import make_folder, write_durably
from cxrelay.runtime.litert import Model
from cxrelay_training.data.augment import random_tone
from cxrelay_training.data.dataset import Example, read_examples
from cxrelay_training.data.frames import usable
from cxrelay_training.finders.writing import burn_in, lines_of_writing
from cxrelay_training.loop import Batch, Muon, Objective, Tensor, Terms, fit
from cxrelay_training.models import convert, networks

PICTURE_SIDE = 512  # the device makes its small pictures as large as the finder takes
PATCH, CELL = 128, 8
PATCHES = 16  # in a batch
FILMS_OF_A_SET = 800
LINES = 6000
FALSE_ALARM = 6  # how much more a sure one weighs
CORNER = 0.3  # of a frame's side

Pixels = NDArray[np.uint8]


@click.command()
@click.argument("data", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--fonts", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path))
@click.option("--checkpoints", required=True, type=click.Path(file_okay=False, path_type=Path))
@click.option("--steps", default=4600, type=click.IntRange(1))
def main(data: tuple[Path, ...], fonts: Path, out: Path, checkpoints: Path, steps: int) -> None:
    """Train on the `train` films of each DATA, and on every font under --fonts."""
    rng = np.random.default_rng(0)
    lines = lines_of_writing(fonts, min(LINES, PATCHES * steps), rng)
    examples = []
    for each in data:
        train = [example for example in read_examples(each) if example.split == "train"]
        examples += [train[pick] for pick in rng.permutation(len(train))[:FILMS_OF_A_SET]]
    make_folder(checkpoints)
    write_durably(out, train_text_finder(_frames(examples), lines, steps, checkpoints / "text"))


def train_text_finder(
    frames: list[Image.Image], lines: list[Image.Image], steps: int, checkpoint: Path
) -> bytes:
    keras.utils.set_random_seed(0)
    finder = networks.text_finder(PATCH)

    def draw(rng: Generator) -> Batch:
        patches = [patch(frames, lines, rng) for _ in range(PATCHES)]
        return tuple(np.stack(each)[..., None] for each in zip(*patches, strict=True))

    def terms(pixels: Tensor, written: Tensor, known: Tensor) -> Terms:
        logits = finder(networks.to_unit_range(pixels), training=True)
        # Nearly all of a real film has no writing, so what looks like it there weighs most.
        is_clear = ops.cast(ops.max_pool(written, 3, 1, "same") == 0, "float32")
        weight = known * (1 + FALSE_ALARM * is_clear * ops.stop_gradient(ops.sigmoid(logits)))
        return {"loss": ops.mean(weight * ops.binary_crossentropy(written, logits, True))}

    objective = Objective([finder], terms)
    fit(objective, draw, steps=steps, rate=6e-3, checkpoint=checkpoint, method=Muon, echoes=2)
    full_size = networks.text_finder(PICTURE_SIDE)
    full_size.set_weights(finder.get_weights())
    rng, across = np.random.default_rng(0), range(PICTURE_SIDE // PATCH)
    mosaics = [
        np.block([[patch(frames, lines, rng)[0] for _ in across] for _ in across]) for _ in range(8)
    ]
    return convert.to_int8(full_size, [each[..., None] / 255 for each in mosaics])


def _frames(examples: list[Example]) -> list[Image.Image]:
    """Each film's lung frame, with all the detail that it has."""
    finder, settings = Model(Bundle().read(LUNG_FINDER)), Preprocessing()

    def frame(file: Path) -> Image.Image:
        detail = frame_lungs(make_thumbnail(read_film(file), settings), finder, settings).detail
        return Image.fromarray(stretch(np.asarray(detail), settings))

    return list(usable(examples, "frames", frame).values())


def patch(
    frames: list[Image.Image], lines: list[Image.Image], rng: Generator
) -> tuple[Pixels, NDArray[np.float32], NDArray[np.float32]]:
    """Part of a film, mostly with writing; which cells hold it; and for which that is known."""
    pixels, known = _part_of(frames[rng.integers(len(frames))], rng)
    if rng.random() < 0.35:
        pixels += _hardware(rng)
    if rng.random() < 0.15:
        pixels += _nodules(rng)
    written = np.zeros((PATCH, PATCH), bool)
    for _ in range(rng.choice((0, 0, 1, 1, 2, 2, 3))):
        if (box := burn_in(pixels, lines[rng.integers(len(lines))], rng)) is not None:
            written |= box
    if rng.random() < 0.3:  # a scanner's own noise
        pixels += rng.standard_normal(pixels.shape, np.float32) * rng.uniform(0, 3)
    image = Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8))
    if rng.random() < 0.15:
        jpeg = image_file(image, "JPEG", quality=int(rng.integers(50, 95)))
        image = Image.open(BytesIO(jpeg))
    cells = written.reshape(PATCH // CELL, CELL, -1, CELL).mean((1, 3), np.float32)
    return np.asarray(image), np.minimum(3 * cells, 1), np.asarray(known | (cells > 0), np.float32)


def _part_of(frame: Image.Image, rng: Generator) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Also gives the cells outside the upper corners, where films have writing with no label."""
    # Small films are soft when they are enlarged, so some are shown at about their own size.
    zoom = rng.uniform(0.9, 1.3) if rng.random() < 0.35 else rng.uniform(1.3, 2.8)
    span = min(PATCH / zoom, *frame.size)
    left, top = rng.uniform(0, np.subtract(frame.size, span))
    image = frame.resize((PATCH, PATCH), box=(left, top, left + span, top + span))
    if rng.random() < 0.5:
        sharper = ImageFilter.UnsharpMask(rng.uniform(0.7, 3), int(rng.integers(40, 220)), 0)
        image = image.filter(sharper)
    pixels = random_tone(np.asarray(image), rng, strength=0.3)
    grain = rng.standard_normal((int(PATCH / rng.uniform(1, 2.2)),) * 2, np.float32)
    pixels += np.asarray(Image.fromarray(grain).resize(image.size)) * rng.exponential(1.8)

    centres = (np.arange(PATCH // CELL) + 0.5) * CELL / PATCH * span
    is_high = (top + centres) / frame.height < CORNER
    is_aside = abs((left + centres) / frame.width - 0.5) > 0.5 - CORNER
    return pixels, ~np.outer(is_high, is_aside)


def _hardware(rng: Generator) -> NDArray[np.float32]:
    """Wires, tubes, electrodes and clips: as sharp as writing, and a clinician must see them."""
    side = 2 * PATCH
    shadow = Image.new("L", (side, side))
    pen = ImageDraw.Draw(shadow)
    for _ in range(rng.integers(1, 4)):
        kind, centre, width = rng.random(), rng.uniform(0, side, 2), int(rng.integers(1, 7))
        if kind < 0.5:
            along = np.linspace(-1, 1, 40)[:, None]
            bends = sum(rng.normal(0, side / power**1.5, 2) * along**power for power in (1, 2, 3))
            pen.line((centre + bends).ravel().tolist(), 255, width)
        elif kind < 0.8:
            radii = rng.uniform(3, 24) * rng.uniform(0.5, 1, 2)
            fill = int(rng.choice((0, 128, 255)))
            pen.ellipse([*(centre - radii), *(centre + radii)], fill, 255, width)
        else:
            for end in centre + rng.normal(0, 30, (rng.integers(1, 5), 2)):
                pen.line([*end, *(end + rng.normal(0, 8, 2))], 255, min(width, 4))
    soft = shadow.reduce(2).filter(ImageFilter.GaussianBlur(rng.uniform(0, 1)))
    return np.asarray(soft, np.float32) * np.float32(rng.uniform(0.05, 0.6))


def _nodules(rng: Generator) -> NDArray[np.float32]:
    """A row of them must not be taken for large, soft letters."""
    across, radius = np.arange(PATCH, dtype=np.float32), rng.uniform(3, 22)
    thickness = np.zeros((PATCH, PATCH), np.float32)
    for x, y in rng.uniform(0, PATCH, (rng.integers(1, 9), 2)).tolist():
        squared = np.add.outer((across - y) ** 2, (across - x) ** 2)
        thickness += np.sqrt(np.maximum(1 - squared / (radius * rng.uniform(0.6, 1.4)) ** 2, 0))
    return thickness * np.float32(rng.uniform(15, 60))


if __name__ == "__main__":
    main()

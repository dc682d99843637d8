"""Training the view check to tell an upright frontal chest from all other images."""

from collections import defaultdict
from pathlib import Path

import keras
import numpy as np
from keras import layers, ops
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image

from cxrelay.imaging.framing import Preprocessing, stretch
from cxrelay.imaging.view_check import View
from cxrelay_training.data.augment import random_affine, random_tone, warp
from cxrelay_training.data.dataset import Example
from cxrelay_training.data.frames import read_thumbnails
from cxrelay_training.data.training_set import FRONTAL, LATERAL
from cxrelay_training.finders.writing import scribble
from cxrelay_training.loop import BATCH_SIZE, Batch, Objective, Tensor, Terms, fit
from cxrelay_training.models import convert
from cxrelay_training.models.backbones import Pretrained

BACKBONE = "mobilenetv2"
VIEW_LABELS = {FRONTAL: View.FRONTAL, LATERAL: View.LATERAL}  # the rest: OTHER
SHARES = (0.42, 0.08, 0.08, 0.12, 0.30)  # of each batch, by View
MADE_UP_SHARE = 0.15  # of OTHER

Pool = list[Image.Image]


def train_view_check(
    chests: list[Example],
    views: list[Example],
    backbone: Pretrained,
    settings: Preprocessing,
    steps: int,
    checkpoint: Path,
) -> bytes:
    sources = defaultdict(list)
    for example in chests:
        sources[View.FRONTAL, example.source].append(example)
    for example in views:
        sources[VIEW_LABELS.get(example.label, View.OTHER), example.source].append(example)
    pools: dict[View, list[Pool]] = defaultdict(list)
    for (view, _), examples in sources.items():
        if pool := read_thumbnails(examples, settings):
            pools[view].append(pool)

    front, back = backbone.halves(settings.finder_side)
    head = layers.Dense(len(View), "softmax", kernel_initializer="zeros", dtype="float32")
    classifier = keras.Sequential([front.input, front, back, layers.GlobalAveragePooling2D(), head])

    def draw(rng: Generator) -> Batch:
        wanted = rng.choice(len(View), BATCH_SIZE, p=SHARES)
        images = np.stack([_sample(View(view), pools, rng, settings) for view in wanted])
        return images[..., None] / np.float32(255), wanted

    def terms(images: Tensor, wanted: Tensor) -> Terms:
        probabilities = classifier(images, training=True)
        return {
            "loss": ops.mean(ops.sparse_categorical_crossentropy(wanted, probabilities)),
            "accuracy": ops.mean(keras.metrics.sparse_categorical_accuracy(wanted, probabilities)),
        }

    fit(Objective([classifier], terms), draw, steps=steps, rate=1e-3, checkpoint=checkpoint)
    rng = np.random.default_rng(0)
    return convert.to_int8(classifier, np.concatenate([draw(rng)[0] for _ in range(8)]))


def _sample(
    view: View, pools: dict[View, list[Pool]], rng: Generator, settings: Preprocessing
) -> NDArray[np.uint8]:
    is_wrong = view in (View.LATERAL, View.OTHER)
    sources = pools[view if is_wrong else View.FRONTAL]
    weights = np.sqrt([len(pool) for pool in sources])
    pool = sources[rng.choice(len(sources), p=weights / weights.sum())]
    image = pool[rng.integers(len(pool))]
    if view is View.OTHER and rng.random() < MADE_UP_SHARE:
        image = _made_up(image.width, rng)

    zoom = (0.85, 1.1) if rng.random() < 0.7 else (1.1, 1.6)
    fill = int(rng.choice((0, 255, int(rng.integers(256)))))
    image = warp(image, random_affine(rng, zoom, shift=0.08), fill)
    pixels = random_tone(np.asarray(image), rng, strength=0.4)
    pixels += rng.standard_normal(pixels.shape, np.float32) * rng.uniform(0, 3)
    if view is View.NEGATIVE or (is_wrong and rng.random() < 0.15):
        pixels = -pixels
    if view is View.TURNED or (is_wrong and rng.random() < 0.3):
        pixels = np.rot90(pixels, int(rng.integers(1, 4)))
    return stretch(pixels, settings)


def _made_up(side: int, rng: Generator) -> Image.Image:
    """No X-ray at all: clouds or tiles of some grain, often under writing."""
    grain = rng.integers(0, 256, np.exp(rng.uniform(0.7, np.log(side), 2)).astype(int), np.uint8)
    blocky = rng.random() < 0.4
    image = Image.fromarray(grain).resize(
        (side, side), Image.Resampling.NEAREST if blocky else None
    )
    for _ in range(rng.integers(0, 15) if rng.random() < 0.5 else 0):
        image.paste(int(rng.choice((0, 255))), mask=scribble(side, rng))
    return image

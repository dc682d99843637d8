"""Random changes that a film meets on its way from another hospital's machine."""

from io import BytesIO

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from cxrelay.framing import Preprocessing, stretch

Pixels = NDArray[np.uint8]
Affine = tuple[float, ...]


def augment(frame: Pixels, rng: Generator, settings: Preprocessing) -> Pixels:
    image = Image.fromarray(frame)
    if rng.random() < 0.85:
        image = warp(image, random_affine(rng, image.width, zoom=(0.88, 1.04), shift=0.04))
    if (focus := rng.random()) < 0.3:
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.0)))
    elif focus < 0.65:
        image = image.filter(
            ImageFilter.UnsharpMask(rng.uniform(1, 6), int(rng.integers(20, 110)), 0)
        )
    pixels = random_tone(np.asarray(image), rng, strength=0.3)
    if rng.random() < 0.3:
        pixels += rng.standard_normal(pixels.shape, np.float32) * rng.uniform(1, 5)
    if rng.random() < 0.3:
        _cover_corner(pixels, rng)
    image = Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8))
    if rng.random() < 0.6:
        image.save(saved := BytesIO(), "JPEG", quality=int(rng.integers(40, 96)))
        image = Image.open(saved)
    return stretch(np.asarray(image), settings)


def random_affine(rng: Generator, side: int, zoom: tuple[float, float], shift: float) -> Affine:
    """Maps output to input, so a zoom above 1 leaves a margin. Half are mirrored."""
    angle = np.radians(rng.uniform(-7, 7))
    scale = rng.uniform(*zoom) * rng.uniform(0.95, 1.05, 2) * (rng.choice((-1, 1)), 1)
    linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * scale
    centre = np.full(2, side / 2)
    offset = centre - linear @ centre + rng.uniform(-shift, shift, 2) * side
    return tuple(np.column_stack([linear, offset]).ravel())


def warp(image: Image.Image, affine: Affine, fill: int = 0) -> Image.Image:
    return image.transform(
        image.size, Image.Transform.AFFINE, affine, Image.Resampling.BICUBIC, fillcolor=fill
    )


def random_tone(pixels: Pixels, rng: Generator, strength: float) -> NDArray[np.float32]:
    """A random rising curve through five points, after a random gamma."""
    knots = np.cumulative_sum(rng.lognormal(0, strength, 4), include_initial=True)
    levels = np.linspace(0, 1, 256) ** rng.lognormal(0, strength * 0.7)
    curve = np.interp(levels, np.linspace(0, 1, 5), knots / knots[-1] * 255)
    return np.asarray(curve, np.float32)[pixels]


def _cover_corner(pixels: NDArray[np.float32], rng: Generator) -> None:
    """Some sources hide names under a box, which must not give their label away."""
    side = len(pixels)
    height, width, top, inset = (
        rng.uniform((0.03, 0.05, 0, 0), (0.13, 0.22, 0.08, 0.06)) * side
    ).astype(int)
    left = inset if rng.random() < 0.5 else side - inset - width
    pixels[top : top + height, left : left + width] = rng.choice((0, 255))

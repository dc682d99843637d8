"""Random changes that a film meets on its way from another hospital's machine."""

from io import BytesIO
from typing import cast

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from cxrelay.imaging.framing import Preprocessing, stretch
from cxrelay.imaging.image_file import image_file

Pixels = NDArray[np.uint8]
Affine = NDArray[np.float64]

PHOTOGRAPHED_SHARE = 0.3


def augment[Marks: NDArray[np.integer]](
    frame: Pixels, mask: Marks, rng: Generator, settings: Preprocessing
) -> tuple[Pixels, Marks]:
    """The mask, which may be coarser, moves with the frame."""
    image, marks = Image.fromarray(frame), Image.fromarray(mask)
    if rng.random() < 0.85:
        affine = random_affine(rng, zoom=(0.88, 1.04), shift=0.04)
        image, marks = warp(image, affine), warp(marks, affine, method=Image.Resampling.NEAREST)
    if (focus := rng.random()) < 0.3:
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.0)))
    elif focus < 0.65:
        image = image.filter(
            ImageFilter.UnsharpMask(rng.uniform(1, 6), int(rng.integers(20, 110)), 0)
        )
    pixels = random_tone(np.asarray(image), rng, strength=0.3)
    if rng.random() < PHOTOGRAPHED_SHARE:
        pixels = _unevenly_lit(pixels, rng)
    if rng.random() < 0.3:
        pixels += rng.standard_normal(pixels.shape, np.float32) * rng.uniform(1, 5)
    if rng.random() < 0.3:
        _cover_corner(pixels, rng)
    image = Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8))
    if rng.random() < 0.6:
        jpeg = image_file(image, "JPEG", quality=int(rng.integers(40, 96)))
        image = Image.open(BytesIO(jpeg))
    return stretch(np.asarray(image), settings), cast(Marks, np.asarray(marks))


def random_affine(
    rng: Generator, zoom: tuple[float, float], shift: float, squash: float = 0.05
) -> Affine:
    """Maps output to input on a unit square, so a zoom above 1 leaves a margin. Half mirror."""
    angle = np.radians(rng.uniform(-7, 7))
    scale = (
        rng.uniform(*zoom) * rng.uniform(1 - squash, 1 + squash, 2) * (int(rng.choice((-1, 1))), 1)
    )
    linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * scale
    offset = 0.5 - linear.sum(axis=1) / 2 + rng.uniform(-shift, shift, 2)
    return np.column_stack([linear, offset])


def warp(
    image: Image.Image,
    affine: Affine,
    fill: int = 0,
    method: Image.Resampling = Image.Resampling.BICUBIC,
) -> Image.Image:
    in_pixels = (affine * (1, 1, image.width)).ravel().tolist()
    return image.transform(image.size, Image.Transform.AFFINE, in_pixels, method, fillcolor=fill)


def warp_into_room(film: Image.Image, affine: Affine, rng: Generator) -> Image.Image:
    """As a photograph shows a film: washed out, on a light box, among other things."""
    darkest, brightest = rng.uniform(0, 70), rng.uniform(150, 255)
    film = film.point(np.linspace(darkest, brightest, 256).round().tolist())
    things = rng.integers(0, rng.integers(30, 256), rng.integers(2, 10, 2), np.uint8)
    room = Image.fromarray(things).resize(film.size, Image.Resampling(int(rng.choice((0, 2, 3)))))
    share = rng.uniform(0.72, 1, (2, 1))  # of the light box that the film covers
    sheet = Image.new("L", film.size, 255)
    light_box = warp(sheet, affine * share + (1 - share) / 2 * (0, 0, 1))
    room.paste(int(rng.uniform(brightest, 256)), mask=light_box)
    room.paste(warp(film, affine), mask=warp(sheet, affine))
    return room


def random_tone(pixels: Pixels, rng: Generator, strength: float) -> NDArray[np.float32]:
    """A random rising curve through five points, after a random gamma."""
    knots = np.cumulative_sum(rng.lognormal(0, strength, 4), include_initial=True)
    levels = np.linspace(0, 1, 256) ** rng.lognormal(0, strength * 0.7)
    curve = np.interp(levels, np.linspace(0, 1, 5), knots / knots[-1] * 255)
    return np.asarray(curve, np.float32)[pixels]


def _unevenly_lit(pixels: NDArray[np.float32], rng: Generator) -> NDArray[np.float32]:
    """A light box is brighter in one part, and a lamp may be mirrored in the film."""
    across = np.linspace(-1, 1, len(pixels), dtype=np.float32)
    light = [1 + rng.uniform(-0.1, 0.1) * across - rng.uniform(0, 0.12) * across**2 for _ in "yx"]
    width = rng.uniform(0.08, 0.4)
    glare = [np.exp(-((across - rng.normal(0, 1.3)) ** 2) / width) for _ in "yx"]
    lit = (0.8 * pixels + 25) * np.outer(*light) + rng.uniform(0, 45) * np.outer(*glare)
    return np.asarray(0.85 * lit, np.float32)


def _cover_corner(pixels: NDArray[np.float32], rng: Generator) -> None:
    """Some sources hide names under a box, which must not give their label away."""
    side = len(pixels)
    height, width, top, inset = (
        rng.uniform((0.03, 0.05, 0, 0), (0.13, 0.22, 0.08, 0.06)) * side
    ).astype(int)
    left = inset if rng.random() < 0.5 else side - inset - width
    pixels[top : top + height, left : left + width] = rng.choice((0, 255))

"""From a film to the stem's input: find the lungs, crop to them, and even out the contrast.

Training and serving both come through here.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, ConfigDict

from cxrelay.errors import RefusedError
from cxrelay.imaging.film import MIN_SIDE, Film
from cxrelay.runtime.litert import Model

WORKING_SIDE = 768  # enough for the clinician's picture; larger films are averaged down first
STRIP_ROWS = 16  # of those, at a time, so that they stay in the processor's cache
FLAT = 0.04  # a border line that varies by less than this share of the film's range is margin
MIN_LUNG_SHARE = 0.01
CLOSE_UP_MARGIN = 0.25
SMALL = 0.6  # a close-up is taken if it covers less of the image than this
# A pair of lungs is at least this wide for its height, and this high for its width. A box that
# is not has lost a lung, or both bases, to a white-out.
MIN_WIDTH, MIN_HEIGHT = 0.75, 0.55


class Preprocessing(BaseModel):
    """The numbers that a bundle fixes. `version` stands for the steps in this file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    version: Literal[1] = 1
    finder_side: int = 96
    side: int = 224
    margin: float = 0.13
    percentiles: tuple[float, float] = (1, 99)


class Box(NamedTuple):
    """A rectangle, in fractions of its image's width and height."""

    left: float
    top: float
    right: float
    bottom: float

    def within(self, outer: Box) -> Box:
        """This box of `outer`'s content, in the terms that `outer` is given in."""
        origin = np.array(outer[:2])
        span = np.subtract(outer[2:], outer[:2])
        return Box(*(origin + np.reshape(self, (2, 2)) * span).ravel().tolist())

    def seen_from(self, outer: Box) -> Box:
        """The reverse of `within`."""
        origin = np.array(outer[:2])
        span = np.subtract(outer[2:], outer[:2])
        return Box(*((np.reshape(self, (2, 2)) - origin) / span).ravel().tolist())


WHOLE = Box(0, 0, 1, 1)


@dataclass(frozen=True)
class Thumbnail:
    """The film without its margins, small: what the view check and the lung finder look at."""

    pixels: NDArray[np.uint8]
    box: Box  # where it lies on the film
    detail: Image.Image  # the same part of the film, at working size

    @property
    def aspect(self) -> float:
        """The film's width over its height, which the square pixels have lost."""
        return self.detail.width / self.detail.height


class Coverage(IntEnum):
    """Whether a film shows all of both lungs. The higher is the worse."""

    WHOLE = 0
    IN_DOUBT = 1  # part of one may be missing, or white with disease
    CUT_OFF = 2  # by the image's edge


@dataclass(frozen=True)
class Frame:
    pixels: NDArray[np.uint8]
    box: Box  # where the frame lies on the film
    detail: Image.Image  # the same part of the film, at working size
    lungs: NDArray[np.float32]  # how surely each point of the frame is lung, on a coarse grid
    found_in: Thumbnail  # the film's own, or a close-up
    coverage: Coverage = Coverage.WHOLE

    @property
    def tensor(self) -> NDArray[np.int8]:
        return to_tensor(self.pixels)


def to_tensor(pixels: NDArray[np.uint8]) -> NDArray[np.int8]:
    """The stem takes grey levels with a zero point of -128."""
    return (pixels ^ 0x80).view(np.int8)[..., None]


def make_thumbnail(film: Film, settings: Preprocessing) -> Thumbnail:
    pixels = _reduced(film.pixels, max(1, min(film.pixels.shape) // WORKING_SIDE))
    if film.pixel_aspect != 1:
        pixels = _with_square_pixels(pixels, film.pixel_aspect)
    box = content_box(pixels)
    return _thumbnail(_cut(Image.fromarray(pixels), box), box, settings)


def part_of(thumbnail: Thumbnail, box: Box, settings: Preprocessing) -> Thumbnail:
    return _thumbnail(_cut(thumbnail.detail, box), box.within(thumbnail.box), settings)


def _with_square_pixels(pixels: NDArray[np.float32], aspect: float) -> NDArray[np.float32]:
    height, width = pixels.shape
    size = round(width / min(aspect, 1)), round(height * max(aspect, 1))
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.LANCZOS))


def _reduced(pixels: NDArray[Any], factor: int) -> NDArray[np.float32]:
    """The mean of each whole square of that side, with no copy of a large film on the way."""
    if factor == 1:
        return pixels.astype(np.float32)
    height, width = (side // factor for side in pixels.shape)
    sums = np.empty((height, width), np.float32)
    ones = np.ones(factor, np.float32)  # a product with these is NumPy's fastest sum
    for top in range(0, height, STRIP_ROWS):
        strip = pixels[top * factor : min(top + STRIP_ROWS, height) * factor, : width * factor]
        rows = ones @ strip.astype(np.float32).reshape(-1, factor, width * factor)
        sums[top : top + STRIP_ROWS] = (rows.reshape(-1, factor) @ ones).reshape(-1, width)
    sums /= factor**2
    return sums


def frame_lungs(thumbnail: Thumbnail, finder: Model, settings: Preprocessing) -> Frame:
    lungs = finder(thumbnail.pixels / 255)[..., 0]
    around = frame_box(lungs, CLOSE_UP_MARGIN, thumbnail.aspect)
    if (around.right - around.left) * (around.bottom - around.top) < SMALL:
        # Small lungs, as in a photograph of a light box, are found more exactly from closer up.
        thumbnail = part_of(thumbnail, around, settings)
        lungs = finder(thumbnail.pixels / 255)[..., 0]
    box = frame_box(lungs, settings.margin, thumbnail.aspect)
    return Frame(
        pixels=stretch(crop(thumbnail.detail, box, (settings.side,) * 2), settings),
        box=box.within(thumbnail.box),
        detail=_cut(thumbnail.detail, box),
        lungs=crop(Image.fromarray(lungs), box, lungs.shape),
        found_in=thumbnail,
    )


def _thumbnail(detail: Image.Image, box: Box, settings: Preprocessing) -> Thumbnail:
    pixels = stretch(crop(detail, WHOLE, (settings.finder_side,) * 2), settings)
    return Thumbnail(pixels, box, detail)


def content_box(pixels: NDArray[np.float32]) -> Box:
    """The film without its plain margins, of any shade."""
    height, width = pixels.shape
    left, top, right, bottom = 0, 0, width, height
    for _ in range(3):  # a white page can hold a black mount that holds a collimator's border
        inner = pixels[top:bottom, left:right]
        low, high = np.percentile(inner[::4, ::4], (0.5, 99.5))
        rows = np.flatnonzero(np.ptp(inner, axis=1) > FLAT * (high - low))
        columns = np.flatnonzero(np.ptp(inner, axis=0) > FLAT * (high - low))
        if high == low or min(len(rows), len(columns)) < MIN_SIDE // 2:
            raise RefusedError("The image is blank, or nearly so.")
        top, bottom = top + int(rows[0]), top + int(rows[-1]) + 1
        left, right = left + int(columns[0]), left + int(columns[-1]) + 1
        if (bottom - top, right - left) == inner.shape:
            break
    return Box(left / width, top / height, right / width, bottom / height)


def frame_box(lungs: NDArray[np.float32], margin: float, aspect: float = 1) -> Box:
    """The box around the finder's mask, widened where it looks to have missed a white lung."""
    weight = lung_weight(lungs)
    if weight.mean() < MIN_LUNG_SHARE:
        raise RefusedError("No lungs were found: this does not look like a frontal chest X-ray.")
    (left, right), (top, bottom) = _extent(weight.sum(axis=0)), _extent(weight.sum(axis=1))
    if aspect * (right - left) < MIN_WIDTH * (bottom - top):
        left, right = min(left, 1 - right), max(right, 1 - left)
    bottom = max(bottom, top + MIN_HEIGHT * aspect * (right - left))
    across, down = margin * (right - left), margin * (bottom - top)
    return Box(*np.clip([left - across, top - down, right + across, bottom + down], 0, 1).tolist())


def lung_weight(lungs: NDArray[np.float32]) -> NDArray[np.float32]:
    """Soft edges move a box smoothly, so two copies of a film get nearly the same frame."""
    return np.clip((lungs - 0.3) / 0.4, 0, 1)


def _extent(profile: NDArray[np.float32]) -> tuple[float, float]:
    mass = np.cumulative_sum(profile, include_initial=True) / profile.sum()
    start, end = np.interp((0.005, 0.995), mass, np.linspace(0, 1, len(mass)))
    return float(start), float(end)


def crop(image: Image.Image, box: Box, size: tuple[int, int]) -> NDArray[Any]:
    resized = image.resize(size, Image.Resampling.BICUBIC, _in_pixels(box, image), reducing_gap=3)
    return np.asarray(resized)


def _cut(image: Image.Image, box: Box) -> Image.Image:
    return image.crop(_in_pixels(box, image))


def _in_pixels(box: Box, image: Image.Image) -> tuple[float, float, float, float]:
    left, top, right, bottom = np.multiply(box, image.size * 2).tolist()
    return left, top, right, bottom


def stretch(pixels: NDArray[Any], settings: Preprocessing) -> NDArray[np.uint8]:
    low, high = np.percentile(pixels, settings.percentiles)
    scaled = (pixels - np.float32(low)) * np.float32(255 / max(high - low, 1e-12))
    return np.asarray(np.clip(scaled, 0, 255).round(), np.uint8)

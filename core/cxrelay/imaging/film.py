"""A film: one X-ray image, as grey levels in which dense tissue is bright. And its limits."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cxrelay.errors import RefusedError

# A 43 cm square detector at 0.1 mm has 18.5 million pixels; a phone's photograph up to 64 million.
MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 512_000_000
MIN_SIDE = 128
STRIP_ROWS = 64  # so that a wide copy of them stays in the processor's cache

NOT_NUMBERS = "The image holds values that are not numbers."


@dataclass(frozen=True)
class Film:
    pixels: NDArray[Any]  # in the narrowest type that holds them, as a film can be large
    patient_id: str = ""
    under_15: bool = False  # only a DICOM header can say so
    pixel_aspect: float = 1  # a pixel's height over its width
    turn: Image.Transpose | None = None  # what a header says would set it upright
    tinted: bool = False  # as a photograph is


def check_size(width: int, height: int, frames: int, pixel_aspect: float = 1) -> None:
    """Refuse from the header, before any pixel is decoded."""
    if frames > 1:
        raise RefusedError(f"The file holds {frames} images; save each film in a file of its own.")
    if width * height > MAX_PIXELS:
        raise RefusedError(
            f"The image has {width} x {height} pixels; the limit is {MAX_PIXELS // 10**6} million."
        )
    if min(width / min(pixel_aspect, 1), height * max(pixel_aspect, 1)) < MIN_SIDE:
        raise RefusedError(
            f"The image has {width} x {height} pixels; each side needs at least {MIN_SIDE}."
        )


def strips(pixels: NDArray[Any]) -> Iterator[slice]:
    """A few rows at a time, so that no step needs a copy of a large film."""
    return (slice(top, top + STRIP_ROWS) for top in range(0, len(pixels), STRIP_ROWS))


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def grey_levels(image: Image.Image) -> NDArray[Any]:
    """Pillow's own conversion clips a deep image to white."""
    return np.asarray(image if is_deep(image) else image.convert("L"))


def turned(pixels: NDArray[Any], turn: Image.Transpose | None) -> NDArray[Any]:
    """As Pillow would turn them, but with no copy."""
    return {
        None: pixels,
        Image.Transpose.FLIP_LEFT_RIGHT: pixels[:, ::-1],
        Image.Transpose.FLIP_TOP_BOTTOM: pixels[::-1],
        Image.Transpose.ROTATE_90: pixels.T[::-1],
        Image.Transpose.ROTATE_180: pixels[::-1, ::-1],
        Image.Transpose.ROTATE_270: pixels.T[:, ::-1],
        Image.Transpose.TRANSPOSE: pixels.T,
        Image.Transpose.TRANSVERSE: pixels.T[::-1, ::-1],
    }[turn]

"""A film: one X-ray image, as grey levels in which dense tissue is bright. And its limits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from cxrelay.errors import RefusedError

# A 43 cm square detector at 0.1 mm has 18.5 million pixels; a phone's photograph up to 64 million.
MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 512_000_000
MIN_SIDE = 128

NOT_NUMBERS = "The image holds values that are not numbers."


@dataclass(frozen=True)
class Film:
    pixels: NDArray[Any]  # in the narrowest type that holds them, as a film can be large
    patient_id: str = ""
    under_15: bool = False  # only a DICOM header can say so


def check_size(width: int, height: int, frames: int) -> None:
    """Refuse from the header, before any pixel is decoded."""
    if frames > 1:
        raise RefusedError(f"The file holds {frames} images; save each film in a file of its own.")
    if width * height > MAX_PIXELS:
        raise RefusedError(
            f"The image has {width} x {height} pixels; the limit is {MAX_PIXELS // 10**6} million."
        )
    if min(width, height) < MIN_SIDE:
        raise RefusedError(
            f"The image has {width} x {height} pixels; each side needs at least {MIN_SIDE}."
        )


def grey_levels(image: Image.Image) -> NDArray[Any]:
    if not image.mode.startswith(("I", "F")):
        return np.asarray(image.convert("L"))
    # Pillow's conversion clips a deep image to white, and it reads a deep TIFF as black-is-zero.
    pixels = np.asarray(image)
    white_is_zero = image.getexif().get(ExifTags.Base.PhotometricInterpretation) == 0
    return np.asarray(pixels.max() - pixels) if white_is_zero else pixels

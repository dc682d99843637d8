"""From a file to a film: grey levels in which dense tissue is bright."""

from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from cxrelay.errors import RefusedError

# A 43 cm square detector at 0.1 mm has 18.5 million pixels; a phone's photograph up to 64 million.
MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 512_000_000
MIN_SIDE = 128

NOT_NUMBERS = "The image holds values that are not numbers."
PICTURE_FORMATS = ("PNG", "JPEG", "TIFF")


@dataclass(frozen=True)
class Film:
    pixels: NDArray[Any]  # in the narrowest type that holds them, as a film can be large
    patient_id: str = ""
    under_15: bool = False  # only a DICOM header can say so


def read_film(path: Path, *, ct: bool = False) -> Film:
    """Read PNG, JPEG, TIFF or DICOM, whatever the file is called, or say why not.

    With `ct`, which is for research, DICOM must be a CT slice instead of an X-ray.
    """
    return decode_film(read_file(path), ct=ct)


def read_file(path: Path) -> bytes:
    try:
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise RefusedError(
                f"The file has {size // 10**6} MB; the limit is {MAX_FILE_BYTES // 10**6} MB."
            )
        return path.read_bytes()
    except OSError as error:
        raise RefusedError(f"The file cannot be read: {error.strerror}.") from error


def decode_film(content: bytes, *, ct: bool = False) -> Film:
    if not content:
        raise RefusedError("The file is empty.")
    # Ask for DICOM's mark first: its free preamble may hold a TIFF header.
    film = None if content[128:132] == b"DICM" else _decode_picture(content)
    if film is None:
        from cxrelay.dicom import decode_dicom  # pydicom is slow to import

        film = decode_dicom(content, ct=ct)
    if film.pixels.dtype.kind == "f" and not np.isfinite(film.pixels).all():
        raise RefusedError(NOT_NUMBERS)
    return film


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


def _decode_picture(content: bytes) -> Film | None:
    try:
        with Image.open(BytesIO(content), formats=PICTURE_FORMATS) as image:
            # A phone's JPEG may carry a preview as a second frame; a TIFF's are separate pages.
            pages = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
            check_size(*image.size, pages)
            ImageOps.exif_transpose(image, in_place=True)
            return Film(grey_levels(image))
    except UnidentifiedImageError:
        return None
    except RefusedError:
        raise
    except Image.DecompressionBombError as error:
        raise RefusedError(f"The image has over {MAX_PIXELS // 10**6} million pixels.") from error
    except Exception as error:  # Pillow's decoders raise many types on a damaged file
        raise RefusedError(f"The image is damaged or incomplete: {error}.") from error


def grey_levels(image: Image.Image) -> NDArray[Any]:
    if not image.mode.startswith(("I", "F")):
        return np.asarray(image.convert("L"))
    # Pillow's conversion clips a deep image to white, and it reads a deep TIFF as black-is-zero.
    pixels = np.asarray(image)
    white_is_zero = image.getexif().get(ExifTags.Base.PhotometricInterpretation) == 0
    return np.asarray(pixels.max() - pixels) if white_is_zero else pixels

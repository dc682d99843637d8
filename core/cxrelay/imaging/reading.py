"""From a file to a film, or to the reason why it is none."""

from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from cxrelay.errors import RefusedError
from cxrelay.imaging.film import (
    MAX_FILE_BYTES,
    MAX_PIXELS,
    NOT_NUMBERS,
    Film,
    check_size,
    grey_levels,
)

PICTURE_FORMATS = ("PNG", "JPEG", "TIFF")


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
        from cxrelay.imaging.dicom import decode_dicom  # pydicom is slow to import

        film = decode_dicom(content, ct=ct)
    if film.pixels.dtype.kind == "f" and not np.isfinite(film.pixels).all():
        raise RefusedError(NOT_NUMBERS)
    return film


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

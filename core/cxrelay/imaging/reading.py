"""From a file to a film, or to the reason why it is none."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import numpy as np

from cxrelay.errors import RefusedError
from cxrelay.imaging.file_kinds import has_dicom_mark, is_dicom, why_no_film
from cxrelay.imaging.film import MAX_FILE_BYTES, NOT_NUMBERS, Film
from cxrelay.imaging.image_file import decode_image


def read_film(path: Path, *, ct: bool = False) -> Film:
    """Read DICOM or an ordinary image, whatever the file is called, or say why not.

    With `ct`, which is for research, DICOM must be a CT slice instead of an X-ray.
    """
    with open_file(path) as file:
        return decode_film(file, ct=ct)


def read_file(path: Path) -> bytes:
    with open_file(path) as file:
        return file.read()


@contextmanager
def open_file(path: Path, flags: int = 0) -> Iterator[BinaryIO]:
    try:
        with open(path, "rb", opener=lambda name, usual: os.open(name, usual | flags)) as file:
            if (size := os.fstat(file.fileno()).st_size) > MAX_FILE_BYTES:
                raise RefusedError(
                    f"The file has {size // 10**6} MB; the limit is {MAX_FILE_BYTES // 10**6} MB."
                )
            yield file
    except OSError as error:
        if error.errno == errno.ELOOP and flags & os.O_NOFOLLOW:
            raise RefusedError(
                "The file is a link, which is not followed. Put the film itself in the folder."
            ) from error
        raise RefusedError(f"The file cannot be read: {error.strerror}.") from error


def decode_film(source: bytes | BinaryIO, *, ct: bool = False) -> Film:
    file = BytesIO(source) if isinstance(source, bytes) else source
    # Ask for DICOM's mark first: its free preamble may hold a TIFF header.
    film = None if has_dicom_mark(file) else decode_image(file)
    if film is None:
        if not is_dicom(file):
            raise RefusedError(why_no_film(file))
        from cxrelay.imaging.dicom.decoding import decode_dicom  # pydicom is slow to import

        film = decode_dicom(file, ct=ct)
    if film.pixels.dtype.kind == "f" and not np.isfinite(film.pixels).all():
        raise RefusedError(NOT_NUMBERS)
    return film

"""A DICOM file's header, read without its pixels, and the values in it as machines write them."""

import logging
import math
import warnings
import zlib
from collections.abc import Buffer
from io import SEEK_CUR, SEEK_SET, BufferedReader, RawIOBase
from typing import BinaryIO

import pydicom
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.filereader import read_dataset, read_preamble
from pydicom.multival import MultiValue

from cxrelay.errors import RefusedError
from cxrelay.imaging.film import MAX_FILE_BYTES

PIXEL_DATA = 0x7FE00010
MAX_ELEMENT_BYTES = 1 << 22  # a longer one, such as a vendor's copy of the image, is skipped
CHUNK_BYTES = 1 << 20

# pydicom reports each header flaw that it reads past, and quotes values that may identify someone.
warnings.filterwarnings("ignore", module="pydicom")
logging.getLogger("pydicom").setLevel(logging.CRITICAL)


def read_header(file: BinaryIO) -> tuple[Dataset, BinaryIO]:
    """The header, and the rest of the file, which opens with the pixels' element if it has one."""
    file.seek(0)
    read_preamble(file, force=True)
    meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)
    if meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
        file.seek(0)
        return pydicom.dcmread(file, MAX_ELEMENT_BYTES, stop_before_pixels=True, force=True), file
    inflated = BufferedReader(_Inflated(file))
    header = read_dataset(
        inflated,
        False,
        True,
        stop_when=lambda tag, *_: tag >= PIXEL_DATA,
        defer_size=MAX_ELEMENT_BYTES,
    )
    header.file_meta = FileMetaDataset(meta)
    return header, inflated


def text(header: Dataset, keyword: str) -> str:
    value = header.get(keyword) or ""
    # pydicom parts a value at each backslash, even where only one value belongs.
    return "\\".join(map(str, value if isinstance(value, MultiValue) else [value])).strip()


def stored_bytes(header: Dataset, keyword: str) -> bytes:
    """An element as the file has it. Ask before anything else reads that element."""
    value = getattr(header.get_item(keyword), "value", None)
    return value.rstrip(b"\0 ") if isinstance(value, bytes) else b""


def numbers(header: Dataset, keyword: str) -> list[float]:
    """Those of a text element, with a decimal point or a comma. Empty if any is not a number."""
    try:
        written = stored_bytes(header, keyword).replace(b",", b".")
        values = [float(each) for each in written.split(b"\\")]
    except ValueError:
        return []
    return values if all(map(math.isfinite, values)) else []


class _Inflated(RawIOBase):
    """A deflated data set as a file. pydicom would hold all of it, and a copy of its pixels."""

    def __init__(self, deflated: BinaryIO) -> None:
        self._deflated, self._start = deflated, deflated.tell()
        self._rewind()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer)
        part = self._inflate(len(view))
        view[: len(part)] = part
        return len(part)

    def seek(self, offset: int, whence: int = SEEK_SET) -> int:
        target = offset + self._position * (whence == SEEK_CUR)
        if target < self._position:
            self._rewind()
        while self._position < target and self._inflate(target - self._position):
            pass
        return self._position

    def _rewind(self) -> None:
        self._deflated.seek(self._start)
        self._inflater, self._position = zlib.decompressobj(-zlib.MAX_WBITS), 0

    def _inflate(self, size: int) -> bytes:
        part = b""
        while not part and not self._inflater.eof:
            source = self._inflater.unconsumed_tail or self._deflated.read(CHUNK_BYTES)
            part = self._inflater.decompress(source, min(size, CHUNK_BYTES))
            if not source:
                break
        self._position += len(part)
        if self._position > MAX_FILE_BYTES:
            raise RefusedError(f"The file inflates past the limit of {MAX_FILE_BYTES // 10**6} MB.")
        return part

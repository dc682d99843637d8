"""A DICOM image's stored values: decoded, and freed of the bits that are not the image's."""

import struct
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.pixels import as_pixel_options, get_decoder

from cxrelay.errors import RefusedError
from cxrelay.imaging.dicom import jpeg
from cxrelay.imaging.dicom.header import PIXEL_DATA

UNDEFINED_LENGTH = 0xFFFFFFFF  # which only compressed pixels have
# Where the bits above Bits Stored change, the rest carry on from them at least this often if those
# bits belong to the image. Under an overlay, they next to never do.
MIN_CARRIED = 0.4

Values = NDArray[Any]

jpeg.register()


def can_decode(transfer_syntax: str) -> bool:
    try:
        return get_decoder(transfer_syntax).is_available
    except NotImplementedError:
        return False


def read_element(header: Dataset, rest: BinaryIO) -> tuple[str, int]:
    """The pixels' VR and length. It leaves the file at their first byte."""
    is_implicit, is_little_endian = header.original_encoding
    order = "<" if is_little_endian else ">"
    opening = rest.read(8).ljust(8, b"\0")
    if opening[:4] != struct.pack(f"{order}HH", *divmod(PIXEL_DATA, 1 << 16)):
        raise RefusedError("The DICOM file holds no image, or is cut short.")
    # The element's own bytes count, as a transfer syntax can be wrong about them.
    if opening[4:] in (b"OB\0\0", b"OW\0\0", b"UN\0\0"):
        return opening[4:6].decode(), struct.unpack(f"{order}L", rest.read(4))[0]
    return "OW" if is_implicit else "OB", struct.unpack(f"{order}L", opening[4:])[0]


def decoded(header: Dataset, rest: BinaryIO, vr: str, length: int) -> Values:
    """The first frame, in memory that the caller may write over, as a film can be large."""
    syntax = header.file_meta.get("TransferSyntaxUID")
    is_compressed = bool(syntax) and syntax not in uid.UncompressedTransferSyntaxes
    source: BinaryIO | memoryview = rest
    if not is_compressed and length != UNDEFINED_LENGTH:
        bits = header.Rows * header.Columns * header.SamplesPerPixel * header.BitsAllocated
        source = np.empty(min(length, -(-bits // 16) * 2), np.uint8).data  # whole words
        source = source[: rest.readinto(source)]  # type: ignore[attr-defined]
        if not syntax:
            is_big_endian = header.original_encoding[1] is False
            syntax = uid.ExplicitVRBigEndian if is_big_endian else uid.ExplicitVRLittleEndian
    elif not is_compressed:
        start = rest.tell()
        syntax = jpeg.transfer_syntax_of(get_frame(rest, 0, number_of_frames=1))
        rest.seek(start)
    options = as_pixel_options(
        header, pixel_keyword="PixelData", pixel_vr=vr, view_only=True, correct_unused_bits=False
    )
    stored, _ = get_decoder(syntax).as_array(source, index=0, **options)
    return np.require(stored, requirements="W")


def drop_unused_bits(stored: Values, header: Dataset) -> tuple[int, int]:
    """In place. Gives the lowest and the highest value that are left."""
    lowest, highest = int(stored.min()), int(stored.max())
    limit = 2 ** (header.BitsStored - header.PixelRepresentation)
    if -limit <= lowest and highest < limit:
        return lowest, highest
    unused = 8 * stored.itemsize - header.BitsStored
    below = min(max(0, (header.get("HighBit") or 0) + 1 - header.BitsStored), unused)
    if not below and _high_bits_are_image(stored, unused):
        return lowest, highest
    stored <<= unused - below
    stored >>= unused
    return int(stored.min()), int(stored.max())


def _high_bits_are_image(stored: Values, unused: int) -> bool:
    """Whether Bits Stored is too few. The other reason for such bits is an overlay."""
    lines = np.concatenate([stored[::16].ravel(), stored[:, ::16].ravel("F")])
    steps = np.diff(lines.astype(np.int64))
    masked_steps = np.diff((lines << unused >> unused).astype(np.int64))
    carried = np.abs(steps) < np.abs(masked_steps)
    return bool(carried.sum() > MIN_CARRIED * (steps != masked_steps).sum())

"""What a file is, by its first bytes: DICOM, or something that people send in place of a film."""

import re
from typing import BinaryIO

SEND_THE_FILM = "Send the X-ray itself, as DICOM, PNG or JPEG."
UNPACK = "Unpack it, and send the films that are inside."
REASONS = {
    rb".{0,1024}%PDF-\d": f"The file is a PDF document, such as a report. {SEND_THE_FILM}",
    rb"PK\x03\x04.{26}(\[Content_Types\]|_rels/|docProps/|word/|mimetype)|\xd0\xcf\x11\xe0": (
        f"The file is an office document. {SEND_THE_FILM}"
    ),
    rb"PK(\x03\x04|\x05\x06|\x07\x08)": f"The file is a ZIP archive. {UNPACK}",
    rb"Rar!\x1a|7z\xbc\xaf|\x1f\x8b|.{257}ustar": f"The file is an archive. {UNPACK}",
    rb".{32769}(CD001|BEA01)": f"The file is an image of a whole disc. {UNPACK}",
    rb".{4}ftyp(.{4}){0,8}?(hei[cxms]|hev[cx]|m[is]f1)": (
        "The file is a phone's HEIC photograph, which cannot be read. Save it as JPEG, or set the "
        'camera\'s format to "Most Compatible".'
    ),
    rb".{4}ftyp(isom|mp4|qt|3gp)|RIFF.{4}AVI ": f"The file is a video. {SEND_THE_FILM}",
}
OPENING_BYTES = 32_800  # as far as a disc's mark


def has_dicom_mark(file: BinaryIO) -> bool:
    return _opening(file)[128:132] == b"DICM"


def is_dicom(file: BinaryIO) -> bool:
    """A file with no mark opens with a tag of group 2 or group 8, little-endian."""
    return has_dicom_mark(file) or _opening(file)[:2] in (b"\x02\x00", b"\x08\x00")


def why_no_film(file: BinaryIO) -> str:
    opening = _opening(file)
    if not opening:
        return "The file is empty."
    return next(
        (reason for pattern, reason in REASONS.items() if re.match(pattern, opening, re.DOTALL)),
        f"The file is not a PNG, JPEG, TIFF or DICOM image, or any other that can be read. "
        f"{SEND_THE_FILM}",
    )


def _opening(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read(OPENING_BYTES)

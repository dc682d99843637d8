"""Reading a DICOM file: whose it is, and whether it holds one X-ray."""

import contextlib
import logging
import re
import warnings
import zlib
from io import BytesIO
from typing import Any

import pydicom
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.filereader import read_dataset, read_preamble
from pydicom.multival import MultiValue
from pydicom.pixels import get_decoder

from cxrelay.errors import RefusedError
from cxrelay.imaging import dicom_jpeg
from cxrelay.imaging.dicom_pixels import presented
from cxrelay.imaging.film import MAX_FILE_BYTES, Film, check_size

RADIOGRAPHS = {"CR", "DX", "RG", "RF"}
COPIES = {"SC", "OT", "XC", ""}  # what scanners and converters call their copy of any image
# What the clinic's page shows, and what files a report in its image's study.
STUDY_KEYWORDS = (
    *("PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex"),
    *("StudyInstanceUID", "StudyID", "StudyDate", "StudyTime", "StudyDescription"),
    *("AccessionNumber", "ReferringPhysicianName"),
)
IMAGE_KEYWORDS = ("SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID", "Manufacturer")
UNITS_A_YEAR = {"D": 365.25, "W": 52.18, "M": 12, "Y": 1}
DATES = ("PatientBirthDate", "StudyDate", "AcquisitionDate", "ContentDate", "SeriesDate")

# pydicom reports each header flaw that it reads past, and quotes values that may identify someone.
warnings.filterwarnings("ignore", module="pydicom")
logging.getLogger("pydicom").setLevel(logging.CRITICAL)
dicom_jpeg.register()


def identify(content: bytes) -> dict[str, str]:
    """Whose image this is, as far as a DICOM header can be read. Empty for any other file."""
    identity = {}
    with contextlib.suppress(Exception):  # decoding it will name the damage
        header = _read(content, stop_before_pixels=True)
        for keyword in (*STUDY_KEYWORDS, *IMAGE_KEYWORDS):
            with contextlib.suppress(Exception):
                identity[keyword] = _text(header, keyword)
    return {keyword: text for keyword, text in identity.items() if text}


def can_decode(transfer_syntax: str) -> bool:
    try:
        return get_decoder(transfer_syntax).is_available
    except NotImplementedError:
        return False


def _read(content: bytes, *, stop_before_pixels: bool = False) -> Dataset:
    # A file with no preamble opens with a tag of group 2 or group 8, little-endian.
    if content[128:132] != b"DICM" and content[:2] not in (b"\x02\x00", b"\x08\x00"):
        raise RefusedError("The file is not a PNG, JPEG, TIFF or DICOM image.")
    file = BytesIO(content)
    read_preamble(file, force=True)
    meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)
    if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        _check_inflated_size(file)
    return pydicom.dcmread(BytesIO(content), force=True, stop_before_pixels=stop_before_pixels)


def _check_inflated_size(deflated: BytesIO) -> None:
    """pydicom inflates a whole file before it reads the header that gives the image's size."""
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while not inflater.eof and (chunk := deflated.read(1 << 14)):
        if (size := size + len(inflater.decompress(chunk))) > MAX_FILE_BYTES:
            raise RefusedError(f"The file inflates past the limit of {MAX_FILE_BYTES // 10**6} MB.")


def decode_dicom(content: bytes, *, ct: bool = False) -> Film:
    syntax = "an unknown transfer syntax"
    try:
        dataset = _read(content)
        if not dataset.file_meta.get("TransferSyntaxUID"):
            implicit, _ = dataset.original_encoding
            dataset.file_meta.TransferSyntaxUID = (
                uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
            )
        syntax = dataset.file_meta.TransferSyntaxUID.name
        return Film(_pixels(dataset, ct), _text(dataset, "PatientID"), _is_under_15(dataset))
    except RefusedError:
        raise
    except Exception as error:  # pydicom and its decoders raise many types on a damaged file
        cause = " ".join(str(error).split()).rstrip(".")
        raise RefusedError(
            f"The DICOM file, in {syntax}, is damaged or cannot be decoded: {cause}."
        ) from error


def _text(dataset: Dataset, keyword: str) -> str:
    value = dataset.get(keyword) or ""
    # pydicom parts a value at each backslash, even where only one value belongs.
    return "\\".join(map(str, value if isinstance(value, MultiValue) else [value])).strip()


def _is_under_15(dataset: Dataset) -> bool:
    """By the stated age, or by the dates. Anonymisers write an age of zero years for "unknown"."""
    if age := re.match(r"(\d{1,4}) *([DWMY]?)", _text(dataset, "PatientAge").upper()):
        years = int(age[1]) / UNITS_A_YEAR[age[2] or "Y"]
        if 0 < years < 15 or age[2] in ("D", "W"):
            return True
    born, *taken = (re.sub(r"\D", "", _text(dataset, keyword)) for keyword in DATES)
    day = next(filter(None, taken), "")
    # As numbers, two dates differ by 10,000 for each year between them.
    return len(born) == len(day) == 8 and 0 <= int(day) - int(born) < 15 * 10_000


def _pixels(dataset: Dataset, ct: bool) -> NDArray[Any]:
    if not dataset.get("PixelData"):
        raise RefusedError("The DICOM file holds no image, or is cut short.")
    modality = _text(dataset, "Modality").upper()
    wanted, name = ({"CT"}, "CT slices") if ct else (RADIOGRAPHS, "X-rays")
    if modality not in wanted | COPIES:
        raise RefusedError(f"The DICOM image's modality is {modality}; only {name} are assessed.")
    check_size(dataset.Columns, dataset.Rows, int(dataset.get("NumberOfFrames") or 1))
    return presented(dataset, ct=modality == "CT")

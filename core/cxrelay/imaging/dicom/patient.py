"""Whose film a DICOM file holds, and whether that is a child."""

import contextlib
import re
import time
from typing import BinaryIO

from pydicom import Dataset

from cxrelay.imaging.dicom.header import read_header, stored_bytes, text
from cxrelay.imaging.file_kinds import is_dicom

PATIENT_KEYWORDS = (
    "PatientName",
    "PatientID",
    "IssuerOfPatientID",
    "PatientBirthDate",
    "PatientSex",
)
# What the clinic's page shows, and what files a report in its image's study.
STUDY_KEYWORDS = (
    *PATIENT_KEYWORDS,
    *("StudyInstanceUID", "StudyID", "StudyDate", "StudyTime", "StudyDescription"),
    *("AccessionNumber", "ReferringPhysicianName"),
)
IMAGE_KEYWORDS = ("SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID", "Manufacturer")
CHARACTER_SET = "SpecificCharacterSet"
UNDECLARED = ("", "ISO_IR 6")
AS_STORED = ".hex"  # ends the key of a value's own bytes, where its text does not give them
UNITS_A_YEAR = {"D": 365.25, "W": 52.18, "M": 12, "Y": 1}
TAKEN_ON = ("StudyDate", "AcquisitionDate", "ContentDate", "SeriesDate", "AcquisitionDateTime")
ESCAPE = b"\x1b"  # switches between character sets, some of which are written in ASCII's bytes


def identify(file: BinaryIO) -> dict[str, str]:
    """Whose image this is, as far as a DICOM header can be read. Empty for any other file."""
    identity = {}
    with contextlib.suppress(Exception):  # decoding it will name the damage
        header = read_header(file)[0] if is_dicom(file) else Dataset()
        for keyword in STUDY_KEYWORDS:
            if not (stored := stored_bytes(header, keyword)).isascii() or ESCAPE in stored:
                identity[keyword + AS_STORED] = stored.hex()
                identity[CHARACTER_SET] = text(header, CHARACTER_SET)
        for keyword in (*STUDY_KEYWORDS, *IMAGE_KEYWORDS):
            with contextlib.suppress(Exception):
                identity[keyword] = text(header, keyword)
                # Only ASCII may go undeclared, and pydicom takes the rest for Latin-1.
                if keyword + AS_STORED in identity and identity[CHARACTER_SET] in UNDECLARED:
                    identity[keyword] = bytes.fromhex(identity[keyword + AS_STORED]).decode()
    return {keyword: value for keyword, value in identity.items() if value}


def patient_of(identity: dict[str, str]) -> tuple[str, ...]:
    """What a correction changes. A name's empty parts at its end mean nothing."""
    return tuple(identity.get(keyword, "").rstrip("^= ") for keyword in PATIENT_KEYWORDS)


def is_under_15(header: Dataset) -> bool:
    """By the stated age, or by the dates. Anonymisers write no years or months for "unknown"."""
    if age := re.match(r"(\d{1,4}) *([DWMY]?)", text(header, "PatientAge").upper()):
        years = int(age[1]) / UNITS_A_YEAR[age[2] or "Y"]
        if 0 < years < 15 or age[2] in ("D", "W"):
            return True
    if not (born := _date(header, "PatientBirthDate")):
        return False
    # A date before the birth is a placeholder. With no true one, the film is taken to be new.
    days = (day for keyword in TAKEN_ON if (day := _date(header, keyword)) >= born)
    # As numbers, two dates differ by 10,000 for each year between them.
    return next(days, int(time.strftime("%Y%m%d"))) - born < 15 * 10_000


def _date(header: Dataset, keyword: str) -> int:
    """0 where there is none."""
    date = re.match(r"(19|20)\d{6}", re.sub(r"\D", "", text(header, keyword)))
    return int(date[0]) if date else 0

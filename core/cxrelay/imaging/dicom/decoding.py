"""From a DICOM file to a film, if it holds one X-ray that is ready to be looked at."""

from typing import BinaryIO

from pydicom import Dataset, uid

from cxrelay.errors import RefusedError
from cxrelay.imaging.dicom import geometry
from cxrelay.imaging.dicom.header import read_header, text
from cxrelay.imaging.dicom.patient import is_under_15
from cxrelay.imaging.dicom.presentation import presented
from cxrelay.imaging.dicom.stored_values import decoded, read_element
from cxrelay.imaging.file_kinds import SEND_THE_FILM
from cxrelay.imaging.film import Film, check_size

COPIES = {"SC", "OT", "XC", ""}  # what scanners and converters call their copy of any image
# Machines make up their own names for an X-ray, such as DR, so it is the others that are listed.
NOT_RADIOGRAPHS = {
    *("CT", "MR", "US", "NM", "PT", "MG", "XA", "IO", "PX", "BMD", "ES", "GM", "SM", "CFM", "DMS"),
    *("OP", "OPT", "OCT", "IVOCT", "IVUS", "PA", "TG", "ECG", "SEG", "DOC", "RTIMAGE", "RTDOSE"),
}


def decode_dicom(file: BinaryIO, *, ct: bool = False) -> Film:
    syntax = "an unknown transfer syntax"
    try:
        header, rest = read_header(file)
        if stated := header.file_meta.get("TransferSyntaxUID"):
            syntax = stated.name
        return _film(header, rest, ct)
    except RefusedError:
        raise
    except Exception as error:  # pydicom and its decoders raise many types on a damaged file
        cause = " ".join(str(error).split()).rstrip(".")
        raise RefusedError(
            f"The DICOM file, in {syntax}, is damaged or cannot be decoded: {cause}."
        ) from error


def _film(header: Dataset, rest: BinaryIO, ct: bool) -> Film:
    if "EncapsulatedDocument" in header:
        is_pdf = header.get("SOPClassUID") == uid.EncapsulatedPDFStorage
        kind = "a PDF document" if is_pdf else "a document"
        raise RefusedError(f"The DICOM file holds {kind}, such as a report. {SEND_THE_FILM}")
    vr, length = read_element(header, rest)
    modality = text(header, "Modality").upper()
    if modality not in {"CT", *COPIES} if ct else modality in NOT_RADIOGRAPHS:
        wanted = "CT slices" if ct else "X-rays"
        raise RefusedError(f"The DICOM image's modality is {modality}; only {wanted} are assessed.")
    if _is_raw(header):
        raise RefusedError(
            'This is the detector\'s raw image, marked "for processing". Set the X-ray machine to '
            'send the image that is "for presentation".'
        )
    aspect = geometry.pixel_aspect(header)
    check_size(header.Columns, header.Rows, int(header.get("NumberOfFrames") or 1), aspect)
    pixels = presented(decoded(header, rest, vr, length), header, ct=modality == "CT")
    patient = text(header, "PatientID"), is_under_15(header)
    return Film(pixels, *patient, pixel_aspect=aspect, turn=geometry.turn(header))


def _is_raw(header: Dataset) -> bool:
    """Raw values that follow the logarithm of the dose already look like a film."""
    is_unprocessed = (
        header.get("SOPClassUID") == uid.DigitalXRayImageStorageForProcessing
        or text(header, "PresentationIntentType").upper() == "FOR PROCESSING"
    )
    return is_unprocessed and text(header, "PixelIntensityRelationship").upper() != "LOG"

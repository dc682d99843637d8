"""A result as DICOM objects in its film's own study: a TID 1500 report, and the heat map."""

import textwrap
import time
from importlib.metadata import version
from io import BytesIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from pydicom import DataElement, Dataset, FileMetaDataset, uid
from pydicom.datadict import dictionary_VR

from cxrelay.findings import FINDINGS
from cxrelay.imaging.dicom.patient import AS_STORED, CHARACTER_SET, STUDY_KEYWORDS, patient_of
from cxrelay.imaging.heat_map import heat_image
from cxrelay.next_step import is_urgent, next_step_words
from cxrelay.result import Result
from cxrelay_edge.analysis.analyser import MANUFACTURER
from cxrelay_edge.results import structured_report as sr
from cxrelay_edge.results.structured_report import Code, dataset_of
from cxrelay_edge.storage.exam_log import Picture

SCHEME = "99CXRELAY"  # a private coding scheme
ABNORMALITY = Code("abnormality", SCHEME, "Abnormality score")
SUSPECTED = Code("suspected", SCHEME, "Suspected finding")
CONCLUDED = Code("concluded", SCHEME, "Clinician's conclusion")
NEXT_STEP = Code("next-step", SCHEME, "Next step")
PRIORITY = Code("priority", SCHEME, "Priority")
URGENT = Code("urgent", SCHEME, "Urgent")

MEASUREMENT_REPORT = Code("126000", "DCM", "Imaging Measurement Report")
LANGUAGE = Code("121049", "DCM", "Language of Content Item and Descendants")
ENGLISH = Code("en-US", "RFC5646", "English (United States)")
OBSERVER_TYPE = Code("121005", "DCM", "Observer Type")
DEVICE = Code("121007", "DCM", "Device")
OBSERVER_UID = Code("121012", "DCM", "Device Observer UID")
OBSERVER_NAME = Code("121013", "DCM", "Device Observer Name")
OBSERVER_MAKER = Code("121014", "DCM", "Device Observer Manufacturer")
PROCEDURE = Code("121058", "DCM", "Procedure reported")
CHEST_X_RAY = Code("399208008", "SCT", "Plain chest X-ray")
MEASUREMENTS = Code("126010", "DCM", "Imaging Measurements")
MEASUREMENT_GROUP = Code("125007", "DCM", "Measurement Group")
TRACKING_ID = Code("112039", "DCM", "Tracking Identifier")
TRACKING_UID = Code("112040", "DCM", "Tracking Unique Identifier")
ALGORITHM_NAME = Code("111001", "DCM", "Algorithm Name")
ALGORITHM_VERSION = Code("111003", "DCM", "Algorithm Version")
ALGORITHM_PARAMETERS = Code("111002", "DCM", "Algorithm Parameters")
NO_UNITS = Code("1", "UCUM", "no units")
SOURCE = Code("121112", "DCM", "Source of Measurement")
COMMENT = Code("121106", "DCM", "Comment")

DISCLAIMER = "Automatic triage for research use. Not a diagnosis."
WIDTH = 512
UTF_8 = "ISO_IR 192"


def dicom_objects(
    identity: dict[str, str],
    result: Result,
    picture: Picture,
    screen_names: dict[str, str],
    device: str,
    corrections: int = 0,
) -> list[Dataset]:
    """The same result always gets the same UIDs, so a PACS that is sent it twice keeps one.

    Under corrected details it gets others. What takes a result back has no picture.
    """
    screen_names = FINDINGS | screen_names  # the cloud's bundle may know more than the device's
    verdict = result.verdict and result.verdict.model_dump_json()
    number = 4 if result.is_corrected else 1 if result.provisional else 3 if verdict else 2
    stated = verdict, result.headline, result.next_step.value, corrections

    def new_uid(*of: object) -> str:
        whose = patient_of(identity), identity["StudyInstanceUID"], identity.get("SOPInstanceUID")
        return uid.generate_uid(entropy_srcs=[repr((whose, result.case, of))])

    report = _report(identity, result, screen_names, device, new_uid("group"))
    capture = _capture(_captioned(picture, result))
    for each, series, title in ((report, 9001, "report"), (capture, 9002, "heat map")):
        _add_header(each, identity)
        each.SeriesInstanceUID, each.SeriesNumber = new_uid(title), series
        each.SOPInstanceUID, each.InstanceNumber = new_uid(title, number, stated), number
        each.SeriesDescription = f"cxrelay {title}"
    return [report] if result.is_corrected else [report, capture]


def _add_header(dataset: Dataset, identity: dict[str, str]) -> None:
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SpecificCharacterSet, dataset.Manufacturer = UTF_8, MANUFACTURER
    dataset.ContentDate, dataset.ContentTime = time.strftime("%Y%m%d %H%M%S").split()
    # Copied as they are, flaws and all, or the PACS would file them under another patient.
    dataset.update(dataset_of(**{key: identity.get(key) for key in STUDY_KEYWORDS}))
    if stored := [key for key in STUDY_KEYWORDS if key + AS_STORED in identity]:
        _use_character_set(dataset, identity.get(CHARACTER_SET))
        for key in stored:
            dataset.add_new(key, dictionary_VR(key), bytes.fromhex(identity[key + AS_STORED]))


def _use_character_set(dataset: Dataset, films: str | None) -> None:
    """The film's own, or none if it has none. An item of ours that needs UTF-8 says so itself."""

    def mark(item: Dataset, element: DataElement) -> None:
        if item is not dataset and isinstance(element.value, str) and not element.value.isascii():
            item.SpecificCharacterSet = UTF_8

    dataset.walk(mark)
    del dataset.SpecificCharacterSet
    if films:
        dataset.SpecificCharacterSet = films


def _report(
    identity: dict[str, str], result: Result, screen_names: dict[str, str], device: str, group: str
) -> Dataset:
    study = identity["StudyInstanceUID"]
    image = dataset_of(
        ReferencedSOPClassUID=identity.get("SOPClassUID", uid.SecondaryCaptureImageStorage),
        ReferencedSOPInstanceUID=identity.get("SOPInstanceUID", study),
    )
    series = dataset_of(
        SeriesInstanceUID=identity.get("SeriesInstanceUID", study), ReferencedSOPSequence=[image]
    )
    report = dataset_of(
        SOPClassUID=uid.ComprehensiveSRStorage,
        Modality="SR",
        CompletionFlag="PARTIAL",
        VerificationFlag="UNVERIFIED",
        PreliminaryFlag="PRELIMINARY",
        CurrentRequestedProcedureEvidenceSequence=[
            dataset_of(StudyInstanceUID=study, ReferencedSeriesSequence=[series])
        ],
        ReferencedPerformedProcedureStepSequence=[],
        PerformedProcedureCodeSequence=[],
    )
    report.update(_measurements(image, result, screen_names, device, group))
    return report


def _capture(pixels: NDArray[np.uint8]) -> Dataset:
    capture = dataset_of(
        SOPClassUID=uid.SecondaryCaptureImageStorage,
        Modality="OT",
        ImageType=["DERIVED", "SECONDARY", "OTHER"],
        BodyPartExamined="CHEST",  # or it would need a Laterality
        ConversionType="DI",
        PatientOrientation=["L", "F"],
        BurnedInAnnotation="NO",  # the caption names no patient
    )
    capture.set_pixel_data(pixels, "RGB", 8, generate_instance_uid=False)
    return capture


def _measurements(
    image: Dataset, result: Result, screen_names: dict[str, str], device: str, group_uid: str
) -> Dataset:
    assert result.case
    scores = [] if result.is_corrected else [(ABNORMALITY, result.abnormality or 0)]
    # Where a label and a finding share a key, the finding's probability is the one that decides.
    for key, probability in ((result.probabilities or {}) | (result.findings or {})).items():
        meaning = f"Probability of {screen_names.get(key, key)}"
        scores.append((Code(f"p-{key}", SCHEME, meaning), probability))
    if verdict := result.verdict:  # or a reader of codes would take the model's word for the last
        kind, findings = CONCLUDED, list(verdict.findings or filter(None, [verdict.label]))
        said = [result.headline, verdict.note, f"{verdict.by}, {verdict.at:%Y-%m-%d %H:%M %Z}"]
        said.append(f"The model had said: {verdict.model_headline}")
    else:
        kind, findings, said = SUSPECTED, list(result.flagged), [result.marked_headline]
    said.append(result.reason or "" if result.is_corrected else _next_step_line(result))
    comment = ". ".join([*(each.rstrip(".") for each in said if each), DISCLAIMER])
    group = sr.container(
        MEASUREMENT_GROUP,
        sr.text(TRACKING_ID, result.case, sr.CONTEXT),
        sr.uid(TRACKING_UID, group_uid, sr.CONTEXT),
        sr.text(ALGORITHM_NAME, MANUFACTURER, sr.MODIFIER),
        sr.text(ALGORITHM_VERSION, version("cxrelay"), sr.MODIFIER),
        sr.text(ALGORITHM_PARAMETERS, f"bundle {result.bundle or 'none'}", sr.MODIFIER),
        *(sr.number(name, score, NO_UNITS) for name, score in scores),
        *(sr.code(kind, Code(each, SCHEME, screen_names.get(each, each))) for each in findings),
        sr.code(NEXT_STEP, Code(result.next_step.value, SCHEME, next_step_words(result))),
        *([sr.code(PRIORITY, URGENT)] if is_urgent(result) else []),
        sr.image(SOURCE, image),
        sr.text(COMMENT, comment),
        template="1501",
    )
    return sr.container(
        MEASUREMENT_REPORT,
        sr.code(LANGUAGE, ENGLISH, sr.MODIFIER),
        sr.code(OBSERVER_TYPE, DEVICE, sr.CONTEXT),
        sr.uid(OBSERVER_UID, uid.generate_uid(entropy_srcs=[device]), sr.CONTEXT),
        sr.text(OBSERVER_NAME, device, sr.CONTEXT),
        sr.text(OBSERVER_MAKER, MANUFACTURER, sr.CONTEXT),
        sr.code(PROCEDURE, CHEST_X_RAY, sr.MODIFIER),
        sr.container(MEASUREMENTS, group),
        template="1500",
        relationship=None,
    )


def _next_step_line(result: Result) -> str:
    return f"Next step: {next_step_words(result)}"


def _captioned(picture: Picture, result: Result) -> NDArray[np.uint8]:
    image = Image.open(BytesIO(picture.webp)).convert("RGBA")
    image = image.resize((WIDTH, round(WIDTH * image.height / image.width)))
    image.alpha_composite(heat_image(picture.heat_map).resize(image.size))
    lines = [*textwrap.wrap(result.marked_headline, 58), _next_step_line(result), DISCLAIMER]
    sheet = Image.new("RGB", (WIDTH, image.height + 20 * len(lines) + 12))
    sheet.paste(image)
    font = ImageFont.load_default(16)
    ImageDraw.Draw(sheet).multiline_text((8, image.height + 6), "\n".join(lines), font=font)
    return np.asarray(sheet)

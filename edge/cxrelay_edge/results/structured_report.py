"""The content items of a DICOM structured report (PS3.3, C.17.3), one function a value type."""

import re
from typing import NamedTuple

from pydicom import Dataset
from pydicom.valuerep import format_number_as_ds

# How an item is related to the container that holds it.
CONTAINS, CONTEXT, MODIFIER = "CONTAINS", "HAS OBS CONTEXT", "HAS CONCEPT MOD"
MAX_CODE_VALUE, MAX_CODE_MEANING = 16, 64
NOT_IN_TEXT = re.compile(r"(?![\r\n])[\x00-\x1f\x7f-\x9f]")  # of control characters, only line ends


class Code(NamedTuple):
    """pydicom has one, but importing it loads the standard's tables of concepts."""

    value: str
    scheme: str
    meaning: str


def dataset_of(**attributes: object) -> Dataset:
    dataset = Dataset()
    for key, value in attributes.items():
        setattr(dataset, key, value)
    return dataset


def container(
    name: Code, *items: Dataset, template: str | None = None, relationship: str | None = CONTAINS
) -> Dataset:
    """The root of a report has no relationship."""
    item = _item(
        "CONTAINER", name, relationship, ContinuityOfContent="CONTINUOUS", ContentSequence=[*items]
    )
    if template:
        item.ContentTemplateSequence = [
            dataset_of(MappingResource="DCMR", TemplateIdentifier=template)
        ]
    return item


def text(name: Code, value: str, relationship: str = CONTAINS) -> Dataset:
    return _item("TEXT", name, relationship, TextValue=NOT_IN_TEXT.sub(" ", value))


def uid(name: Code, value: str, relationship: str = CONTAINS) -> Dataset:
    return _item("UIDREF", name, relationship, UID=value)


def code(name: Code, value: Code, relationship: str = CONTAINS) -> Dataset:
    return _item("CODE", name, relationship, ConceptCodeSequence=_sequence(value))


def number(name: Code, value: float, units: Code) -> Dataset:
    measured = dataset_of(
        MeasurementUnitsCodeSequence=_sequence(units),
        NumericValue=format_number_as_ds(float(value)),
        FloatingPointValue=float(value),
    )
    return _item("NUM", name, CONTAINS, MeasuredValueSequence=[measured])


def image(name: Code, reference: Dataset) -> Dataset:
    return _item("IMAGE", name, CONTAINS, ReferencedSOPSequence=[reference])


def _item(value_type: str, name: Code, relationship: str | None, **value: object) -> Dataset:
    item = dataset_of(ValueType=value_type, ConceptNameCodeSequence=_sequence(name), **value)
    if relationship:
        item.RelationshipType = relationship
    return item


def _sequence(code: Code) -> list[Dataset]:
    key = "CodeValue" if len(code.value) <= MAX_CODE_VALUE else "LongCodeValue"
    meaning = code.meaning[:MAX_CODE_MEANING]
    return [
        dataset_of(**{key: code.value}, CodingSchemeDesignator=code.scheme, CodeMeaning=meaning)
    ]

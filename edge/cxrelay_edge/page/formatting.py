"""Template filters and functions for the clinic's page."""

import os
from datetime import datetime

from cxrelay.labs import positives
from cxrelay.next_step import call_back_words, is_urgent, next_step_words
from cxrelay.protocol.follow_ups import StepKind
from cxrelay.result import NextStep, Result, short_code
from cxrelay.standing import Concern, concern_of
from cxrelay_edge.storage.exam_log import Exam


def patient(exam: Exam) -> str:
    """DICOM's Family^Given^Middle as people write it, or the file's name where there is none."""
    spellings = exam.identity.get("PatientName", "").split("=")
    parts = ([part.strip() for part in spelling.split("^")] for spelling in spellings)
    names = [", ".join(filter(None, (family, " ".join(rest).strip()))) for family, *rest in parts]
    name = " / ".join(filter(None, names)) or os.fsencode(exam.name).decode(errors="replace")
    return name or f"Case {short_code(exam.case or '')}"


def local(moment: float | datetime) -> datetime:
    seconds = moment.timestamp() if isinstance(moment, datetime) else moment
    return datetime.fromtimestamp(seconds).astimezone()


def tone(result: Result) -> str:
    """A headline's colour follows what it asks of the clinic, whoever gave it."""
    if result.reason or (result.is_withdrawn and not positives(result.labs)):
        return "refused"
    return {Concern.NONE: "clear", Concern.REVIEW: "review"}.get(concern_of(result), "suspected")


def to_do(exam: Exam) -> str:
    """What the clinic does about a case that needs attention."""
    assert exam.result
    if exam.result.is_corrected:
        return "Disregard the earlier result, and see the whole film's"
    if not exam.progress.count(StepKind.CORRECTED) or exam.result.is_withdrawn:
        return call_back_words(exam.result)
    if positives(exam.result.labs):
        return "Find out whose specimen it was, and call that person back"
    if exam.result.next_step is NextStep.NONE:
        return "Check that the result went to the right person"
    return "Check that the result went to the right person, and call this patient back"


FILTERS = {each.__name__: each for each in (patient, local, tone, short_code, to_do)}
FUNCTIONS = {each.__name__: each for each in (is_urgent, next_step_words)}

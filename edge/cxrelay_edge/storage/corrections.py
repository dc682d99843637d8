"""A film that comes again, with its header corrected or its copy complete.

The same pixels are the same exposure, so a corrected film joins its case, and keeps its verdict.
The exams under the wrong details lose their result, and later news of the case passes them by.
All of this runs inside the transaction that adds the film.
"""

import json
import os
import sqlite3
from dataclasses import replace
from typing import NamedTuple

from cxrelay.imaging.dicom.patient import patient_of
from cxrelay.protocol.follow_ups import StepKind
from cxrelay.result import NextStep, Result
from cxrelay_edge.analysis.analyser import Analysis
from cxrelay_edge.storage import follow_ups
from cxrelay_edge.storage.database import CORRECTED
from cxrelay_edge.storage.file_index import SourceFile

HEADLINE = "Corrected: disregard this result"
OTHER_DETAILS = "The film came again with corrected patient details. Its result is under those."
INCOMPLETE = "This copy of the film was incomplete. The whole film has a result of its own."


class _Exam(NamedTuple):
    id: int
    name: str
    identity: dict[str, str]
    is_corrected: bool
    has_result: bool
    changed: float  # when its file did, or else when it came


def in_its_case(db: sqlite3.Connection, analysis: Analysis) -> Analysis:
    """A key depends on the patient's id, so a film under another id takes the key that it had."""
    query = "SELECT key FROM cases WHERE film = ? ORDER BY key = ? DESC"
    if not (row := db.execute(query, [analysis.film, analysis.features.case]).fetchone()):
        return analysis
    return analysis._replace(
        features=replace(analysis.features, case=row[0]),
        provisional=analysis.provisional.model_copy(update={"case": row[0]}),
    )


def is_outdated(db: sqlite3.Connection, file: SourceFile, key: str) -> bool:
    """Whether it has the details from before a correction, as an old copy does."""
    exams = _exams(db, key)
    others = _under_other_details(exams, file)
    if not others or any(exam.name == file.name for exam in others):  # it was edited in place
        return False
    if any(exam.is_corrected and exam.identity == file.identity for exam in exams):
        return True
    # The backlog is read last, so its order says nothing.
    return file.is_backlog and _changed(file.signature, 0) < max(it.changed for it in others)


def correct(db: sqlite3.Connection, file: SourceFile, key: str) -> bool:
    """Mark the case's exams whose details this file corrects. Gives whether there were any."""
    wrong = _under_other_details(_exams(db, key), file)
    for exam in wrong:
        _mark(db, exam, key, OTHER_DETAILS)
    if wrong:
        follow_ups.note(db, key, StepKind.CORRECTED)
    if any(exam.has_result for exam in wrong):  # someone may have been told, or not told
        follow_ups.alert(db, key)
    return bool(wrong)


def complete(db: sqlite3.Connection, file: SourceFile, key: str | None) -> None:
    """Undo what was made of this file while its copy had stalled."""
    query = "SELECT id, key FROM exams WHERE name = ? ORDER BY id DESC"
    if not (last := db.execute(query, [os.fsencode(file.name)]).fetchone()):
        return
    number, partial = last
    if partial is None:
        db.execute("DELETE FROM exams WHERE id = ?", [number])
    elif partial != key:
        for exam in _exams(db, partial):
            _mark(db, exam, partial, INCOMPLETE)
        follow_ups.note(db, partial, StepKind.INCOMPLETE)


def void_result(key: str, reason: str = OTHER_DETAILS) -> str:
    """Its status is `refused`, so that a program which knows no corrections acts on no finding."""
    changes = {"headline": HEADLINE, "next_step": NextStep.NONE, "corrected": True}
    return Result.model_validate(dict(Result.refusal(reason, key)) | changes).model_dump_json()


def _mark(db: sqlite3.Connection, exam: _Exam, key: str, reason: str) -> None:
    result = void_result(key, reason)
    # A PACS that has heard nothing of this exam has nothing to take back.
    query = "UPDATE exams SET result = ?, reported = iif(?, 0 * reported, NULL) WHERE id = ?"
    db.execute(query, [result, exam.has_result, exam.id])
    query = "UPDATE files SET result = ?, written = 0 WHERE name = ? AND key = ?"
    db.execute(query, [result, os.fsencode(exam.name), key])


def _under_other_details(exams: list[_Exam], file: SourceFile) -> list[_Exam]:
    """A copy that names nobody corrects nothing, and a plain image has nothing to correct."""
    if not {"PatientName", "PatientID"} & file.identity.keys():
        return []
    standing = (exam for exam in exams if exam.identity and not exam.is_corrected)
    return [exam for exam in standing if patient_of(exam.identity) != patient_of(file.identity)]


def _exams(db: sqlite3.Connection, key: str) -> list[_Exam]:
    query = f"""
        SELECT id, name, identity, {CORRECTED}, result IS NOT NULL, date,
            (SELECT signature FROM files WHERE name = exams.name AND key = exams.key)
        FROM exams WHERE key = ?
    """
    return [
        _Exam(number, os.fsdecode(name), json.loads(identity), marked, told, _changed(signed, date))
        for number, name, identity, marked, told, date, signed in db.execute(query, [key])
    ]


def _changed(signature: str | None, otherwise: float) -> float:
    _, *times = (signature or "").split() or [""]
    return int(times[-1]) / 1e9 if times else otherwise

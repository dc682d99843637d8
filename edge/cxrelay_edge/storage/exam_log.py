"""The exam log: who came, what was found, and what the PACS has been told.

An exam is one arrival of a film, with its patient and time. A file that the device refuses is an
exam with no case, and a film that arrives under two names is two exams of one case.
"""

import json
import os
import sqlite3
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from cxrelay.model.scoring import HeatMap
from cxrelay.result import Result
from cxrelay_edge.storage.database import BATCH, DAY_S, PROVISIONAL, STATUS, Database, put
from cxrelay_edge.storage.file_index import SourceFile

_EXAMS = "SELECT id, name, identity, date, key, result FROM exams"


@dataclass(frozen=True)
class Exam:
    id: int
    name: str
    identity: dict[str, str]
    date: float
    case: str | None
    as_stored: str | None  # its result; None for the few seconds until there is one

    @cached_property
    def result(self) -> Result | None:
        return Result.model_validate_json(self.as_stored) if self.as_stored else None


class Picture(NamedTuple):
    webp: bytes
    heat_map: HeatMap


class ExamLog:
    def __init__(self, database: Database) -> None:
        self._database = database

    def recent(self, seconds: float, limit: int, before: int) -> list[Exam]:
        """The newest first, by the order in which they came and not by their dates.

        It includes an earlier exam whose verdict has just come, or nobody would see that.
        """
        query = f"{_EXAMS} WHERE coalesce(reviewed, age) >= ? AND id < ? ORDER BY id DESC LIMIT ?"
        return self._exams(query, self._database.age - seconds, before, limit)

    def refusals(self, seconds: float) -> int:
        query = "SELECT count(*) FROM exams WHERE age >= ? AND key IS NULL"
        with self._database.transaction() as db:
            return int(db.execute(query, [self._database.age - seconds]).fetchone()[0])

    def picture(self, case: str) -> Picture | None:
        query = "SELECT picture, heat_map FROM cases WHERE key = ? AND picture IS NOT NULL"
        with self._database.transaction() as db:
            row = db.execute(query, [case]).fetchone()
        return Picture(row[0], json.loads(row[1])) if row else None

    def unreported(self, after: int) -> list[Exam]:
        query = f"{_EXAMS} WHERE result IS NOT NULL AND reported = 0 AND id > ? ORDER BY id LIMIT ?"
        return self._exams(query, after, BATCH)

    def mark_reported(self, exam: Exam) -> None:
        """Unless the cloud's answer, or a verdict, has come meanwhile."""
        query = "UPDATE exams SET reported = 1 WHERE id = ? AND result = ?"
        with self._database.transaction() as db:
            db.execute(query, [exam.id, exam.as_stored])

    def expired(self, keep_days: float) -> list[Exam]:
        """Exams that were answered this long ago, and whose result file and report are out."""
        query = f"""
            {_EXAMS} WHERE age < ?1 AND NOT {PROVISIONAL}
            AND reported IS NOT 0
            AND NOT EXISTS (SELECT * FROM cases WHERE key = exams.key AND age >= ?1)
            AND NOT EXISTS (SELECT * FROM files WHERE name = exams.name AND NOT written)
            ORDER BY age LIMIT ?2
        """
        return self._exams(query, self._database.age - keep_days * DAY_S, BATCH)

    def erase(self, exams: list[Exam]) -> None:
        """A case's key and result stay, as do a watched file's, so nothing is diagnosed twice."""
        with self._database.transaction() as db:
            for exam in exams:
                name = os.fsencode(exam.name)
                db.execute("DELETE FROM exams WHERE id = ?", [exam.id])
                db.execute("DELETE FROM files WHERE name = ? AND signature IS NULL", [name])
                db.execute(
                    """UPDATE cases SET picture = NULL, sharp = NULL, heat_map = NULL
                    WHERE key = ?1 AND NOT EXISTS (SELECT * FROM exams WHERE key = ?1)""",
                    [exam.case],
                )
        with self._database.transaction() as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # the log still holds their names

    def _exams(self, query: str, *values: Any) -> list[Exam]:
        with self._database.transaction() as db:
            rows = db.execute(query, values).fetchall()
        return [
            Exam(number, os.fsdecode(name), json.loads(identity), date, key, result)
            for number, name, identity, date, key, result in rows
        ]


def add_exam(
    db: sqlite3.Connection,
    file: SourceFile,
    key: str | None,
    result: str | None,
    age: float,
    *,
    reports: bool,
) -> None:
    name, identity = os.fsencode(file.name), json.dumps(file.identity)
    # A copy that stalled was refused, and is now whole.
    query = f"DELETE FROM exams WHERE name = ? AND identity = ? AND {STATUS} = 'refused'"
    db.execute(query, [name, identity])
    to_report = reports and key and file.identity.get("StudyInstanceUID")
    exam = {"name": name, "identity": identity, "age": age, "date": time.time()}
    put(db, "exams", **exam, key=key, result=result, reported=0 if to_report else None)

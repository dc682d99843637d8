"""The exam log: who came, what was found, and what the PACS has been told.

An exam is one arrival of a film, with its patient and time. A file that the device refuses is an
exam with no case, and a film that arrives under two names is two exams of one case.
"""

import json
import os
import sqlite3
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from cxrelay.model.scoring import HeatMap
from cxrelay.result import Result
from cxrelay_edge.storage import follow_ups
from cxrelay_edge.storage.database import (
    BATCH,
    CORRECTED,
    DAY_S,
    MAX_PAUSE_S,
    PROVISIONAL,
    STATUS,
    Database,
    put,
)
from cxrelay_edge.storage.file_index import SourceFile, erase_name
from cxrelay_edge.storage.follow_ups import Progress

JUMP_S = 3600  # a smaller change of the clock is no wrong date

_PROGRESS = """taken_on, coalesce(steps, '[]'), coalesce(alerts, 0), coalesce(acknowledged, 0),
    coalesce(is_unsent, 0)"""
_IS_REPLACED = "id < (SELECT max(id) FROM exams AS later WHERE name = exams.name)"
_EXAMS = f"""
    SELECT id, name, identity, date - lag, age, key, result, is_name_only,
        {_IS_REPLACED}, {_PROGRESS}
    FROM exams LEFT JOIN follow_ups USING (key)
"""
# Cases whose patient the device has forgotten, each as an exam with no id and no name.
_NAMELESS = f"""
    SELECT 0, '', '{{}}', 0, 0, key, result, 1, 0, {_PROGRESS}
    FROM follow_ups JOIN cases USING (key)
    WHERE NOT EXISTS (SELECT * FROM exams WHERE key = cases.key)
"""
# By the outbox's age and not by dates, which may be wrong. It starts after the exam `:before`.
_LATEST_FIRST = """
    (age - lag, id) < (SELECT age - lag, id FROM exams WHERE id = :before) IS NOT 0
    ORDER BY age - lag DESC, id DESC LIMIT :limit
"""


@dataclass(frozen=True)
class Exam:
    id: int
    name: str
    identity: dict[str, str]
    taken: float  # the film's own time
    age: float  # the outbox's, when it came
    case: str | None
    as_stored: str | None  # its result; None for the few seconds until there is one
    is_name_only: bool  # its film and pictures are erased
    is_replaced: bool  # a later film has come under its file's name
    taken_on: str | None  # its case's day, which outlives the exam
    progress: Progress

    @property
    def is_open(self) -> bool:
        if self.result and self.result.is_corrected:  # its case's steps are another exam's
            return self.progress.needs_attention
        return self.result is not None and self.progress.is_open(self.result)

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
        """Those whose films were taken in the last `seconds`."""
        return self._latest("age >= :since AND age - lag >= :since", seconds, limit, before)

    def late(self, seconds: float, limit: int, before: int) -> list[Exam]:
        """Those of earlier films that came or changed in the last `seconds`."""
        which = "coalesce(reviewed, age) >= :since AND age - lag < :since"
        return self._latest(which, seconds, limit, before)

    def matching(self, is_wanted: Callable[[Exam], bool], limit: int, before: int) -> list[Exam]:
        """Among all that is kept. Cases with no name come last."""
        found = filter(is_wanted, [*self._latest("1", 0, -1, before), *self._exams(_NAMELESS)])
        return list(islice(found, limit))

    def needing_attention(self) -> list[Exam]:
        """Of any date, in the order in which their films came."""
        unseen = "SELECT key FROM follow_ups WHERE alerts > acknowledged ORDER BY +rowid"
        with self._database.transaction() as db:
            keys = db.execute(unseen).fetchall()
        return [exam for (key,) in keys if (exam := self.of_case(key))]

    def of_case(self, case: str, preferred: int = 0) -> Exam | None:
        """Its exam with that id, or else its latest under the right details."""
        query = f"{_EXAMS} WHERE key = ? ORDER BY id = ? DESC, {CORRECTED}, id DESC LIMIT 1"
        found = self._exams(query, case, preferred) or self._exams(f"{_NAMELESS} AND key = ?", case)
        return next(iter(found), None)

    def corrected(self, case: str) -> list[Exam]:
        return self._exams(f"{_EXAMS} WHERE key = ? AND {CORRECTED} ORDER BY id", case)

    def beginning_of(self, name: str) -> str | None:
        """Of the last file of this name, if that may have been incomplete."""
        query = "SELECT beginning FROM exams WHERE name = ? ORDER BY id DESC"
        with self._database.transaction() as db:
            row = db.execute(query, [os.fsencode(name)]).fetchone()
        return row[0] if row else None

    def despite_the_date(self, seconds: float) -> float:
        """`seconds`, stretched over the last day before the date jumped, if that may be today.

        A long pause may be such a jump too, until an X-ray machine agrees with the device's date.
        """
        now, age, resumed = time.time(), self._database.age, self._database.resumed
        agrees = "SELECT 1 FROM exams WHERE age >= ? AND json_extract(identity, '$.StudyDate') = ?"
        query = """SELECT ?1 - date, ?2 - age FROM exams
            WHERE age > ?2 - ?3 AND (abs(?1 - date - ?2 + age) > ?4 OR age < ?5)
            ORDER BY age DESC"""
        with self._database.transaction() as db:
            today = time.strftime("%Y%m%d", time.localtime(now))
            is_recent = resumed is not None and age - resumed <= seconds
            if not is_recent or db.execute(agrees, [resumed, today]).fetchone():
                resumed = None
            row = db.execute(query, [now, age, MAX_PAUSE_S + DAY_S, JUMP_S, resumed]).fetchone()
        if not row:
            return seconds
        by_date, by_age = row
        # A jump forward has been counted as the longest pause, even if it was since put right.
        if by_age > DAY_S and by_date < by_age - JUMP_S and not 0 <= by_date <= seconds:
            return seconds
        then = time.localtime(now - by_date)
        return float(max(seconds, by_age + 3600 * then.tm_hour + 60 * (then.tm_min + 1)))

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

    def expired(self, keep_days: float, after: int = 0) -> list[Exam]:
        """Exams that were answered this long ago, and whose result file and report are out."""
        query = f"""
            {_EXAMS} WHERE age < ?1 AND id > ?3 AND NOT {PROVISIONAL}
            AND reported IS NOT 0
            AND NOT EXISTS (SELECT * FROM cases WHERE key = exams.key AND age >= ?1)
            AND NOT EXISTS (SELECT * FROM files WHERE name = exams.name AND NOT written)
            ORDER BY id LIMIT ?2
        """
        return self._exams(query, self._database.age - keep_days * DAY_S, BATCH, after)

    def keep_only_names(self, exams: list[Exam]) -> None:
        with self._database.transaction() as db:
            for exam in exams:
                db.execute("UPDATE exams SET is_name_only = 1 WHERE id = ?", [exam.id])
                _erase_pictures(db, exam.case)

    def erase(self, exams: list[Exam]) -> None:
        """A case's key and result stay, as do a watched file's, so nothing is diagnosed twice."""
        with self._database.transaction() as db:
            for exam in exams:
                # Unless news has come meanwhile.
                query = "DELETE FROM exams WHERE id = ? AND result = ?"
                if db.execute(query, [exam.id, exam.as_stored]).rowcount:
                    erase_name(db, exam.name)
                    _erase_pictures(db, exam.case)
        with self._database.transaction() as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # the log still holds their names

    def _latest(self, which: str, seconds: float, limit: int, before: int) -> list[Exam]:
        values = {"since": self._database.age - seconds, "limit": limit, "before": before}
        return self._exams(f"{_EXAMS} WHERE {which} AND {_LATEST_FIRST}", **values)

    def _exams(self, query: str, *values: Any, **named: Any) -> list[Exam]:
        with self._database.transaction() as db:
            rows = db.execute(query, named or values).fetchall()
        return list(map(_exam, rows))


def _exam(row: Any) -> Exam:
    number, name, identity, taken, age, key, result, is_name_only, is_replaced, taken_on, *rest = (
        row
    )
    whose = number, os.fsdecode(name), json.loads(identity)
    return Exam(
        *whose, taken, age, key, result, is_name_only, is_replaced, taken_on, Progress(*rest)
    )


def _erase_pictures(db: sqlite3.Connection, key: str | None) -> None:
    db.execute(
        """UPDATE cases SET picture = NULL, sharp = NULL, heat_map = NULL
        WHERE key = ?1 AND NOT EXISTS (SELECT * FROM exams WHERE key = ?1 AND NOT is_name_only)""",
        [key],
    )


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
    db.execute(  # an earlier try at the same film, or at a file that could not be opened
        f"""DELETE FROM exams WHERE name = ? AND identity = ? AND {STATUS} = 'refused'
        AND NOT {CORRECTED} AND coalesce(key = ?, beginning IS NULL)""",
        [name, identity, key],
    )
    to_report = reports and key and file.identity.get("StudyInstanceUID")
    now = time.time()
    taken = file.taken(now)
    if key:  # a film that is moved or sent again was still taken when it first came
        query = "SELECT max(? - age + lag) FROM exams WHERE key = ?"
        taken = min(taken, now - (db.execute(query, [age, key]).fetchone()[0] or 0))
        follow_ups.begin(db, key, taken)
    exam = {"name": name, "identity": identity, "age": age, "date": now, "lag": now - taken}
    exam["beginning"] = file.beginning
    put(db, "exams", **exam, key=key, result=result, reported=0 if to_report else None)

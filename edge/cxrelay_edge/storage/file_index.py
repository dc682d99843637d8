"""The files that have been read, by name, and what the result file of each should say."""

import hashlib
import os
import sqlite3
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from cxrelay.result import Result
from cxrelay_edge.storage.database import BATCH, CORRECTED, STATUS, Database, put
from cxrelay_edge.storage.states import Event, open_to

EARLIEST = 946_857_600  # 3 January 2000: anonymisers and clocks that were never set give earlier
ERASED = "~"  # begins the hash that stands for an erased name


class SourceFile(NamedTuple):
    """The file that a film came in."""

    name: str
    signature: str | None  # None for a film that came by DICOM
    identity: dict[str, str]  # from its DICOM header; it never leaves the clinic
    is_backlog: bool = False  # it was there when the device started
    beginning: str | None = None  # names its content, if it may be a copy that has stalled
    completes: bool = False  # it is the last file of this name, with no less in it

    def taken(self, now: float) -> float:
        """When its film was taken: by its header, or else by the file's own time. Never later."""
        day, hour = (self.identity.get(f"Study{it}", "") for it in ("Date", "Time"))
        digits = day.replace(".", "").replace("-", "") + (hour.replace(":", "")[:4] or "1200")
        with suppress(ValueError, OverflowError):
            stated = datetime.strptime(digits.ljust(12, "0"), "%Y%m%d%H%M").astimezone()
            if stated.date() >= datetime.fromtimestamp(now).astimezone().date():
                return now  # the order of arrival is surer than another machine's clock
            if stated.timestamp() > EARLIEST:
                return stated.timestamp()
        _, *times = (self.signature or "").split() or [""]
        return min(now, changed) if times and (changed := int(times[0]) / 1e9) > EARLIEST else now


class UnwrittenResult(NamedTuple):
    id: int
    name: str
    signature: str | None
    result: Result
    as_stored: str

    @property
    def is_name_erased(self) -> bool:
        return _is_erased(os.fsencode(self.name), self.signature)


class FileIndex:
    def __init__(self, database: Database) -> None:
        self._transaction = database.transaction

    def signatures(self) -> dict[str, str | None]:
        """Of every file, by its name."""
        with self._transaction() as db:
            rows = db.execute("SELECT name, signature FROM files")
            return {os.fsdecode(name): signature for name, signature in rows}

    def names_of(self, case: str) -> list[str]:
        with self._transaction() as db:
            query = "SELECT name, signature FROM files WHERE key = ? ORDER BY name"
            rows = db.execute(query, [case]).fetchall()
        return [it.decode(errors="replace") for it, signed in rows if not _is_erased(it, signed)]

    def held_on_another_stem(self, stem: bytes) -> list[str]:
        """The names of files that the cloud may be able to answer if this stem reads them."""
        query = f"""
            SELECT name FROM cases JOIN files USING (key)
            WHERE {open_to(Event.NEW_STEM)} AND stem != ?
        """
        with self._transaction() as db:
            return [os.fsdecode(name) for (name,) in db.execute(query, [stem])]

    def unwritten(self, after: int = 0) -> list[UnwrittenResult]:
        query = """
            SELECT id, name, signature, result FROM files
            WHERE result IS NOT NULL AND NOT written AND id > ? ORDER BY id LIMIT ?
        """
        with self._transaction() as db:
            rows = db.execute(query, [after, BATCH]).fetchall()
        return [
            UnwrittenResult(
                number, os.fsdecode(name), signature, Result.model_validate_json(text), text
            )
            for number, name, signature, text in rows
        ]

    def mark_written(self, results: list[UnwrittenResult]) -> None:
        """Except where the cloud's answer, or a verdict, has come meanwhile."""
        with self._transaction() as db:
            db.executemany(
                "UPDATE files SET written = 1 WHERE id = ? AND result = ?",
                [(each.id, each.as_stored) for each in results],
            )


def add_file(db: sqlite3.Connection, file: SourceFile, key: str | None, result: str | None) -> bool:
    """Gives False if the name held this film already: it was only touched, or sent again."""
    name = os.fsencode(file.name)
    query = f"""SELECT 1 FROM files WHERE name = ? AND key = ?
        AND ({STATUS} IS NOT 'refused' OR {CORRECTED})"""
    known = db.execute(query, [name, key]).fetchone()
    db.execute("DELETE FROM files WHERE name = ?", [erased(file.name).encode()])
    put(db, "files", name=name, signature=file.signature, key=key, result=result)
    return not known


def erase_name(db: sqlite3.Connection, name: str) -> None:
    """A received film's name holds its UID. A hash is enough to find its result file for news."""
    query = "UPDATE OR REPLACE files SET name = ? WHERE name = ? AND signature IS NULL"
    db.execute(query, [os.fsencode(erased(name)), os.fsencode(name)])


def erased(name: str) -> str:
    return f"{ERASED}{hashed(name).hex()}"


def hashed(name: str) -> bytes:
    """For what retention does not reach, as a file's name often holds a patient's."""
    return hashlib.sha256(os.fsencode(name)).digest()[:16]


def _is_erased(name: bytes, signature: str | None) -> bool:
    return signature is None and name.startswith(ERASED.encode())

"""The device's memory: which files it has taken, and what it still has to send.

Every change is one transaction that is on disk before the method returns, so a kill at any
moment loses no study and doubles none.
"""

import os
import secrets
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from cxrelay.errors import CxrelayError
from cxrelay.messages import Features, PicturePiece
from cxrelay.result import Result

# The file's `user_version` counts the steps that it has had. A new format appends one.
MIGRATIONS = (
    """
    CREATE TABLE device (secret BLOB NOT NULL);
    CREATE TABLE files (
        name BLOB PRIMARY KEY,
        signature TEXT NOT NULL,
        key TEXT,
        result TEXT,
        written INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX files_by_key ON files (key);
    CREATE INDEX files_to_write ON files (written) WHERE result IS NOT NULL AND NOT written;
    CREATE TABLE studies (key TEXT PRIMARY KEY, stem BLOB NOT NULL, picture BLOB, result TEXT);
    CREATE TABLE messages (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        key TEXT NOT NULL,
        lane INTEGER NOT NULL,
        piece INTEGER,
        payload BLOB NOT NULL
    );
    CREATE INDEX messages_by_key ON messages (key);
    CREATE INDEX messages_in_order ON messages (lane, id);
    """,
)


class Lane(IntEnum):
    """A message is sent only while no lane before its own has one waiting."""

    STUDY = 0
    PICTURE = 1
    HELD = 2  # a study that waits for a worker to get its bundle


class Waiting(NamedTuple):
    id: int
    lane: Lane
    payload: bytes


class Unwritten(NamedTuple):
    name: str
    signature: str
    result: Result


class Outbox:
    def __init__(self, state: Path) -> None:
        path = state / "outbox.db"
        self._lock = threading.Lock()
        try:
            self._db = sqlite3.connect(path, check_same_thread=False)
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
        except sqlite3.DatabaseError as error:
            raise CxrelayError(f"The outbox {path} cannot be opened: {error}.") from error
        if version > len(MIGRATIONS):
            raise CxrelayError(f"The outbox {path} was written by a newer cxrelay.")
        for number, step in enumerate(MIGRATIONS[version:], version + 1):
            self._db.executescript(f"BEGIN; {step}; PRAGMA user_version = {number}; COMMIT")
        with self._transaction() as db:
            db.execute(
                "INSERT INTO device SELECT ? WHERE NOT EXISTS (SELECT * FROM device)",
                [secrets.token_bytes(32)],
            )
            self.secret: bytes = db.execute("SELECT secret FROM device").fetchone()[0]

    def close(self) -> None:
        self._db.close()

    # Files

    def taken_files(self, stem: bytes) -> dict[str, str]:
        """Names and signatures, but of files that wait unanswered with another stem's features."""
        query = """
            SELECT name, signature FROM files LEFT JOIN studies USING (key)
            WHERE files.result IS NOT NULL OR stem = ?
        """
        with self._transaction() as db:
            return {os.fsdecode(name): signature for name, signature in db.execute(query, [stem])}

    def add_study(self, name: str, signature: str, features: Features, picture: bytes) -> None:
        """A film that is already known joins its case, and shares its result."""
        key = features.case
        with self._transaction() as db:
            known = db.execute("SELECT stem, result FROM studies WHERE key = ?", [key]).fetchone()
            stem, result = known or (None, None)
            if result is None and stem != features.stem:
                db.execute(
                    "REPLACE INTO studies VALUES (?, ?, ?, NULL)", [key, features.stem, picture]
                )
                db.execute("DELETE FROM messages WHERE key = ?", [key])
                _enqueue(db, key, Lane.STUDY, None, features.pack())
            _record_file(db, name, signature, key, result)

    def add_refusal(self, name: str, signature: str, result: Result) -> None:
        with self._transaction() as db:
            _record_file(db, name, signature, None, result.model_dump_json())

    def unwritten(self) -> list[Unwritten]:
        query = "SELECT name, signature, result FROM files WHERE result IS NOT NULL AND NOT written"
        with self._transaction() as db:
            rows = db.execute(query).fetchall()
        return [
            Unwritten(os.fsdecode(name), signature, Result.model_validate_json(result))
            for name, signature, result in rows
        ]

    def mark_written(self, name: str) -> None:
        with self._transaction() as db:
            db.execute("UPDATE files SET written = 1 WHERE name = ?", [os.fsencode(name)])

    def file_names(self, case: str) -> list[str]:
        with self._transaction() as db:
            rows = db.execute("SELECT name FROM files WHERE key = ? ORDER BY name", [case])
            return [name.decode(errors="replace") for (name,) in rows]

    # Messages

    def waiting(self, limit: int) -> list[Waiting]:
        """The oldest messages of the first lane that has any."""
        query = """
            SELECT id, lane, payload FROM messages
            WHERE lane = (SELECT min(lane) FROM messages) ORDER BY id LIMIT ?
        """
        with self._transaction() as db:
            rows = db.execute(query, [limit]).fetchall()
        return [Waiting(number, Lane(lane), payload) for number, lane, payload in rows]

    def answer(self, case: str, result: Result) -> None:
        """Keep a study's first answer, and queue its picture if a clinician has to look."""
        text = result.model_dump_json()
        with self._transaction() as db:
            query = "SELECT picture FROM studies WHERE key = ? AND result IS NULL"
            if not (study := db.execute(query, [case]).fetchone()):
                return
            db.execute("DELETE FROM messages WHERE key = ?", [case])
            db.execute("UPDATE files SET result = ? WHERE key = ? AND result IS NULL", [text, case])
            if result.status == "refused":  # the film gets a new try if it is sent again
                db.execute("DELETE FROM studies WHERE key = ?", [case])
            db.execute("UPDATE studies SET result = ?, picture = NULL WHERE key = ?", [text, case])
            if result.needs_clinician:
                for piece in PicturePiece.split(case, study[0]):
                    _enqueue(db, case, Lane.PICTURE, piece.number, piece.pack())

    def hold(self, case: str) -> None:
        with self._transaction() as db:
            db.execute(
                "UPDATE messages SET lane = ? WHERE key = ? AND piece IS NULL", [Lane.HELD, case]
            )

    def settle_picture(self, case: str, piece: int | None) -> None:
        """Stop sending one piece, or with None all of them."""
        with self._transaction() as db:
            db.execute(
                "DELETE FROM messages WHERE key = ? AND piece = coalesce(?, piece)", [case, piece]
            )

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._db:
            yield self._db


def _enqueue(
    db: sqlite3.Connection, key: str, lane: Lane, piece: int | None, payload: bytes
) -> None:
    db.execute("INSERT INTO messages VALUES (NULL, ?, ?, ?, ?)", [key, lane, piece, payload])


def _record_file(
    db: sqlite3.Connection, name: str, signature: str, key: str | None, result: str | None
) -> None:
    db.execute(
        "REPLACE INTO files VALUES (?, ?, ?, ?, 0)", [os.fsencode(name), signature, key, result]
    )

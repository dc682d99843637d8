"""A study's life on the device: taken, perhaps given a provisional result, sent, and answered."""

import json
import os
import sqlite3
import time
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

from cxrelay.model.diagnosis import Diagnosis
from cxrelay.protocol.messages import Features, PicturePiece
from cxrelay.result import Result
from cxrelay_edge.storage.database import BATCH, PROVISIONAL, REPORT_AGAIN, STATUS, Database, put

SUSPECTED = 2  # a study's urgency; it is 1 if it needs review, and otherwise 0


class Lane(IntEnum):
    """A message is sent only while no lane before its own has one waiting."""

    STUDY = 0
    SHARP = 1  # a picture that a clinician is waiting for
    PICTURE = 2
    HELD = 3  # a study that waits for a worker to get its bundle, or for either end's upgrade


class Pictures(NamedTuple):
    small: bytes
    sharp: bytes


class Taken(NamedTuple):
    """A file that has been read."""

    name: str
    signature: str | None  # None for an image that came by DICOM
    identity: dict[str, str]  # from its DICOM header; it never leaves the clinic


class Waiting(NamedTuple):
    id: int
    lane: Lane
    payload: bytes


class Unwritten(NamedTuple):
    id: int
    name: str
    signature: str | None
    result: Result
    as_stored: str


class Outbox:
    def __init__(self, database: Database, *, pictures: bool = True, reports: bool = False) -> None:
        self.secret = database.secret
        self._database = database
        self._transaction = database.transaction
        self._pictures = pictures
        self._reports = reports
        if not pictures:
            with self._transaction() as db:
                db.execute("DELETE FROM messages WHERE piece IS NOT NULL")

    # Files

    def taken_files(self, stem: bytes) -> dict[str, str | None]:
        """Names and signatures, but of files that wait unanswered with another stem's features."""
        query = """
            SELECT name, signature FROM files LEFT JOIN studies USING (key)
            WHERE stem IS NULL OR stem = ? OR studies.result IS NOT NULL
        """
        with self._transaction() as db:
            return {os.fsdecode(name): signature for name, signature in db.execute(query, [stem])}

    def add_study(
        self, file: Taken, message: Features, offline: Diagnosis, pictures: Pictures
    ) -> None:
        """A film that is already known joins its case, and shares its result."""
        key = message.case
        heat_map = json.dumps(offline.scores.heat_map)
        with self._transaction() as db:
            query = "SELECT stem, shown, provisional, result FROM studies WHERE key = ?"
            stem, shown, provisional, result = db.execute(query, [key]).fetchone() or [None] * 4
            if result is None and stem != message.stem:
                if shown:  # what the clinic was told stands, even under a new bundle
                    message = _after_showing(message, provisional)
                else:
                    provisional = offline.result.model_dump_json()
                study = {"key": key, "stem": message.stem, "age": self._database.age}
                told = {"provisional": provisional, "shown": bool(shown), "heat_map": heat_map}
                put(db, "studies", **study, **told, picture=pictures.small, sharp=pictures.sharp)
                urgency = SUSPECTED if offline.result.flagged else int(offline.result.needs_review)
                db.execute("DELETE FROM messages WHERE key = ?", [key])
                put(
                    db,
                    "messages",
                    key=key,
                    lane=Lane.STUDY,
                    urgency=urgency,
                    payload=message.pack(),
                )
            if self._record(db, file, key, result or (provisional if shown else None)):
                db.execute(
                    """UPDATE studies SET heat_map = ?, picture = ?, sharp = ?
                    WHERE key = ? AND picture IS NULL""",
                    [heat_map, *pictures, key],
                )

    def add_refusal(self, file: Taken, result: Result) -> None:
        with self._transaction() as db:
            self._record(db, file, None, result.model_dump_json())

    def unwritten(self, after: int = 0) -> list[Unwritten]:
        query = """
            SELECT id, name, signature, result FROM files
            WHERE result IS NOT NULL AND NOT written AND id > ? ORDER BY id LIMIT ?
        """
        with self._transaction() as db:
            rows = db.execute(query, [after, BATCH]).fetchall()
        return [
            Unwritten(number, os.fsdecode(name), signature, Result.model_validate_json(text), text)
            for number, name, signature, text in rows
        ]

    def mark_written(self, files: list[Unwritten]) -> None:
        """Except where the cloud's answer, or a verdict, has come meanwhile."""
        with self._transaction() as db:
            db.executemany(
                "UPDATE files SET written = 1 WHERE id = ? AND result = ?",
                [(file.id, file.as_stored) for file in files],
            )

    def file_names(self, case: str) -> list[str]:
        with self._transaction() as db:
            rows = db.execute("SELECT name FROM files WHERE key = ? ORDER BY name", [case])
            return [name.decode(errors="replace") for (name,) in rows]

    # Answers

    def show_provisional(self, patience_s: float) -> None:
        """Give the head's result for studies that have waited this long for the cloud's."""
        query = """
            SELECT key, provisional, id, payload FROM studies JOIN messages USING (key)
            WHERE result IS NULL AND NOT shown AND age <= ? ORDER BY age LIMIT ?
        """
        with self._transaction() as db:
            due = db.execute(query, [self._database.age - patience_s, BATCH]).fetchall()
            for key, provisional, number, payload in due:
                message = _after_showing(Features.unpack(payload), provisional)
                db.execute("UPDATE messages SET payload = ? WHERE id = ?", [message.pack(), number])
                db.execute("UPDATE studies SET shown = 1 WHERE key = ?", [key])
                _publish(db, key, provisional)

    def answer(self, case: str, result: Result, heat_map: list[list[float]] | None = None) -> None:
        """Keep a study's first answer, and queue its picture if a clinician has to look."""
        query = "SELECT shown, provisional, picture FROM studies WHERE key = ? AND result IS NULL"
        with self._transaction() as db:
            if not (study := db.execute(query, [case]).fetchone()):
                return
            shown, provisional, picture = study
            earlier = Result.model_validate_json(provisional) if shown else None
            if earlier and earlier.flagged and result.status == "ok" and not result.needs_clinician:
                # The cloud answered before it heard of that suspicion. A new id is sent at once.
                query = "DELETE FROM messages WHERE key = ? RETURNING payload"
                (payload,) = db.execute(query, [case]).fetchone()
                put(db, "messages", key=case, lane=Lane.STUDY, urgency=SUSPECTED, payload=payload)
                return
            if earlier and earlier.headline != result.headline:
                result = result.model_copy(update={"previous_headline": earlier.headline})

            text = result.model_dump_json()
            db.execute("DELETE FROM messages WHERE key = ?", [case])
            _publish(db, case, text)
            if result.status == "refused":  # the film gets a new try if it is sent again
                db.execute("DELETE FROM studies WHERE key = ?", [case])
            db.execute(
                """UPDATE studies SET result = ?, age = ?, heat_map = coalesce(?, heat_map)
                WHERE key = ?""",
                [text, self._database.age, heat_map and json.dumps(heat_map), case],
            )
            if result.needs_clinician and self._pictures:
                enqueue_picture(db, case, Lane.PICTURE, picture)

    # Messages

    def waiting(self, limit: int) -> list[Waiting]:
        """From the first lane that has any: the suspected first, and then the oldest."""
        query = """
            SELECT id, lane, payload FROM messages WHERE lane = (SELECT min(lane) FROM messages)
            ORDER BY urgency DESC, id LIMIT ?
        """
        with self._transaction() as db:
            rows = db.execute(query, [limit]).fetchall()
        return [Waiting(number, Lane(lane), payload) for number, lane, payload in rows]

    def backlog(self) -> dict[Lane, int]:
        """Cases with something still to send."""
        query = "SELECT lane, count(DISTINCT key) FROM messages GROUP BY lane"
        with self._transaction() as db:
            counts = dict(db.execute(query).fetchall())
        return {lane: counts.get(lane, 0) for lane in Lane}

    def hold(self, case: str) -> None:
        with self._transaction() as db:
            db.execute(
                "UPDATE messages SET lane = ? WHERE key = ? AND piece IS NULL", [Lane.HELD, case]
            )

    def settle_picture(self, case: str, lane: Lane, piece: int | None) -> None:
        """Stop sending one piece, or with None all of them."""
        query = "DELETE FROM messages WHERE key = ? AND lane = ? AND piece = coalesce(?, piece)"
        with self._transaction() as db:
            db.execute(query, [case, lane, piece])

    def _record(
        self, db: sqlite3.Connection, file: Taken, key: str | None, result: str | None
    ) -> bool:
        """Whether this is a new visit, and no file that was only touched or sent again."""
        name = os.fsencode(file.name)
        identity = json.dumps(file.identity)
        query = f"SELECT 1 FROM files WHERE name = ? AND key = ? AND {STATUS} IS NOT 'refused'"
        known = db.execute(query, [name, key]).fetchone()
        put(db, "files", name=name, signature=file.signature, key=key, result=result)
        if known:
            return False
        # A copy that stalled was refused, and is now whole.
        db.execute(
            f"DELETE FROM visits WHERE name = ? AND identity = ? AND {STATUS} = 'refused'",
            [name, identity],
        )
        to_report = self._reports and key and file.identity.get("StudyInstanceUID")
        visit = {"name": name, "identity": identity, "age": self._database.age, "date": time.time()}
        put(db, "visits", **visit, key=key, result=result, reported=0 if to_report else None)
        return True


def _after_showing(message: Features, provisional: str) -> Features:
    return replace(message, suspected_before=bool(Result.model_validate_json(provisional).flagged))


def _publish(db: sqlite3.Connection, key: str, result: str) -> None:
    """To result files, the clinic's page and the PACS. A final result is never replaced."""
    is_open = f"key = ? AND coalesce({PROVISIONAL}, 1)"
    db.execute(f"UPDATE files SET result = ?, written = 0 WHERE {is_open}", [result, key])
    db.execute(f"UPDATE visits SET result = ?, {REPORT_AGAIN} WHERE {is_open}", [result, key])


def enqueue_picture(db: sqlite3.Connection, key: str, lane: Lane, picture: bytes) -> None:
    for piece in PicturePiece.split(key, picture):
        put(db, "messages", key=key, lane=lane, piece=piece.number, payload=piece.pack())

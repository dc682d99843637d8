"""The clinic's own register: who came, what was found, and what the PACS has been told."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from cxrelay.result import Result
from cxrelay_edge.storage.database import BATCH, DAY_S, PROVISIONAL, Database

_VISITS = "SELECT id, name, identity, date, key, result FROM visits"


@dataclass(frozen=True)
class Visit:
    id: int
    name: str
    identity: dict[str, str]
    date: float
    case: str | None
    as_stored: str | None  # its result; None for the few seconds until there is one

    @cached_property
    def result(self) -> Result | None:
        return Result.model_validate_json(self.as_stored) if self.as_stored else None


class KeptFilm(NamedTuple):
    picture: bytes
    heat_map: list[list[float]]


class Register:
    def __init__(self, database: Database) -> None:
        self._database = database

    def recent(self, seconds: float, limit: int, before: int) -> list[Visit]:
        """The newest first, by the order in which they came and not by their dates.

        An earlier visit whose verdict has just come is among them, or nobody would see it.
        """
        query = f"{_VISITS} WHERE coalesce(judged, age) >= ? AND id < ? ORDER BY id DESC LIMIT ?"
        return self._visits(query, self._database.age - seconds, before, limit)

    def refusals(self, seconds: float) -> int:
        query = "SELECT count(*) FROM visits WHERE age >= ? AND key IS NULL"
        with self._database.transaction() as db:
            return int(db.execute(query, [self._database.age - seconds]).fetchone()[0])

    def film(self, case: str) -> KeptFilm | None:
        query = "SELECT picture, heat_map FROM studies WHERE key = ? AND picture IS NOT NULL"
        with self._database.transaction() as db:
            row = db.execute(query, [case]).fetchone()
        return KeptFilm(row[0], json.loads(row[1])) if row else None

    def unreported(self, after: int) -> list[Visit]:
        query = (
            f"{_VISITS} WHERE result IS NOT NULL AND reported = 0 AND id > ? ORDER BY id LIMIT ?"
        )
        return self._visits(query, after, BATCH)

    def mark_reported(self, visit: Visit) -> None:
        """Unless the cloud's answer, or a verdict, has come meanwhile."""
        query = "UPDATE visits SET reported = 1 WHERE id = ? AND result = ?"
        with self._database.transaction() as db:
            db.execute(query, [visit.id, visit.as_stored])

    def expired(self, keep_days: float) -> list[Visit]:
        """Visits that were answered this long ago, and of which nothing is still to be told."""
        query = f"""
            {_VISITS} WHERE age < ?1 AND NOT {PROVISIONAL}
            AND reported IS NOT 0
            AND NOT EXISTS (SELECT * FROM studies WHERE key = visits.key AND age >= ?1)
            AND NOT EXISTS (SELECT * FROM files WHERE name = visits.name AND NOT written)
            ORDER BY age LIMIT ?2
        """
        return self._visits(query, self._database.age - keep_days * DAY_S, BATCH)

    def forget(self, visits: list[Visit]) -> None:
        """A case's key and result stay, as do a watched file's, so nothing is diagnosed twice."""
        with self._database.transaction() as db:
            for visit in visits:
                name = os.fsencode(visit.name)
                db.execute("DELETE FROM visits WHERE id = ?", [visit.id])
                db.execute("DELETE FROM files WHERE name = ? AND signature IS NULL", [name])
                db.execute(
                    """UPDATE studies SET picture = NULL, sharp = NULL, heat_map = NULL
                    WHERE key = ?1 AND NOT EXISTS (SELECT * FROM visits WHERE key = ?1)""",
                    [visit.case],
                )
        with self._database.transaction() as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # the log still holds their names

    def _visits(self, query: str, *values: Any) -> list[Visit]:
        with self._database.transaction() as db:
            rows = db.execute(query, values).fetchall()
        return [
            Visit(number, os.fsdecode(name), json.loads(identity), date, key, result)
            for number, name, identity, date, key, result in rows
        ]

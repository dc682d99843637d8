"""The cloud's record of cases. Each write is on disk before its method returns."""

import contextlib
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import alembic.command
import alembic.config
import alembic.util
import sqlalchemy as sa
from filelock import FileLock
from pydantic import TypeAdapter

from cxrelay.diagnosis import Diagnosis
from cxrelay.errors import CxrelayError
from cxrelay.files import make_folder
from cxrelay.messages import PicturePiece
from cxrelay.topics import Address
from cxrelay_cloud.schema import cases, counters, picture_pieces

DATABASE = "cloud.db"

_DIAGNOSIS = TypeAdapter(Diagnosis)
_CASES = sa.select(*(column for column in cases.c if column is not cases.c.message))
_MALFORMED = counters.c.name == "malformed_messages"


@dataclass(frozen=True)
class Case:
    id: int
    address: Address
    key: str
    received_at: datetime
    diagnosis: Diagnosis

    def record(self) -> dict[str, Any]:
        """The result with where and when it arose, as exports and the API give it."""
        return self.diagnosis.result.model_dump() | {
            "site": self.address.site,
            "device": self.address.device,
            "received_at": self.received_at.isoformat(timespec="seconds"),
        }


class Store:
    def __init__(self, state: Path) -> None:
        make_folder(state, private=True)
        path = state / DATABASE
        self._engine = sa.create_engine(sa.URL.create("sqlite", database=str(path)))
        sa.event.listen(self._engine, "connect", _make_durable)
        try:
            with FileLock(state / "cloud.lock"), self._engine.begin() as db:
                # Python's sqlite3 opens no transaction for DDL, and a kill must not split a step.
                db.exec_driver_sql("BEGIN")
                config = alembic.config.Config(attributes={"connection": db})
                config.set_main_option("script_location", "cxrelay_cloud:migrations")
                alembic.command.upgrade(config, "head")
        except alembic.util.CommandError as error:
            raise CxrelayError(f"The database {path} was written by a newer cxrelay.") from error
        except sa.exc.DatabaseError as error:
            raise CxrelayError(f"The database {path} cannot be opened: {error.orig}.") from error

    def close(self) -> None:
        self._engine.dispose()

    def add(self, address: Address, key: str, message: bytes, diagnosis: Diagnosis) -> Diagnosis:
        """The stored diagnosis: this one, unless another worker was first."""
        row = {
            "site": address.site,
            "device": address.device,
            "key": key,
            "received_at": datetime.now(UTC),
            "diagnosis": _DIAGNOSIS.dump_python(diagnosis, mode="json"),
            "message": message,
        }
        try:
            with self._engine.begin() as db:
                db.execute(cases.insert(), row)
        except sa.exc.IntegrityError:
            if first := self.find(address, key):
                return first.diagnosis
            raise
        return diagnosis

    def revise(self, case_id: int, message: bytes, diagnosis: Diagnosis) -> None:
        values = {"message": message, "diagnosis": _DIAGNOSIS.dump_python(diagnosis, mode="json")}
        with self._engine.begin() as db:
            db.execute(cases.update().filter_by(id=case_id), values)

    def find(self, address: Address, key: str) -> Case | None:
        query = _CASES.filter_by(site=address.site, device=address.device, key=key)
        return next(iter(self._select(query)), None)

    def get(self, case_id: int) -> Case | None:
        return next(iter(self._select(_CASES.filter_by(id=case_id))), None)

    def newest(self, limit: int, before: int | None = None) -> list[Case]:
        query = _CASES if before is None else _CASES.where(cases.c.id < before)
        return self._select(query.order_by(cases.c.id.desc()).limit(limit))

    def __iter__(self) -> Iterator[Case]:
        """Every case, oldest first, a page at a time."""
        last = 0
        while page := self._select(_CASES.where(cases.c.id > last).order_by(cases.c.id).limit(500)):
            yield from page
            last = page[-1].id

    def add_piece(self, case_id: int, piece: PicturePiece) -> None:
        row = {
            "case_id": case_id,
            "number": piece.number,
            "total": piece.count,
            "content": piece.content,
        }
        with contextlib.suppress(sa.exc.IntegrityError), self._engine.begin() as db:
            db.execute(picture_pieces.insert(), row)

    def picture(self, case_id: int) -> bytes | None:
        """None until every piece has arrived."""
        query = picture_pieces.select().filter_by(case_id=case_id).order_by("number")
        with self._engine.connect() as db:
            pieces = db.execute(query).all()
        if {piece.total for piece in pieces} != {len(pieces)}:
            return None
        return b"".join(piece.content for piece in pieces)

    def count_malformed(self) -> None:
        with self._engine.begin() as db:
            db.execute(counters.update().where(_MALFORMED).values(value=counters.c.value + 1))

    def malformed_messages(self) -> int:
        with self._engine.connect() as db:
            return int(db.execute(sa.select(counters.c.value).where(_MALFORMED)).scalar_one())

    def _select(self, query: sa.Executable) -> list[Case]:
        with self._engine.connect() as db:
            rows = db.execute(query).all()
        return [
            Case(
                id=row.id,
                address=Address(row.site, row.device),
                key=row.key,
                received_at=row.received_at.replace(tzinfo=UTC),
                diagnosis=_DIAGNOSIS.validate_python(row.diagnosis),
            )
            for row in rows
        ]


def _make_durable(connection: sqlite3.Connection, _: object) -> None:
    # With a write-ahead log, the dashboard's reads never hold up the worker.
    connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")

"""The device's one SQLite file, and a clock that a wrong date cannot upset."""

import secrets
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cxrelay.errors import CxrelayError
from cxrelay.protocol.messages import WITHHELD, PicturePiece
from cxrelay_edge.storage.schema import MIGRATIONS

FILE = "outbox.db"
DAY_S = 86_400
MAX_PAUSE_S = 3 * DAY_S  # a longer gap between two runs may be a wrong date, and counts as this
LONG_PAUSE_S = DAY_S - 3600  # longer than a night, and no longer than a date one day ahead gives
SECRET_BYTES = 32
DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")

BATCH = 32  # rows of a backlog that one call takes on

# Fields of a row's `result`, for queries.
STATUS = "json_extract(result, '$.status')"
PROVISIONAL = "json_extract(result, '$.provisional')"
CORRECTED = "coalesce(json_extract(result, '$.corrected'), 0)"


class Database:
    """A transaction is on disk once it ends, so a kill at any moment loses and doubles nothing."""

    def __init__(self, state: Path | None) -> None:
        """With no state folder it is in memory, as for a simulated device."""
        path = state / FILE if state else ":memory:"
        self._path, self._lock = path, threading.Lock()
        try:
            db = self._db = sqlite3.connect(path, check_same_thread=False)
            for pragma in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON"):
                db.execute(f"PRAGMA {pragma}")
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > len(MIGRATIONS):
                raise CxrelayError(f"The outbox {path} was written by a newer cxrelay.")
            db.create_function("withheld", 1, lambda key: PicturePiece(key, 0, 1, WITHHELD).pack())
            for number, step in enumerate(MIGRATIONS[version:], version + 1):
                db.executescript(f"BEGIN; {step}; PRAGMA user_version = {number}; COMMIT")
            with db:
                db.execute(
                    """INSERT INTO device (secret, age, date)
                    SELECT ?, 0, ? WHERE NOT EXISTS (SELECT * FROM device)""",
                    [secrets.token_bytes(SECRET_BYTES), time.time()],
                )
            secret, age, date, resumed = db.execute("SELECT * FROM device").fetchone()
        except sqlite3.DatabaseError as error:
            raise CxrelayError(f"The outbox {path} cannot be opened: {error}.") from error
        self.secret: bytes = secret
        pause = min(max(time.time() - date, 0), MAX_PAUSE_S)
        self._born: float = time.monotonic() - age - pause
        # Its age when it last started after a day or more. It was off, or its date is ahead.
        self.resumed: float | None = age + pause if pause > LONG_PAUSE_S else resumed

    @property
    def age(self) -> float:
        """Seconds since the outbox was made. Setting the date while it runs does not move this."""
        return time.monotonic() - self._born

    def save_age(self) -> None:
        with self.transaction() as db:
            values = self.age, time.time(), self.resumed
            db.execute("UPDATE device SET age = ?, date = ?, resumed = ?", values)

    def adopt(self, secret: bytes) -> None:
        with self.transaction() as db:
            db.execute("UPDATE device SET secret = ?", [secret])
        self.secret = secret

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._db:
                yield self._db
        except sqlite3.DatabaseError as error:
            is_corrupt = getattr(error, "sqlite_errorname", "").startswith(DAMAGE)
            if not (is_corrupt or str(error).startswith("no such table")):
                raise
            raise CxrelayError(
                f"The outbox {self._path} is damaged: {error}. With the device stopped, put back "
                "a copy of it, or move it away."
            ) from error

    def close(self) -> None:
        self._db.close()


def put(db: sqlite3.Connection, table: str, **row: object) -> None:
    """Add a row, in place of any that has its key."""
    marks = ", ".join("?" * len(row))
    db.execute(f"REPLACE INTO {table} ({', '.join(row)}) VALUES ({marks})", list(row.values()))

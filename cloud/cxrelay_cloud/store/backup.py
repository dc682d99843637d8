"""The whole store as one file of gzipped JSON lines, which any pairing of stores can take back.

A heading, then chunks of rows, then blobs. It is written and read in a stream.
"""

import base64
import gzip
import json
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import datetime
from itertools import batched
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import sqlalchemy as sa

from cxrelay.errors import CxrelayError
from cxrelay.protocol.topics import Address, Identity
from cxrelay.runtime.files import exists, writing_durably
from cxrelay.settings.schema import Settings
from cxrelay_cloud.store import OWNER, Store, open_blobs
from cxrelay_cloud.store.blobs import case_blob
from cxrelay_cloud.store.cases import MOST_IDS, RESTORE_FLOOR, State, restore_floor
from cxrelay_cloud.store.database import Database, migrate, revision_of, schema, upsert
from cxrelay_cloud.store.fleet import devices

FORMAT = 1
CHUNK = 64
LEAST_LEAP = 10**7  # of ids at a restore, even if the clock is behind
READERS: dict[type, Callable[[str], Any]] = {
    datetime: datetime.fromisoformat,
    bytes: base64.b64decode,
}

Progress = Callable[[int], None]  # told of each few rows and files
Line = dict[str, Any]


class Written(NamedTuple):
    path: Path
    missing: list[tuple[str, Identity]]  # `features` or `pictures`, and whose


def write_backup(store: Store, path: Path, advance: Progress) -> Written:
    """It may run beside the workers. It replaces only a backup, and only with a whole one."""
    aside = path.with_name(f"{path.name}.incomplete")
    is_replacing = _holds_backup(path)
    _holds_backup(aside)
    needed: dict[str, tuple[str, Identity]] = {}
    with (
        writing_durably(aside if is_replacing else path, private=True) as file,
        gzip.open(file, "wt", 3, "utf-8") as lines,
    ):
        for line in _lines(store):
            print(json.dumps(line, default=_as_text), file=lines)
            advance(len(line.get("rows") or line.get("blobs") or ()))
            if line.get("table") == "cases":
                needed |= _blobs_of(line["rows"])
            for key in line.get("blobs", ()):
                needed.pop(key, None)
    missing = []
    for part in batched(needed.values(), MOST_IDS, strict=False):
        query = schema.cases.select().where(schema.cases.c.key.in_([it.key for _, it in part]))
        with store.reading() as db:  # it may have been erased meanwhile, or its time have run out
            still = set(_blobs_of([row._asdict() for row in db.execute(query)]).values())
        missing += [each for each in part if each in still]
    if is_replacing and not missing:
        aside.replace(path)
    return Written(aside if is_replacing and missing else path, missing)


def restore_backup(settings: Settings, path: Path, advance: Progress) -> None:
    """Into an empty database, which stays empty if this fails."""
    for _ in _read(path):  # damage shows only at the end, and blobs cannot be rolled back
        pass
    lines = _read(path)
    heading = next(lines)
    with (
        closing(Database(settings)) as database,
        closing(open_blobs(settings)) as blobs,
        database.writing() as db,
    ):
        if _tables(db):
            raise CxrelayError(
                f"There are tables in {database}. Restore into a new one, before any service "
                "has started on it."
            )
        if blobs.get(OWNER) not in (None, heading[OWNER].encode()):
            raise CxrelayError(f"{blobs} holds another cloud's files. Restore into a new one.")
        migrate(db, heading["revision"])  # as the tables were then
        tables = _tables(db)
        for line in lines:
            if "rows" in line:
                table = tables[line["table"]]
                db.execute(table.insert(), _typed(table, line["rows"]))
            else:
                contents = {key: base64.b64decode(text) for key, text in line["blobs"].items()}
                blobs.put_all(contents)
            advance(len(line.get("rows") or line["blobs"]))
        if not database.is_sqlite:
            for table in (table for table in tables.values() if "id" in table.c):
                counter = sa.func.pg_get_serial_sequence(table.name, "id")
                db.execute(sa.select(sa.func.setval(counter, sa.func.max(table.c.id))))
        migrate(db, "head")
        _leap_ahead(db)
        devices.doubt_all(db)


def _leap_ahead(db: sa.Connection) -> None:
    """Past the ids that cases got after the backup. No cloud takes a case each millisecond."""
    last = max(restore_floor(db), db.scalar(sa.select(sa.func.max(schema.cases.c.id))) or 0)
    floor = max(time.time_ns() // 10**6, last + LEAST_LEAP)
    value = {"value": str(floor)}
    db.execute(upsert(db, schema.facts, value), value | {"name": RESTORE_FLOOR})
    if db.dialect.name == "postgresql":
        counter = sa.func.pg_get_serial_sequence("cases", "id")
        db.execute(sa.select(sa.func.setval(counter, sa.literal(floor, sa.BigInteger))))


def _holds_backup(path: Path) -> bool:
    """False if nothing is there. Raises if something else is."""
    if not exists(path):
        return False
    try:
        next(_read(path))
    except CxrelayError:
        raise CxrelayError(
            f"{path} is not a backup that this cxrelay can read, so it was left as it is. "
            "Choose another name."
        ) from None
    return True


def _blobs_of(rows: list[Line]) -> dict[str, tuple[str, Identity]]:
    blobs: dict[str, tuple[str, Identity]] = {}
    for row in (row for row in rows if row["state"] != State.ERASED):
        identity = Identity(Address(row["site"], row["device"]), row["key"])
        if not row["features_deleted_at"]:
            blobs[case_blob("features", *identity)] = "features", identity
        if row["picture"]:
            blobs[case_blob("pictures", *identity)] = "pictures", identity
    return blobs


def _lines(store: Store) -> Iterator[Line]:
    with store.database.snapshot() as db:
        yield {"cxrelay_backup": FORMAT, "revision": revision_of(db), OWNER: store.secret(OWNER)}
        for name, table in _tables(db).items():
            for rows in db.execute(table.select().execution_options(yield_per=CHUNK)).partitions():
                yield {"table": name, "rows": [row._asdict() for row in rows]}
    # After the rows: a blob is always stored before the row that needs it.
    for chunk in batched(store.blobs, CHUNK, strict=False):
        pairs = zip(chunk, store.blobs.get_all(chunk), strict=True)
        yield {"blobs": {key: content for key, content in pairs if content is not None}}


def _read(path: Path) -> Iterator[Line]:
    try:
        with gzip.open(path, "rt", encoding="utf-8") as lines:
            heading = json.loads(lines.readline(1000))
            if heading["cxrelay_backup"] > FORMAT:
                raise CxrelayError(f"{path} was written by a newer cxrelay.")
            yield heading
            for line in map(json.loads, lines):
                keys = map(PurePosixPath, line.get("blobs", ()))
                if any(key.is_absolute() or ".." in key.parts for key in keys):
                    raise ValueError("it names a file outside the store")
                yield line
    except (OSError, EOFError, zlib.error, ValueError, KeyError, TypeError) as error:
        raise CxrelayError(f"{path} is not a whole cxrelay backup: {error}.") from error


def _tables(db: sa.Connection) -> dict[str, sa.Table]:
    """Ours as the database has them, each after those that it refers to."""
    found = sa.MetaData()
    found.reflect(db)
    return {table.name: table for table in found.sorted_tables if table.name != "alembic_version"}


def _as_text(value: datetime | bytes) -> str:
    return value.isoformat() if isinstance(value, datetime) else base64.b64encode(value).decode()


def _typed(table: sa.Table, rows: list[Line]) -> list[Line]:
    for column in table.c:
        if read := READERS.get(column.type.python_type):
            for row in rows:
                row[column.name] = None if row[column.name] is None else read(row[column.name])
    return rows

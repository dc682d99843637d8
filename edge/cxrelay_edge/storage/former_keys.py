"""The keys that films had before the outbox was lost, and with it the secret behind them.

Result files still hold those keys, so a film that is read again stays the case that it was.
"""

import hashlib
import os
import sqlite3
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from cxrelay.protocol.notices import CaseKey
from cxrelay_edge.analysis.analyser import Analysis
from cxrelay_edge.storage.database import Database
from cxrelay_edge.storage.file_index import SourceFile


class _ResultFile(BaseModel):
    case: CaseKey
    features_sha256: str
    bundle: str


def recover(database: Database, results: Path) -> None:
    """Call it before intake starts, which removes the result file of each film that it takes."""
    with database.transaction() as db:
        known = {_hashed(name) for (name,) in db.execute("SELECT name FROM files")}
        known |= {name for (name,) in db.execute("SELECT name FROM former_keys")}
    rows = []
    for path in results.rglob("*.json"):
        if (name := _hashed(os.fspath(path.relative_to(results).with_suffix("")))) not in known:
            with suppress(OSError, ValueError):  # such as the result of a refused file
                said = _ResultFile.model_validate_json(path.read_bytes())
                written = path.stat().st_mtime_ns
                rows.append((name, said.case, said.features_sha256, said.bundle, written))
    with database.transaction() as db:
        db.executemany("INSERT INTO former_keys VALUES (?, ?, ?, ?, ?)", rows)


def as_before(db: sqlite3.Connection, file: SourceFile, analysis: Analysis) -> Analysis:
    """The analysis, under the film's former key if it has one."""
    new = analysis.features.case
    query = "DELETE FROM former_keys WHERE name = ? RETURNING key, features_sha256, bundle, written"
    for key, *said in db.execute(query, [_hashed(file.name)]).fetchall():
        if key != new and _is_same_film(file, analysis, *said):
            db.execute("INSERT OR IGNORE INTO aliases VALUES (?, ?)", [new, key])
    if not (row := db.execute("SELECT former FROM aliases WHERE key = ?", [new]).fetchone()):
        return analysis
    return analysis._replace(
        features=replace(analysis.features, case=row[0]),
        provisional=analysis.provisional.model_copy(update={"case": row[0]}),
    )


def _is_same_film(
    file: SourceFile, analysis: Analysis, features_sha256: str, bundle: str, written: int
) -> bool:
    """A file that is newer than its result may have the same pixels and another patient's id."""
    if not file.signature:
        return True  # the name of a film that came by DICOM holds a hash of it
    _, modified, changed = map(int, file.signature.split())
    if analysis.provisional.features_sha256 == features_sha256:
        return modified <= written
    return analysis.provisional.bundle != bundle and changed <= written


def _hashed(name: str | bytes) -> bytes:
    """A file's name often holds a patient's, and retention does not reach this table."""
    return hashlib.sha256(os.fsencode(name)).digest()[:16]

"""The keys that films had before the outbox was lost, and with it the secret behind them.

Result files still hold those keys, so a film that is read again stays the case that it was.
"""

import hashlib
import os
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from cxrelay.protocol.notices import CaseKey
from cxrelay.runtime.services import POLL_S
from cxrelay_edge.analysis.analyser import Analysis
from cxrelay_edge.capture.share import NoAnswerError, Share
from cxrelay_edge.storage.database import Database
from cxrelay_edge.storage.file_index import SourceFile


class _ResultFile(BaseModel):
    case: CaseKey
    features_sha256: str | None = None
    bundle: str | None = None


def recover(database: Database, results: Path) -> None:
    """Call it before intake starts, which removes the result file of each film that it takes."""
    with database.transaction() as db:
        known = {_hashed(name) for (name,) in db.execute("SELECT name FROM files")}
        known |= {name for (name,) in db.execute("SELECT name FROM former_keys")}
    share, rows = Share(at_once=1), []

    def read_all() -> None:
        for path in results.rglob("*.json"):
            share.note_progress(results)
            if (name := _hashed(os.fspath(path.relative_to(results).with_suffix("")))) not in known:
                with suppress(OSError, ValueError):  # such as the result of a file with no case
                    said = _ResultFile.model_validate_json(path.read_bytes())
                    written = path.stat().st_mtime_ns
                    rows.append((name, said.case, said.features_sha256, said.bundle, written))

    while not share.is_hung:
        with suppress(NoAnswerError):
            share.ask(results, read_all)
            break
        time.sleep(POLL_S)
    with database.transaction() as db:
        db.executemany("INSERT INTO former_keys VALUES (?, ?, ?, ?, ?)", rows.copy())


def as_before(db: sqlite3.Connection, file: SourceFile, analysis: Analysis) -> Analysis:
    """The analysis, under the film's former key if it has one."""
    query = "SELECT key, features_sha256, bundle, written FROM former_keys WHERE name = ?"
    row = db.execute(query, [_hashed(file.name)]).fetchone()
    return (
        analysis.with_key(row[0]) if row and _is_same_film(file, analysis, *row[1:]) else analysis
    )


def _is_same_film(
    file: SourceFile, analysis: Analysis, sha256: str | None, bundle: str | None, written: int
) -> bool:
    """If its features cannot be compared, the file must be untouched since its result."""
    if not file.signature:
        return True  # the name of a film that came by DICOM holds a hash of it
    _, modified, changed = map(int, file.signature.split())
    if analysis.provisional.features_sha256 == sha256:
        return modified <= written
    return analysis.provisional.bundle != bundle and changed <= written


def _hashed(name: str | bytes) -> bytes:
    """A file's name often holds a patient's, and retention does not reach this table."""
    return hashlib.sha256(os.fsencode(name)).digest()[:16]

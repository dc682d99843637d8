"""The key that a film had before, where the outbox alone cannot work it out again.

An outbox that is lost takes with it the secret behind the keys, so the results folder has a copy.
A result file's own key counts first: its film's id may have been corrected, or the copy be lost.
"""

import json
import os
import sqlite3
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from cxrelay.imaging.reading import read_film
from cxrelay.protocol.notices import CaseKey
from cxrelay.runtime.files import write_durably
from cxrelay.runtime.services import POLL_S
from cxrelay_edge.analysis.analyser import Analysis
from cxrelay_edge.analysis.encoder import case_key
from cxrelay_edge.capture.share import NoAnswerError, Share
from cxrelay_edge.storage.database import SECRET_BYTES, Database
from cxrelay_edge.storage.file_index import SourceFile, hashed

SECRET_FILE = ".cxrelay-secret"
# A correction leaves at least one of these as it was, or else the file's name.
CLUES = ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "StudyTime", "PatientName")
MOST_TRIED = 8  # ids for one film, as each takes a pass over its pixels


class _ResultFile(BaseModel):
    case: CaseKey
    features_sha256: str | None = None
    bundle: str | None = None


class FormerKeys:
    def __init__(self, database: Database) -> None:
        self._database = database

    def recover_secret(self, results: Path) -> None:
        """Call it before the secret is used. It gives up on a folder that hangs."""
        with self._database.transaction() as db:
            if db.execute("SELECT 1 FROM cases").fetchone():
                return
        share = Share(at_once=1)
        while not share.is_hung:
            with suppress(NoAnswerError):
                if len(secret := share.ask(results, lambda: _secret_in(results))) == SECRET_BYTES:
                    self._database.adopt(secret)
                return
            time.sleep(POLL_S)

    # These two wait on the results folder for as long as it hangs.

    def copy_secret(self, results: Path) -> None:
        if _secret_in(results) != self._database.secret:
            write_durably(results / SECRET_FILE, self._database.secret, private=True)

    def read_from(self, result_files: dict[str, Path]) -> None:
        """They are given by their films' names."""
        rows = []
        for name, path in result_files.items():
            with suppress(OSError, ValueError):  # such as the result of a file with no case
                said = _ResultFile.model_validate_json(path.read_bytes())
                about = said.case, said.features_sha256, said.bundle, path.stat().st_mtime_ns
                rows.append((hashed(name), *about, os.fsencode(name)))
        query = """INSERT OR IGNORE INTO former_keys SELECT ?, ?, ?, ?, ?
            WHERE NOT EXISTS (SELECT * FROM files WHERE name = ?)"""
        if rows:
            with self._database.transaction() as db:
                db.executemany(query, rows)

    def under_another_id(self, file: SourceFile, path: Path, analysis: Analysis) -> Analysis:
        """For a case of outbox format 1, which has a key and no hash of the pixels alone.

        The film is that case if, under the id that the case came with, it gives that key.
        """
        if not analysis.film:
            return analysis
        likeness = " + ".join(f"(json_extract(identity, '$.{it}') IS ?)" for it in CLUES)
        query = f"""
            SELECT key, identity, (name = ?) + {likeness} AS likeness
            FROM cases JOIN exams USING (key) WHERE film = '' AND likeness
            ORDER BY likeness DESC, id DESC LIMIT {MOST_TRIED}
        """
        clues = os.fsencode(file.name), *(file.identity.get(it, "") for it in CLUES)
        with self._database.transaction() as db:
            if not (alike := db.execute(query, clues).fetchall()):
                return analysis
        film = read_film(path)
        for key, identity, _ in alike:
            as_it_came = replace(film, patient_id=json.loads(identity).get("PatientID", ""))
            if case_key(as_it_came, self._database.secret) == key:
                return analysis.with_key(key)
        return analysis


def as_before(db: sqlite3.Connection, file: SourceFile, analysis: Analysis) -> Analysis:
    """The analysis, under the key in the film's result file if that was read."""
    query = "SELECT key, features_sha256, bundle, written FROM former_keys WHERE name = ?"
    row = db.execute(query, [hashed(file.name)]).fetchone()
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


def _secret_in(results: Path) -> bytes:
    with suppress(OSError):
        return (results / SECRET_FILE).read_bytes()
    return b""

"""A device's backup: a tar archive of its state, encrypted with age.

The device keeps only the key's public half, so it backs up unattended, and cannot read a backup.
"""

import os
import shutil
import sqlite3
import tarfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import pyrage
from filelock import FileLock, Timeout
from pydantic import BaseModel
from pyrage.x25519 import Identity, Recipient

from cxrelay.errors import CxrelayError
from cxrelay.runtime.files import exists, is_folder, make_folder, write_durably, writing_durably
from cxrelay.settings.schema import Settings
from cxrelay_edge.capture import spool
from cxrelay_edge.results.files import result_path
from cxrelay_edge.storage.database import FILE as OUTBOX

FORMAT = 1
MANIFEST, SETTINGS = "manifest.json", "former-device.toml"
PUBLIC_KEY, SCRATCH = ".backup-key.pub", ".backup"
AGE_HEADER = b"age-encryption.org/v1\n"
# By name, as `cxrelay up` keeps a whole cloud in the same folder. The order allows for a running
# device: the choice of a bundle before the bundles, and waiting films before those that are taken.
KEPT = ("page-*.pem", ".bundles/*", ".bundles/*/**/*", ".parcels/**/*", ".dicom-new/[!.]*")
TAKEN = ".dicom-taken"


class Manifest(BaseModel):
    format: int = FORMAT
    site: str
    device: str
    made: datetime
    cases: int


class Restored(NamedTuple):
    manifest: Manifest
    settings: Path | None  # the old device's, for its keeper to read


def new_key() -> str:
    return str(Identity.generate())


def write_backup(
    settings: Settings, file: Path, *, config: Path | None = None, key: str | None = None
) -> Manifest:
    """The device may be running. With a key, this backup and all later ones are for that key."""
    state = settings.state
    if not exists(state / OUTBOX):
        raise CxrelayError(f"No device has run in {state}. Give its settings with --config.")
    if not key and not exists(state / PUBLIC_KEY):
        raise CxrelayError("This device has no key for its backups yet. Add --new-key.")
    _check_destination(file)
    public = str(_identity(key).to_public()) if key else (state / PUBLIC_KEY).read_text()

    with _scratch(state) as scratch, TemporaryFile(dir=scratch) as plain:
        cases, settled = _snapshot(state / OUTBOX, scratch / OUTBOX)
        now = datetime.now(UTC).replace(microsecond=0)
        manifest = Manifest(site=settings.site, device=settings.device, made=now, cases=cases)
        with tarfile.open(fileobj=plain, mode="w", dereference=True) as archive:
            _add_text(archive, MANIFEST, manifest.model_dump_json())
            _add_text(archive, PUBLIC_KEY, public)
            if config:
                archive.add(config, SETTINGS)
            archive.add(scratch / OUTBOX, OUTBOX)
            for path in _files(state, settled):
                with suppress(FileNotFoundError):  # the device has moved on
                    archive.add(path, str(path.relative_to(state)), recursive=False)
        plain.seek(0)
        with writing_durably(file, private=True) as encrypted:
            _encrypt(plain, public, encrypted)
    write_durably(state / PUBLIC_KEY, public.encode())
    return manifest


def restore_backup(settings: Settings, file: Path, key: str) -> Restored:
    """Nothing changes until the whole backup has proved sound."""
    state = settings.state
    make_folder(state, private=True)
    with _held(state / "outbox.lock", "Stop the device first."), _scratch(state) as scratch:
        if exists(state / OUTBOX):
            raise CxrelayError(
                f"A device has already run in {state}. Move that folder away, and restore again."
            )
        with TemporaryFile(dir=scratch) as plain:
            _decrypt(file, key, plain)
            manifest = _unpack(file, plain, scratch)
        if (manifest.site, manifest.device) != (settings.site, settings.device):
            raise CxrelayError(
                f"{file} is of {manifest.device} at {manifest.site}, and this is "
                f"{settings.device} at {settings.site}. The cloud knows its cases by that name, "
                "so have it enrolled again with --replace, and give its --config."
            )
        _forget_lost_results(scratch / OUTBOX, settings.results)
        # The outbox last: a restore that is cut short before it can be run again.
        files = [Path(folder, name) for folder, _, names in scratch.walk() for name in names]
        for path in sorted(files, key=lambda path: path.name == OUTBOX):
            place = state / path.relative_to(scratch)
            with path.open("rb") as source, writing_durably(place, private=True) as copy:
                shutil.copyfileobj(source, copy)
    return Restored(manifest, state / SETTINGS if exists(state / SETTINGS) else None)


def _identity(key: str) -> Identity:
    try:
        return Identity.from_str("".join(key.split()).upper())
    except pyrage.IdentityError:
        raise CxrelayError(
            "That key has a mistake in it. It begins with AGE-SECRET-KEY-1, and has 74 characters."
        ) from None


def _check_destination(file: Path) -> None:
    if not is_folder(file.parent):
        raise CxrelayError(f"There is no folder {file.parent}. Is the stick plugged in?")
    with suppress(FileNotFoundError), file.open("rb") as earlier:
        if earlier.read(len(AGE_HEADER)) != AGE_HEADER:
            raise CxrelayError(f"{file} is not an earlier backup. Name another file.")


@contextmanager
def _held(lock: Path, otherwise: str) -> Iterator[None]:
    try:
        held = FileLock(lock).acquire(blocking=False)
    except Timeout:
        raise CxrelayError(f"{lock.parent} is in use. {otherwise}") from None
    with held:
        yield


@contextmanager
def _scratch(state: Path) -> Iterator[Path]:
    """In the state folder, as no other disk may hold names in the clear."""
    with _held(state / f"{SCRATCH}.lock", "Another backup or restore is running."):
        shutil.rmtree(scratch := state / SCRATCH, ignore_errors=True)  # what a kill left
        make_folder(scratch, private=True)
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch)


def _snapshot(outbox: Path, copy: Path) -> tuple[int, set[str]]:
    """Gives the count of cases, and the names of the films that are never read again."""
    unanswered = "SELECT key FROM cases WHERE result IS NULL"
    try:
        with closing(sqlite3.connect(outbox)) as live, closing(sqlite3.connect(copy)) as db:
            live.backup(db)
            if db.execute("PRAGMA quick_check").fetchone() != ("ok",):
                raise sqlite3.DatabaseError("it is damaged")
            (cases,) = db.execute("SELECT count(*) FROM cases").fetchone()
            query = f"SELECT name FROM files WHERE key IS NULL OR key NOT IN ({unanswered})"
            return cases, {os.fsdecode(name) for (name,) in db.execute(query)}
    except sqlite3.DatabaseError as error:
        raise CxrelayError(f"The outbox {outbox} cannot be copied: {error}.") from error


def _files(state: Path, settled: set[str]) -> Iterator[Path]:
    for pattern in KEPT:
        yield from state.glob(pattern)
    for film in state.glob(f"{TAKEN}/*"):
        if f"{spool.FOLDER}/{film.name}" not in settled:
            yield film


def _add_text(archive: tarfile.TarFile, name: str, text: str) -> None:
    entry = tarfile.TarInfo(name)
    entry.size = len(content := text.encode())
    archive.addfile(entry, BytesIO(content))


class _Output:
    """pyrage drops an error in its last write, which would pass a full stick's backup as whole."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.error: OSError | None = None

    def write(self, content: bytes) -> int:
        try:
            self._file.write(content)
        except OSError as error:
            self.error = error
        return len(content)


def _encrypt(plain: IO[bytes], public: str, encrypted: IO[bytes]) -> None:
    pyrage.encrypt_io(plain, output := _Output(encrypted), [Recipient.from_str(public)])
    if output.error:
        raise output.error


def _decrypt(file: Path, key: str, plain: IO[bytes]) -> None:
    with file.open("rb") as encrypted:
        try:
            pyrage.decrypt_io(encrypted, plain, [_identity(key)])
        except pyrage.DecryptError as error:
            raise CxrelayError(
                f"{file} cannot be opened: it has another key, or is no device's backup ({error})."
            ) from error
        except OSError as error:
            if error.errno:
                raise
            raise CxrelayError(f"{file} is damaged or cut short. Use another backup.") from error
    plain.seek(0)


def _unpack(file: Path, plain: IO[bytes], folder: Path) -> Manifest:
    try:
        with tarfile.open(fileobj=plain) as archive:
            archive.extractall(folder, filter="data")
        manifest = Manifest.model_validate_json((folder / MANIFEST).read_bytes())
    except (tarfile.TarError, FileNotFoundError, ValueError) as error:
        raise CxrelayError(f"{file} is no device's backup.") from error
    if manifest.format > FORMAT:
        raise CxrelayError(f"{file} was written by a newer cxrelay. Upgrade this one.")
    (folder / MANIFEST).unlink()
    return manifest


def _forget_lost_results(outbox: Path, results: Path) -> None:
    """So the device writes them again. One that has survived may be newer than the backup."""
    with closing(sqlite3.connect(outbox)) as db, db:
        names = db.execute("SELECT name FROM files WHERE written").fetchall()
        lost = [row for row in names if not exists(result_path(results, os.fsdecode(row[0])))]
        db.executemany("UPDATE files SET written = 0 WHERE name = ?", lost)

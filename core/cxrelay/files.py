"""Finding films in folders, and writing files that survive a power cut."""

import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from cxrelay.errors import CxrelayError

CLUTTER_NAMES = {
    "thumbs.db",
    "desktop.ini",
    "dicomdir",
    "lost+found",
    "$recycle.bin",
    "system volume information",
}
PARTIAL_SUFFIXES = (".part", ".partial", ".filepart", ".crdownload", ".tmp")


def is_clutter(name: str) -> bool:
    plain = name.lower()
    return plain in CLUTTER_NAMES or plain.startswith(".") or plain.endswith(PARTIAL_SUFFIXES)


def _refuse(error: OSError) -> None:
    raise CxrelayError(f"The folder {error.filename} cannot be read: {error.strerror}.") from error


def walk_files(folder: Path, on_error: Callable[[OSError], None] = _refuse) -> Iterator[Path]:
    """Every file below `folder`, in name order, but hidden ones and what copying leaves behind."""
    for parent, folders, names in os.walk(folder, onerror=on_error):
        folders[:] = sorted(
            name for name in folders if name[0] != "." and name.lower() not in CLUTTER_NAMES
        )
        for name in sorted(names):
            try:
                if not is_clutter(name) and (path := Path(parent, name)).is_file():
                    yield path
            except OSError as error:
                on_error(error)


def files_in(paths: Iterable[Path]) -> list[Path]:
    return [file for path in paths for file in (walk_files(path) if path.is_dir() else [path])]


def write_durably(path: Path, *content: bytes, private: bool = False) -> None:
    with writing_durably(path, private=private) as file:
        file.writelines(content)


@contextmanager
def writing_durably(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """Readers see the old file or the whole new one, and it is on disk once this ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb", opener=partial(os.open, mode=0o600 if private else 0o666)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def make_folder(folder: Path, *, private: bool = False) -> None:
    try:
        folder.mkdir(0o700 if private else 0o777, parents=True, exist_ok=True)
    except OSError as error:
        raise CxrelayError(f"The folder {folder} cannot be made: {error.strerror}.") from error

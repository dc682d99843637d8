"""Writing files that survive a power cut, and telling a missing file from a locked one."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO


def write_durably(path: Path, *content: bytes, private: bool = False) -> None:
    with writing_durably(path, private=private) as file:
        file.writelines(content)


@contextmanager
def writing_durably(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """Readers see the old file or the whole new one, and it is on disk once this ends."""
    make_folder(path.parent)
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb", opener=partial(os.open, mode=0o600 if private else 0o666)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        error.filename = path  # which its user knows, as they do not the draft
        raise
    finally:
        with suppress(OSError):
            draft.unlink()
    _sync_entry(path)


def delete_durably(path: Path) -> None:
    """No power cut brings it back."""
    with suppress(FileNotFoundError):
        path.unlink()
        _sync_entry(path)


def _sync_entry(path: Path) -> None:
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def make_folder(folder: Path, *, private: bool = False) -> None:
    folder.mkdir(0o700 if private else 0o777, parents=True, exist_ok=True)


def check_writable(path: Path) -> None:
    """Makes its folder, and fails now if the path could not be made in it later."""
    make_folder(path.parent)
    if not os.access(path if is_folder(path) else path.parent, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)


def exists(path: Path) -> bool:
    """Raises if it cannot tell. `Path.exists` says no, even of a folder that is only locked."""
    return _mode(path) != 0


def is_file(path: Path) -> bool:
    return stat.S_ISREG(_mode(path))


def is_folder(path: Path) -> bool:
    return stat.S_ISDIR(_mode(path))


def _mode(path: Path) -> int:
    try:
        return path.stat().st_mode
    except FileNotFoundError, NotADirectoryError:
        return 0

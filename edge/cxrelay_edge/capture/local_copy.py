"""A watched file's copy on the device's own disk, where reading it cannot hang."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

from blake3 import blake3

from cxrelay.imaging.reading import open_file

CHUNK_BYTES = 1 << 20


@dataclass
class LocalCopy:
    file: IO[bytes]  # closing it deletes it
    size: int = 0
    filled: int = 0  # up to its last byte that is not zero

    @property
    def path(self) -> Path:
        return Path(self.file.name)

    @property
    def zeros(self) -> int:
        """At its end. Windows gives a copy its full size at once, so a stalled one has many."""
        return self.size - self.filled

    @property
    def looks_unfilled(self) -> bool:
        return self.size > 0 and self.filled <= self.size * 9 // 10

    def beginning(self, length: int | None = None) -> str:
        """Names what has been written so far, to tell later if a file is the same, made whole."""
        left = length = self.filled if length is None else length
        digest = blake3()
        self.file.seek(0)
        while chunk := self.file.read(min(left, CHUNK_BYTES)):
            digest.update(chunk)
            left -= len(chunk)
        return f"{length} {digest.hexdigest(16)}"

    def starts_with(self, beginning: str) -> bool:
        return self.beginning(int(beginning.split()[0])) == beginning


def copy_file(path: Path, folder: Path, on_progress: Callable[[], None]) -> LocalCopy:
    """Raises `RefusedError` if the file is at fault, and `OSError` if the device's disk is."""
    copy = LocalCopy(NamedTemporaryFile(dir=folder))  # noqa: SIM115  (the caller closes it)
    try:
        for chunk in _chunks(path):
            if content := len(chunk.rstrip(b"\0")):
                copy.filled = copy.size + content
            copy.size += copy.file.write(chunk)
            on_progress()
        copy.file.flush()
    except Exception:
        copy.file.close()
        raise
    return copy


def _chunks(path: Path) -> Iterator[bytes]:
    # Or whoever can write to a share could have any file of this machine sent.
    with open_file(path, os.O_NOFOLLOW) as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk

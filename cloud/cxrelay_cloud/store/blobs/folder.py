"""Blobs in a folder on this machine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cxrelay.errors import StorageError
from cxrelay.runtime.files import delete_durably, write_durably
from cxrelay_cloud.store.blobs import Blobs

FOLDER = ".cloud-files"  # hidden, so that a watched folder that holds the state folder skips it


class Folder(Blobs):
    def __init__(self, root: Path) -> None:
        super().__init__()
        self._root = root

    def __str__(self) -> str:
        return f"The folder {self._root}"

    def put(self, key: str, content: bytes) -> None:
        with self._using():
            write_durably(self._root / key, content)

    def get(self, key: str) -> bytes | None:
        with self._using():
            try:
                return (self._root / key).read_bytes()
            except FileNotFoundError:
                return None

    def delete(self, key: str) -> None:
        with self._using():
            delete_durably(self._root / key)

    def __iter__(self) -> Iterator[str]:
        for parent, _, names in os.walk(self._root, onerror=self._fail):
            folder = Path(parent).relative_to(self._root)
            yield from ((folder / name).as_posix() for name in names if name[0] != ".")

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._fail(error)

    def _fail(self, error: OSError) -> None:
        raise StorageError(f"{self} cannot be used: {error.strerror}.") from error

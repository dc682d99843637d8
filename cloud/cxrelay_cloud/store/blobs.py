"""Features, pictures and bundles, by key: in a folder, or in an S3 bucket."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from cxrelay.errors import StorageError
from cxrelay.protocol.topics import Address
from cxrelay.runtime.files import write_durably
from cxrelay.settings.schema import Settings

FOLDER = ".cloud-files"  # hidden, so that a watched folder that holds the state folder skips it
AT_ONCE = 16  # calls, which mostly wait for a disk or a network


class Blobs(ABC):
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(AT_ONCE)

    @abstractmethod
    def put(self, key: str, content: bytes) -> None: ...

    @abstractmethod
    def get(self, key: str) -> bytes | None: ...

    @abstractmethod
    def delete(self, key: str) -> None: ...

    @abstractmethod
    def __iter__(self) -> Iterator[str]: ...

    def put_all(self, contents: Mapping[str, bytes]) -> None:
        list(self._threads.map(self.put, contents, contents.values()))

    def get_all(self, keys: Iterable[str]) -> list[bytes | None]:
        return list(self._threads.map(self.get, keys))

    def close(self) -> None:
        self._threads.shutdown()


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
            (self._root / key).unlink(missing_ok=True)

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


def open_blobs(settings: Settings) -> Blobs:
    if not settings.s3:
        return Folder(settings.state / FOLDER)
    from cxrelay_cloud.store.bucket import Bucket  # boto3 is slow to import

    return Bucket(settings.s3)


def case_blob(kind: Literal["features", "pictures"], address: Address, key: str) -> str:
    """Hashed, so that no site's name is ever part of a path."""
    name = hashlib.sha256(f"{address}/{key}".encode()).hexdigest()[:40]
    return f"{kind}/{name[:2]}/{name[2:]}"

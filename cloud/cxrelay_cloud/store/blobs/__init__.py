"""Blob storage: features, pictures and bundles, by key, in a folder or an S3 bucket."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

from cxrelay.protocol.topics import Address

PARALLEL_CALLS = 16  # they mostly wait for a disk or a network


class Blobs(ABC):
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(PARALLEL_CALLS)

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

    def delete_all(self, keys: Iterable[str]) -> None:
        list(self._threads.map(self.delete, keys))

    def close(self) -> None:
        self._threads.shutdown()


def case_blob(kind: Literal["features", "pictures"], address: Address, key: str) -> str:
    """Hashed, so that no site's name is ever part of a path."""
    name = hashlib.sha256(f"{address}/{key}".encode()).hexdigest()[:40]
    return f"{kind}/{name[:2]}/{name[2:]}"


def parcel_blob(parcel: str) -> str:
    return f"parcels/{parcel}"

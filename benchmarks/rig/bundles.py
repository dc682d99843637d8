"""Stand-ins for a newly trained bundle."""

from collections.abc import Collection
from pathlib import Path

from cxrelay.model.bundle import Bundle, write_bundle

MARK = b"retrained\0\0\0\0\0\0\0"


def retrained(bundle: Bundle, folder: Path, names: Collection[str], mark: bytes = MARK) -> Bundle:
    """The named files have other bytes and give the same answers, as their readers skip a tail."""
    files = {name: bundle.read(name) + mark * (name in names) for name in bundle.manifest.sha256}
    return write_bundle(folder, files, **bundle.manifest.model_dump(exclude={"sha256"}))

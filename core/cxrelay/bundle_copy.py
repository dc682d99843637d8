"""Moving a bundle whole, between folders, devices and the cloud's store."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from cxrelay.bundle import MANIFEST, MODEL_CARD, Bundle
from cxrelay.errors import CxrelayError
from cxrelay.files import is_file, write_durably


def checked_files(bundle: Bundle) -> Iterator[tuple[str, bytes]]:
    """By name, each checked against its hash. The manifest comes last, and makes a copy count."""
    for name in bundle.manifest.sha256:
        if (path := PurePosixPath(name)).is_absolute() or ".." in path.parts:
            raise CxrelayError(f"{bundle.folder / MANIFEST} names a file outside its folder.")
        yield name, bundle.read(name)
    if is_file(card := bundle.folder / MODEL_CARD):
        yield MODEL_CARD, card.read_bytes()
    yield MANIFEST, bundle.stored_manifest


def copy_bundle(bundle: Bundle, folder: Path) -> Bundle:
    for name, content in list(checked_files(bundle)):
        write_durably(folder / name, content)
    return Bundle(folder)

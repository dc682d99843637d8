"""Moving a bundle between folders, devices and the cloud's store."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from cxrelay.errors import CxrelayError
from cxrelay.model.bundle import MANIFEST, MODEL_CARD, ON_DEVICES, PROFILE, Bundle, write_bundle
from cxrelay.model.profile import Profile
from cxrelay.runtime.files import exists, is_file, write_durably


def checked_files(bundle: Bundle) -> Iterator[tuple[str, bytes]]:
    """By name, each checked against its hash. The manifest comes last, and makes a copy count."""
    for name in bundle.manifest.sha256:
        if (path := PurePosixPath(name)).is_absolute() or ".." in path.parts:
            raise CxrelayError(f"{bundle.folder / MANIFEST} names a file outside its folder.")
        yield name, bundle.read(name)
    if is_file(card := bundle.folder / MODEL_CARD):
        yield MODEL_CARD, card.read_bytes()
    yield MANIFEST, bundle.stored_manifest


def device_files(bundle: Bundle) -> dict[str, bytes]:
    """Those of `checked_files` that a device uses, which may be all that it has."""
    names = [name for name in ON_DEVICES if name in bundle.manifest.sha256]
    return {name: bundle.read(name) for name in names} | {MANIFEST: bundle.stored_manifest}


def copy_bundle(bundle: Bundle, folder: Path) -> Bundle:
    for name, content in list(checked_files(bundle)):
        write_durably(folder / name, content)
    return Bundle(folder)


def copy_for_site(
    bundle: Bundle, folder: Path, change: str, profile: Profile | None = None, **fields: Any
) -> Bundle:
    """The same models, with a profile or a changed manifest. `change` goes on the model card."""
    files = dict(checked_files(bundle))
    card, _ = files.pop(MODEL_CARD, b""), files.pop(MANIFEST)
    if profile:
        files[PROFILE] = profile.pack()
    purpose = {"purpose": "trial" if bundle.manifest.purpose == "trial" else "site"}
    kept = bundle.manifest.model_dump(exclude={"sha256"})
    written = write_bundle(folder, files, **kept | purpose | fields)
    note = f"# Model card: bundle {written.id}\n\nThis is bundle {bundle.id}, changed for one site."
    write_durably(folder / MODEL_CARD, f"{note} {change}\n\n".encode(), card)
    return written


def check_empty(folder: Path) -> None:
    if exists(folder) and any(folder.iterdir()):
        raise CxrelayError(f"{folder} is not empty. Name a new folder for the new bundle.")

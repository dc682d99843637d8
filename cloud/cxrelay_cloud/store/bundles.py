"""Published bundles. For each stem, workers serve the one that was published last."""

from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa

from cxrelay.bundle import MANIFEST, Bundle, Manifest
from cxrelay.bundle_copy import checked_files
from cxrelay.errors import CxrelayError
from cxrelay.files import write_durably
from cxrelay_cloud.store import Store
from cxrelay_cloud.store.database import upsert
from cxrelay_cloud.store.schema import bundles


def publish(store: Store, bundle: Bundle) -> None:
    store.blobs.put_all(
        {_blob(bundle.id, name): content for name, content in checked_files(bundle)}
    )
    now = {"published_at": datetime.now(UTC)}
    row = {
        "bundle": bundle.id,
        "stem": bundle.stem_id.hex(),
        "manifest": bundle.manifest.model_dump_json(),
    }
    with store.writing() as db:
        db.execute(upsert(db, bundles, now), row | now)


def served(store: Store) -> dict[bytes, str]:
    """Bundles' ids, by stem."""
    query = sa.select(bundles.c.stem, bundles.c.bundle).order_by(bundles.c.published_at)
    with store.reading() as db:
        return {bytes.fromhex(stem): bundle for stem, bundle in db.execute(query)}


def manifests(store: Store) -> dict[str, Manifest]:
    query = sa.select(bundles.c.bundle, bundles.c.manifest).order_by(bundles.c.published_at)
    with store.reading() as db:
        return {bundle: Manifest.model_validate_json(text) for bundle, text in db.execute(query)}


def findings(*each_of: Manifest) -> dict[str, str]:
    """Their labels but the normal one, with their names on screens."""
    return {
        label: name
        for manifest in each_of
        for label, name in manifest.labels.items()
        if label != manifest.normal
    }


def fetch(store: Store, bundle_id: str, folder: Path) -> Bundle:
    names = [*manifests(store)[bundle_id].sha256, MANIFEST]
    contents = store.blobs.get_all(_blob(bundle_id, name) for name in names)
    for name, content in zip(names, contents, strict=True):
        if content is None:
            raise CxrelayError(f"{store.blobs} has lost the bundle's {name}.")
        write_durably(folder / name, content)
    return Bundle(folder)


def _blob(bundle_id: str, name: str) -> str:
    return f"bundles/{bundle_id}/{name}"

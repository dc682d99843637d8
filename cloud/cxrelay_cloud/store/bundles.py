"""Published bundles. Each stem has one for every site, and a site may have its own instead."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa

from cxrelay.errors import CxrelayError
from cxrelay.model.bundle import MANIFEST, Bundle, Manifest
from cxrelay.model.bundle_copy import checked_files
from cxrelay.runtime.files import write_durably
from cxrelay_cloud.store import Store
from cxrelay_cloud.store.database import upsert
from cxrelay_cloud.store.database.schema import bundles, servings

EVERY_SITE = ""


@dataclass(frozen=True)
class Served:
    """Bundles' ids, by stem."""

    general: dict[bytes, str]
    own: dict[str, dict[bytes, str]]  # by site

    def at(self, site: str) -> dict[bytes, str]:
        return self.general | self.own.get(site, {})


def publish(store: Store, bundle: Bundle, site: str = EVERY_SITE) -> None:
    """A site that is given what all others have follows them again from then on."""
    general = served(store).general.get(bundle.stem_id)
    if site and not general:
        raise CxrelayError(
            "No bundle with this stem is published yet. Publish one for every site first: only "
            "the devices that install it will use it."
        )
    store.blobs.put_all(
        {_blob(bundle.id, name): content for name, content in checked_files(bundle)}
    )
    now = {"published_at": datetime.now(UTC)}
    which, where = {"bundle": bundle.id}, {"site": site, "stem": bundle.stem_id.hex()}
    manifest = {"manifest": json.dumps(json.loads(bundle.stored_manifest))}  # in any encoding
    with store.writing() as db:
        db.execute(upsert(db, bundles, now), which | manifest | now)
        if site and bundle.id == general:
            db.execute(servings.delete().filter_by(**where))
        else:
            db.execute(upsert(db, servings, which), which | where)


def served(store: Store) -> Served:
    by_site: dict[str, dict[bytes, str]] = {}
    with store.reading() as db:
        for row in db.execute(servings.select().order_by("site", "bundle")):
            by_site.setdefault(row.site, {})[bytes.fromhex(row.stem)] = row.bundle
    return Served(by_site.pop(EVERY_SITE, {}), by_site)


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

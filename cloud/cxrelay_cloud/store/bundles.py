"""Published bundles. Each stem has one for every site, and a site may have its own instead."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa

from cxrelay.errors import CxrelayError
from cxrelay.findings import FINDINGS
from cxrelay.model import bundle_ids
from cxrelay.model.bundle import MANIFEST, Bundle
from cxrelay.model.bundle_copy import checked_files
from cxrelay.model.manifest import Manifest
from cxrelay.model.profile import Profile
from cxrelay.protocol.parcels import parcel_id
from cxrelay.runtime.files import write_durably
from cxrelay_cloud.store import Store
from cxrelay_cloud.store.blobs import parcel_blob
from cxrelay_cloud.store.database import insert_new, upsert
from cxrelay_cloud.store.database.schema import bundles, profiles, servings

EVERY_SITE = ""


@dataclass(frozen=True)
class Served:
    """Bundles' ids, by stem."""

    general: dict[bytes, str]
    own: dict[str, dict[bytes, str]]  # by site

    def at(self, site: str) -> dict[bytes, str]:
        return self.general | self.own.get(site, {})


def publish(store: Store, bundle: Bundle, site: str = EVERY_SITE, *, replace: bool = True) -> None:
    """Without `replace`, a bundle that already serves the stem keeps its place.

    A site that is given the general bundle follows later general bundles again.
    """
    general = served(store).general.get(bundle.stem_id)
    if site and not general:
        raise CxrelayError(
            "No bundle with this stem is published yet. Publish one for every site first: only "
            "the devices that install it will use it."
        )
    store.blobs.put_all(
        {_blob(bundle.id, name): content for name, content in checked_files(bundle)}
    )
    if bundle.profile:
        add_profile(store, bundle.profile)
    carried = {"profile": bundle.profile and bundle.profile.id}
    now = {"published_at": datetime.now(UTC)}
    which, where = {"bundle": bundle.id}, {"site": site, "stem": bundle.stem_id.hex()}
    manifest = {"manifest": json.dumps(json.loads(bundle.stored_manifest))}  # in any encoding
    with store.writing() as db:
        db.execute(upsert(db, bundles, now), which | manifest | carried | now)
        if site and bundle.id == general:
            db.execute(servings.delete().filter_by(**where))
        else:
            serving = upsert(db, servings, which) if replace else insert_new(db, servings)
            db.execute(serving, which | where)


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


def stems(store: Store) -> dict[str, bytes]:
    """By bundle."""
    with store.reading() as db:
        rows = db.execute(sa.select(bundles.c.bundle, bundles.c.manifest))
        return {bundle: bundle_ids.stem_id(json.loads(text)) for bundle, text in rows}


def add_profile(store: Store, new: Profile) -> None:
    content = new.pack()
    store.blobs.put(parcel_blob(parcel_id(content)), content)
    with store.writing() as db:
        db.execute(insert_new(db, profiles), {"profile": new.id, "content": content.decode()})


def stored_profile(store: Store, profile_id: str) -> bytes:
    return str(_one(store, profiles.c.content, profile=profile_id)).encode()


def profile(store: Store, profile_id: str) -> Profile:
    return Profile.model_validate_json(stored_profile(store, profile_id))


def carried_profile(store: Store, bundle: str) -> str | None:
    return _one(store, bundles.c.profile, bundle=bundle)


def neutral_profile(store: Store, bundle: str) -> Profile:
    return Profile.neutral(json.loads(str(_one(store, bundles.c.manifest, bundle=bundle))))


def scored_findings(*each_of: Manifest) -> dict[str, str]:
    """The findings that these bundles score, with their screen names."""
    return {key: name for manifest in each_of for key, name in manifest.findings.items()}


def known_findings(*each_of: Manifest) -> dict[str, str]:
    """What a clinician or a lab can find: it need not be anything that a bundle scores."""
    return FINDINGS | scored_findings(*each_of)


def fetch(store: Store, bundle_id: str, folder: Path) -> Bundle:
    names = [*manifests(store)[bundle_id].sha256, MANIFEST]
    contents = store.blobs.get_all(_blob(bundle_id, name) for name in names)
    for name, content in zip(names, contents, strict=True):
        if content is None:
            raise CxrelayError(f"{store.blobs} has lost the bundle's {name}.")
        write_durably(folder / name, content)
    return Bundle(folder)


def _one(store: Store, column: sa.Column[str], **key: str) -> str | None:
    with store.reading() as db:
        return db.scalars(sa.select(column).filter_by(**key)).one()


def _blob(bundle_id: str, name: str) -> str:
    return f"bundles/{bundle_id}/{name}"

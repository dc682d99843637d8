"""Retention: deleting a site's features and pictures once they are as old as it allows.

The case stays, with its scores, heat maps, verdict and lab results.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, NamedTuple

import sqlalchemy as sa
from pydantic import BaseModel, Field

from cxrelay.protocol.topics import Address
from cxrelay_cloud.store import Store, audit
from cxrelay_cloud.store.audit import Action
from cxrelay_cloud.store.blobs import case_blob
from cxrelay_cloud.store.cases import Case
from cxrelay_cloud.store.database import upsert
from cxrelay_cloud.store.database.schema import cases, events, pieces, retention

HAS_FEATURES = cases.c.features_deleted_at.is_(None)
BATCH = 32  # as a worker answers nothing meanwhile

Days = Annotated[int, Field(ge=1, le=36_500)] | None


class Retention(BaseModel):
    features_days: Days = Field(None, description="From a case's arrival. `null` keeps them.")
    pictures_days: Days = Field(None, description="The same for pictures.")


class Deleted(NamedTuple):
    """When, if at all."""

    features: datetime | None
    picture: datetime | None


def of_site(store: Store, site: str) -> Retention:
    with store.reading() as db:
        row = db.execute(retention.select().filter_by(site=site)).first()
    return Retention.model_validate(row._asdict() if row else {})


def choose(store: Store, site: str, choice: Retention, by: str) -> None:
    row = choice.model_dump(include={*Retention.model_fields})
    features, pictures = (f"{days:,} days" if days else "for ever" for days in row.values())
    with store.writing() as db:
        db.execute(upsert(db, retention, row), row | {"site": site})
        detail = f"Features: {features}. Pictures: {pictures}."
        audit.log(db, by, Action.SET_RETENTION, detail=detail, site=site)


def deleted(store: Store, case: Case) -> Deleted:
    query = sa.select(*cases.c["features_deleted_at", "picture_deleted_at"]).filter_by(id=case.id)
    with store.reading() as db:
        return Deleted(*db.execute(query).one())


def delete_some(store: Store, now: datetime | None = None) -> int:
    """Gives how many files. Call it until that is 0."""
    now, count = now or datetime.now(UTC), 0
    for before, sites in _cutoffs(store, retention.c.features_days, now):
        is_due = _older(sites, before) & HAS_FEATURES
        count += _delete(store, "features", is_due, {"features_deleted_at": now})
    for before, sites in _cutoffs(store, retention.c.pictures_days, now):
        # Or a picture that a clinician has asked for again would go as it came.
        asked = events.c.case_id == cases.c.id, events.c.action == Action.ASKED
        is_wanted = sa.exists().where(*asked, events.c.at >= before)
        is_due = _older(sites, before) & cases.c.picture.is_not(None) & ~is_wanted
        count += _delete(store, "pictures", is_due, {"picture": None, "picture_deleted_at": now})
        with store.writing() as db:  # of a picture that never became whole
            is_old = sa.exists().where(cases.c.id == pieces.c.case_id, _older(sites, before))
            db.execute(pieces.delete().where(is_old.where(~is_wanted)))
    return count


def _cutoffs(store: Store, days: sa.Column[int], now: datetime) -> list[tuple[datetime, list[str]]]:
    """With the sites that share each, so that a thousand sites take a few queries."""
    sites = defaultdict(list)
    with store.reading() as db:
        for site, its in db.execute(sa.select(retention.c.site, days).where(days.is_not(None))):
            sites[now - timedelta(its)].append(site)
    return list(sites.items())


def _older(sites: Sequence[str], before: datetime) -> sa.ColumnElement[bool]:
    return cases.c.site.in_(sites) & (cases.c.received_at < before)


def _delete(
    store: Store,
    kind: Literal["features", "pictures"],
    is_due: sa.ColumnElement[bool],
    marks: dict[str, Any],
) -> int:
    query = sa.select(*cases.c["id", "site", "device", "key"]).where(is_due).limit(BATCH)
    with store.writing() as db:
        rows = db.execute(query.with_for_update(skip_locked=True)).all()
        db.execute(cases.update().where(cases.c.id.in_([row.id for row in rows])), marks)
        # Inside: if a file cannot be deleted, its case stays due.
        store.blobs.delete_all(case_blob(kind, Address(it.site, it.device), it.key) for it in rows)
    return len(rows)

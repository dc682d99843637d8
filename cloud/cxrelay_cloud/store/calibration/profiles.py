"""Which profile is in force at a site, for each bundle. Each change is a person's, and logged."""

from dataclasses import dataclass
from datetime import UTC, datetime

import sqlalchemy as sa

from cxrelay.model.profile import Profile
from cxrelay_cloud.store import ConflictError, Store, audit, bundles
from cxrelay_cloud.store.audit import Action
from cxrelay_cloud.store.database.schema import approvals


@dataclass(frozen=True)
class Approval:
    profile: str
    bundle: str
    by: str
    at: datetime
    summary: str
    is_rolled_back: bool


def approved(store: Store, site: str | None = None) -> dict[tuple[str, str], str]:
    """The ids of the profiles in force, by site and bundle."""
    query = sa.select(*approvals.c["site", "bundle", "profile"]).where(~approvals.c.is_rolled_back)
    query = query if site is None else query.filter_by(site=site)
    with store.reading() as db:
        return {(row.site, row.bundle): row.profile for row in db.execute(query.order_by("id"))}


def id_in_force(store: Store, site: str, bundle: str) -> str | None:
    """An approved profile replaces one that the bundle carries."""
    return approved(store, site).get((site, bundle)) or bundles.carried_profile(store, bundle)


def in_force(store: Store, site: str, bundle: str) -> Profile:
    """With none, a profile that has no id and changes nothing."""
    if found := id_in_force(store, site, bundle):
        return bundles.profile(store, found)
    return bundles.neutral_profile(store, bundle)


def history(store: Store, site: str) -> list[Approval]:
    """The newest first."""
    query = sa.select(*approvals.c[*Approval.__match_args__]).filter_by(site=site)
    with store.reading() as db:
        return [Approval(*row) for row in db.execute(query.order_by(approvals.c.id.desc()))]


def approve(store: Store, site: str, profile: Profile, by: str, summary: str) -> None:
    """Approving the one in force again changes nothing."""
    bundles.add_profile(store, profile)
    where = {"site": site, "bundle": profile.bundle}
    with store.writing() as db:
        if (last := _last(db, **where)) and last.profile == profile.id:
            return
        row = {"profile": profile.id, "by": by, "at": datetime.now(UTC), "summary": summary}
        db.execute(approvals.insert(), where | row)
        audit.log(db, by, Action.APPROVED, detail=f"Profile {profile.id}. {summary}", site=site)


def roll_back(store: Store, site: str, bundle: str, profile: str, by: str) -> None:
    """To the one before it, or to the bundle as it is."""
    with store.writing() as db:
        if not (last := _last(db, site, bundle)) or last.profile != profile:
            raise ConflictError("Nothing was rolled back, as that profile is no longer in force.")
        db.execute(approvals.update().filter_by(id=last.id), {"is_rolled_back": True})
        audit.log(db, by, Action.ROLLED_BACK, detail=f"Profile {profile}.", site=site)


def _last(db: sa.Connection, site: str, bundle: str) -> sa.Row[int, str] | None:
    query = sa.select(approvals.c.id, approvals.c.profile).filter_by(site=site, bundle=bundle)
    query = query.where(~approvals.c.is_rolled_back).order_by(approvals.c.id.desc())
    return db.execute(query.limit(1).with_for_update()).first()

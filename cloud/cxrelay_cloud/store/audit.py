"""The audit log: who saw and who changed what. A case's history is its part of it."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from cxrelay_cloud.store import Store
from cxrelay_cloud.store.cases import Case
from cxrelay_cloud.store.database.schema import cases, events
from cxrelay_cloud.store.sites import Sites, within


class Action(StrEnum):
    LISTED = "listed cases"
    VIEWED = "viewed the case"
    VIEWED_FILM = "viewed the film"
    EXPORTED = "exported cases"
    BACKED_UP = "made a backup"
    JUDGED = "gave a verdict"
    WITHDREW = "withdrew the case"
    ADDED_LAB = "added a lab result"
    STRUCK_OUT_LAB = "struck out a lab result"
    ASKED = "asked for the picture"
    ERASED = "erased the case"
    RECEIVED = "received the verdict"
    RECEIVED_NEWS = "received the change"
    BROUGHT_BACK = "brought back what the cloud had lost"
    COULD_NOT = "could not comply"
    WITHHELD = "sent no picture"
    LOGGED_IN = "logged in"
    LOGGED_OUT = "logged out"
    FAILED_LOGIN = "failed to log in"
    CHANGED_ACCESS = "changed access"
    FITTED = "fitted profiles"
    APPROVED = "approved a profile"
    ROLLED_BACK = "rolled a profile back"
    ROLLED_OUT = "rolled a bundle out"
    ROLLED_BUNDLE_BACK = "rolled a bundle back"
    SET_RETENTION = "set how long features and pictures are kept"
    SET_SPOT_CHECKS = "set the spot checks"


def log(
    db: sa.Connection,
    actor: str,
    action: Action,
    case: Case | None = None,
    detail: str = "",
    site: str | None = None,
) -> None:
    about = {"site": case.address.site, "case_id": case.id} if case else {"site": site}
    row = {"at": datetime.now(UTC), "actor": actor, "action": action, "detail": detail}
    db.execute(events.insert(), row | about)


def history(store: Store, case: Case) -> list[sa.Row[Any]]:
    """The changes made to a case, oldest first."""
    is_change = events.c.action.not_in([Action.VIEWED, Action.VIEWED_FILM])
    query = events.select().filter_by(case_id=case.id).where(is_change).order_by("id")
    with store.reading() as db:
        return list(db.execute(query))


def newest(
    store: Store,
    sites: Sites,
    size: int,
    before: int | None,
    actor: str | None,
    case_id: int | None,
) -> list[sa.Row[Any]]:
    """Entries that belong to no site are shown only to users who may see every site."""
    tests = [within(sites, events.c.site)]
    if before is not None:
        tests.append(events.c.id < before)
    if actor:
        tests.append(events.c.actor == actor)
    if case_id is not None:
        tests.append(events.c.case_id == case_id)
    query = sa.select(events, cases.c.key).outerjoin(cases).where(*tests)
    with store.reading() as db:
        return list(db.execute(query.order_by(events.c.id.desc()).limit(size)))

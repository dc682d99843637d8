"""Notices that devices have not confirmed. Each heartbeat resends them, so there is no timer."""

import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from cxrelay.protocol.notices import Notice, Receipt
from cxrelay.protocol.topics import Address
from cxrelay.protocol.vocabulary import notice_for
from cxrelay.standing import needs_attention
from cxrelay_cloud.store import Store, audit
from cxrelay_cloud.store.audit import Action
from cxrelay_cloud.store.cases import Case, Details, details_in, model_result
from cxrelay_cloud.store.clinical.pictures import WITHHELD_WORDS
from cxrelay_cloud.store.database import upsert
from cxrelay_cloud.store.database.schema import cases, notices
from cxrelay_cloud.store.fleet import devices

WINDOW = 8  # unconfirmed on a slow link at once
FAULT_WORDS = {
    "unknown_case": "The device no longer knows this case. Phone the clinic.",
    "no_picture": "The device no longer has the picture, or its site has turned pictures off.",
}


def post(db: sa.Connection, case: Case) -> None:
    """Call it inside the transaction that changed the case, which has locked its row."""
    last = db.scalars(sa.select(cases.c.notice).filter_by(id=case.id)).one()
    # By the clock, so that numbers still rise after an older backup has been restored.
    number = max(last + 1, time.time_ns() // 10**6)
    db.execute(cases.update().filter_by(id=case.id), {"notice": number})
    row = {"case_id": case.id, "site": case.address.site, "device": case.address.device}
    unsent = {"is_sent": False}
    db.execute(upsert(db, notices, unsent), row | unsent)


def post_if_raised(db: sa.Connection, case: Case) -> None:
    """Call it inside the transaction that rescored the case, with the case as it was before."""
    row = db.execute(cases.select().filter_by(id=case.id)).one()
    told, now = (model_result(db, case.id, each) for each in (row.raised_edition or 1, row.edition))
    if not row.verdict and needs_attention(told, now):
        db.execute(cases.update().filter_by(id=case.id), {"raised_edition": row.edition})
        post(db, case)


def pending(store: Store, case: Case) -> Notice | None:
    with store.reading() as db:
        rows = db.execute(_pending().where(cases.c.id == case.id)).all()
        return next(iter(_notices(db, case.address, rows)), None)


def to_send(store: Store, address: Address, *, anew: bool) -> list[Notice]:
    """Up to `WINDOW` notices after a heartbeat (`anew`), and then one more for each receipt."""
    mine = notices.c.site == address.site, notices.c.device == address.device
    query = _pending().where(*mine).order_by(cases.c.notice)
    query = query.limit(WINDOW) if anew else query.where(~notices.c.is_sent).limit(1)
    with store.reading() as db:
        rows = db.execute(query).all()
        due = _notices(db, address, rows)
    if rows:
        is_going = notices.c.case_id.in_([row.id for row in rows])
        with store.writing() as db:
            marking = notices.update().where(*mine, sa.true() if anew else is_going)
            db.execute(marking.values(is_sent=is_going))
    return due


def confirm(store: Store, address: Address, receipt: Receipt) -> None:
    """A receipt for any but the latest notice changes nothing."""
    query = cases.select().filter_by(
        site=address.site, device=address.device, key=receipt.case, notice=receipt.number
    )
    with store.writing() as db:
        row = db.execute(query.with_for_update()).first()
        if not row or not db.execute(notices.delete().filter_by(case_id=row.id)).rowcount:
            return
        case, device = Case.of(row), f"Device {address.device}"
        is_lost = receipt.fault == "unknown_case"
        delivery = receipt.fault if is_lost else "nameless" if receipt.nameless else None
        db.execute(cases.update().filter_by(id=case.id), {"delivery": delivery})
        if not is_lost and case.verdict and not case.is_quietly_confirmed:
            audit.log(db, device, Action.RECEIVED, case)
        elif not is_lost and (case.is_alert or case.raised_edition):
            audit.log(db, device, Action.RECEIVED_NEWS, case)
        if receipt.fault:
            words = WITHHELD_WORDS if receipt.withheld else FAULT_WORDS[receipt.fault]
            audit.log(db, device, Action.COULD_NOT, case, words)
            db.execute(cases.update().filter_by(id=case.id), {"wants_picture": False})


def _pending() -> sa.Select[Any]:
    return cases.select().join(notices)


def _notices(db: sa.Connection, address: Address, rows: Sequence[sa.Row[Any]]) -> list[Notice]:
    """In words that the device reads."""
    if not rows:
        return []
    reads = devices.vocabularies(db, [address])[address]
    numbers = {row.id: row.notice for row in rows}
    listed = details_in(db, [*map(Case.of, rows)])
    return [_notice(db, each, numbers[each.case.id], reads) for each in listed]


def _notice(db: sa.Connection, details: Details, number: int, reads: int) -> Notice:
    case = details.case
    told = model_result(db, case.id, case.raised_edition or 1)  # what the clinic has of the model
    notice = Notice(
        case=case.key,
        number=number,
        verdict=None if case.is_quietly_confirmed else case.verdict,
        wants_picture=case.wants_picture,
        labs=tuple(details.labs),
        rescored=told if case.raised_edition else None,
    )
    return notice_for(reads, notice, told)

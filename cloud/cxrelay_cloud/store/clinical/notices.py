"""Notices that devices have not confirmed. Each heartbeat resends them, so there is no timer."""

import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from cxrelay.protocol.notices import Notice, Receipt
from cxrelay.protocol.status import FIRST_VOCABULARY
from cxrelay.protocol.topics import Address, Identity
from cxrelay.protocol.vocabulary import notice_for
from cxrelay.result import Result
from cxrelay.standing import needs_attention, standing
from cxrelay_cloud.store import Store, audit
from cxrelay_cloud.store.audit import Action
from cxrelay_cloud.store.cases import (
    Case,
    Details,
    State,
    details_in,
    diagnosed_at,
    model_result,
    restore_floor,
)
from cxrelay_cloud.store.clinical.pictures import WITHHELD_WORDS
from cxrelay_cloud.store.database import upsert
from cxrelay_cloud.store.database.schema import cases, notices
from cxrelay_cloud.store.fleet import devices

WINDOW = 8  # unconfirmed on a slow link at once
# A floor rises by 1,000 a second, so a restore an hour after another outruns six weeks of clock.
FLOOR_MS = 1000
FAULT_WORDS = {
    "unknown_case": "The device no longer knows this case. Phone the clinic.",
    "no_picture": "The device no longer has the picture, or its site has turned pictures off.",
}


def post(db: sa.Connection, case: Case, above: int = 0) -> None:
    """Call it inside the transaction that changed the case, which has locked its row."""
    last = db.scalars(sa.select(cases.c.notice).filter_by(id=case.id)).one()
    # A device of version 0.1 drops a lower number than its last in silence. So numbers rise over
    # a restore, even if the clock was fast before it.
    number = max(last + 1, above + 1, FLOOR_MS * restore_floor(db) + time.time_ns() // 10**6)
    db.execute(cases.update().filter_by(id=case.id), {"notice": number})
    row = {"case_id": case.id, "site": case.address.site, "device": case.address.device}
    unsent = {"is_sent": False}
    db.execute(upsert(db, notices, unsent), row | unsent)


def post_if_raised(db: sa.Connection, case: Case) -> None:
    """Call it inside the transaction that rescored the case, with the case as it was before."""
    row = db.execute(cases.select().filter_by(id=case.id)).one()
    told, now = (model_result(db, case.id, each) for each in (row.raised_edition or 1, row.edition))
    verdict = Case.of(row).told_verdict
    if needs_attention(standing(told, verdict), standing(now, verdict)):
        db.execute(cases.update().filter_by(id=case.id), {"raised_edition": row.edition})
        post(db, case)


def post_again(store: Store, listed: Sequence[Case]) -> None:
    """For cases whose features have come again: their devices have none of their notices."""
    query = cases.select().where(cases.c.id.in_([case.id for case in listed]))
    with store.writing() as db:
        for row in db.execute(query.order_by("id").with_for_update()).all():
            post(db, Case.of(row))


def post_erasure(db: sa.Connection, case: Case) -> None:
    """Its device then erases it again after a restore. One of version 0.1 has no use for this."""
    if devices.vocabularies(db, [case.address])[case.address] > FIRST_VOCABULARY:
        post(db, case)


def erasure_seal(store: Store, identity: Identity) -> str:
    return store.secret(f"erased {identity.address}/{identity.key}")[:24]


def pending(store: Store, case: Case) -> Notice | None:
    with store.reading() as db:
        rows = db.execute(_pending().where(cases.c.id == case.id)).all()
        return next(iter(_notices(store, db, case.address, rows)), None)


def to_send(store: Store, address: Address, *, anew: bool) -> list[Notice]:
    """Up to `WINDOW` notices after a heartbeat (`anew`), and then one more for each receipt."""
    mine = notices.c.site == address.site, notices.c.device == address.device
    query = _pending().where(*mine).order_by(cases.c.notice)
    query = query.limit(WINDOW) if anew else query.where(~notices.c.is_sent).limit(1)
    with store.reading() as db:
        rows = db.execute(query).all()
        due = _notices(store, db, address, rows)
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
        if receipt.has:  # from before a restore
            post(db, case, above=receipt.has)
            return
        if case.state is State.ERASED:
            return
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


def _notices(
    store: Store, db: sa.Connection, address: Address, rows: Sequence[sa.Row[Any]]
) -> list[Notice]:
    """In words that the device reads."""
    if not rows:
        return []
    reads = devices.vocabularies(db, [address])[address]
    numbers = {row.id: row.notice for row in rows}
    listed = [*map(Case.of, rows)]
    due = [_notice(db, each, numbers[each.case.id], reads) for each in details_in(db, listed)]
    for case in (case for case in listed if case.state is State.ERASED):
        seal = erasure_seal(store, case.identity)
        notice = Notice(case=case.key, number=numbers[case.id], erased=seal)
        due.append(notice_for(reads, notice, Result.refusal("Erased", case.key)))
    return due


def _notice(db: sa.Connection, details: Details, number: int, reads: int) -> Notice:
    case = details.case
    told = model_result(db, case.id, case.raised_edition or 1)  # what the clinic has of the model
    notice = Notice(
        case=case.key,
        number=number,
        verdict=case.told_verdict,
        replaced=case.replaced,
        wants_picture=case.wants_picture,
        labs=tuple(details.labs),
        rescored=told if case.raised_edition else None,
        rescored_at=diagnosed_at(db, case.id, case.raised_edition) if case.raised_edition else None,
    )
    return notice_for(reads, notice, told)

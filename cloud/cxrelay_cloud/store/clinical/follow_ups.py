"""What clinics record of their cases: the film's day, the steps taken, and acknowledgements."""

from datetime import date, datetime
from typing import Any

import sqlalchemy as sa

from cxrelay.protocol.follow_ups import FollowUp, Step
from cxrelay.protocol.topics import Address
from cxrelay_cloud.store import Store
from cxrelay_cloud.store.cases import Case, State, dated
from cxrelay_cloud.store.clinical import corrections
from cxrelay_cloud.store.database import upsert
from cxrelay_cloud.store.database.schema import cases, steps


def file(store: Store, address: Address, told: FollowUp, *, only_steps: bool = False) -> bool:
    """Gives False for a case that is not stored, whose device must then keep its word of it."""
    if not corrections.apply(store, address, told):
        return False
    query = cases.select().filter_by(site=address.site, device=address.device, key=told.case)
    with store.writing() as db:
        if not (row := db.execute(query.with_for_update()).first()):
            return False
        if row.state == State.ERASED:
            return True
        for step in told.steps:
            its = step.model_dump(exclude={"id"}) | {"case_id": row.id, "step_id": step.id}
            struck_out = sa.true() if step.struck_out else steps.c.struck_out
            db.execute(upsert(db, steps, {"struck_out": struck_out}), its)
        if not only_steps and told.edition > row.follow_up:
            values = {"follow_up": told.edition, "is_unacknowledged": told.needs_attention}
            day = dating(told.taken_on, row.received_at)
            db.execute(cases.update().filter_by(id=row.id), values | day)
    return True


def dating(taken_on: date | None, received_at: datetime) -> dict[str, Any]:
    """No clinic's calendar is over a day ahead of UTC, so a later day is a wrong clock's."""
    arrived = received_at.date()
    is_dated = taken_on and (taken_on - arrived).days <= 1 and taken_on.year >= 2000
    return dated(taken_on if taken_on and is_dated else arrived)


def steps_of(store: Store, case: Case) -> list[Step]:
    """Oldest first, without those that are struck out."""
    with store.reading() as db:
        return [step for step in all_steps(db, case.id) if not step.struck_out]


def all_steps(db: sa.Connection, case_id: int) -> list[Step]:
    rows = db.execute(steps.select().filter_by(case_id=case_id).order_by("at"))
    return [Step(id=row.step_id, **row._asdict()) for row in rows]

"""The orders that `cxrelay rollout` has signed, and which of them each device is under."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

import sqlalchemy as sa

from cxrelay.protocol.orders import ALL, Order
from cxrelay.protocol.parcels import Offer, Slot, parcel_id
from cxrelay.protocol.status import Heartbeat, Progress, Stage
from cxrelay.protocol.topics import Address
from cxrelay_cloud.store import Store
from cxrelay_cloud.store.blobs import parcel_blob
from cxrelay_cloud.store.database.schema import orders

TOO_OLD = "This device's cxrelay cannot take a bundle over the link. Upgrade it."

Row = sa.Row[Any]


@dataclass(frozen=True)
class Rollout:
    """How far one device is with its order."""

    bundle: str  # that it is to run, or in a rollback to leave
    is_rollback: bool
    ordered_at: datetime
    stage: Stage
    percent: int = 0
    received: int = 0  # bytes, of the files that it lacks
    size: int = 0
    reason: str | None = None  # why it failed

    @classmethod
    def of(cls, order: Row, beat: Heartbeat | None) -> Self:
        what = order.bundle, order.is_rollback, order.at
        if beat and not beat.run:
            return cls(*what, Stage.FAILED, reason=TOO_OLD)
        if not (told := beat and beat.rollout) or told.order != order.parcel[: Progress.ID_DIGITS]:
            return cls(*what, Stage.WAITING)
        return cls(*what, told.stage, told.percent, told.received, told.size, told.reason)


def next_number(store: Store) -> int:
    """By the clock, so that it is above those of the orders that a restore has lost."""
    with store.reading() as db:
        last = db.scalar(sa.select(sa.func.max(orders.c.number))) or 0
    return max(last + 1, time.time_ns() // 10**6)


def add(store: Store, order: Order, signed: bytes, files: Iterable[bytes] = ()) -> None:
    store.blobs.put_all({parcel_blob(parcel_id(each)): each for each in (*files, signed)})
    row = order.model_dump(exclude={"format", "files"}) | {"at": datetime.now(UTC)}
    with store.writing() as db:
        db.execute(orders.insert(), row | {"parcel": parcel_id(signed), "size": len(signed)})


def in_force(store: Store, addresses: Collection[Address]) -> dict[Address, Row]:
    """Each device's last rollout, or else the last rollback of that bundle since."""
    query = orders.select().where(orders.c.site.in_({ALL, *(each.site for each in addresses)}))
    by_scope = defaultdict(list)
    with store.reading() as db:
        for row in db.execute(query):
            by_scope[row.site, row.device].append(row)
    found: dict[Address, Row] = {}
    for each in addresses:
        its = by_scope[ALL, ALL] + by_scope[each.site, ALL] + by_scope[each.site, each.device]
        for row in sorted(its, key=lambda row: row.number):
            if not row.is_rollback or (each in found and found[each].bundle == row.bundle):
                found[each] = row
    return found


def offer_of(order: Row) -> Offer:
    return Offer(slot=Slot.ORDER, parcel=order.parcel, size=order.size)


def claim_new(store: Store) -> set[int]:
    """The numbers of the orders to announce. Of all the workers, one gets each."""
    is_new = ~orders.c.is_announced
    with store.reading() as db:  # so that SQLite's one lock is seldom taken
        if not db.scalar(sa.select(sa.exists().where(is_new))):
            return set()
    claiming = orders.update().where(is_new).values(is_announced=True)
    with store.writing() as db:
        return set(db.scalars(claiming.returning(orders.c.number)))

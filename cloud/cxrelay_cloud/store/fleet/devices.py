"""The fleet: each device that was enrolled or has been heard from."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from cxrelay.protocol import vocabulary
from cxrelay.protocol.status import FIRST_VOCABULARY, Heartbeat, Stage, Status
from cxrelay.protocol.topics import Address
from cxrelay_cloud.store import Store
from cxrelay_cloud.store.database import insert_new, upsert
from cxrelay_cloud.store.database.schema import devices, held
from cxrelay_cloud.store.fleet import orders
from cxrelay_cloud.store.fleet.held import is_too_new
from cxrelay_cloud.store.fleet.orders import Rollout
from cxrelay_cloud.store.fleet.workers import Listening, listening
from cxrelay_cloud.store.sites import Sites, within

SILENT_AFTER = timedelta(minutes=3)  # three heartbeats
DOUBLE_SHOWN_FOR = timedelta(minutes=10)
# Two devices of one name push each other off every second or two. No poor link is so regular.
REJOINS, REJOINED_WITHIN = 15, timedelta(seconds=15)
DRIFT_SHOWN_FOR = timedelta(days=30)


class Condition(StrEnum):
    """In the order in which they need someone's attention."""

    SILENT = "silent"
    UNKNOWN = "unknown"  # no worker was listening
    STOPPED = "stopped"
    NEVER_SEEN = "never seen"
    AT_FAULT = "at fault"
    ONLINE = "online"
    REVOKED = "revoked"


@dataclass(frozen=True)
class Device:
    site: str
    device: str
    condition: Condition
    last_contact: datetime | None
    last_study: datetime | None
    heartbeat: Heartbeat | None  # the last that it sent
    held: int  # cases that wait for their bundle to be published
    too_new: int  # cases that wait for the workers to be upgraded
    malformed: int
    drifted_at: datetime | None  # when its films lately moved away from its own past
    is_doubled: bool  # two devices speak under its name
    rollout: Rollout | None  # the last that was meant for it

    @property
    def is_older(self) -> bool:
        """Whether it is older than the cloud, which then rewords some messages for it."""
        return self.heartbeat is not None and self.heartbeat.reads < vocabulary.latest()


def update(db: sa.Connection, addresses: Iterable[Address], **values: Any) -> None:
    rows = [{"site": each.site, "device": each.device} | values for each in sorted(addresses)]
    db.execute(upsert(db, devices, values), rows)


def note_status(store: Store, address: Address, status: Status) -> bool:
    """Gives whether to invite the device to a reconciliation."""
    values: dict[str, Any] = {"state": status.state}
    if status.state != "lost":  # which the broker says, some time after the last contact
        values["last_contact"] = datetime.now(UTC)
    if isinstance(status, Heartbeat):
        values["heartbeat"] = status.model_dump_json()
    with store.writing() as db:
        if not isinstance(status, Heartbeat):
            update(db, [address], **values)
            return False
        db.execute(insert_new(db, devices), {"site": address.site, "device": address.device})
        row = db.execute(devices.select().where(_is(address)).with_for_update()).one()
        if not status.run:
            update(db, [address], **values, **_rejoining(row, values["last_contact"]))
            return False
        last = Heartbeat.model_validate_json(row.heartbeat) if row.heartbeat else None
        values["heartbeat"] = status.completed_from(last).model_dump_json()
        values["doubts"] = row.doubts + (not status.follows(last))
        if last and last.run != status.run:
            values["former_run"] = last.run
        if status.run == row.former_run:  # a run that has ended never speaks again
            values["doubled_at"] = values["last_contact"]
        update(db, [address], **values)
    # Each of two devices would be given the other's cases.
    return bool(values["doubts"]) and not _is_doubled(values.get("doubled_at", row.doubled_at))


def doubts(store: Store, address: Address) -> int:
    with store.reading() as db:
        return db.scalar(sa.select(devices.c.doubts).where(_is(address))) or 0


def settle(store: Store, address: Address, doubts: int) -> None:
    """The two ends agree, unless there have been more doubts since."""
    with store.writing() as db:
        db.execute(devices.update().where(_is(address)).filter_by(doubts=doubts), {"doubts": 0})


def doubt_all(db: sa.Connection) -> None:
    db.execute(devices.update().values(doubts=devices.c.doubts + 1))


def count_malformed(store: Store, counts: Counter[Address]) -> None:
    with store.writing() as db:
        for address, count in sorted(counts.items()):
            row = {"site": address.site, "device": address.device, "malformed": count}
            db.execute(upsert(db, devices, {"malformed": devices.c.malformed + count}), row)


def set_revoked(store: Store, address: Address, is_revoked: bool) -> None:
    with store.writing() as db:
        update(db, [address], is_revoked=is_revoked)


def revoked(store: Store) -> set[Address]:
    query = sa.select(devices.c.site, devices.c.device).where(devices.c.is_revoked)
    with store.reading() as db:
        return {Address(*row) for row in db.execute(query)}


def vocabularies(db: sa.Connection, addresses: Collection[Address]) -> dict[Address, int]:
    """The vocabulary that each device reads, by its last heartbeat."""
    names = devices.c["site", "device"]
    is_wanted = sa.tuple_(*names).in_([(each.site, each.device) for each in addresses])
    rows = db.execute(sa.select(*names, devices.c.heartbeat).where(is_wanted))
    return dict.fromkeys(addresses, FIRST_VOCABULARY) | {
        Address(row.site, row.device): Heartbeat.model_validate_json(row.heartbeat).reads
        for row in rows
        if row.heartbeat
    }


def last_heartbeat(store: Store, address: Address) -> Heartbeat | None:
    query = sa.select(devices.c.heartbeat).filter_by(site=address.site, device=address.device)
    with store.reading() as db:
        text = db.scalar(query)
    return Heartbeat.model_validate_json(text) if text else None


def site_names(store: Store, sites: Sites) -> list[str]:
    query = sa.select(devices.c.site).where(within(sites, devices.c.site)).distinct()
    with store.reading() as db:
        return sorted(db.scalars(query), key=str.casefold)


def fleet(store: Store, sites: Sites) -> list[Device]:
    """Silent ones first, and among equals the longest without a case."""
    names, now = held.c["site", "device"], datetime.now(UTC)
    counts = (sa.func.count().filter(which) for which in (~is_too_new(), is_too_new()))
    with store.reading() as db:
        holding = db.execute(sa.select(*names, *counts).group_by(*names))
        waiting = {(site, device): (stem, newer) for site, device, stem, newer in holding}
        rows = db.execute(devices.select().where(within(sites, devices.c.site))).all()
    heard = listening(store)
    addresses = [Address(row.site, row.device) for row in rows]
    ordered = orders.in_force(store, addresses)
    found = [
        _device(row, *waiting.get((row.site, row.device), (0, 0)), ordered.get(each), now, heard)
        for row, each in zip(rows, addresses, strict=True)
    ]
    places = list(Condition)
    never = datetime.min.replace(tzinfo=UTC)
    return sorted(
        found,
        key=lambda each: (
            places.index(each.condition),
            (each.last_contact if each.condition is Condition.SILENT else each.last_study) or never,
            each.site,
            each.device,
        ),
    )


def _is(address: Address) -> sa.ColumnElement[bool]:
    return (devices.c.site == address.site) & (devices.c.device == address.device)


def _rejoining(row: sa.Row[Any], now: datetime) -> dict[str, Any]:
    """Where heartbeats name no run, only their pace shows that two devices send them."""
    is_soon = row.last_contact and now - row.last_contact < REJOINED_WITHIN
    rejoins = row.rejoins + (row.state == "lost") if is_soon else 0
    return {"rejoins": rejoins, "doubled_at": now if rejoins >= REJOINS else row.doubled_at}


def _is_doubled(at: datetime | None) -> bool:
    return at is not None and datetime.now(UTC) - at < DOUBLE_SHOWN_FOR


def _device(
    row: sa.Row[Any],
    held: int,
    too_new: int,
    order: sa.Row[Any] | None,
    now: datetime,
    heard: Listening | None,
) -> Device:
    heartbeat = Heartbeat.model_validate_json(row.heartbeat) if row.heartbeat else None
    rollout = Rollout.of(order, heartbeat) if order else None
    drifted_at = (
        row.drifted_at if row.drifted_at and now - row.drifted_at < DRIFT_SHOWN_FOR else None
    )
    if row.is_revoked:
        condition = Condition.REVOKED
    elif _is_doubled(row.doubled_at):  # each pushes the other off, so its state means nothing
        condition = Condition.AT_FAULT
    elif not row.last_contact:
        condition = Condition.NEVER_SEEN
    elif row.state == "stopped":
        condition = Condition.STOPPED
    elif row.state == "lost":
        condition = Condition.SILENT
    elif now - row.last_contact > SILENT_AFTER or (heard and heard.is_down(now)):
        is_silent = not heard or heard.time_heard(row.last_contact, now) > SILENT_AFTER
        condition = Condition.SILENT if is_silent else Condition.UNKNOWN
    else:
        has_fault = held or too_new or drifted_at or _reports_fault(heartbeat, rollout)
        condition = Condition.AT_FAULT if has_fault else Condition.ONLINE
    return Device(
        row.site,
        row.device,
        condition,
        row.last_contact,
        row.last_study,
        heartbeat,
        held,
        too_new,
        row.malformed,
        drifted_at,
        _is_doubled(row.doubled_at),
        rollout,
    )


def _reports_fault(beat: Heartbeat | None, rollout: Rollout | None) -> bool:
    if rollout and rollout.stage is Stage.FAILED:
        return True
    return bool(beat and (beat.faults or any(each.level == "fail" for each in beat.doctor)))

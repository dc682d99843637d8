"""The fleet: each device that was enrolled or has been heard from."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from cxrelay.protocol import vocabulary
from cxrelay.protocol.status import FIRST_VOCABULARY, Heartbeat, Status
from cxrelay.protocol.topics import Address
from cxrelay_cloud.store import Store
from cxrelay_cloud.store.database import upsert
from cxrelay_cloud.store.database.schema import devices, held
from cxrelay_cloud.store.fleet.held import is_too_new
from cxrelay_cloud.store.fleet.workers import Listening, listening
from cxrelay_cloud.store.sites import Sites, within

SILENT_AFTER = timedelta(minutes=3)  # three heartbeats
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

    @property
    def is_older(self) -> bool:
        """Whether it is older than the cloud, which then rewords some messages for it."""
        return self.heartbeat is not None and self.heartbeat.reads < vocabulary.latest()


def update(db: sa.Connection, addresses: Iterable[Address], **values: Any) -> None:
    rows = [{"site": each.site, "device": each.device} | values for each in sorted(addresses)]
    db.execute(upsert(db, devices, values), rows)


def note_status(store: Store, address: Address, status: Status) -> None:
    values: dict[str, Any] = {"state": status.state}
    if status.state != "lost":  # which the broker says, some time after the last contact
        values["last_contact"] = datetime.now(UTC)
    if isinstance(status, Heartbeat):
        values["heartbeat"] = status.model_dump_json()
    with store.writing() as db:
        update(db, [address], **values)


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
    found = [_device(row, *waiting.get((row.site, row.device), (0, 0)), now, heard) for row in rows]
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


def _device(
    row: sa.Row[Any], held: int, too_new: int, now: datetime, heard: Listening | None
) -> Device:
    heartbeat = Heartbeat.model_validate_json(row.heartbeat) if row.heartbeat else None
    drifted_at = (
        row.drifted_at if row.drifted_at and now - row.drifted_at < DRIFT_SHOWN_FOR else None
    )
    if row.is_revoked:
        condition = Condition.REVOKED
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
        has_fault = held or too_new or drifted_at or (heartbeat and heartbeat.faults)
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
    )

"""Watching each device's latest films for a move away from its own past."""

from collections.abc import Collection
from datetime import UTC, datetime

import numpy as np
import sqlalchemy as sa

from cxrelay.calibration import drift
from cxrelay.protocol.topics import Address
from cxrelay_cloud.store import Store
from cxrelay_cloud.store.database.schema import appearances
from cxrelay_cloud.store.fleet import devices

CHECK_EVERY = 10  # films


def check(store: Store, addresses: Collection[Address]) -> None:
    """A device's past is that under one bundle, as another has other features and scores."""
    whose = appearances.c["site", "device", "bundle"]
    is_wanted = sa.tuple_(*whose[:2]).in_([(each.site, each.device) for each in addresses])
    due = sa.select(*whose).where(is_wanted, ~appearances.c.is_checked).group_by(*whose)
    with store.reading() as db:
        rows = db.execute(due.having(sa.func.count() >= CHECK_EVERY)).all()
    for site, device, bundle in rows:
        _check(store, Address(site, device), bundle)


def _check(store: Store, address: Address, bundle: str) -> None:
    c = appearances.c
    its = c.site == address.site, c.device == address.device, c.bundle == bundle
    with store.reading() as db:
        rows = db.execute(appearances.select().where(*its).order_by(c.case_id)).all()
    if not rows:
        return
    looks = np.array([np.frombuffer(row.appearance, "<f2") for row in rows], float)
    has_moved = drift.has_moved(looks, np.array([row.abnormality for row in rows]))
    # After a move, the films that follow make a new past. The latest may be of both kinds.
    kept = [] if has_moved else rows[-drift.RECENT - drift.MOST_PAST :]
    first = kept[0].case_id if kept else rows[-1].case_id + 1
    with store.writing() as db:
        # The device's row first, as in storing a case, so that two workers take turns.
        devices.update(
            db, [address], **{"drifted_at" if has_moved else "last_contact": datetime.now(UTC)}
        )
        db.execute(appearances.delete().where(*its, c.case_id < first))
        is_seen = c.case_id <= rows[-1].case_id
        db.execute(appearances.update().where(*its, is_seen, ~c.is_checked), {"is_checked": True})

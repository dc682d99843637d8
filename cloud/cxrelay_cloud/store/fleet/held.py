"""Held cases: they wait for their stem's bundle, or for an upgrade of the workers."""

from collections.abc import Iterable

import sqlalchemy as sa

from cxrelay.protocol.messages import FORMAT, KNOWN_FLAGS, MAX_MESSAGE_BYTES, Features
from cxrelay.protocol.topics import Address, Identity
from cxrelay_cloud.store import Store
from cxrelay_cloud.store.database import insert_new, upsert
from cxrelay_cloud.store.database.schema import devices, held

MOST_A_DEVICE = 2_000  # any more wait on the device alone, which keeps them all in any case
# In place of the stem of a message that could not be read, with all that its reader knew.
_NEWER = "newer than "
TOO_NEW = f"{_NEWER}format {FORMAT}, flags {KNOWN_FLAGS}"


def hold(store: Store, address: Address, features: Features) -> None:
    _hold(store, Identity(address, features.case), features.stem.hex(), features.pack())


def hold_too_new(store: Store, identity: Identity, message: bytes) -> None:
    """A message over the size limit is only counted. Its device sends it again."""
    _hold(store, identity, TOO_NEW, message if len(message) <= MAX_MESSAGE_BYTES else b"")


def is_too_new() -> sa.ColumnElement[bool]:
    return held.c.stem.startswith(_NEWER)


def _hold(store: Store, identity: Identity, stem: str, message: bytes) -> None:
    where = {"site": identity.address.site, "device": identity.address.device}
    row = where | {"key": identity.key, "stem": stem, "message": message}
    counting = sa.select(sa.func.count()).select_from(held).filter_by(**where)
    with store.writing() as db:
        if db.scalars(counting).one() < MOST_A_DEVICE:
            db.execute(insert_new(db, devices), where)
            db.execute(upsert(db, held, row), row)


def readable(store: Store, stems: Iterable[bytes], most: int) -> dict[Identity, bytes]:
    with store.reading() as db:
        rows = db.execute(held.select().where(_is_readable(stems)).limit(most)).all()
    return {Identity(Address(row.site, row.device), row.key): row.message for row in rows}


def release(
    db: sa.Connection, identities: Iterable[Identity], *also: sa.ColumnElement[bool]
) -> None:
    names = [(address.site, address.device, key) for address, key in identities]
    db.execute(held.delete().where(sa.tuple_(*held.c["site", "device", "key"]).in_(names), *also))


def release_readable(store: Store, identities: Iterable[Identity], stems: Iterable[bytes]) -> None:
    """Drops the held cases that were just retried, unless their bundle failed to load."""
    with store.writing() as db:
        release(db, identities, _is_readable(stems))


def _is_readable(stems: Iterable[bytes]) -> sa.ColumnElement[bool]:
    is_upgraded = is_too_new() & (held.c.stem != TOO_NEW)
    return held.c.stem.in_([stem.hex() for stem in stems]) | is_upgraded

"""Studies whose stem no published bundle has. They are diagnosed when one does."""

from collections.abc import Iterable

import sqlalchemy as sa

from cxrelay.messages import Features
from cxrelay.topics import Address, Identity
from cxrelay_cloud.store import Store
from cxrelay_cloud.store.database import insert_new, upsert
from cxrelay_cloud.store.schema import devices, held

MOST_A_DEVICE = 2_000  # any more wait on the device alone, which keeps them all in any case


def hold(store: Store, address: Address, features: Features) -> None:
    where = {"site": address.site, "device": address.device}
    row = where | {"key": features.case, "stem": features.stem.hex(), "message": features.pack()}
    counting = sa.select(sa.func.count()).select_from(held).filter_by(**where)
    with store.writing() as db:
        if db.scalars(counting).one() < MOST_A_DEVICE:
            db.execute(insert_new(db, devices), where)
            db.execute(upsert(db, held, row), row)


def readable(store: Store, stems: Iterable[bytes], most: int) -> dict[Identity, bytes]:
    with store.reading() as db:
        rows = db.execute(held.select().where(_is_of(stems)).limit(most)).all()
    return {Identity(Address(row.site, row.device), row.key): row.message for row in rows}


def release(
    db: sa.Connection, identities: Iterable[Identity], *also: sa.ColumnElement[bool]
) -> None:
    names = [(address.site, address.device, key) for address, key in identities]
    db.execute(held.delete().where(sa.tuple_(*held.c["site", "device", "key"]).in_(names), *also))


def release_readable(store: Store, identities: Iterable[Identity], stems: Iterable[bytes]) -> None:
    """They have had their turn, unless their bundle turned out not to load."""
    with store.writing() as db:
        release(db, identities, _is_of(stems))


def _is_of(stems: Iterable[bytes]) -> sa.ColumnElement[bool]:
    return held.c.stem.in_([stem.hex() for stem in stems])

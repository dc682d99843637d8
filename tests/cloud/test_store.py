import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from cxrelay.errors import CxrelayError
from cxrelay.messages import PicturePiece
from cxrelay.topics import Address
from cxrelay_cloud.schema import metadata
from cxrelay_cloud.store import DATABASE, Store

HERE = Address("O'Hara'; DROP TABLE cases", "1")


def test_the_migrations_build_todays_schema(store, tmp_path):
    with sa.create_engine(f"sqlite:///{tmp_path}/state/{DATABASE}").connect() as db:
        assert compare_metadata(MigrationContext.configure(db), metadata) == []


def test_the_first_diagnosis_of_a_case_stands(store, diagnosis):
    store.add(HERE, "key", b"", diagnosis)
    assert store.add(HERE, "key", b"", replace(diagnosis, label_names={})) == diagnosis
    assert [(case.address, case.diagnosis) for case in store] == [(HERE, diagnosis)]


def test_one_device_cannot_reach_anothers_case(store, diagnosis):
    store.add(HERE, "key", b"", diagnosis)
    assert store.find(Address(HERE.site, "2"), "key") is None


def test_pages_and_exports_miss_no_case(store, diagnosis):
    keys = [str(number) for number in range(520)]
    for key in keys:
        store.add(HERE, key, b"", diagnosis)
    assert [case.key for case in store] == keys
    assert [case.key for case in store.newest(2, before=store.newest(3)[-1].id)] == ["516", "515"]


def test_a_picture_shows_only_when_whole_whatever_the_order(store, diagnosis):
    store.add(HERE, "key", b"", diagnosis)
    case, picture = store.find(HERE, "key"), bytes(range(250)) * 20
    first, second, third = PicturePiece.split("key", picture)
    for piece in (third, first, first):
        store.add_piece(case.id, piece)
    assert store.picture(case.id) is None
    store.add_piece(case.id, second)
    assert store.picture(case.id) == picture


def test_a_newer_database_is_left_alone(store, tmp_path):
    with closing(sqlite3.connect(tmp_path / "state" / DATABASE)) as db, db:
        db.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(CxrelayError, match="newer cxrelay"):
        Store(tmp_path / "state")

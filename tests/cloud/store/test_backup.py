import pytest

from benchmarks.rig.seed import fleet_of, seed
from cxrelay.errors import CxrelayError
from cxrelay_cloud.store import open_store
from cxrelay_cloud.store.backup import restore_backup, write_backup
from cxrelay_cloud.store.database import schema
from cxrelay_cloud.store.users import accounts
from tests.processes import cxrelay, json_lines
from tests.stores import add, add_lab, add_picture, judge, webp, with_manifest


def contents(store):
    with store.reading() as db:
        tables = {
            table.name: db.execute(table.select().order_by(*table.primary_key)).all()
            for table in schema.metadata.sorted_tables
        }
    return tables, {key: store.blobs.get(key) for key in store.blobs}


@pytest.mark.parametrize(("source", "target"), [("local", "served"), ("served", "local")])
def test_a_backup_restores_whole_into_the_other_kind_of_store(
    new_settings, source, target, bundle, tmp_path
):
    with open_store(new_settings(source)) as old:
        seed(with_manifest(old, bundle), 150, fleet_of(3))
        add_picture(old, case := add(old), webp())
        judge(old, case, "normal", "Überlagerung\n\\")
        add_lab(old, case, "covid", False)
        accounts.add(old, "test", "Reader", "viewer", frozenset({"North"}))
        write_backup(old, file := tmp_path / "backup", lambda _: None)
        before = contents(old)

    restore_backup(settings := new_settings(target), file, lambda _: None)
    with open_store(settings) as new:
        assert contents(new) == before
        assert judge(new, add(new), "tuberculosis").id == case.id + 1
    with pytest.raises(CxrelayError, match="Restore into a new one"):
        restore_backup(settings, file, lambda _: None)


def test_the_commands_refuse_a_damaged_backup_and_then_take_a_whole_one(new_settings, tmp_path):
    with open_store(old := new_settings("local")) as store:
        add(store)
    cxrelay("backup", file := tmp_path / "backup", "--state", old.state)
    assert file.stat().st_mode & 0o077 == 0
    for damaged in (file.read_bytes()[:-4], b"", b"no backup"):
        (tmp_path / "damaged").write_bytes(damaged)
        done = cxrelay("restore", "damaged", cwd=tmp_path, check=False)
        assert "is not a whole cxrelay backup" in done.stderr
    assert "Restored 1 cases" in cxrelay("restore", file, cwd=tmp_path).stdout
    assert json_lines("export", "--state", tmp_path / "cxrelay-state") == json_lines(
        "export", "--state", old.state
    )

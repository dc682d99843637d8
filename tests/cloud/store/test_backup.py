import pytest

from benchmarks.rig.seed import fleet_of, seed
from cxrelay.errors import CxrelayError
from cxrelay.result import short_code
from cxrelay_cloud.store import open_store
from cxrelay_cloud.store.backup import restore_backup, write_backup
from cxrelay_cloud.store.blobs import case_blob
from cxrelay_cloud.store.cases import RESTORE_FLOOR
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
    tables["facts"] = [row for row in tables["facts"] if row.name != RESTORE_FLOOR]
    tables["devices"] = [row._asdict() | {"doubts": 0} for row in tables["devices"]]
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
        before, later = contents(old), add(old)

    restore_backup(settings := new_settings(target), file, lambda _: None)
    with open_store(settings) as new:
        assert contents(new) == before
        assert judge(new, add(new), "tuberculosis").id > later.id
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


def test_a_backup_replaces_only_a_backup_and_only_with_a_whole_one(new_settings, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("Notes")
    with open_store(settings := new_settings("local")) as store:
        case = add(store)
        for other in (notes, settings.state / "cloud.db"):
            with pytest.raises(CxrelayError, match="left as it is"):
                write_backup(store, other, lambda _: None)
        file = tmp_path / "backup"
        for _ in range(2):
            assert write_backup(store, file, lambda _: None) == (file, [])
        store.blobs.delete(case_blob("features", *case.identity))
    whole = file.read_bytes()
    done = cxrelay("backup", file, "--state", settings.state, check=False)
    assert done.returncode == 1
    assert f"Missing: the features of case {short_code(case.key)}" in done.stderr
    assert (notes.read_text(), file.read_bytes()) == ("Notes", whole)
    assert sorted(each.name for each in tmp_path.glob("backup*")) == ["backup", "backup.incomplete"]

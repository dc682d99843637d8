import sqlite3
import subprocess
import tarfile
from contextlib import closing
from io import BytesIO
from pathlib import Path

import pytest
from pyrage.x25519 import Identity

from cxrelay.errors import CxrelayError
from cxrelay.settings.schema import Settings
from cxrelay_edge import backup
from cxrelay_edge.analysis import installed
from cxrelay_edge.backup import new_key, restore_backup, write_backup
from cxrelay_edge.capture.spool import Spool
from cxrelay_edge.storage.database import Database
from cxrelay_edge.storage.outbox import Outbox
from tests.edge.cases import A, B, add, payloads, told, write
from tests.processes import program

KEY = new_key()


def device(folder, name="room 1"):
    return Settings(site="North", device=name, state=folder / "state", results=folder / "results")


@pytest.fixture
def old(tmp_path):
    """Still running, with a film that is answered, one that is not, and one yet to be read."""
    (settings := device(tmp_path / "old")).state.mkdir(parents=True)
    with closing(Database(settings.state)) as database:
        outbox, spool = Outbox(database, pictures=False), Spool(settings.state, float, ())
        for uid, features in {"1": A, "2": B}.items():
            spool.add(uid, f"film {uid}".encode())
            add(outbox, spool.waiting[0].name, features, signature=None, PatientName="Ada Obi")
            spool.mark_taken(spool.waiting[0])
        spool.add("3", b"film 3")
        outbox.answer(A.case, told(A))
        (settings.state / "cloud.db").write_text("of `cxrelay up`")
        yield settings, outbox


@pytest.fixture
def file(old, tmp_path):
    write_backup(old[0], tmp_path / "backup", key=KEY)
    return tmp_path / "backup"


def test_a_restored_device_has_its_cases_and_the_films_that_it_may_yet_read(old, file, tmp_path):
    new = device(tmp_path / "new")
    assert restore_backup(new, file, f" {KEY[:30].lower()} {KEY[30:]}\n").manifest.cases == 2
    with closing(Database(new.state)) as database:
        outbox = Outbox(database)
        assert outbox.exams.of_case(A.case).result == old[1].exams.of_case(A.case).result
        assert payloads(outbox) == [B.pack()]
    assert sorted(it.read_text() for it in new.state.glob(".dicom-*/*")) == ["film 2", "film 3"]
    assert not (new.state / "cloud.db").exists()


def test_the_installed_bundle_and_the_key_carry_over(old, bundle, tmp_path):
    installed.install(old[0], bundle)
    write_backup(old[0], file := tmp_path / "backup", key=KEY)
    restore_backup(new := device(tmp_path / "new"), file, KEY)
    chosen = installed.with_installed_bundle(new).bundle
    assert chosen.is_relative_to(new.state)
    assert (chosen / "stem.tflite").read_bytes() == bundle.read("stem.tflite")
    write_backup(new, file)
    assert restore_backup(device(tmp_path / "third"), file, KEY).manifest.cases == 2


@pytest.mark.parametrize("survives", [False, True])
def test_only_a_result_file_that_was_lost_is_written_again(old, tmp_path, survives):
    (name,) = write(old[1])
    write_backup(old[0], file := tmp_path / "backup", key=KEY)
    new = device(tmp_path / "new")
    if survives:
        (new.results / "dicom").mkdir(parents=True)
        (new.results / f"{name}.json").write_text("newer than the backup")
    restore_backup(new, file, KEY)
    with closing(Database(new.state)) as database:
        assert (name in write(Outbox(database))) is not survives


def test_only_the_key_opens_a_backup_and_the_age_program_can(old, file):
    assert b"Ada Obi" not in file.read_bytes()
    kept = [path.read_bytes() for path in old[0].state.rglob("*") if path.is_file()]
    assert not any(KEY.encode() in content for content in kept)
    plain = subprocess.check_output([program("age"), "-d", "-i", "-", file], input=KEY.encode())
    with tarfile.open(fileobj=BytesIO(plain)) as archive:
        assert b"Ada Obi" in archive.extractfile("outbox.db").read()


@pytest.mark.parametrize(
    ("spoil", "key", "name", "refusal"),
    [
        (bytes, new_key(), "room 1", "another key"),
        (bytes, KEY[:-1] + "QP"[KEY[-1] == "Q"], "room 1", "a mistake"),
        (bytes, KEY, "room 2", "is of room 1 at North"),
        (lambda whole: whole[:-1], KEY, "room 1", "cut short"),
        (lambda whole: whole[:999] + bytes(9) + whole[1008:], KEY, "room 1", "damaged"),
        (lambda _: b"a letter", KEY, "room 1", "no device's backup"),
    ],
    ids=range(6),
)
def test_a_restore_that_is_refused_leaves_nothing(file, tmp_path, spoil, key, name, refusal):
    file.write_bytes(spoil(file.read_bytes()))
    with pytest.raises(CxrelayError, match=refusal):
        restore_backup(new := device(tmp_path / "new", name), file, key)
    assert [path for path in new.state.iterdir() if path.suffix != ".lock"] == []


def test_a_restore_replaces_no_outbox_and_takes_no_newer_format(old, file, tmp_path, monkeypatch):
    with pytest.raises(CxrelayError, match="already run"):
        restore_backup(old[0], file, KEY)
    monkeypatch.setattr(backup, "FORMAT", 0)
    with pytest.raises(CxrelayError, match="newer cxrelay"):
        restore_backup(device(tmp_path / "new"), file, KEY)


def test_a_backup_needs_a_key_and_a_stick_and_replaces_nothing_else(old, tmp_path):
    (letter := tmp_path / "letter").write_text("Dear")
    for file, key, refusal in [
        (tmp_path / "backup", None, "--new-key"),
        (tmp_path / "stick" / "backup", KEY, "plugged in"),
        (letter, KEY, "not an earlier backup"),
    ]:
        with pytest.raises(CxrelayError, match=refusal):
            write_backup(old[0], file, key=key)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["letter", "old"]


def test_a_stick_that_is_full_fails_the_backup_however_small_that_is():
    public = str(Identity.generate().to_public())
    with Path("/dev/full").open("wb", 0) as stick, pytest.raises(OSError, match="No space"):
        backup._encrypt(BytesIO(b"names"), public, stick)


def test_a_damaged_outbox_does_not_replace_a_sound_backup(old, file):
    with closing(sqlite3.connect(old[0].state / "outbox.db")) as db:
        db.execute("DROP TABLE files")
    earlier = file.read_bytes()
    with pytest.raises(CxrelayError, match="cannot be copied"):
        write_backup(old[0], file)
    assert file.read_bytes() == earlier

"""The folder's side of the device, with the test playing the cloud."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event
from types import SimpleNamespace

import pytest
from pydicom.uid import UID

from cxrelay.protocol.messages import named_case
from cxrelay.result import Result
from cxrelay_edge import intake
from cxrelay_edge.analysis.analyser import Analyser
from cxrelay_edge.capture.folder import WatchedFolder
from cxrelay_edge.capture.spool import Spool
from cxrelay_edge.health import Health
from cxrelay_edge.results.files import ResultFiles
from cxrelay_edge.storage.database import Database
from cxrelay_edge.storage.outbox import Outbox
from tests.films import another_chest, dataset, dicom, saved
from tests.processes import wait_for


@pytest.fixture
def device(tmp_path, encoder, monkeypatch):
    """Results and state lie inside the watched folder, the hardest place for them."""
    monkeypatch.setattr(intake, "PATIENCE_S", intake.SETTLE_S)
    monkeypatch.setattr(intake, "PROVISIONAL_AFTER_S", 600)
    (state := tmp_path / "state").mkdir()
    folder, stop = WatchedFolder(tmp_path, results=tmp_path, state=state, taken={}), Event()
    health = Health(state)

    def answer():
        case = named_case(wait_for(lambda: outbox.messages.waiting(1))[0].payload)
        outbox.answer(case, Result(case=case, status="ok", headline="Answered"))
        return case

    def result(name):
        wait_for((path := tmp_path / f"{name}.json").exists)
        return json.loads(path.read_text())

    with closing(Database(state)) as database, ThreadPoolExecutor() as threads:
        outbox, spool = Outbox(database), Spool(state, lambda: database.age, ())
        analyser = Analyser(encoder, b"", state)
        results = ResultFiles(tmp_path, folder, outbox.files, health)
        taking = intake.Intake(folder, spool, analyser, outbox, results, health, lambda: None)
        running = threads.submit(health.retrying("intake", taking.step), stop)
        parts = {"outbox": outbox, "folder": folder, "spool": spool, "health": health}
        yield SimpleNamespace(answer=answer, result=result, **parts)
        stop.set()
        running.result()


@pytest.mark.parametrize(
    "name", ["ward 3/Zoë's film.JPG", "no-extension", os.fsdecode(b"caf\xe9.png")]
)
def test_a_result_takes_its_films_path(device, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(saved(another_chest(0)))
    case = device.answer()
    assert device.result(name).items() >= {"file": name, "case": case}.items()


def test_an_unreadable_file_is_refused_and_left_as_it_is_and_clutter_is_ignored(device, tmp_path):
    for name in ("Thumbs.db", "._film.png", "DICOMDIR", "film.png.part", "notes.txt"):
        (tmp_path / name).write_text("no image")
    assert "not a PNG" in device.result("notes.txt")["reason"]
    assert (tmp_path / "notes.txt").read_text() == "no image"
    assert set(wait_for(lambda: device.folder.taken)) == {"notes.txt"}


def test_a_link_in_the_watched_folder_leads_to_no_other_folder(tmp_path):
    for name in ("inbox", "private"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "film.png").touch()
    (tmp_path / "inbox" / "link").symlink_to("../private")
    folder = WatchedFolder(tmp_path / "inbox", results=tmp_path, state=tmp_path, taken={})
    assert [each.name for each in folder.arrivals()] == ["film.png"]


def test_a_copy_that_stalls_is_diagnosed_once_it_is_whole(device, tmp_path):
    content = saved(another_chest(0))
    (tmp_path / "film.png").write_bytes(content[:20_000])
    assert device.result("film.png")["status"] == "refused"
    (tmp_path / "film.png").write_bytes(content)
    device.answer()
    assert device.result("film.png")["status"] == "ok"


def test_a_copy_that_has_its_size_but_not_yet_its_pixels_is_not_sent(device, tmp_path, monkeypatch):
    monkeypatch.setattr(intake, "PATIENCE_S", 600)
    content = dicom(dataset(another_chest(0)))
    (tmp_path / "film").write_bytes(content[: len(content) * 3 // 4].ljust(len(content), b"\0"))
    time.sleep(4 * intake.SETTLE_S)
    assert device.outbox.messages.waiting(1) == []
    (tmp_path / "film").write_bytes(content)
    assert device.answer() == device.result("film")["case"]


def test_a_replaced_films_result_goes_before_the_new_answer_comes(device, tmp_path):
    film = tmp_path / "film.tiff"
    film.write_bytes(saved(another_chest(0)[:400, :400], "TIFF"))
    first, before = device.answer(), film.stat()
    assert device.result("film.tiff")["case"] == first

    film.write_bytes(saved(another_chest(1)[:400, :400], "TIFF"))
    os.utime(film, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert film.stat().st_size == before.st_size
    wait_for(lambda: device.outbox.messages.waiting(1))
    assert not (tmp_path / "film.tiff.json").exists()
    assert device.answer() == device.result("film.tiff")["case"] != first


def test_a_result_that_cannot_be_written_stops_nothing_and_is_written_later(
    device, tmp_path, caplog
):
    (tmp_path / "a.txt.json").mkdir()
    for name in ("a.txt", "b.txt"):
        (tmp_path / name).write_text("no image")
    assert device.result("b.txt")["status"] == "refused"
    wait_for(lambda: "cannot be written yet" in caplog.text)
    (tmp_path / "a.txt.json").rmdir()
    assert device.result("a.txt")["status"] == "refused"


def test_a_nearly_full_disk_stops_intake_until_there_is_room(device, tmp_path):
    device.health.reserve_mb = 10**9
    (tmp_path / "notes.txt").write_text("no image")
    wait_for(lambda: any("nearly full" in fault for fault in device.health.faults))
    time.sleep(2 * intake.PATIENCE_S)
    assert not device.folder.taken
    device.health.reserve_mb = 0
    assert device.result("notes.txt")["status"] == "refused"
    assert device.health.faults == []


def test_a_share_that_goes_away_is_reported_and_its_films_are_taken_when_it_is_back(
    device, tmp_path
):
    device.folder.root = tmp_path / ".share"
    (fault,) = wait_for(lambda: device.health.faults)
    assert "The watched folder cannot be read: No such file" in fault
    device.folder.root.mkdir()
    (device.folder.root / "notes.txt").write_text("no image")
    assert device.result("notes.txt")["status"] == "refused"
    assert device.health.faults == []


def test_two_images_under_one_uid_each_get_a_result_inside_the_results_folder(device, tmp_path):
    for content in (b"one", b"two", b"two"):
        device.spool.add("../../1.2.3", content)
    wait_for(lambda: not device.spool.waiting and not device.outbox.files.unwritten())
    names = [path.name for path in (tmp_path / "dicom").iterdir()]
    assert [name.partition("-")[0] for name in names] == ["1.2.3"] * 2


def test_a_dicom_film_with_no_study_gets_one_for_its_report(device, tmp_path, caplog):
    (tmp_path / "film").write_bytes(dicom(dataset(another_chest(0), StudyInstanceUID="")))
    device.answer()
    (exam,) = device.outbox.exams.recent(600, 10, 10)
    assert UID(exam.identity["StudyInstanceUID"]).is_valid
    assert "no Study Instance UID" in caplog.text

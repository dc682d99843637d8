"""The folder's side of the device, with the test playing the cloud."""

import fcntl
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event
from types import SimpleNamespace

import pytest
from pydicom.uid import UID

from cxrelay.protocol.messages import named_case
from cxrelay.protocol.notices import Notice
from cxrelay.result import Result
from cxrelay_edge import intake
from cxrelay_edge.analysis.analyser import Analyser
from cxrelay_edge.capture import share
from cxrelay_edge.capture.folder import WatchedFolder
from cxrelay_edge.capture.spool import Spool
from cxrelay_edge.health import Health
from cxrelay_edge.results.files import ResultFiles, result_path
from cxrelay_edge.results.folder import ResultsFolder
from cxrelay_edge.storage.database import Database
from cxrelay_edge.storage.outbox import Outbox
from tests.edge.cases import TB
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
        results = ResultFiles(ResultsFolder(tmp_path, state), folder, outbox, health)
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


def test_a_copy_that_has_its_size_but_not_yet_its_pixels_is_not_sent(device, tmp_path):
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


def rows(device):
    return sorted(device.outbox.exams.recent(600, 10, 99), key=lambda exam: exam.id)


def test_a_film_under_a_corrected_id_is_one_case(device, tmp_path):
    for number, patient in enumerate(("17", "71")):
        content = dicom(dataset(another_chest(0), PatientID=patient))
        if number:
            device.spool.add("1.2", content)
        else:
            (tmp_path / "film").write_bytes(content)
            case = device.answer()
    wait_for(lambda: device.result("film").get("corrected"))
    wrong, right = rows(device)
    assert (wrong.case, right.case, right.result.headline) == (case, case, "Answered")
    assert device.outbox.messages.waiting(1) == []


def stalled(content, zeros):
    return content[: -int(zeros)].ljust(len(content), b"\0")


def test_a_copy_that_stalls_past_all_patience_is_one_case(device, tmp_path, monkeypatch):
    monkeypatch.setattr(intake, "UNFILLED_S", 0)
    content, width = dicom(dataset(pixels := another_chest(0), PatientName="Ann")), pixels.shape[1]
    (film := tmp_path / "film").write_bytes(content[:200])
    assert device.result("film")["status"] == "refused"
    film.write_bytes(stalled(content, 50.5 * width))
    wait_for(lambda: rows(device)[-1].result.reason == intake.TORN)
    film.write_bytes(content)
    whole = device.answer()
    assert [exam.case for exam in rows(device)] == [whole]


def test_a_stalled_copy_that_looks_like_a_film_with_a_border_is_withdrawn(device, tmp_path):
    content = dicom(dataset(pixels := another_chest(0), PatientName="Ann"))
    (film := tmp_path / "film").write_bytes(
        stalled(content, 20 * pixels.shape[1] + pixels.size % 2)
    )
    device.answer()
    film.write_bytes(content)
    whole = device.answer()
    partial, exam = rows(device)
    assert (partial.result.is_corrected, exam.case) == (True, whole)
    assert [step.kind for step in partial.progress.steps] == ["replaced_by_the_whole_film"]


def test_a_refused_file_keeps_its_row_when_another_film_takes_its_name(device, tmp_path):
    (tmp_path / "x.jpg").write_bytes(saved(another_chest(0)[:50], "JPEG"))
    assert device.result("x.jpg")["status"] == "refused"
    (tmp_path / "x.jpg").write_bytes(saved(another_chest(1), "JPEG"))
    device.answer()
    assert [(it.result.status, it.is_replaced) for it in rows(device)] == [
        ("refused", True),
        ("ok", False),
    ]


def test_a_link_to_a_file_is_not_assessed(device, tmp_path):
    (tmp_path / ".private.png").write_bytes(saved(another_chest(0)))
    (tmp_path / "link.png").symlink_to(".private.png")
    assert "is a link" in device.result("link.png")["reason"]


def test_a_file_that_hangs_is_reported_and_holds_up_no_other_film(device, tmp_path, monkeypatch):
    monkeypatch.setattr(share, "HUNG_S", 1)
    before = signal.signal(signal.SIGIO, signal.SIG_IGN)  # which tells of an open that waits
    with (tmp_path / ".hung").open("w") as held:
        fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        (tmp_path / ".hung").rename(tmp_path / "hung")
        wait_for(lambda: any("does not answer" in fault for fault in device.health.faults))
        device.spool.add("1.2", b"no image")
        (tmp_path / "notes.txt").write_text("no image")
        assert device.result("notes.txt")["status"] == "refused"
        assert len(list(tmp_path.glob("dicom/*.json"))) == 1
        wait_for(lambda: device.health.unread == 1)
    signal.signal(signal.SIGIO, before)
    assert "empty" in device.result("hung")["reason"]
    wait_for(lambda: not device.health.faults)


def test_a_file_that_comes_after_the_start_goes_first(tmp_path):
    folder = WatchedFolder(tmp_path, results=tmp_path, state=tmp_path / "state", taken={})
    for name in ("a old", "b new"):
        (tmp_path / name).touch()
        arrivals = folder.arrivals()
    assert [each.name for each in arrivals] == ["b new", "a old"]


def test_a_verdict_reaches_the_result_file_of_a_patient_whose_details_are_erased(device, tmp_path):
    device.spool.add("1.2.345", dicom(dataset(another_chest(0), PatientName="Ann")))
    case, exams = device.answer(), device.outbox.exams
    (exam,) = wait_for(lambda: exams.expired(0))
    device.spool.discard(exam.name)
    exams.erase([exam])
    kept = (path for path in (tmp_path / "state").rglob("*") if path.is_file())
    assert not any(b"1.2.345" in path.read_bytes() for path in kept)
    assert device.outbox.files.names_of(case) == []

    assert device.outbox.take_notice(Notice(case=case, number=1, verdict=TB)).nameless
    wait_for(lambda: device.result(exam.name)["headline"] == TB.headline)
    assert device.result(exam.name)["file"] == exam.name
    result_path(tmp_path, exam.name).unlink()  # by the clinic, so it is not made again
    device.outbox.take_notice(
        Notice(case=case, number=2, verdict=TB.model_copy(update={"by": "B"}))
    )
    wait_for(lambda: not device.outbox.files.unwritten())
    assert not any((tmp_path / "dicom").iterdir())


def test_the_longest_names_each_get_a_result_file(device, tmp_path):
    for name in ("é" * 127 + end for end in "ab"):
        (tmp_path / name).write_text("no image")
        wait_for((path := result_path(tmp_path, name)).exists)
        assert json.loads(path.read_text())["file"] == name

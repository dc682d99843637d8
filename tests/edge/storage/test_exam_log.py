import time
from threading import Event

import pytest

from cxrelay.result import Result
from cxrelay_edge import retention
from cxrelay_edge.capture.spool import Spool
from cxrelay_edge.storage.database import DAY_S
from cxrelay_edge.storage.exam_log import ExamLog
from cxrelay_edge.storage.file_index import SourceFile, erased
from cxrelay_edge.storage.outbox import Outbox
from tests.edge.cases import A, B, C, add, payloads, told, write


@pytest.fixture
def outbox(database):
    return Outbox(database, reports=True)


@pytest.fixture
def exam_log(database):
    return ExamLog(database)


@pytest.fixture
def spool(database, tmp_path):
    return Spool(tmp_path, lambda: database.age, ())


@pytest.fixture
def erase_after(database, spool, monkeypatch):
    monkeypatch.setattr(retention, "INTERVAL_S", 0)

    def wait_and_erase(days):
        database._born -= days * DAY_S
        retention.erase_expired(database, spool, 30, 180, Event())

    return wait_and_erase


def listed(exam_log):
    return [exam.identity.get("PatientName") for exam in exam_log.recent(1e9, 99, 99)]


def test_patients_keep_their_order_under_a_wrong_clock_and_one_file_name(
    outbox, exam_log, monkeypatch
):
    for name, features, date in (("Ann", A, 2e9), ("Bo", B, 0), ("Cy", C, 1e9)):
        monkeypatch.setattr(time, "time", lambda date=date: date)
        add(outbox, "image.dcm", features, signature=name, PatientName=name)
    assert listed(exam_log) == ["Cy", "Bo", "Ann"]
    assert payloads(outbox) == [A.pack(), B.pack(), C.pack()]


def test_a_file_is_one_exam_through_a_stalled_copy_and_a_touch(outbox, exam_log):
    outbox.add_refusal(
        SourceFile("a.dcm", "1", {"PatientName": "Ann"}), Result.refusal("cut short")
    )
    for signature in "23":
        add(outbox, "a.dcm", A, signature=signature, PatientName="Ann")
    assert listed(exam_log) == ["Ann"]


def test_copies_and_names_go_30_days_after_the_answer_and_nothing_is_diagnosed_again(
    outbox, exam_log, spool, erase_after, tmp_path
):
    spool.add("1.2", b"PLANTED")
    (arrival,) = spool.waiting
    add(outbox, arrival.name, A, signature=None, PatientName="PLANTED")
    spool.mark_taken(arrival)
    add(outbox, "b.png", B, PatientName="PLANTED")
    erase_after(100)
    for features in (A, B):
        outbox.answer(features.case, told(features))
    write(outbox)
    erase_after(29)
    assert listed(exam_log) == ["PLANTED"] * 2

    erase_after(2)
    assert (listed(exam_log), exam_log.picture(A.case)) == ([], None)
    assert not any(
        b"PLANTED" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()
    )
    assert outbox.files.signatures() == {"b.png": "1", erased(arrival.name): None}
    add(outbox, "b.png", B, signature="touched")
    assert (payloads(outbox), listed(exam_log)) == ([], [])


def test_nothing_is_cleared_that_a_file_or_the_pacs_has_still_to_get(outbox, exam_log, erase_after):
    add(outbox, "a.dcm", A, PatientName="Ann", StudyInstanceUID="1")
    outbox.answer(A.case, told(A))
    write(outbox)
    add(outbox, "b.png", B, PatientName="Bo")
    outbox.answer(B.case, told(B))
    erase_after(31)
    assert listed(exam_log) == ["Bo", "Ann"]
    (exam,) = exam_log.unreported(0)
    exam_log.mark_reported(exam)
    write(outbox)
    erase_after(0)
    assert listed(exam_log) == []


def test_a_received_film_is_taken_again_if_the_outbox_has_lost_it(outbox, spool, tmp_path):
    spool.add("1.2", b"film")
    (arrival,) = spool.waiting
    add(outbox, arrival.name, A, signature=None)
    spool.mark_taken(arrival)
    assert not Spool(tmp_path, time.monotonic, outbox.files.signatures()).waiting
    (again,) = Spool(tmp_path, time.monotonic, ()).waiting
    assert (again.name, again.path.read_bytes()) == (arrival.name, b"film")

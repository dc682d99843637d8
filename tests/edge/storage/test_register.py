import time
from threading import Event

import pytest

from cxrelay.result import Result
from cxrelay_edge.capture.spool import Spool
from cxrelay_edge.storage import retention
from cxrelay_edge.storage.database import DAY_S
from cxrelay_edge.storage.outbox import Outbox, Taken
from cxrelay_edge.storage.register import Register
from tests.edge.studies import STEM, A, B, C, add, payloads, told, write


@pytest.fixture
def outbox(database):
    return Outbox(database, reports=True)


@pytest.fixture
def register(database):
    return Register(database)


@pytest.fixture
def spool(database, tmp_path):
    return Spool(tmp_path, database, ())


@pytest.fixture
def tidy_after(database, register, spool, monkeypatch):
    monkeypatch.setattr(retention, "TIDY_S", 0)

    def wait_and_tidy(days):
        database._born -= days * DAY_S
        retention.tidy(database, register, spool, 30, Event())

    return wait_and_tidy


def listed(register):
    return [visit.identity.get("PatientName") for visit in register.recent(1e9, 99, 99)]


def test_patients_keep_their_order_under_a_wrong_clock_and_one_file_name(
    outbox, register, monkeypatch
):
    for name, features, date in (("Ann", A, 2e9), ("Bo", B, 0), ("Cy", C, 1e9)):
        monkeypatch.setattr(time, "time", lambda date=date: date)
        add(outbox, "image.dcm", features, signature=name, PatientName=name)
    assert listed(register) == ["Cy", "Bo", "Ann"]
    assert payloads(outbox) == [A.pack(), B.pack(), C.pack()]


def test_a_file_is_one_visit_through_a_stalled_copy_and_a_touch(outbox, register):
    outbox.add_refusal(Taken("a.dcm", "1", {"PatientName": "Ann"}), Result.refusal("cut short"))
    for signature in "23":
        add(outbox, "a.dcm", A, signature=signature, PatientName="Ann")
    assert listed(register) == ["Ann"]


def test_copies_and_names_go_30_days_after_the_answer_and_nothing_is_diagnosed_again(
    outbox, register, spool, tidy_after, tmp_path
):
    spool.add("1.2", b"PLANTED")
    (arrival,) = spool.waiting
    add(outbox, arrival.name, A, signature=None, PatientName="PLANTED")
    spool.mark_taken(arrival)
    add(outbox, "b.png", B, PatientName="PLANTED")
    tidy_after(100)
    for features in (A, B):
        outbox.answer(features.case, told(features))
    write(outbox)
    tidy_after(29)
    assert listed(register) == ["PLANTED"] * 2

    tidy_after(2)
    assert (listed(register), register.film(A.case)) == ([], None)
    assert not any(
        b"PLANTED" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()
    )
    assert outbox.taken_files(STEM) == {"b.png": "1"}
    add(outbox, "b.png", B, signature="touched")
    assert (payloads(outbox), listed(register)) == ([], [])


def test_nothing_is_cleared_that_a_file_or_the_pacs_has_still_to_get(outbox, register, tidy_after):
    add(outbox, "a.dcm", A, PatientName="Ann", StudyInstanceUID="1")
    outbox.answer(A.case, told(A))
    write(outbox)
    add(outbox, "b.png", B, PatientName="Bo")
    outbox.answer(B.case, told(B))
    tidy_after(31)
    assert listed(register) == ["Bo", "Ann"]
    (visit,) = register.unreported(0)
    register.mark_reported(visit)
    write(outbox)
    tidy_after(0)
    assert listed(register) == []


def test_a_received_image_is_taken_again_if_a_new_bundle_finds_it_unanswered(
    outbox, database, spool, tmp_path
):
    spool.add("1.2", b"film")
    (arrival,) = spool.waiting
    add(outbox, arrival.name, A, signature=None)
    spool.mark_taken(arrival)
    assert not Spool(tmp_path, database, outbox.taken_files(STEM)).waiting
    (again,) = Spool(tmp_path, database, outbox.taken_files(b"another!")).waiting
    assert (again.name, again.path.read_bytes()) == (arrival.name, b"film")

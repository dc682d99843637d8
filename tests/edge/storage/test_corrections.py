from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cxrelay.protocol.follow_ups import StepKind
from cxrelay.protocol.messages import Features
from cxrelay.protocol.notices import Notice
from cxrelay_edge.storage.database import Database
from cxrelay_edge.storage.file_index import SourceFile
from cxrelay_edge.storage.outbox import Outbox
from tests.edge import cases
from tests.edge.cases import ABNORMAL, FLAGGED, PASSES, TB, A, B, decided, payloads, write

CHILD = replace(A, under_15=True)


@pytest.fixture
def outbox(database):
    return Outbox(database, reports=True)


def send(outbox, name, patient, features=A, scores=PASSES, **more):
    identity = {"PatientName": patient, "StudyInstanceUID": "1"} | more
    cases.add(outbox, name, features, scores=scores, film="pixels", **identity)


def rows(outbox):
    exams = sorted(outbox.exams.recent(600, 99, 99), key=lambda exam: exam.id)
    return [(it.identity["PatientName"], it.result.headline.partition(":")[0]) for it in exams]


@pytest.mark.parametrize("name", ["same", "other"])
@pytest.mark.parametrize("features", [A, B], ids=["name", "id"])
def test_a_corrected_film_takes_its_verdict_to_the_right_patient(outbox, name, features):
    send(outbox, "same", "Wrong")
    outbox.answer(A.case, decided(A, PASSES))
    outbox.take_notice(Notice(case=A.case, number=1, verdict=TB))
    outbox.follow_ups.acknowledge(A.case, 1, "TB")
    outbox.exams.mark_reported(*outbox.exams.unreported(0))
    send(outbox, name, "Right", features)

    assert (rows(outbox), payloads(outbox)) == ([("Wrong", "Corrected"), ("Right", "TB")], [])
    assert {file: it.status for file, it in write(outbox).items()} == {
        "same": "refused",
        name: "ok",
    }
    assert len(outbox.exams.unreported(0)) == 2
    assert [it.identity["PatientName"] for it in outbox.exams.needing_attention()] == ["Right"]
    assert "Wrong" not in outbox.follow_ups.unsent("", 1)[0].model_dump_json()
    outbox.take_notice(
        Notice(case=A.case, number=2, verdict=TB.model_copy(update={"headline": "2"}))
    )
    assert rows(outbox) == [("Wrong", "Corrected"), ("Right", "2")]


def test_an_old_copy_undoes_no_correction_but_an_edit_does(outbox):
    for name, patient in (("a", "Ann"), ("b", "Bo"), ("a", "Ann"), ("copy of a", "Ann")):
        send(outbox, name, patient)
    outbox.answer(A.case, cases.told(A))
    assert rows(outbox) == [("Ann", "Corrected"), ("Bo", "clear"), ("Ann", "Corrected")]
    assert [it.identity["PatientName"] for it in outbox.exams.unreported(0)] == ["Bo"]
    send(outbox, "b", "Ann")
    assert [row for row in rows(outbox) if row[1] == "clear"] == [("Ann", "clear")]


def test_an_older_file_in_the_backlog_corrects_nothing(outbox, monkeypatch):
    monkeypatch.setattr(cases, "SourceFile", lambda *its: SourceFile(*its, is_backlog=True))
    send(outbox, "a", "Right", signature="9 2 2")
    send(outbox, "b", "Wrong", signature="9 1 1")
    outbox.answer(A.case, cases.told(A))
    assert sorted(rows(outbox)) == [("Right", "clear"), ("Wrong", "Corrected")]


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("XYZ")), min_size=1, max_size=7))
def test_a_result_stands_under_exactly_one_patient_whatever_is_sent(arrivals):
    outbox = Outbox(database := Database(None))
    for name, patient in arrivals:
        send(outbox, name, patient)
    outbox.answer(A.case, cases.told(A))
    assert len({patient for patient, headline in rows(outbox) if headline == "clear"}) == 1
    assert "ok" in {result.status for result in write(outbox).values()}
    database.close()


@pytest.mark.parametrize("scores", [PASSES, ABNORMAL, FLAGGED])
@pytest.mark.parametrize("is_answered", [True, False])
def test_an_age_corrected_to_a_childs_gives_a_childs_result(outbox, scores, is_answered):
    send(outbox, "a", "Ann", scores=scores, PatientBirthDate="19200101")
    if is_answered:
        outbox.answer(A.case, decided(A, scores))
    send(outbox, "a", "Ann", CHILD, scores, PatientBirthDate="20200101")
    if not is_answered:
        assert Features.unpack(*payloads(outbox)).under_15
        outbox.answer(A.case, decided(A, scores))  # it was on its way already
    assert write(outbox)["a"] == decided(CHILD, scores)
    assert outbox.messages.backlog().pictures == 1
    assert outbox.follow_ups.unsent("", 1)[0].steps[-1].kind == "age_corrected_to_under_15"


def test_wrong_details_are_not_kept_for_what_is_open_under_the_right_ones(outbox):
    for patient in ("Wrong", "Right"):
        send(outbox, patient, patient)
    outbox.answer(A.case, decided(A, PASSES))
    outbox.follow_ups.record(A.case, StepKind.SPUTUM_TAKEN)
    is_open = {exam.name: exam.is_open for exam in outbox.exams.recent(600, 9, 9)}
    assert is_open == {"Wrong": False, "Right": True}

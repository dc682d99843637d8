"""What needs attention, the steps that a clinic records, and how long a name is kept for them."""

import time
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from threading import Event

import pytest

from cxrelay.network.receive_queue import Message
from cxrelay.protocol.follow_ups import Filed, FollowUp, StepKind
from cxrelay.protocol.notices import Notice, Receipt
from cxrelay.protocol.topics import Address, Kind
from cxrelay_edge import retention
from cxrelay_edge.capture.spool import Spool
from cxrelay_edge.health import Health
from cxrelay_edge.storage.database import DAY_S
from cxrelay_edge.storage.outbox import Outbox
from cxrelay_edge.uplink.sender import Sender
from tests.core.test_standing import lab, verdict
from tests.edge.cases import FLAGGED, PASSES, SPUTUM, A, B, C, add, decided, write


@pytest.fixture
def outbox(database):
    return Outbox(database, pictures=False)


def answered(outbox, features, scores=PASSES, name=None, **more):
    add(outbox, name or features.case, features, PatientName=features.case[0], **more)
    outbox.answer(features.case, decided(features, scores))
    write(outbox)


def tell(outbox, case=A.case, **fields):
    return outbox.take_notice(Notice(case=case, number=time.time_ns() // 1000, **fields))


def test_news_stays_until_someone_acknowledges_that_very_news(outbox):
    answered(outbox, A)
    tell(outbox, verdict=verdict("overruled", "tuberculosis"))
    (seen,) = outbox.exams.needing_attention()
    tell(outbox, labs=[lab("positive")])
    outbox.follow_ups.acknowledge(A.case, seen.progress.alerts, seen.result.headline)
    (later,) = outbox.exams.needing_attention()
    assert write(outbox)[A.case].labs == (lab("positive"),)
    outbox.follow_ups.acknowledge(A.case, later.progress.alerts, later.result.headline)
    (told,) = outbox.follow_ups.unsent("", 9)
    assert (outbox.exams.needing_attention(), told.needs_attention) == ([], False)
    assert [step.detail for step in told.steps] == ["Lab positive: tuberculosis"]


def test_a_struck_out_result_leaves_the_models_own(outbox):
    answered(outbox, A, SPUTUM)
    tell(outbox, labs=[lab("positive")])
    tell(outbox, labs=[lab("positive", struck_out=True)])
    assert write(outbox)[A.case] == decided(A, SPUTUM)


def test_a_final_result_or_a_rescore_needs_attention_if_the_clinic_saw_a_calmer_one(outbox):
    add(outbox, "a", A, scores=PASSES)
    outbox.show_provisional(0)
    outbox.answer(A.case, decided(A, FLAGGED))
    answered(outbox, B, FLAGGED), answered(outbox, C)
    tell(outbox, C.case, rescored=decided(C, SPUTUM))
    assert [each.case for each in outbox.exams.needing_attention()] == [A.case, C.case]
    assert write(outbox)[C.case].next_step == "sputum_test"


def test_a_name_is_kept_while_a_step_is_open_and_then_the_code_is_shown(
    outbox, database, tmp_path, monkeypatch
):
    def names_after(days):
        database._born -= days * DAY_S
        retention.erase_expired(database, Spool(tmp_path, time.time, ()), 30, 180, Event())
        return {each.identity["PatientName"] for each in outbox.exams.recent(1e9, 9, 99)}

    monkeypatch.setattr(retention, "INTERVAL_S", 0)
    answered(outbox, A), answered(outbox, B), answered(outbox, C, FLAGGED)
    outbox.follow_ups.record(A.case, StepKind.SPUTUM_TAKEN, "S1")
    assert (names_after(56), outbox.exams.picture(A.case)) == ({"a", "c"}, None)
    outbox.follow_ups.record(C.case, StepKind.REFERRED)
    answered(outbox, d := replace(A, case="d" * 32), SPUTUM)
    tell(outbox, d.case, labs=[lab("negative", test="MGIT culture")])
    write(outbox)
    assert names_after(31) == {"a"}
    assert not tell(outbox, labs=[lab("negative")]).nameless
    write(outbox)
    assert (names_after(31), names_after(63)) == ({"a"}, set())

    assert tell(outbox, labs=[lab("positive")]).nameless
    (shown,) = outbox.exams.needing_attention()
    assert (shown.case, shown.name, shown.result.verdict.label) == (A.case, "", "tuberculosis")


def test_a_film_is_listed_under_the_day_it_was_taken(outbox):
    last_week = datetime.now().astimezone() - timedelta(7)
    answered(outbox, A, StudyDate=f"{last_week:%Y%m%d}", StudyTime="081500.5")
    answered(outbox, B, signature=f"1 {int(last_week.timestamp())}000000000 1")
    add(outbox, "moved", B, signature=f"1 {time.time_ns()} 1")
    answered(outbox, C, StudyDate="19000101")
    assert [each.case for each in outbox.exams.recent(DAY_S, 9, 99)] == [C.case]
    assert len(outbox.exams.late(DAY_S, 9, 99)) == 3
    days = {each.case: each.taken_on for each in outbox.follow_ups.unsent("", 9)}
    assert (days[A.case], days[B.case]) == (last_week.date(),) * 2
    is_a_day_off = (
        date.fromisoformat(outbox.exams.of_case(C.case).taken_on) != datetime.now(UTC).date()
    )
    assert (C.case in days) == is_a_day_off


def test_a_step_waits_for_its_cases_answer_and_is_sent_until_it_is_filed(outbox, tmp_path):
    here, sent = Address("North", "1"), {}
    sender = Sender(outbox, here, Health(tmp_path, 0), sent.__setitem__, lambda: None)

    def send(connection):
        sent.clear()
        sender.send_due(connection)
        return sent.get(here.topic(Kind.RECEIPT))

    add(outbox, "a", A, PatientName="PLANTED")
    for _ in range(2):
        outbox.follow_ups.record(A.case, StepKind.SPUTUM_TAKEN, " S 1 ")
    assert send(1) is None
    outbox.answer(A.case, decided(A, PASSES))
    told = FollowUp.model_validate_json(payload := send(1))
    assert ([step.detail for step in told.steps], b"PLANTED" in payload) == (["S 1"], False)
    assert Receipt.model_validate_json(payload).number == 2**53 - 1  # as a released worker reads it
    assert (send(1), send(2)) == (None, payload)

    outbox.follow_ups.record(A.case, StepKind.REFERRED)
    for connection, is_left in ((3, True), (4, False)):
        filed = Filed(case=A.case, edition=told.edition)
        sender.receive(Message(here.topic(Kind.NOTICE), filed.pack()))
        payload = send(connection)
        assert bool(payload) == is_left
        told = payload and FollowUp.model_validate_json(payload)

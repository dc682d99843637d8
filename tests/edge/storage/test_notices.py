import json
from datetime import UTC, datetime

import pytest

from cxrelay.protocol.messages import WITHHELD, PicturePiece
from cxrelay.protocol.notices import Notice
from cxrelay.result import Verdict
from cxrelay_edge.storage.exam_log import ExamLog
from cxrelay_edge.storage.message_queue import Lane
from cxrelay_edge.storage.outbox import Outbox
from tests.edge.cases import FLAGGED, SHARP, A, B, add, decided, payloads, told, write


def verdict(headline):
    words = {"headline": headline, "model_headline": "clear", "note": "", "by": "Reader"}
    return Verdict(outcome="overruled", label="covid", at=datetime.now(UTC), **words)


@pytest.fixture
def outbox(database):
    add(opened := Outbox(database), "a.png", A)
    opened.answer(A.case, told(A))
    return opened


@pytest.fixture
def tell(database):
    def told_so(number, case=A.case, pictures=True, **more):
        return Outbox(database, pictures=pictures).take_notice(
            Notice(case=case, number=number, **more)
        )

    return told_so


def test_the_highest_notice_counts_whatever_the_order_and_each_is_confirmed(outbox, tell):
    write(outbox)
    assert tell(2, verdict=verdict("second")).number == 2
    assert tell(1, verdict=verdict("first")).number == 1
    assert write(outbox)["a.png"].headline == "second"
    add(outbox, "again.png", A)
    assert write(outbox)["again.png"].headline == "second"


def test_a_verdict_that_comes_while_a_file_is_written_is_written_too(outbox, tell):
    due = outbox.files.unwritten()
    tell(1, verdict=verdict("later"))
    outbox.files.mark_written(due)
    assert write(outbox)["a.png"].headline == "later"


def test_a_verdict_brings_an_old_exam_back_among_the_late_ones(outbox, database, tell):
    with database.transaction() as db:
        db.execute("UPDATE exams SET age = -1e6")
    assert ExamLog(database).late(100, 10, 10) == []
    tell(1, verdict=verdict("late"))
    assert [exam.result.headline for exam in ExamLog(database).late(100, 10, 10)] == ["late"]


def test_a_notice_waits_for_its_cases_answer_and_an_unknown_case_is_owned_up_to(outbox, tell):
    assert tell(1, B.case).fault == "unknown_case"
    add(outbox, "b.png", B)
    assert tell(1, B.case, verdict=verdict("early")) is None


def test_the_sharp_picture_is_sent_once_and_only_if_the_site_allows_pictures(outbox, tell):
    assert (tell(1, wants_picture=True, pictures=False).fault, payloads(outbox)) == (
        "no_picture",
        [],
    )
    assert tell(2, wants_picture=True).fault is None
    tell(3, wants_picture=True)
    outbox.messages.remove_picture(A.case, Lane.PICTURE, 0)
    assert payloads(outbox) == [piece.pack() for piece in PicturePiece.split(A.case, SHARP)]


def test_a_picture_that_has_been_cleared_away_is_not_sent(outbox, database, tell):
    write(outbox)
    (exam_log := ExamLog(database)).erase(exam_log.expired(0))
    assert (tell(1, wants_picture=True).fault, payloads(outbox)) == ("no_picture", [])


@pytest.mark.parametrize("is_released_cloud", [False, True])
def test_a_picture_that_may_show_writing_stays_in_the_clinic(database, tell, is_released_cloud):
    add(outbox := Outbox(database), "a.png", A, sharp=None)
    outbox.answer(A.case, told(A, "pneumonia") if is_released_cloud else decided(A, FLAGGED))
    receipt = json.loads(tell(1, wants_picture=True).pack())
    assert (receipt["fault"], receipt["withheld"]) == ("no_picture", True)
    said = [] if is_released_cloud else [PicturePiece(A.case, 0, 1, WITHHELD).pack()]
    assert payloads(outbox) == said
    assert outbox.exams.picture(A.case)


def test_the_pacs_is_told_of_each_verdict_even_one_that_comes_while_it_is_told(database, tell):
    outbox, exam_log = Outbox(database, reports=True), ExamLog(database)
    add(outbox, "a.dcm", A, StudyInstanceUID="1")
    outbox.answer(A.case, told(A))
    exam_log.mark_reported(*exam_log.unreported(0))
    tell(1, verdict=verdict("first"))
    (being_sent,) = exam_log.unreported(0)
    tell(2, verdict=verdict("second"))
    exam_log.mark_reported(being_sent)
    (due,) = exam_log.unreported(0)
    assert (being_sent.result.headline, due.result.headline) == ("first", "second")
    exam_log.mark_reported(due)
    assert exam_log.unreported(0) == []

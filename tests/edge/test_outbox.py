import sqlite3
from contextlib import closing

import pytest

from cxrelay.errors import CxrelayError
from cxrelay.framing import WHOLE
from cxrelay.messages import Features, PicturePiece
from cxrelay.result import Result
from cxrelay_edge.outbox import Lane, Outbox

STEM = b"stem-one"
PICTURE = bytes(3000)
A, B = (Features(digit * 32, STEM, WHOLE, b"coded") for digit in "ab")


def diagnosis(features, *flagged):
    return Result(case=features.case, status="ok", headline="", flagged=flagged)


def payloads(outbox):
    return [waiting.payload for waiting in outbox.waiting(10)]


@pytest.fixture
def outbox(tmp_path):
    with closing(Outbox(tmp_path)) as opened:
        opened.add_study("a.png", "1", A, PICTURE)
        yield opened


def test_a_study_and_the_secret_outlive_the_process(outbox, tmp_path):
    with closing(Outbox(tmp_path)) as again:
        assert (payloads(again), again.secret) == ([A.pack()], outbox.secret)
        assert again.taken_files(STEM) == {"a.png": "1"}


def test_a_film_under_many_names_is_sent_once_and_answered_under_each(outbox):
    outbox.add_study("before.png", "2", A, PICTURE)
    assert payloads(outbox) == [A.pack()]
    outbox.answer(A.case, diagnosis(A))
    outbox.add_study("after.png", "3", A, PICTURE)
    assert payloads(outbox) == []
    assert {each.name for each in outbox.unwritten()} == {"a.png", "before.png", "after.png"}


def test_a_reused_name_does_not_get_the_earlier_films_answer(outbox):
    outbox.add_study("a.png", "2", B, PICTURE)
    outbox.answer(A.case, diagnosis(A))
    assert outbox.unwritten() == []
    assert payloads(outbox) == [B.pack()]


def test_only_a_suspected_cases_picture_is_sent_and_only_while_no_study_waits(outbox):
    outbox.add_study("b.png", "2", B, PICTURE)
    outbox.answer(A.case, diagnosis(A, "covid"))
    outbox.answer(A.case, diagnosis(A, "covid"))
    assert payloads(outbox) == [B.pack()]
    outbox.answer(B.case, diagnosis(B))
    first, second = (piece.pack() for piece in PicturePiece.split(A.case, PICTURE))
    assert payloads(outbox) == [first, second]
    outbox.settle_picture(A.case, 0)
    assert payloads(outbox) == [second]


def test_a_held_study_stays_but_blocks_nothing(outbox):
    outbox.add_study("b.png", "2", B, PICTURE)
    outbox.hold(A.case)
    assert payloads(outbox) == [B.pack()]
    outbox.answer(B.case, diagnosis(B))
    assert [(each.lane, each.payload) for each in outbox.waiting(10)] == [(Lane.HELD, A.pack())]


def test_a_new_stem_takes_unanswered_films_again(outbox):
    assert outbox.taken_files(b"stem-two") == {}
    recoded = Features(A.case, b"stem-two", WHOLE, b"other")
    outbox.add_study("a.png", "1", recoded, PICTURE)
    assert payloads(outbox) == [recoded.pack()]


def test_a_film_that_the_cloud_refused_can_be_sent_again(outbox):
    outbox.answer(A.case, Result.refusal("damaged", A.case))
    assert (payloads(outbox), outbox.unwritten()[0].result.reason) == ([], "damaged")
    outbox.add_study("again.png", "2", A, PICTURE)
    assert payloads(outbox) == [A.pack()]


def test_a_newer_outbox_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "outbox.db")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(CxrelayError, match="newer cxrelay"):
        Outbox(tmp_path)

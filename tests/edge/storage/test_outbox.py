from contextlib import closing
from dataclasses import replace

import pytest

from cxrelay.protocol.messages import PicturePiece
from cxrelay.result import Result
from cxrelay_edge.storage.database import Database
from cxrelay_edge.storage.outbox import Lane, Outbox
from tests.edge.studies import PICTURE, STEM, A, B, C, add, payloads, told, write


@pytest.fixture
def outbox(database):
    add(opened := Outbox(database), "a.png", A)
    return opened


def test_a_study_and_the_secret_outlive_the_process(outbox, tmp_path):
    with closing(Database(tmp_path)) as database:
        again = Outbox(database)
        assert (payloads(again), again.secret) == ([A.pack()], outbox.secret)
        assert again.taken_files(STEM) == {"a.png": "1"}


def test_a_film_under_many_names_is_sent_once_and_answered_under_each(outbox):
    add(outbox, "before.png", A)
    assert payloads(outbox) == [A.pack()]
    outbox.answer(A.case, told(A))
    add(outbox, "after.png", A)
    assert payloads(outbox) == []
    assert set(write(outbox)) == {"a.png", "before.png", "after.png"}


def test_a_reused_name_does_not_get_the_earlier_films_answer(outbox):
    add(outbox, "a.png", B, signature="2")
    outbox.answer(A.case, told(A))
    assert (write(outbox), payloads(outbox)) == ({}, [B.pack()])


def test_only_a_suspected_cases_picture_is_sent_and_only_while_no_study_waits(outbox):
    add(outbox, "b.png", B)
    outbox.answer(A.case, told(A, "covid"))
    outbox.answer(A.case, told(A, "covid"))
    assert payloads(outbox) == [B.pack()]
    outbox.answer(B.case, told(B))
    first, second = (piece.pack() for piece in PicturePiece.split(A.case, PICTURE))
    assert payloads(outbox) == [first, second]
    outbox.settle_picture(A.case, Lane.PICTURE, 0)
    assert payloads(outbox) == [second]


def test_turning_pictures_off_stops_those_that_were_queued_too(outbox, database):
    outbox.answer(A.case, told(A, "covid"))
    add(private := Outbox(database, pictures=False), "b.png", B)
    private.answer(B.case, told(B, "covid"))
    assert payloads(private) == []


def test_a_held_study_stays_but_blocks_nothing(outbox):
    add(outbox, "b.png", B)
    outbox.hold(A.case)
    assert payloads(outbox) == [B.pack()]
    outbox.answer(B.case, told(B))
    assert [(each.lane, each.payload) for each in outbox.waiting(10)] == [(Lane.HELD, A.pack())]


def test_a_new_stem_takes_unanswered_films_again(outbox):
    outbox.show_provisional(0)
    assert outbox.taken_files(b"stem-two") == {}
    add(outbox, "a.png", recoded := replace(A, stem=b"stem-two"))
    assert payloads(outbox) == [recoded.pack()]


def test_a_film_that_the_cloud_refused_can_be_sent_again(outbox):
    outbox.answer(A.case, Result.refusal("damaged", A.case))
    assert (payloads(outbox), write(outbox)["a.png"].reason) == ([], "damaged")
    add(outbox, "again.png", A)
    assert payloads(outbox) == [A.pack()]


def test_suspected_cases_go_first_and_the_rest_in_the_order_that_they_came(outbox):
    add(outbox, "b.png", B)
    add(outbox, "c.png", C, "tuberculosis")
    assert payloads(outbox) == [C.pack(), A.pack(), B.pack()]


def test_a_provisional_result_waits_its_time_and_the_clouds_replaces_it(outbox):
    outbox.show_provisional(60)
    assert write(outbox) == {}
    outbox.show_provisional(0)
    assert write(outbox) == {"a.png": told(A, provisional=True)}
    outbox.answer(A.case, told(A))
    outbox.show_provisional(0)
    assert write(outbox) == {"a.png": told(A)}


def test_a_change_of_headline_is_pointed_out_only_if_the_first_was_seen(outbox):
    outbox.show_provisional(0)
    add(outbox, "b.png", B)
    for features in (A, B):
        outbox.answer(features.case, told(features, "covid"))
    assert [each.previous_headline for each in write(outbox).values()] == ["clear", None]


def test_an_answer_that_comes_while_the_provisional_one_is_being_written_is_written_too(outbox):
    outbox.show_provisional(0)
    being_written = outbox.unwritten()
    outbox.answer(A.case, told(A))
    outbox.mark_written(being_written)
    assert write(outbox) == {"a.png": told(A)}


def test_a_suspicion_that_the_clinic_saw_reaches_the_cloud_before_any_answer_stands(database):
    add(outbox := Outbox(database), "a.png", A, "tuberculosis")
    outbox.show_provisional(0)
    outbox.answer(A.case, told(A))  # to the message as it was first sent
    assert write(outbox)["a.png"].provisional
    assert payloads(outbox) == [replace(A, suspected_before=True).pack()]
    outbox.answer(A.case, told(A, needs_review=True))
    assert write(outbox)["a.png"].previous_headline == "tuberculosis"

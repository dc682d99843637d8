from contextlib import closing
from dataclasses import replace

import pytest

from cxrelay.protocol.messages import PicturePiece
from cxrelay.result import Result
from cxrelay_edge.storage.database import Database
from cxrelay_edge.storage.message_queue import Lane
from cxrelay_edge.storage.outbox import Outbox
from tests.edge.cases import PICTURE, STEM, A, B, add, payloads, told, write


@pytest.fixture
def outbox(database):
    add(opened := Outbox(database), "a.png", A)
    return opened


def test_a_case_and_the_secret_outlive_the_process(outbox, database, tmp_path):
    with closing(Database(tmp_path)) as restarted:
        again = Outbox(restarted)
        assert (payloads(again), restarted.secret) == ([A.pack()], database.secret)
        assert again.files.signatures() == {"a.png": "1"}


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


def test_only_a_suspected_cases_picture_is_sent_and_only_while_no_case_waits(outbox):
    add(outbox, "b.png", B)
    outbox.answer(A.case, told(A, "pneumonia"))
    outbox.answer(A.case, told(A, "pneumonia"))
    assert payloads(outbox) == [B.pack()]
    outbox.answer(B.case, told(B))
    first, second = (piece.pack() for piece in PicturePiece.split(A.case, PICTURE))
    assert payloads(outbox) == [first, second]
    outbox.messages.remove_picture(A.case, Lane.PICTURE, 0)
    assert payloads(outbox) == [second]


def test_turning_pictures_off_stops_those_that_were_queued_too(outbox, database):
    outbox.answer(A.case, told(A, "pneumonia"))
    add(private := Outbox(database, pictures=False), "b.png", B)
    private.answer(B.case, told(B, "pneumonia"))
    assert payloads(private) == []


def test_a_held_case_stays_but_blocks_nothing(outbox):
    add(outbox, "b.png", B)
    outbox.hold(A.case)
    assert payloads(outbox) == [B.pack()]
    outbox.answer(B.case, told(B))
    assert [(each.lane, each.payload) for each in outbox.messages.waiting(10)] == [
        (Lane.HELD, A.pack())
    ]


def test_a_case_changes_to_a_new_stem_only_once_the_cloud_holds_it(outbox):
    recoded = replace(A, stem=b"stem-two")
    add(outbox, "a.png", recoded)
    assert (payloads(outbox), outbox.files.held_on_another_stem(recoded.stem)) == ([A.pack()], [])
    outbox.hold(A.case)
    assert outbox.files.held_on_another_stem(STEM) == []
    assert outbox.files.held_on_another_stem(recoded.stem) == ["a.png"]
    add(outbox, "a.png", recoded)
    assert payloads(outbox) == [recoded.pack()]


def test_a_film_that_the_cloud_refused_can_be_sent_again(outbox):
    outbox.answer(A.case, Result.refusal("damaged", A.case))
    assert (payloads(outbox), write(outbox)["a.png"].reason) == ([], "damaged")
    add(outbox, "again.png", A)
    assert payloads(outbox) == [A.pack()]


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
        outbox.answer(features.case, told(features, "pneumonia"))
    assert [each.previous_headline for each in write(outbox).values()] == ["clear", None]


def test_an_answer_that_comes_while_the_provisional_one_is_being_written_is_written_too(outbox):
    outbox.show_provisional(0)
    being_written = outbox.files.unwritten()
    outbox.answer(A.case, told(A))
    outbox.files.mark_written(being_written)
    assert write(outbox) == {"a.png": told(A)}

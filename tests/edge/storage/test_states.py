"""Random histories of one case, beside the table of transitions."""

from collections import Counter
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime

from hypothesis import given
from hypothesis import strategies as st

from cxrelay.protocol.messages import Features
from cxrelay.protocol.notices import Notice
from cxrelay.result import Result, Verdict
from cxrelay_edge.storage.database import Database
from cxrelay_edge.storage.message_queue import Lane
from cxrelay_edge.storage.outbox import Outbox
from cxrelay_edge.storage.states import TRANSITIONS, Event, State
from tests.edge.cases import PASSES, URGENT, A, add, decided, payloads, write

# For each state: the lane of the case's features, and what the clinic has.
MEANINGS = {
    State.UNKNOWN: (None, "nothing"),
    State.WAITING: (Lane.FEATURES, "nothing"),
    State.PROVISIONAL: (Lane.FEATURES, "provisional"),
    State.HELD: (Lane.HELD, "nothing"),
    State.HELD_PROVISIONAL: (Lane.HELD, "provisional"),
    State.ANSWERED: (None, "final"),
    State.REVIEWED: (None, "verdict"),
}


def cause(outbox, event, number):
    """Gives the event that it was: an outbox tells some of them apart by the case's state."""
    state = outbox.state(A.case)
    match event:
        case Event.ARRIVAL | Event.NEW_STEM:
            queued = [Features.unpack(each) for each in payloads(outbox)]
            same = queued[0].stem if queued else A.stem
            stem = same if event is Event.ARRIVAL else number.to_bytes(8)
            add(outbox, "a.png", replace(A, stem=stem), scores=URGENT)
            return Event.ARRIVAL if state is State.UNKNOWN else event
        case Event.TIMEOUT:
            outbox.show_provisional(0)
        case Event.HOLD:
            outbox.hold(A.case)
        case Event.ANSWER:
            outbox.answer(A.case, decided(replace(A, suspected_before=True), PASSES))
        case Event.STALE_ANSWER:
            outbox.answer(A.case, decided(A, PASSES))
            return event if MEANINGS[state][1] == "provisional" else Event.ANSWER
        case Event.REFUSAL:
            outbox.answer(A.case, Result.refusal("damaged", A.case))
        case Event.VERDICT:
            words = dict.fromkeys(("headline", "model_headline", "note", "by"), str(number))
            verdict = Verdict(outcome="confirmed", label=None, at=datetime.now(UTC), **words)
            outbox.take_notice(Notice(case=A.case, number=number, verdict=verdict))
    return event


def kind_of(result):
    if result is None or result.status == "refused":
        return "nothing"
    return "verdict" if result.verdict else "provisional" if result.provisional else "final"


def follow(events):
    """Checks the outbox after each event, and then that a worker's answer ends the wait."""
    with closing(Database(None)) as database:
        outbox, state, in_file = Outbox(database, pictures=False), State.UNKNOWN, None
        for number, event in enumerate(events, 1):
            state = TRANSITIONS.get((state, cause(outbox, event, number)), state)
            assert outbox.state(A.case) is state
            lane, clinic_has = MEANINGS[state]
            lanes = +Counter(outbox.messages.cases_by_lane())
            assert lanes == ({} if lane is None else {lane: 1})
            in_file = write(outbox).get("a.png", in_file)
            on_page = [exam.result for exam in outbox.exams.recent(1e9, 9, 999)] or [None]
            assert [kind_of(each) for each in (in_file, *on_page)] == [clinic_has] * 2
            for features in map(Features.unpack, payloads(outbox)):
                assert features.suspected_before == (clinic_has == "provisional")

        for features in map(Features.unpack, payloads(outbox)):
            outbox.answer(A.case, decided(features, PASSES))
            assert outbox.state(A.case) is State.ANSWERED


@given(st.lists(st.sampled_from(Event), max_size=12))
def test_the_queue_the_result_file_and_the_page_agree_with_the_state_after_any_history(events):
    follow([Event.ARRIVAL, *events])


def test_every_state_can_be_reached_and_takes_every_event_as_the_table_says():
    paths = {State.UNKNOWN: []}
    for _ in State:
        for (before, event), after in TRANSITIONS.items():
            if before in paths:
                paths.setdefault(after, [*paths[before], event])
    assert paths.keys() == set(State)
    for path in paths.values():
        for event in Event:
            follow([*path, event])

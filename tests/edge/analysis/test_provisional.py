"""What may replace a provisional result, through the outbox that applies the rules."""

from contextlib import closing
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cxrelay.findings import FINDINGS
from cxrelay.protocol.messages import Features
from cxrelay.result import NextStep, Result, Review
from cxrelay_edge.storage.database import Database
from cxrelay_edge.storage.message_queue import Lane
from cxrelay_edge.storage.outbox import Outbox
from tests.edge import cases
from tests.edge.cases import A, B, add, decided, payloads, write

SCORES = st.dictionaries(st.sampled_from(sorted(FINDINGS)), st.floats(0, 1), max_size=2)


def as_released(result):
    """As a worker of version 0.1 sends it."""
    return Result.model_validate(result.model_dump(exclude={"findings", "next_step"}))


def showing(database, scores):
    add(outbox := Outbox(database), "a.png", A, scores=scores)
    outbox.show_provisional(0)
    return outbox, write(outbox)["a.png"]


@pytest.mark.parametrize("scores", [cases.FLAGGED, cases.SPUTUM, cases.URGENT])
def test_a_suspicion_that_the_clinic_saw_reaches_the_cloud_before_any_answer_stands(
    database, scores
):
    outbox, shown = showing(database, scores)
    outbox.answer(A.case, decided(A, cases.PASSES))  # to the message as it was first sent
    repeat = replace(A, suspected_before=True)
    assert (write(outbox), payloads(outbox)) == ({}, [repeat.pack()])
    outbox.answer(A.case, decided(repeat, cases.PASSES))
    final = write(outbox)["a.png"]
    assert final.review_reasons == (Review.SUSPECTED_BEFORE,)
    assert final.previous_headline == shown.headline


@given(SCORES, SCORES, st.booleans())
def test_a_case_is_answered_by_its_repeat_and_no_change_is_silent(head, cloud, is_released):
    with closing(Database(None)) as database:
        outbox, shown = showing(database, head)
        for features in (A, Features.unpack(*payloads(outbox))):
            answer = decided(features, cloud)
            outbox.answer(A.case, as_released(answer) if is_released else answer)
        final = write(outbox)["a.png"]
        sends_picture = bool(outbox.messages.cases_by_lane()[Lane.PICTURE])
    assert not final.provisional
    if Review.URGENT in shown.review_reasons or shown.next_step is NextStep.SPUTUM_TEST:
        assert final.needs_clinician
    is_changed = (final.headline, final.next_step) != (shown.headline, shown.next_step)
    assert bool(final.previous_headline) == is_changed
    assert sends_picture == (final.next_step is not NextStep.NONE)


def test_a_new_next_step_under_the_same_headline_is_pointed_out(database):
    outbox, _ = showing(database, cases.SPUTUM)
    outbox.answer(A.case, decided(A, cases.ABNORMAL))
    previous = write(outbox)["a.png"].previous_headline
    assert previous == "Abnormal film: needs review; test sputum for tuberculosis"


def test_a_released_worker_cancels_no_sputum_test(database):
    outbox, _ = showing(database, cases.SPUTUM)
    outbox.answer(A.case, as_released(decided(A, cases.FLAGGED)))
    assert write(outbox)["a.png"].next_step is NextStep.SPUTUM_TEST


def test_a_suspicion_that_the_clinic_never_saw_binds_nobody(database):
    add(outbox := Outbox(database), "b.png", B, scores=cases.URGENT)
    outbox.answer(B.case, answer := decided(B, cases.PASSES))
    assert write(outbox) == {"b.png": answer}


def test_the_most_urgent_case_is_sent_first_and_equals_in_the_order_that_they_came(database):
    outbox = Outbox(database)
    arrivals = [cases.PASSES, cases.ABNORMAL, cases.SPUTUM, cases.FLAGGED, cases.URGENT]
    for number, scores in enumerate(arrivals):
        add(outbox, f"{number}.png", replace(A, case=str(number) * 32), scores=scores)
    assert "".join(Features.unpack(each).case[0] for each in payloads(outbox)) == "42310"

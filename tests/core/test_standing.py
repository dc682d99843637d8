"""One standing from the model, the verdict and the lab, at a device of any age."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cxrelay.labs import Lab, LabOutcome
from cxrelay.next_step import is_urgent
from cxrelay.protocol.notices import Notice
from cxrelay.protocol.vocabulary import notice_for, read_notice
from cxrelay.result import Result, Verdict, key_start, verdict_headline
from cxrelay.standing import needs_attention, standing
from tests.edge.cases import ABNORMAL, FLAGGED, PASSES, SPUTUM, URGENT, A, decided

AT = datetime(2027, 1, 1, tzinfo=UTC)
TB = {"tuberculosis": 0.9}


def lab(outcome, finding="tuberculosis", **more):
    return Lab(id=f"{finding} {outcome}", finding=finding, outcome=outcome, at=AT, **more)


def verdict(outcome, *findings):
    label = None if outcome == "withdrawn" else next(iter(findings), "normal")
    words = {"headline": verdict_headline(outcome, findings), "model_headline": "", "note": "So"}
    return Verdict(outcome=outcome, label=label, findings=findings, by="Reader", at=AT, **words)


def at_released_device(model, **fields):
    told = notice_for(1, Notice(case=A.case, number=1, **fields), model)
    assert (told.format, told.labs, told.rescored) == (1, (), None)
    return read_notice(told.pack()).verdict


MODELS = st.sampled_from([PASSES, ABNORMAL, FLAGGED, SPUTUM, URGENT, TB]).map(
    lambda it: decided(A, it)
)
VERDICTS = st.sampled_from(
    [
        None,
        verdict("overruled"),
        verdict("overruled", "effusion"),
        verdict("confirmed", "tuberculosis"),
    ]
)
LABS = st.lists(
    st.builds(
        lab,
        st.sampled_from(LabOutcome),
        st.sampled_from(["tuberculosis", "covid"]),
        struck_out=st.booleans(),
    ),
    max_size=4,
)


@given(MODELS, VERDICTS, LABS, st.sampled_from(["positive", "trace", "rifampicin_resistant"]))
def test_nothing_but_a_withdrawal_hides_a_positive_result(model, judged, others, outcome):
    labs = [lab(outcome), *others]
    result = Result.model_validate_json(standing(model, judged, labs).model_dump_json())
    assert result.headline.startswith("Lab positive: tuberculosis")
    assert (result.verdict.label, result.next_step) == ("tuberculosis", "clinician")
    assert (result.clinician_verdict, result.flagged) == (judged, model.flagged)
    assert is_urgent(result) == is_urgent(standing(model, judged))
    old = at_released_device(model, verdict=judged, labs=labs)
    assert (old.label, "call the patient back" in old.headline) == ("tuberculosis", True)


@given(MODELS, VERDICTS, LABS)
def test_a_negative_invalid_or_struck_out_result_changes_nothing_else(model, judged, labs):
    labs = [each for each in labs if each.struck_out or not each.positive]
    before, after = standing(model, judged), standing(model, judged, labs)
    assert after.model_copy(update={"labs": ()}) == before
    assert not needs_attention(before, after)


def test_a_positive_for_another_disease_keeps_the_sputum_test():
    model, labs = decided(A, TB), [lab("positive", "covid")]
    assert standing(model, None, labs).next_step == "sputum_test"
    assert at_released_device(model, labs=labs).headline.endswith("test sputum")


def test_a_withdrawal_stands_over_a_positive_result_and_alerts_the_clinic():
    model, withdrawn, labs = decided(A, PASSES), verdict("withdrawn"), [lab("positive")]
    result = standing(model, withdrawn, labs)
    assert (result.verdict.outcome, result.next_step) == ("withdrawn", "repeat_film")
    assert result.verdict.headline == "Withdrawn, yet lab positive: tuberculosis"
    assert needs_attention(standing(model, withdrawn), result)
    assert "whose specimen" in at_released_device(model, verdict=withdrawn, labs=labs).headline


@pytest.mark.parametrize(
    ("scores", "judged", "label"),
    [
        (PASSES, None, "normal"),
        (TB, None, "tuberculosis"),
        (ABNORMAL, None, None),
        (TB, verdict("overruled"), "normal"),
    ],
)
def test_a_released_device_gets_a_verdict_in_place_of_a_struck_out_result(scores, judged, label):
    model, labs = decided(A, scores), [lab("positive", struck_out=True)]
    told = at_released_device(model, verdict=judged, labs=labs)
    assert (told.label, "struck out" in told.headline) == (label, True)
    assert told.next_step == standing(model, judged).next_step


def test_a_released_device_gets_a_rescore_as_a_verdict_unless_it_has_a_clinicians():
    model, judged = decided(A, TB), verdict("overruled")
    assert at_released_device(model, rescored=model).label == "tuberculosis"
    assert at_released_device(model, rescored=model, verdict=judged).label == "normal"


@pytest.mark.parametrize(
    ("before", "after", "is_needed"),
    [
        (PASSES, ABNORMAL, True),
        (FLAGGED, SPUTUM, True),
        (TB, URGENT, True),
        (URGENT, TB, True),
        (TB, FLAGGED, False),
        (ABNORMAL, PASSES, False),
        (PASSES, verdict("overruled", "other"), True),
        (FLAGGED, verdict("overruled", "nodule_or_mass"), True),
        (TB, verdict("withdrawn"), True),
        (ABNORMAL, verdict("confirmed", "other"), False),
        (TB, verdict("confirmed", "tuberculosis"), False),
        (TB, verdict("overruled"), False),
    ],
)
def test_a_change_needs_attention_if_it_asks_more_of_the_clinic(before, after, is_needed):
    first = decided(A, before)
    then = standing(first, after) if isinstance(after, Verdict) else decided(A, after)
    assert needs_attention(first, then) == is_needed


@pytest.mark.parametrize("typed", ["case 7228-CF60", " Case: 7228\N{EN DASH}cf6O", "7228 CF60"])
def test_a_code_is_read_as_people_type_it(typed):
    assert key_start(typed) == "7228cf60"

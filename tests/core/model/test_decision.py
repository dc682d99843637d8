from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cxrelay.findings import FINDINGS, screen_names
from cxrelay.model.decision import decide
from cxrelay.model.manifest import Thresholds
from cxrelay.model.scoring import Prediction, Scores
from cxrelay.result import Result, Review

NAMED = ("cardiomegaly", "effusion", "pneumonia", "tuberculosis")
THRESHOLDS = Thresholds(
    abnormality=0.2,
    findings=dict.fromkeys(FINDINGS, 0.5),
    high=dict.fromkeys(FINDINGS, 0.8),
    sputum=0.3,
)


def scores(abnormality, **findings):
    """The likeliest label is always COVID-19, which must decide nothing."""
    labels = {"covid": 0.9, "normal": 0.1}
    prediction = Prediction(labels, abnormality, dict.fromkeys(FINDINGS, 0.01) | findings)
    return Scores(prediction, {"one": prediction, "two": prediction}, 0.5, [[0]])


CLEAR, SICK = scores(0.05), scores(0.99, tuberculosis=0.95)


@pytest.fixture(scope="module")
def told(bundle):
    def result(scores, thresholds=THRESHOLDS, under_15=False, suspected_before=False, **changes):
        fields = {"findings": screen_names(FINDINGS), "named": NAMED} | changes
        manifest = bundle.manifest.model_copy(update=fields)
        return decide(
            scores, thresholds, manifest, under_15=under_15, suspected_before=suspected_before
        )

    return result


@pytest.mark.parametrize(
    ("abnormality", "findings", "flagged", "headline", "step"),
    [
        (0.1, {}, (), "Nothing suspected", "none"),
        (0.1, {"effusion": 0.7, "covid": 0.7}, (), "Nothing suspected", "none"),
        (0.2, {}, (), "Abnormal film: needs review", "clinician"),
        (0.9, {"covid": 0.99}, (), "Abnormal film: needs review", "clinician"),
        (0.1, {"nodule_or_mass": 0.8}, (), "Abnormal film: needs review", "clinician"),
        (0.1, {"cardiomegaly": 0.8}, ("cardiomegaly",), "Cardiomegaly suspected", "clinician"),
        (0.1, {"tuberculosis": 0.3}, (), "Abnormal film: needs review", "sputum_test"),
        (
            *(0.9, {"pneumonia": 0.9, "tuberculosis": 0.4}),
            *(("pneumonia",), "Pneumonia suspected", "sputum_test"),
        ),
        (
            *(0.9, {"effusion": 0.6, "tuberculosis": 0.7}, ("tuberculosis", "effusion")),
            *("Tuberculosis suspected; pleural effusion", "sputum_test"),
        ),
        (0.1, {"pneumothorax": 0.8}, (), "Abnormal film, urgent: needs review", "clinician"),
        (
            *(0.9, {"pneumothorax": 0.9, "tuberculosis": 0.7}, ("tuberculosis",)),
            *("Tuberculosis suspected; needs urgent review", "sputum_test"),
        ),
    ],
)
def test_the_clinic_is_told_what_is_named_and_what_to_do(
    told, abnormality, findings, flagged, headline, step
):
    result = told(scores(abnormality, **findings))
    assert (result.flagged, result.headline, result.next_step) == (flagged, headline, step)
    assert result.needs_review == headline.endswith("review")
    assert result.findings.items() >= findings.items()


def test_a_sputum_test_or_an_urgent_review_is_a_suspicion_though_nothing_is_flagged(told):
    films = scores(0.1, tuberculosis=0.3), scores(0.1, pneumothorax=0.9), scores(0.9), CLEAR
    assert [told(each).is_suspicion for each in films] == [True, True, False, False]


def test_a_site_that_turns_a_name_on_gets_it(told):
    assert told(scores(0.9, covid=0.6), named=("covid",)).headline == "COVID-19 suspected"


def test_with_no_sputum_threshold_every_abnormal_film_gets_the_test(told):
    thresholds = THRESHOLDS.model_copy(update={"sputum": None})
    steps = [told(scores(each), thresholds).next_step for each in (0.19, 0.2)]
    assert steps == ["none", "sputum_test"]


@given(st.floats(0, 1), st.fixed_dictionaries(dict.fromkeys(FINDINGS, st.floats(0, 1))))
def test_a_program_that_reads_only_flags_and_review_misses_no_step(told, abnormality, findings):
    result = told(scores(abnormality, **findings))
    assert result.needs_clinician == (result.next_step != "none")
    assert set(result.flagged) <= set(NAMED)


@pytest.mark.parametrize(
    ("stored", "step"),
    [
        ({"status": "refused"}, "repeat_film"),
        ({}, "none"),
        ({"flagged": ["covid", "tuberculosis"]}, "sputum_test"),
        ({"review_reasons": ["under_15"]}, "clinician"),
    ],
)
def test_a_result_that_states_no_next_step_implies_one(stored, step):
    result = Result.model_validate({"case": None, "status": "ok", "headline": ""} | stored)
    assert result.next_step == step


def test_a_film_that_was_suspected_at_first_is_never_called_clear(told):
    clear, sick = (told(each, suspected_before=True) for each in (CLEAR, SICK))
    assert (clear.headline, sick.needs_review) == ("Suspected at first: needs review", False)


@pytest.mark.parametrize(
    ("changes", "under_15", "reason", "words"),
    [
        ({}, True, Review.CHILD, "Patient under 15"),
        ({"ood_score": 1.1}, False, Review.OUT_OF_DISTRIBUTION, "Film unlike the training data"),
        (
            {"members": {"one": CLEAR.stacked, "two": SICK.stacked}},
            False,
            Review.DISAGREEMENT,
            "The models disagree",
        ),
    ],
)
def test_each_doubt_asks_for_review_whether_or_not_a_finding_is_flagged(
    told, changes, under_15, reason, words
):
    clear, sick = (told(replace(each, **changes), under_15=under_15) for each in (CLEAR, SICK))
    assert (clear.needs_review, clear.review_reasons) == (True, (reason,))
    assert (sick.needs_review, sick.review_reasons) == (True, (reason,))
    assert (clear.headline, sick.headline) == (f"{words}: needs review", "Tuberculosis suspected")


def test_a_trial_bundle_neither_suspects_nor_clears(told):
    for each in (CLEAR, SICK, scores(0.9, pneumothorax=1)):
        result = told(each, purpose="trial")
        assert (result.flagged, result.headline) == ((), "Untrained trial model: needs review")
        assert result.next_step == "clinician"

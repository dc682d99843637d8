"""What a verdict records, whether it confirms the model, and the next step that follows."""

import pytest

from cxrelay.errors import InvalidError
from cxrelay.protocol.notices import Notice
from cxrelay.protocol.vocabulary import notice_for
from cxrelay.result import Result
from cxrelay_cloud.store.clinical import reviews
from tests.stores import add, judge, now, withdraw

FILMS = {
    "two flagged": {"label": "tuberculosis", "scores": {"effusion": 0.9}},
    "urgent": {"label": "normal", "scores": {"pneumothorax": 0.9}},
    "passed": {"label": "normal"},
}


@pytest.fixture
def settings(new_settings):
    return new_settings("local")


@pytest.mark.parametrize(
    ("film", "found", "words", "label", "next_step"),
    [
        (
            "two flagged",
            ["effusion", "tuberculosis"],
            "confirms: tuberculosis; pleural effusion",
            "tuberculosis",
            "sputum_test",
        ),
        ("two flagged", ["effusion"], "finds: pleural effusion", "effusion", "clinician"),
        ("two flagged", "effusion", "confirms: pleural effusion", "effusion", "sputum_test"),
        ("two flagged", [], "clears the film: no finding", "normal", "none"),
        (
            "urgent",
            ["other", "pneumothorax"],
            "confirms: pneumothorax; another abnormality",
            "pneumothorax",
            "clinician",
        ),
        ("urgent", "@other", "confirms: another abnormality", None, "clinician"),
        ("urgent", "normal", "clears the film: no finding", "normal", "none"),
        ("passed", [], "confirms: no finding", "normal", "none"),
        ("passed", "tuberculosis", "finds: tuberculosis", "tuberculosis", "sputum_test"),
    ],
)
def test_the_next_step_follows_the_verdict_and_the_scores_stay_the_models(
    store, film, found, words, label, next_step
):
    before = now(store, case := add(store, **FILMS[film])).record
    verdict = judge(store, case, found, "so").verdict
    after = now(store, case).record
    assert (after.headline, verdict.label, after.next_step) == (
        f"Clinician {words}",
        label,
        next_step,
    )
    assert (after.findings, after.flagged) == (before.findings, before.flagged)

    # As a released device stored it, and reads it after its upgrade.
    stored = after.model_dump(exclude={"next_step": True, "verdict": {"findings"}})
    assert Result.model_validate(stored).next_step == next_step


def test_confirming_another_name_keeps_the_sputum_test_even_on_a_released_device(store):
    case = add(store, label="pneumonia", scores={"tuberculosis": 0.35})
    before = now(store, case).record
    assert (before.flagged, before.next_step) == (("pneumonia",), "sputum_test")
    verdict = judge(store, case, ["pneumonia"], "").verdict
    assert now(store, case).record.next_step == "sputum_test"
    told = notice_for(1, Notice(case=case.key, number=1, verdict=verdict), before)
    assert told.verdict.headline == "Clinician confirms: pneumonia; test sputum"
    assert b"keeps_sputum_test" not in told.pack()


def test_a_withdrawn_case_needs_another_film(store):
    withdraw(store, case := add(store))
    record = now(store, case).record
    assert (record.next_step, record.verdict.findings) == ("repeat_film", ())


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"findings": ["effusion"]}, "say why"),
        ({"findings": ["tuberculosis", "normal"], "note": "so"}, "Choose among"),
        ({"findings": [], "label": "normal", "note": "so"}, "either"),
        ({"note": "so"}, "either"),
    ],
)
def test_a_verdict_that_is_unclear_or_unexplained_is_refused(store, fields, cause):
    details = now(store, add(store, **FILMS["two flagged"]))
    with pytest.raises(InvalidError, match=cause):
        reviews.judge(store, details, "Reader", reviews.Judgement(revision=1, **fields))

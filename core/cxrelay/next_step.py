"""The next step in plain words, the same on every screen and in every report."""

from cxrelay.findings import PNEUMOTHORAX
from cxrelay.result import NextStep, Result, Review

WORDS = {
    NextStep.SPUTUM_TEST: "Test sputum for tuberculosis",
    NextStep.CLINICIAN: "Refer to a clinician",
    NextStep.REPEAT_FILM: "Take or send the film again",
    NextStep.NONE: "None, unless the patient has symptoms",
}
URGENT_WORDS = "Refer to a clinician at once"


def is_urgent(result: Result) -> bool:
    """Whether the patient cannot wait. Only a clinician's verdict can end that."""
    verdict = result.verdict
    if verdict and PNEUMOTHORAX in verdict.findings:
        return True
    is_set_aside = verdict and verdict.outcome != "confirmed"
    return Review.URGENT in result.review_reasons and not is_set_aside


def next_step_words(result: Result) -> str:
    words = WORDS[result.next_step]
    if not is_urgent(result):
        return words
    if result.next_step is NextStep.SPUTUM_TEST:
        return f"{URGENT_WORDS}; {words.lower()}"
    return URGENT_WORDS

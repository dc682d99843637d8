"""The next step in plain words, the same on every screen and in every report."""

from cxrelay.findings import PNEUMOTHORAX
from cxrelay.labs import positives
from cxrelay.result import NextStep, Result, Review

WORDS = {
    NextStep.SPUTUM_TEST: "Test sputum for tuberculosis",
    NextStep.CLINICIAN: "Refer to a clinician",
    NextStep.REPEAT_FILM: "Take or send the film again",
    NextStep.NONE: "None, unless the patient has symptoms",
}
URGENT_WORDS = "Refer to a clinician at once"
TREATMENT_WORDS = "Refer to a clinician to start treatment"


def is_urgent(result: Result) -> bool:
    """Whether the patient cannot wait. Only a clinician's verdict can end that."""
    verdict = result.clinician_verdict
    if verdict and PNEUMOTHORAX in verdict.findings:
        return True
    is_set_aside = verdict and verdict.outcome != "confirmed"
    return Review.URGENT in result.review_reasons and not is_set_aside


def next_step_words(result: Result) -> str:
    words = WORDS[result.next_step]
    if positives(result.labs) and not (is_urgent(result) or result.is_withdrawn):
        asks_for_sputum = result.next_step is NextStep.SPUTUM_TEST
        return f"{TREATMENT_WORDS}; {words.lower()}" if asks_for_sputum else TREATMENT_WORDS
    if not is_urgent(result):
        return words
    if result.next_step is NextStep.SPUTUM_TEST:
        return f"{URGENT_WORDS}; {words.lower()}"
    return URGENT_WORDS


def call_back_words(result: Result) -> str:
    """What to do about a result that has changed since the patient may have left."""
    if result.is_withdrawn and positives(result.labs):
        return "Find out whose specimen it was, and call that person back"
    if result.is_withdrawn:
        return "Disregard the earlier result. Call the patient back if the film must be repeated"
    if result.next_step is NextStep.NONE:
        return "Disregard the earlier result, and tell the patient"
    return "Call the patient back"

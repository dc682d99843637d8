"""What follows from a provisional result: how soon its case is sent, and what may replace it."""

from enum import IntEnum

from cxrelay.next_step import is_urgent, next_step_words
from cxrelay.result import NextStep, Result


class Urgency(IntEnum):
    """The higher is sent first. The outbox stores these by number."""

    PASSED = 0
    REVIEW = 1
    SUSPECTED = 2
    URGENT = 3


def urgency_of(provisional: Result) -> Urgency:
    if is_urgent(provisional):
        return Urgency.URGENT
    if provisional.is_suspicion:
        return Urgency.SUSPECTED
    return Urgency.REVIEW if provisional.needs_review else Urgency.PASSED


def overlooks(answer: Result, shown: Result) -> bool:
    """Whether the answer would clear a suspicion with no clinician.

    A worker of any release that knows of the suspicion sends the case to a clinician. Nothing more
    is asked of the answer, such as the same next step, as a worker might then never give one.
    """
    return shown.is_suspicion and answer.status == "ok" and not answer.needs_clinician


def replacing(shown: Result, answer: Result) -> Result:
    """The answer, marked as changed if it differs from what the clinic has seen."""
    # Version 0.1 gives no findings and decides on no sputum test or repeat, so it cancels none.
    is_from_0_1 = answer.status == "ok" and answer.findings is None
    if is_from_0_1 and shown.next_step in (NextStep.SPUTUM_TEST, NextStep.REPEAT_FILM):
        answer = answer.model_copy(update={"next_step": shown.next_step})
    previous = None
    if answer.headline != shown.headline:
        previous = shown.headline
    elif answer.next_step != shown.next_step:
        previous = f"{shown.headline}; {next_step_words(shown).lower()}"
    return answer.model_copy(update={"previous_headline": previous})

"""A case's one standing, from the model, the verdict and the lab results.

A withdrawal stands over everything. Next comes a positive lab result, then a verdict, then the
model. Every page, file, report and export shows the result that `standing` gives.
"""

from collections.abc import Sequence
from enum import IntEnum

from cxrelay.findings import OTHER, TUBERCULOSIS
from cxrelay.labs import Lab, LabOutcome, positives
from cxrelay.next_step import is_urgent
from cxrelay.result import BY_LAB, NextStep, Result, Verdict

_QUALIFIERS = {LabOutcome.RESISTANT: ", rifampicin resistant", LabOutcome.TRACE: " (trace)"}


class Concern(IntEnum):
    """How much a standing asks of the clinic."""

    NONE = 0
    REVIEW = 1
    SUSPECTED = 2
    SPUTUM = 3
    URGENT = 4


def standing(model: Result, verdict: Verdict | None = None, labs: Sequence[Lab] = ()) -> Result:
    """`verdict` is the clinician's. The scores and flags stay the model's.

    Programs act on a result's `verdict`, so one that would hide a positive result gives way.
    """
    result = model.with_verdict(verdict)
    if labs:
        result = result.model_copy(update={"labs": tuple(it for it in labs if not it.struck_out)})
    if not (by_lab := lab_verdict(model, verdict, labs)):
        return result
    changes: dict[str, object] = {"headline": by_lab.headline}
    if not result.is_withdrawn:
        step = NextStep.SPUTUM_TEST if by_lab.keeps_sputum_test else NextStep.CLINICIAN
        changes["next_step"] = step
    if not (
        verdict and verdict.label == by_lab.label and {*positives(labs)} <= {*verdict.findings}
    ):
        changes |= {"verdict": by_lab, "overridden_verdict": verdict}
    return result.model_copy(update=changes)


def lab_verdict(model: Result, verdict: Verdict | None, labs: Sequence[Lab]) -> Verdict | None:
    """The positive lab results, in the form of a verdict. None if there are none."""
    if not (found := positives(labs)):
        return None
    names = "; ".join(it.finding_name + _QUALIFIERS.get(it.outcome, "") for it in found.values())
    before = model.with_verdict(verdict)
    said = Verdict(
        outcome="confirmed" if {*found} <= {*model.flagged} else "overruled",
        label=next(iter(found)),
        headline=f"Lab positive: {names}",
        model_headline=model.headline,
        note="\n".join(lab.words for lab in found.values()),
        by=BY_LAB,
        at=max(lab.at for lab in found.values()),
        amends=verdict is not None,
        findings=tuple(dict.fromkeys([*found, *(verdict.findings if verdict else ())])),
        keeps_sputum_test=before.next_step is NextStep.SPUTUM_TEST and TUBERCULOSIS not in found,
    )
    if not before.is_withdrawn:
        return said
    headline = f"Withdrawn, yet lab positive: {names}"
    return said.model_copy(
        update={"outcome": "withdrawn", "label": None, "findings": (), "headline": headline}
    )


def findings_of(result: Result) -> tuple[str, ...]:
    """All that its standing holds to be there, or suspects."""
    verdict = result.clinician_verdict
    seen = verdict.findings if verdict else result.flagged
    return tuple(dict.fromkeys([*positives(result.labs), *seen]))


def concern_of(result: Result) -> Concern:
    if is_urgent(result) or positives(result.labs):
        return Concern.URGENT
    if result.next_step is NextStep.SPUTUM_TEST:
        return Concern.SPUTUM
    if findings_of(result):
        return Concern.SUSPECTED
    return Concern.NONE if result.next_step is NextStep.NONE else Concern.REVIEW


def needs_attention(before: Result, after: Result) -> bool:
    """Whether a clinic that has acted on `before` must act again.

    It must if the case is more urgent, and also if it may have acted on what is now void.
    """
    if _outcomes(before) != _outcomes(after) or is_urgent(after) > is_urgent(before):
        return True
    if after.next_step != before.next_step and after.next_step in (
        NextStep.SPUTUM_TEST,
        NextStep.REPEAT_FILM,
    ):
        return True
    was, now = concern_of(before), concern_of(after)
    if {*findings_of(after)} - {*findings_of(before), OTHER}:
        return now >= was
    confirms_abnormal = after.verdict and after.verdict.outcome == "confirmed"
    return now > was and not confirms_abnormal


def _outcomes(result: Result) -> dict[str, LabOutcome]:
    return {finding: lab.outcome for finding, lab in positives(result.labs).items()}

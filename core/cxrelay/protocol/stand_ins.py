"""Verdicts that stand in for a notice's newer keys, for a device that shows only a verdict."""

from datetime import UTC, datetime

from cxrelay.findings import FINDINGS, OTHER
from cxrelay.next_step import call_back_words
from cxrelay.protocol.notices import Notice
from cxrelay.result import BY_MODEL, NO_FINDING, NextStep, Result, Verdict
from cxrelay.standing import lab_verdict, standing


def for_rescored(notice: Notice, _: Result) -> Verdict | None:
    if notice.verdict or not notice.rescored:
        return None
    at = datetime.fromtimestamp(notice.number // 1000, UTC)  # notices are numbered by the clock
    return _restated(notice.rescored, "Scored again", at)


def for_labs(notice: Notice, model: Result) -> Verdict | None:
    """Such a device cannot clear a verdict, so a positive that is struck out needs another."""
    verdict = notice.verdict
    if said := lab_verdict(model, verdict, notice.labs):
        to_do = call_back_words(standing(model, verdict, notice.labs)).lower()
        return said.model_copy(update={"headline": f"{said.headline}; {to_do}"})
    if not (times := [lab.at for lab in notice.labs if lab.positive]):
        return None
    why = "Positive lab result struck out"
    if not verdict:
        return _restated(model, why, max(times))
    if verdict.at > max(times):
        return None
    return verdict.model_copy(update={"headline": f"{why}. {verdict.headline}"})


def _restated(model: Result, why: str, at: datetime) -> Verdict:
    """The model's own result, which asks no less of a program than its flags did."""
    findings, headline = model.flagged, f"{why}. {model.headline}"
    label = next(iter(findings), None)
    if not model.needs_clinician:
        headline += f": {NO_FINDING}"
        diseases = FINDINGS.keys() | (model.findings or {}).keys()
        label = next((each for each in model.probabilities or () if each not in diseases), None)
    elif not findings:
        findings = (OTHER,)
    return Verdict(
        outcome="confirmed",
        label=label,
        headline=headline,
        model_headline=model.headline,
        note="This is the automatic result. It is not a clinician's verdict.",
        by=BY_MODEL,
        at=at,
        findings=findings,
        keeps_sputum_test=model.next_step is NextStep.SPUTUM_TEST,
    )

"""What a case's verdict and lab results show, for calibration and for the labelled export."""

from collections.abc import Iterable

from cxrelay.calibration.films import Truth
from cxrelay.findings import TUBERCULOSIS
from cxrelay.labs import Lab, gravest
from cxrelay.result import Verdict
from cxrelay_cloud.store.cases import Details, State


def by_lab(results: Iterable[Lab]) -> dict[str, bool]:
    """Whether the laboratory found each finding that it has a result for.

    A trace is positive. An invalid result says nothing, and nor does one that is struck out.
    """
    return {key: lab.positive for key, lab in gravest(results).items() if lab.positive is not None}


def truth_of(details: Details, findings: Iterable[str]) -> Truth:
    """A lab result is the truth for its own finding only. For all else the verdict is."""
    if details.case.state is State.WITHDRAWN:
        return Truth(None, {})
    tested, verdict = by_lab(details.labs), details.case.verdict
    if not verdict:
        return Truth(None, tested)
    read = {
        each: it for each in findings if (it := _by_verdict(details, verdict, each)) is not None
    }
    found = {*verdict.findings, *filter(tested.get, tested)}
    return Truth(bool(found), read | tested, bool(found) and TUBERCULOSIS not in found)


def _by_verdict(details: Details, verdict: Verdict, finding: str) -> bool | None:
    """A clinician who names one finding may not have looked for the rest.

    So a finding is ruled out only by "no finding", or by overruling a result that flagged it.
    """
    if finding in verdict.findings:
        return True
    result = details.diagnosis.result
    was_rescored = result.headline != verdict.model_headline
    was_rejected = verdict.outcome == "overruled" and finding in result.flagged and not was_rescored
    return False if was_rejected or not verdict.findings else None

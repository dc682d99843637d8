"""From scores to what a clinic is told.

First whether anything is wrong, then what: the first holds up better at a new hospital.
"""

from collections.abc import Mapping
from typing import Any

from cxrelay.findings import PNEUMOTHORAX, TUBERCULOSIS
from cxrelay.imaging.framing import Coverage
from cxrelay.model.manifest import Manifest, Thresholds
from cxrelay.model.profile import ABNORMALITY
from cxrelay.model.scoring import Prediction, Scores
from cxrelay.result import NextStep, Result, Review, headline

MAX_DISAGREEMENT = 0.5  # between two members' abnormality
# These hold whatever the thresholds are.
DOUBTS = frozenset(
    {
        Review.LUNG_CUT_OFF,
        Review.LUNG_IN_DOUBT,
        Review.CHILD,
        Review.OUT_OF_DISTRIBUTION,
        Review.DISAGREEMENT,
    }
)


def decide(
    scores: Scores,
    thresholds: Thresholds,
    manifest: Manifest,
    *,
    under_15: bool,
    suspected_before: bool = False,
    coverage: Coverage = Coverage.WHOLE,
) -> Result:
    prediction = scores.stacked
    is_trial = manifest.purpose == "trial"
    high = [] if is_trial else high_findings(prediction, thresholds)
    sputum = not is_trial and needs_sputum_test(prediction, thresholds)
    abnormal = not is_trial and is_abnormal(prediction, thresholds)
    flagged = _flagged(prediction, thresholds, manifest.named) if abnormal else ()
    by_member = [member.abnormality for member in scores.members.values()] or [0]
    holds = {
        Review.TRIAL: is_trial,
        Review.URGENT: PNEUMOTHORAX in (*high, *flagged),
        Review.LUNG_CUT_OFF: coverage is Coverage.CUT_OFF,
        Review.ABNORMAL: abnormal and not flagged,
        Review.LUNG_IN_DOUBT: coverage is Coverage.IN_DOUBT,
        Review.SUSPECTED_BEFORE: suspected_before and not flagged,
        Review.CHILD: under_15,
        Review.OUT_OF_DISTRIBUTION: scores.ood_score > 1,
        Review.DISAGREEMENT: max(by_member) - min(by_member) > MAX_DISAGREEMENT,
    }
    reasons = tuple(reason for reason, held in holds.items() if held)
    return Result(
        case=None,
        status="ok",
        headline=headline(
            [manifest.findings[each] for each in flagged], reasons, thresholds.screen_for
        ),
        label=max(prediction.probabilities, key=prediction.probabilities.__getitem__),
        probabilities=prediction.probabilities,
        abnormality=prediction.abnormality,
        findings=prediction.findings,
        flagged=flagged,
        needs_review=bool(reasons),
        review_reasons=reasons,
        next_step=NextStep.after(flagged, reasons, sputum=sputum),
    )


def is_abnormal(prediction: Prediction, thresholds: Thresholds) -> bool:
    return bool(reaches_abnormal(prediction.by_name, thresholds))


def high_findings(prediction: Prediction, thresholds: Thresholds) -> list[str]:
    return [each for each, high in thresholds.high.items() if prediction.findings[each] >= high]


def needs_sputum_test(prediction: Prediction, thresholds: Thresholds) -> bool:
    return bool(reaches_sputum(prediction.by_name, thresholds))


def reaches_abnormal(scores: Mapping[str, Any], thresholds: Thresholds) -> Any:
    """For one film's scores by name, or for arrays of many films'."""
    limits = thresholds.high | {ABNORMALITY: thresholds.abnormality}
    reached = reaches_sputum(scores, thresholds)
    for name, limit in limits.items():
        if not thresholds.screen_for or name == PNEUMOTHORAX:  # which cannot wait, at any site
            reached = reached | (scores[name] >= limit)
    return reached


def reaches_sputum(scores: Mapping[str, Any], thresholds: Thresholds) -> Any:
    if TUBERCULOSIS not in scores:
        return False
    if thresholds.sputum is None:
        return scores[ABNORMALITY] >= thresholds.abnormality
    return scores[TUBERCULOSIS] >= thresholds.sputum


def _flagged(
    prediction: Prediction, thresholds: Thresholds, named: tuple[str, ...]
) -> tuple[str, ...]:
    """The likeliest first."""
    scores = prediction.findings
    reached = (each for each in named if scores[each] >= thresholds.findings[each])
    return tuple(sorted(reached, key=scores.__getitem__, reverse=True))

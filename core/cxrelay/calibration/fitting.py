"""From a site's films and its goal to a profile. What the labels do not support stays as it is."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from cxrelay.calibration.correction import Corrector
from cxrelay.calibration.films import ENDS, End, SiteFilms
from cxrelay.calibration.outcomes import Outcomes, outcomes, told
from cxrelay.calibration.weighted import at_false_positive_rate
from cxrelay.errors import InvalidError
from cxrelay.findings import TUBERCULOSIS
from cxrelay.model.profile import ABNORMALITY, Adjustment, Correction, Floats, Profile

SENSITIVITIES = (0.8, 0.85, 0.9, 0.95, 0.98)  # the rows of a table of thresholds
# Of the films without a finding, the most that may get its name, and a high score for it.
MAX_WRONGLY_NAMED, MAX_WRONGLY_HIGH = 0.08, 0.01
MIN_AUC, MIN_CASES = 0.80, 30  # to name a finding

ScreenFor = Literal["tuberculosis"]


class Goal(BaseModel):
    """Either a sensitivity or a budget."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    sensitivity: Annotated[float, Field(ge=0.5, lt=1)] | None = None
    tests_per_100: Annotated[float, Field(gt=0, lt=100)] | None = None
    screen_for: ScreenFor | None = None

    def __str__(self) -> str:
        if self.sensitivity:
            return f"A sensitivity of {100 * self.sensitivity:g}%"
        return f"{self.tests_per_100:g} sputum tests per 100"


class Option(BaseModel):
    """A profile, and what it would give. Corrected scores are judged out of fold."""

    goal: Goal | None  # None for what is in force
    profile: Profile
    outcomes: Outcomes


class Evidence(BaseModel):
    """How well one score holds at the site."""

    cases: int
    controls: int
    bundle_auc: float | None = None
    corrected_auc: float | None = None  # out of fold, if a correction beats the bundle

    def supports_name(self, *, corrected: bool) -> bool | None:
        """None if there are too few films to tell."""
        auc = self.corrected_auc if corrected and self.corrected_auc else self.bundle_auc
        return None if auc is None or self.cases < MIN_CASES else auc >= MIN_AUC


class TooFewLabelsError(InvalidError):
    """The text says how many more are needed."""


@dataclass
class _Draft:
    """One end of a profile while it is fitted, with each film's scores under it."""

    end: End
    limits: dict[str, object]  # the thresholds' fields, but for the next two
    flags: dict[str, float]
    high: dict[str, float]
    corrections: dict[str, Correction]
    scores: dict[str, Floats]


class Fitter:
    def __init__(self, films: SiteFilms, in_force: Profile) -> None:
        self._films, self._in_force = films, in_force
        self._correct = Corrector(films)
        self._findings = list(in_force.ensemble.thresholds.findings)

    def in_force(self) -> Option:
        return self._option(None, self._in_force, self._draft("ensemble").scores)

    def fit(self, goal: Goal) -> Option:
        """It names the findings that are named now. `evidence` says which could be."""
        if TUBERCULOSIS not in self._findings and (goal.screen_for or goal.tests_per_100):
            raise InvalidError("This bundle gives no score for tuberculosis.")
        drafts, ends = {end: self._draft(end) for end in ENDS}, {}
        for end, draft in drafts.items():
            draft.limits["screen_for"] = goal.screen_for
            if goal.sensitivity:
                self._for_sensitivity(draft, goal.sensitivity, goal)
            elif goal.tests_per_100:
                self._for_budget(draft, goal.tests_per_100 / 100)
            changes = draft.limits | {"findings": draft.flags, "high": draft.high}
            thresholds = getattr(self._in_force, end).thresholds.model_copy(update=changes)
            ends[end] = Adjustment(thresholds=thresholds, corrections=draft.corrections)
        return self._option(goal, self._in_force.changed(**ends), drafts["ensemble"].scores)

    def knows_other_disease(self, goal: Goal) -> bool:
        """Tuberculosis says nothing of a mass or an effusion, which a higher threshold passes."""
        if goal.screen_for or not goal.sensitivity:
            return False
        return not self._films.other_disease.cases_lacking(goal.sensitivity)

    def evidence(self) -> dict[str, Evidence]:
        found = {}
        for score, labels in self._films.labels.items():
            cases, controls = map(int, map(np.count_nonzero, (labels.cases, labels.controls)))
            found[score] = its = Evidence(cases=cases, controls=controls)
            if cases and controls:
                correction, scores = self._correct("ensemble", score)
                its.bundle_auc = round(labels.auc(self._films.scores["ensemble"][score]), 4)
                its.corrected_auc = round(labels.auc(scores), 4) if correction else None
        return found

    def _draft(self, end: End) -> _Draft:
        now: Adjustment = getattr(self._in_force, end)
        scores = self._films.scores[end]
        scores = scores | now.corrected(scores, self._films.features)
        limits = now.thresholds
        return _Draft(end, {}, {**limits.findings}, {**limits.high}, {**now.corrections}, scores)

    def _for_sensitivity(self, draft: _Draft, wanted: float, goal: Goal) -> None:
        labels, other = self._films.labels, self._films.other_disease
        enough = [each for each in self._findings if not labels[each].cases_lacking(wanted)]
        screen_for, knows_other_disease = goal.screen_for, self.knows_other_disease(goal)
        if not (knows_other_disease or TUBERCULOSIS in enough):
            raise TooFewLabelsError(self._what_is_lacking(wanted, screen_for))
        if knows_other_disease:
            scores = self._rescore(draft, ABNORMALITY)
            draft.limits[ABNORMALITY] = min(
                each.threshold(scores, wanted) for each in (other, labels[ABNORMALITY])
            )
            for finding in enough:
                self._fit_finding(draft, finding, wanted)
        if screen_for:
            self._fit_finding(draft, TUBERCULOSIS, wanted)
        if TUBERCULOSIS in enough:
            sputum = labels[TUBERCULOSIS].threshold(draft.scores[TUBERCULOSIS], wanted)
            draft.limits["sputum"] = sputum
            if screen_for:
                draft.flags[TUBERCULOSIS] = sputum

    def _for_budget(self, draft: _Draft, share: float) -> None:
        sputum = at_false_positive_rate(draft.scores[TUBERCULOSIS], share, self._films.counted)
        draft.limits["sputum"] = sputum
        # A flag for tuberculosis asks for a test too. Without it, the film is still abnormal.
        draft.flags[TUBERCULOSIS] = max(sputum, draft.flags[TUBERCULOSIS])

    def _fit_finding(self, draft: _Draft, finding: str, wanted: float) -> None:
        labels, before = self._films.labels[finding], draft.corrections.get(finding)
        if not labels.controls.any():
            return
        scores = self._rescore(draft, finding)
        draft.flags[finding] = max(
            labels.threshold(scores, wanted),
            at_false_positive_rate(scores, MAX_WRONGLY_NAMED, labels.controls),
        )
        if finding in draft.high and draft.corrections.get(finding) != before:  # a new scale
            rare = at_false_positive_rate(scores, MAX_WRONGLY_HIGH, labels.controls)
            draft.high[finding] = max(draft.flags[finding], rare)

    def _rescore(self, draft: _Draft, score: str) -> Floats:
        correction, draft.scores[score] = self._correct(draft.end, score)
        draft.corrections.pop(score, None)
        if correction:
            draft.corrections[score] = correction
        return draft.scores[score]

    def _what_is_lacking(self, wanted: float, screen_for: ScreenFor | None) -> str:
        labels = self._films.labels
        kinds = {"tuberculosis": labels[TUBERCULOSIS]} if TUBERCULOSIS in labels else {}
        kinds |= {} if screen_for else {"other disease": self._films.other_disease}
        needed = ", or ".join(
            f"{its.cases_lacking(wanted):,} more of {name}" for name, its in kinds.items()
        )
        text = f"A sensitivity of {100 * wanted:g}% needs more labelled films: {needed}."
        if any(each.blind_spot > 1 for each in kinds.values()):
            text += " It needs fewer if more of the films that pass are read."
        return text

    def _option(self, goal: Goal | None, profile: Profile, scores: dict[str, Floats]) -> Option:
        said = told(scores, profile.ensemble.thresholds, profile.named, self._films.doubtful)
        return Option(goal=goal, profile=profile, outcomes=outcomes(self._films, said))

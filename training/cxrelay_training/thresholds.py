"""Screening thresholds, and which findings a bundle may name, from films whose truth is known."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from cxrelay.calibration.fitting import MAX_WRONGLY_HIGH, MAX_WRONGLY_NAMED, MIN_AUC, MIN_CASES
from cxrelay.calibration.weighted import at_false_positive_rate, at_sensitivity
from cxrelay.findings import TUBERCULOSIS
from cxrelay.model.manifest import Thresholds
from cxrelay.model.scoring import Prediction
from cxrelay_training.metrics import auc

SENSITIVITY = 0.90  # WHO's minimum for a tuberculosis triage test
NAMING_SENSITIVITY = 0.75
# A source can hold few films of other disease, on which a rare finding's score is raised a little.
MIN_NAMED = 0.2
MAX_NORMAL_HIGH = 0.04  # the share of normal films that all high scores together may hold back


class ScoredFilm(NamedTuple):
    """A model's prediction for a film, beside what is known of it."""

    prediction: Prediction
    is_sick: bool
    findings: dict[str, bool]  # without those that are unknown
    source: str = ""


type Films = Sequence[ScoredFilm]


def for_any_site(held_out: Films, unseen: Films) -> Thresholds:
    """From `val`, and from hospitals that the model which scored them never trained on.

    The unseen hospitals stand in for a new site, so `val` counts only for what they lack. The
    sputum threshold must hold on both, as a missed test costs the most.
    """
    findings = list(held_out[0].prediction.findings)

    def below_cases(finding: str, sensitivity: float) -> float:
        cases = _with(finding, unseen)
        cases = cases if len(cases) >= MIN_CASES else _with(finding, held_out)
        return _catching(finding, cases, sensitivity)

    def above_controls(finding: str, share: float, *, only_normal: bool = False) -> float:
        """At each source, at most this share of the films without the finding reach it."""

        def controls(films: Films) -> Films:
            without = _with(finding, films, present=False)
            return [film for film in without if not (only_normal and film.is_sick)]

        sources = _by_source(controls(unseen) or controls(held_out))
        return max(at_false_positive_rate(_scores(finding, each), share) for each in sources)

    flagging = {
        each: max(
            MIN_NAMED,
            below_cases(each, NAMING_SENSITIVITY),
            above_controls(each, MAX_WRONGLY_NAMED),
        )
        for each in findings
    }
    high = {
        each: max(
            flagging[each],
            above_controls(each, MAX_WRONGLY_HIGH),
            above_controls(each, MAX_NORMAL_HIGH / len(findings), only_normal=True),
        )
        for each in findings
    }
    tuberculosis = filter(None, (_with(TUBERCULOSIS, films) for films in (held_out, unseen)))
    sputum = [_catching(TUBERCULOSIS, each, SENSITIVITY) for each in tuberculosis]
    sick = _by_source([film for film in unseen if film.is_sick] or _sick_beside_normal(held_out))
    return Thresholds(
        abnormality=min(0.5, *(at_sensitivity(_abnormality(each), SENSITIVITY) for each in sick)),
        findings=flagging,
        high=high,
        sputum=min(sputum, default=None),
    )


class Evidence(NamedTuple):
    """How well one finding's score held at one unseen hospital."""

    finding: str
    source: str
    cases: int
    auc: float

    @property
    def holds(self) -> bool:
        return self.cases >= MIN_CASES and self.auc >= MIN_AUC


def evidence_for_names(unseen: Films) -> list[Evidence]:
    found = []
    for films in _by_source(unseen):
        for finding in films[0].prediction.findings:
            cases, controls = _with(finding, films), _with(finding, films, present=False)
            if cases and controls:
                scores = np.array(_scores(finding, cases + controls))
                truth = np.arange(len(scores)) < len(cases)
                (area,) = auc(np.ones((1, len(scores))), truth, scores)
                found.append(Evidence(finding, films[0].source, len(cases), float(area)))
    return found


def to_name(
    findings: Sequence[str], evidence: Sequence[Evidence], named_before: Collection[str] = ()
) -> list[str]:
    """Those that held at an unseen hospital, and those named before that none could try."""
    held = {each.finding for each in evidence if each.holds}
    tried = {each.finding for each in evidence if each.cases >= MIN_CASES}
    return [each for each in findings if each in held | (set(named_before) - tried)]


def _catching(finding: str, cases: Films, sensitivity: float) -> float:
    """Over all, and at each source with enough cases: the easy sources must not hide a hard one."""
    sources = [each for each in _by_source(cases) if len(each) >= MIN_CASES]
    return min(at_sensitivity(_scores(finding, each), sensitivity) for each in (cases, *sources))


def _sick_beside_normal(films: Films) -> Films:
    """A source with no normal films can be caught by its look, so it counts only if all are so."""
    mixed = {film.source for film in films if not film.is_sick}
    sick = [film for film in films if film.is_sick]
    return [film for film in sick if film.source in mixed] or sick


def _by_source(films: Films) -> list[list[ScoredFilm]]:
    sources = defaultdict(list)
    for film in films:
        sources[film.source].append(film)
    return list(sources.values())


def _with(finding: str, films: Films, *, present: bool = True) -> list[ScoredFilm]:
    return [film for film in films if film.findings.get(finding) is present]


def _scores(finding: str, films: Films) -> list[float]:
    return [film.prediction.findings[finding] for film in films]


def _abnormality(films: Films) -> list[float]:
    return [film.prediction.abnormality for film in films]

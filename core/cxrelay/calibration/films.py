"""A site's films as the fitting reads them: what the bundle made of each, and what is true."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from cxrelay.calibration.weighted import Labels
from cxrelay.model.profile import ABNORMALITY, Floats
from cxrelay.model.scoring import Prediction

type End = Literal["ensemble", "head"]
ENDS: tuple[End, ...] = ("ensemble", "head")


class Truth(NamedTuple):
    is_sick: bool | None  # None is unknown
    findings: Mapping[str, bool]  # without those that are unknown
    is_other_disease: bool = False  # it is sick, and was never taken for tuberculosis

    def of(self, score: str) -> bool | None:
        return self.is_sick if score == ABNORMALITY else self.findings.get(score)


@dataclass(frozen=True)
class SiteFilm:
    features: Floats  # pooled
    ensemble: Prediction
    head: Prediction
    truth: Truth
    group: str  # films of one group are never on both sides of a fold
    is_doubtful: bool = False  # it goes to review whatever the thresholds, as a child's does
    # By score: how many of the site's films its label stands for, if not for itself alone.
    weights: Mapping[str, float] = field(default_factory=dict)
    is_counted: bool = True  # it is in a fair sample of all the site's films, labelled or not


class Coverage(NamedTuple):
    """How thinly one score's labels cover the site's films. See `Labels`."""

    unread: float = 0
    rarest: float = 1


class SiteFilms:
    """The same, as columns."""

    def __init__(self, films: Sequence[SiteFilm], coverage: Mapping[str, Coverage] = {}) -> None:
        self.features = np.array([film.features for film in films])
        self.groups = np.array([film.group for film in films])
        self.doubtful = np.array([film.is_doubtful for film in films])
        self.counted = np.array([film.is_counted for film in films], float)
        self.scores: dict[End, dict[str, Floats]] = {
            end: _columns([getattr(film, end).by_name for film in films]) for end in ENDS
        }
        self.labels = {
            score: _labels(films, score, coverage.get(score, Coverage()))
            for score in self.scores["head"]
        }
        self._films = films

    @cached_property
    def other_disease(self) -> Labels:
        """The labels of abnormality, without the cases of tuberculosis."""
        labels = self.labels[ABNORMALITY]
        is_other = [film.truth.is_other_disease for film in self._films]
        return labels._replace(cases=labels.cases * is_other)


def _columns(rows: Sequence[Mapping[str, float]]) -> dict[str, Floats]:
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _labels(films: Sequence[SiteFilm], score: str, coverage: Coverage) -> Labels:
    truths = [film.truth.of(score) for film in films]
    weights = np.array([film.weights.get(score, 1) for film in films], float)
    cases, controls = (weights * [each is kind for each in truths] for kind in (True, False))
    return Labels(cases, controls, *coverage)

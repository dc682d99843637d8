"""Thresholds, shares and AUCs from films that each stand for a different number of others."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cxrelay.model.profile import Floats

type Flags = NDArray[np.bool_]

DRAWS = 4000
WIDEST_KNOWN = 0.2  # a sensitivity with a wider interval is called unknown
ROUNDING = 1e-9


class Share(NamedTuple):
    """With its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def is_known(self) -> bool:
        return self.high - self.low < WIDEST_KNOWN


class Labels(NamedTuple):
    """What is known of one score's truth, film by film."""

    cases: Floats  # the weight of each film that has the disease, and 0 for the rest
    controls: Floats  # and of each that does not
    unread: float = 0  # how many films no label stands for
    rarest: float = 1  # one over the least chance that a film had of being read

    @property
    def blind_spot(self) -> float:
        return max(self.unread, self.rarest)

    @property
    def heaviest(self) -> float:
        """The most films that the next diseased one could stand for."""
        return max(self.blind_spot, self.cases.max(initial=0))

    def cases_lacking(self, sensitivity: float) -> int:
        """How many more diseased films it takes to set a threshold for this sensitivity."""
        lacking = self.heaviest * sensitivity / (1 - sensitivity) - self.cases.sum()
        typical = np.median(self.cases[self.cases > 0]) if self.cases.any() else 1
        return max(0, math.ceil(lacking / typical - ROUNDING))

    def threshold(self, scores: Floats, sensitivity: float) -> float:
        its = self.cases > 0
        return at_sensitivity(scores[its], sensitivity, self.cases[its], self.heaviest)

    def auc(self, scores: Floats) -> float:
        _, step = np.unique(scores, return_inverse=True)
        cases, controls = (np.bincount(step, each) for each in (self.cases, self.controls))
        return float(cases @ (controls.cumsum() - controls / 2) / (cases.sum() * controls.sum()))


def at_sensitivity(
    scores: Iterable[float], sensitivity: float, weights: Floats | None = None, next_one: float = 1
) -> float:
    """The highest threshold that this share of films like these can be expected to reach.

    A new film is as likely to fall in any of the n + 1 gaps between n known ones. So one more,
    of weight `next_one`, is counted as missed.
    """
    values = np.fromiter(scores, float)
    order = np.argsort(values)
    ranked = np.ones(len(order)) if weights is None else weights[order]
    missed = (next_one + ranked.cumsum() - ranked) / (next_one + ranked.sum())
    allowed = int(np.count_nonzero(missed <= 1 - sensitivity + ROUNDING))
    return float(values[order[max(0, allowed - 1)]])


def at_false_positive_rate(
    scores: Iterable[float], share: float, weights: Floats | None = None
) -> float:
    """The lowest threshold that at most this share of these scores reach."""
    values = np.fromiter(scores, float)
    order = np.argsort(-values)
    reached = (np.ones(len(order)) if weights is None else weights[order]).cumsum()
    allowed = np.count_nonzero(reached <= share * reached[-1] + ROUNDING)
    return min(1, float(values[order[allowed]]) + 1e-6) if allowed < len(order) else 0


def share_of(weights: Floats, holds: Flags, heaviest: float = 1) -> Share | None:
    """Clopper and Pearson's interval, for weighted counts. None if there are no films.

    Each end supposes one more film against it, of the heaviest weight. So a few spot checks that
    found no miss do not prove that there is none, as resampling them would.
    """
    if not weights.any():
        return None
    rng = np.random.default_rng(0)

    def plausible(counted: Floats, *more: float) -> Floats:
        total, spread = counted.sum() + sum(more), counted @ counted + sum(w * w for w in more)
        return rng.gamma(total**2 / spread, spread / total, DRAWS) if total else np.zeros(DRAWS)

    def end(quantile: float, yes: Floats, no: Floats) -> float:
        return round(float(np.quantile(yes / (yes + no), quantile)), 4)

    heaviest = max(heaviest, weights.max())
    yes, no = weights[holds], weights[~holds]
    return Share(
        round(float(yes.sum() / weights.sum()), 4),
        end(0.025, plausible(yes), plausible(no, heaviest)),
        end(0.975, plausible(yes, heaviest), plausible(no)),
    )


def effective_count(weights: Floats) -> float:
    """How many films of equal weight would say as much."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0

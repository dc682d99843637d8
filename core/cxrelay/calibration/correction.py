"""Fitting one score's correction: a logistic regression that leans towards changing nothing."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from cxrelay.calibration.films import End, SiteFilms
from cxrelay.calibration.weighted import effective_count
from cxrelay.model.profile import ABNORMALITY, Correction, Floats, logit, sigmoid

COMPONENTS = 128  # principal components of the pooled features
# Ridge penalties: on the bias, on the two scores' slopes, and on each component.
BIAS_PENALTY, SLOPE_PENALTY, COMPONENT_PENALTY = 0.01, 2.0, 0.3
FOLDS = 5
MIN_EACH = 10  # films with the disease, and films without
MIN_GAIN = 0.005  # in AUC, out of fold
MAX_STEPS, SETTLED = 50, 1e-2  # of Newton's method


class Fitted(NamedTuple):
    correction: Correction | None  # None unless it beats the bundle
    scores: Floats  # of each film, by a fit that did not see it; or else the bundle's


class Corrector:
    def __init__(self, films: SiteFilms) -> None:
        self._films = films
        self._fitted: dict[tuple[End, str], Fitted] = {}
        names, group = np.unique(films.groups, return_inverse=True)
        self._folds = np.random.default_rng(0).permutation(len(names))[group] % FOLDS

    def __call__(self, end: End, score: str) -> Fitted:
        if (end, score) not in self._fitted:
            self._fitted[end, score] = self._fit(end, score)
        return self._fitted[end, score]

    @cached_property
    def _axes(self) -> Floats:
        """They need no label. Their scale gives the features a total variance of 1."""
        centred = self._films.features - self._films.features.mean(axis=0)
        smaller = min(centred, centred.T @ centred, key=len)  # both have the same axes
        axes = np.linalg.svd(smaller, full_matrices=False).Vh[:COMPONENTS].T
        return np.asarray(axes / np.sqrt(centred.var(axis=0).sum() or 1))

    @cached_property
    def _components(self) -> Floats:
        features = self._films.features
        return np.asarray((features - features.mean(axis=0)) @ self._axes)

    def _fit(self, end: End, score: str) -> Fitted:
        scores, labels = self._films.scores[end], self._films.labels[score]
        unchanged = Fitted(None, scores[score])
        if min(map(effective_count, (labels.cases, labels.controls))) < MIN_EACH:
            return unchanged
        weights = labels.cases + labels.controls
        weights *= effective_count(weights) / weights.sum()
        # For abnormality itself, the second slope would repeat the first.
        beside = logit(scores[ABNORMALITY]) * (score != ABNORMALITY)
        inputs = np.column_stack(
            [np.ones(len(weights)), logit(scores[score]), beside, self._components]
        )
        is_case = (labels.cases > 0).astype(float)

        def fitted_on(seen: Floats, start: Floats) -> Floats:
            return _regression(inputs[seen > 0], is_case[seen > 0], seen[seen > 0], start)

        whole = fitted_on(weights, np.zeros(inputs.shape[1]))
        unseen = np.empty(len(weights))
        for held_out in (self._folds == fold for fold in range(FOLDS)):
            unseen[held_out] = sigmoid(inputs[held_out] @ fitted_on(weights * ~held_out, whole))
        if labels.auc(unseen) < labels.auc(scores[score]) + MIN_GAIN:
            return unchanged
        return Fitted(self._packed(whole), unseen.round(6))

    def _packed(self, slopes: Floats) -> Correction:
        bias, own, abnormality = slopes[:3].tolist()
        exact = self._axes @ slopes[3:]
        step = float(np.abs(exact).max()) / 127 or 1
        weights = np.round(exact / step).astype(np.int8)
        return Correction(
            bias=bias - step * float(self._films.features.mean(axis=0) @ weights),
            own=own,
            abnormality=abnormality,
            step=step,
            weights=weights.tobytes(),
        )


def _regression(inputs: Floats, is_case: Floats, weights: Floats, slopes: Floats) -> Floats:
    """By Newton's method, from these slopes. The penalty pulls towards the bundle's own score."""
    count = len(slopes)
    penalty = np.r_[BIAS_PENALTY, SLOPE_PENALTY, SLOPE_PENALTY, [COMPONENT_PENALTY] * (count - 3)]
    prior = np.eye(count)[1]

    def loss(at: Floats) -> float:
        logits = inputs @ at
        misfit = weights @ (np.logaddexp(0, logits) - is_case * logits)
        return float(misfit + penalty @ (at - prior) ** 2 / 2)

    for _ in range(MAX_STEPS):
        probabilities = sigmoid(inputs @ slopes)
        gradient = (weights * (probabilities - is_case)) @ inputs + penalty * (slopes - prior)
        scaled = inputs * np.sqrt(weights * probabilities * (1 - probabilities))[:, None]
        step = np.linalg.solve(scaled.T @ scaled + np.diag(penalty), gradient)
        if gradient @ step < SETTLED:
            return np.asarray(slopes - step)
        before = loss(slopes)
        while loss(slopes - step) > before:  # a full step overshoots where scores are near 0 or 1
            step /= 2
        slopes = slopes - step
    return slopes

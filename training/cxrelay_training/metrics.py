"""Figures of merit, for many resamples of the films at once.

`weights` has a row for each resample, which says how often that resample holds each film.
A figure that the films cannot give, such as sensitivity with nobody ill, is NaN.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Figures = dict[str, Floats]
Json = dict[str, Any]

RESAMPLES = 1000
MAX_CELLS = 2_000_000  # of weights at one time
WHO_SENSITIVITY = 0.9


def with_intervals(measure: Callable[[Floats], Figures], patients: Sequence[str]) -> Json:
    """Each figure, and under "intervals" its 95% bootstrap interval. Whole patients are drawn."""
    names, patient = np.unique(patients, return_inverse=True)
    rng = np.random.default_rng(0)
    at_once = max(1, MAX_CELLS // len(patient))
    with np.errstate(invalid="ignore", divide="ignore"):
        whole = measure(np.ones((1, len(patient))))
        parts = []
        for done in range(0, RESAMPLES, at_once):
            draws = rng.integers(len(names), size=(min(at_once, RESAMPLES - done), len(names)))
            counts = np.array([np.bincount(row, minlength=len(names)) for row in draws], float)
            parts.append(measure(counts[:, patient]))
    intervals = {name: _interval(np.concatenate([part[name] for part in parts])) for name in whole}
    return {name: plain(value[0]) for name, value in whole.items()} | {"intervals": intervals}


def plain(value: float) -> float | None:
    """As JSON can hold it."""
    return round(float(value), 4) if np.isfinite(value) else None


def mean(weights: Floats, values: NDArray[Any], among: Flags | bool = True) -> Floats:
    """Over the films in `among`. The mean of flags is the share of those films that have one."""
    weights = weights * among
    return np.asarray(weights @ values / weights.sum(axis=1))


def quantile(weights: Floats, values: NDArray[Any], share: float) -> Floats:
    """The lowest value that this share of the films do not exceed."""
    order = np.argsort(values)
    counts = np.cumsum(weights[:, order], axis=1)
    below = (counts < share * counts[:, -1:] - 1e-9).sum(axis=1)
    return np.where(counts[:, -1] > 0, values[order][below], np.nan)


def binary(weights: Floats, truth: Flags, called: Flags, scores: Floats) -> Figures:
    cells = np.array([truth & called, truth & ~called, ~truth & called, ~truth & ~called], float)
    tp, fn, fp, tn = counts = cells @ weights.T
    # Haldane's half keeps the odds finite where a cell is empty.
    a, b, c, d = counts + 0.5 * (counts == 0).any(axis=0)
    return {
        "sensitivity": tp / (tp + fn),
        "specificity": tn / (tn + fp),
        "precision": tp / (tp + fp),
        "f1": 2 * tp / (2 * tp + fp + fn),
        **agreement(counts.T.reshape(-1, 2, 2)),
        "diagnostic_odds_ratio": np.where((tp + fn) * (tn + fp), a * d / (b * c), np.nan),
        "auc": auc(weights, truth, scores),
    }


def multiclass(
    weights: Floats, truth: NDArray[np.int64], called: NDArray[np.int64], probabilities: Floats
) -> Figures:
    """Accuracy, MCC and kappa over all labels; the rest as means over the labels that occur."""
    labels = np.unique(truth).tolist() or [0]  # with no films, any label gives NaN throughout
    each = [binary(weights, truth == i, called == i, probabilities[:, i]) for i in labels]
    means = {
        name: np.ma.masked_invalid([label[name] for label in each]).mean(axis=0).filled(np.nan)
        for name in each[0]
    }
    return means | agreement(confusion(weights, truth, called, probabilities.shape[1] + 1))


def confusion(
    weights: Floats, truth: NDArray[np.int64], called: NDArray[np.int64], size: int
) -> Floats:
    cells = [np.bincount(truth * size + called, row, size * size) for row in weights]
    return np.array(cells, float).reshape(-1, size, size)


def agreement(confusions: Floats) -> Figures:
    shares = confusions / confusions.sum(axis=(1, 2), keepdims=True)
    truths, calls = shares.sum(axis=2), shares.sum(axis=1)
    accuracy = np.trace(shares, axis1=1, axis2=2)
    luck = (truths * calls).sum(axis=1)
    spreads = (1 - (truths**2).sum(axis=1)) * (1 - (calls**2).sum(axis=1))
    return {
        "accuracy": accuracy,
        "mcc": (accuracy - luck) / np.sqrt(np.where(spreads > 1e-12, spreads, np.nan)),
        "kappa": (accuracy - luck) / (1 - luck),
    }


def roc(weights: Floats, truth: Flags, scores: Floats) -> tuple[Floats, Floats]:
    """False and true positive rates, from no film called to all, a step for each distinct score."""
    order = np.argsort(-scores)
    steps = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    false, true = (
        np.pad(np.cumsum(weights[:, order] * kind[order], axis=1)[:, steps], ((0, 0), (1, 0)))
        for kind in (~truth, truth)
    )
    with np.errstate(invalid="ignore"):
        return false / false[:, -1:], true / true[:, -1:]


def auc(weights: Floats, truth: Flags, scores: Floats) -> Floats:
    false, true = roc(weights, truth, scores)
    return np.where(len(scores) > 0, np.trapezoid(true, false, axis=1), np.nan)


def specificity_at_who_sensitivity(weights: Floats, truth: Flags, scores: Floats) -> Floats:
    false, true = roc(weights, truth, scores)
    reached = np.where(true >= WHO_SENSITIVITY - 1e-9, false, np.inf).min(axis=1)
    return np.where(np.isfinite(reached), 1 - reached, np.nan)


def within_source_auc(
    weights: Floats, truth: Flags, scores: Floats, sources: NDArray[np.str_]
) -> Floats:
    """The mean of each source's own AUC, which a model cannot earn by recognising the hospital."""
    mixed = sorted(set(sources[truth]) & set(sources[~truth]))
    each = [auc(weights[:, at], truth[at], scores[at]) for at in (sources == s for s in mixed)]
    return np.asarray(np.mean(each, axis=0)) if mixed else np.full(len(weights), np.nan)


def calibration(right: Flags, claimed: Floats, bins: int = 10) -> Json:
    """How often a claim of each strength came true, and the mean gap between the two."""
    at = np.minimum(claimed * bins, bins - 1).astype(int)
    points = [
        {"claimed": plain(claimed[its].mean()), "observed": plain(right[its].mean()), "films": size}
        for its in (at == index for index in range(bins))
        if (size := int(its.sum()))
    ]
    gaps = np.abs(np.bincount(at, right - claimed)).sum()
    return {"error": plain(gaps / len(at)) if points else None, "bins": points}


def _interval(values: Floats) -> list[float | None] | None:
    """None where all resamples agree. No error in a few films does not prove that none occur."""
    known = values[np.isfinite(values)]
    if len(np.unique(known)) < 2:
        return None
    return [plain(end) for end in np.quantile(known, (0.025, 0.975))]

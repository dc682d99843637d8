"""Whether a device's latest films have moved away from its own past."""

import numpy as np

from cxrelay.model.profile import Floats, logit

RECENT = 70  # films, so that a move shows within 100
FEWEST_PAST, MOST_PAST = 50, 500
SHRINKAGE = 0.3  # of a statistic's variance, so that no faint direction outweighs the rest
MAX_SURPRISE = 5.0  # in standard deviations of what chance gives
# In standard deviations of the past. Doubling the share of disease moves the mean by at most 1.
MAX_SCORE_SHIFT = 1.6
LEAST_SCORE_SPREAD = 0.5  # in logits


def has_moved(appearances: Floats, abnormality: Floats) -> bool:
    """Each has a row for each film, oldest first."""
    if len(abnormality) < FEWEST_PAST + RECENT:
        return False
    past, recent = np.split(logit(abnormality), [-RECENT])
    shift = abs(recent.mean() - past.mean()) / max(past.std(), LEAST_SCORE_SPREAD)
    return bool(shift > MAX_SCORE_SHIFT or _surprise(appearances, abnormality) > MAX_SURPRISE)


def _surprise(appearances: Floats, abnormality: Floats) -> float:
    """Hotelling's statistic for the recent films' mean, against a random draw from all the films.

    What the score explains is taken out first, so that more disease is no surprise.
    """
    count = len(abnormality)
    disease = np.column_stack([np.ones(count), logit(abnormality), abnormality])
    rest = appearances - disease @ np.linalg.lstsq(disease, appearances)[0]
    rest /= rest.std(axis=0) + 1e-3
    variances, axes = np.linalg.eigh(rest.T @ rest / count)
    moved = (rest[-RECENT:].mean(axis=0) @ axes) ** 2 @ (1 / (variances + SHRINKAGE))
    by_chance = variances / (variances + SHRINKAGE)
    excess = moved * RECENT * (count - 1) / (count - RECENT) - by_chance.sum()
    return float(excess / np.sqrt(2 * by_chance @ by_chance + 1e-9))

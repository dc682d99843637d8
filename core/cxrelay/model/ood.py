"""The out-of-distribution score: a Mahalanobis distance from the training films' features."""

import numpy as np
from numpy.typing import NDArray

OOD_SHARE = 0.005  # of held-out films from the training sources
SHRINKAGE = 0.05  # of the mean variance, so that no direction is trusted to have none


def ood_score(features: NDArray[np.int8], reference: NDArray[np.float32]) -> NDArray[np.float32]:
    centre, whitening = reference[0], reference[1:]
    return np.asarray(np.linalg.norm((appearance(features) - centre) @ whitening, axis=-1))


def fit_reference(trained_on: NDArray[np.int8], held_out: NDArray[np.int8]) -> NDArray[np.float32]:
    """A centre over a whitening matrix, scaled so that a score of 1 is the limit."""
    statistics = appearance(trained_on)
    variances, directions = np.linalg.eigh(np.cov(statistics, rowvar=False))
    whitening = directions / np.sqrt(variances + SHRINKAGE * variances.mean() + 1e-6)
    reference = np.vstack([statistics.mean(axis=0), whitening]).astype(np.float32)
    limit = np.quantile(ood_score(held_out, reference), 1 - OOD_SHARE, method="higher")
    reference[1:] /= max(float(limit), 1)
    return reference


def appearance(features: NDArray[np.int8]) -> NDArray[np.float32]:
    """Each channel's mean and spread, in each quarter of the frame."""
    halves = np.array_split(features.astype(np.float32), 2, axis=-3)
    quarters = [quarter for half in halves for quarter in np.array_split(half, 2, axis=-2)]
    return np.concatenate(
        [measure(each, axis=(-3, -2)) for each in quarters for measure in (np.mean, np.std)], -1
    )

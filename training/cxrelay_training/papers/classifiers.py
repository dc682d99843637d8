"""scikit-learn's classifiers as Keras layers, so that they are stored and served with no pickle.

Each takes a batch of feature vectors `x`, and is fitted to `known` ones.
"""

from typing import Any, NamedTuple

import numpy as np
from keras import layers, ops
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils import resample

from cxrelay_training.loop import Tensor

Floats = NDArray[np.floating[Any]]

BAGS = 15
NEIGHBOURS = 7


class Samples(NamedTuple):
    features: Floats
    labels: NDArray[np.int32]  # every label occurs
    weights: Floats

    @property
    def one_hot(self) -> Floats:
        return np.eye(self.labels.max() + 1)[self.labels]

    def with_features(self, features: Floats) -> Samples:
        return self._replace(features=features)

    def bootstraps(self) -> list[Samples]:
        """Each label keeps its count. A row that is drawn twice weighs twice as much."""
        rows = np.arange(len(self.labels))
        draws = (resample(rows, stratify=self.labels, random_state=seed) for seed in range(BAGS))
        counts = (np.bincount(drawn, minlength=len(rows)) for drawn in draws)
        return [self._replace(weights=self.weights * count) for count in counts]


def linear(x: Tensor, kernel: Floats, bias: Floats | float = 0) -> Tensor:
    layer = layers.Dense(kernel.shape[1])
    y = layer(x)
    layer.set_weights([kernel, np.broadcast_to(bias, kernel.shape[1:])])
    return y


def standardised(x: Tensor, known: Samples) -> tuple[Tensor, Samples]:
    scaler = StandardScaler().fit(known.features)
    rescale = layers.Rescaling(list(1 / scaler.scale_), list(-scaler.mean_ / scaler.scale_))
    return rescale(x), known.with_features(scaler.transform(known.features))


def logistic(x: Tensor, known: Samples) -> Tensor:
    """Each label's probability."""
    fitted = LogisticRegression(max_iter=1000).fit(*known)
    # With two labels scikit-learn gives only the second's logit, and the first's is zero.
    missing = len(fitted.classes_) - len(fitted.coef_)
    kernel, bias = fitted.coef_.T, fitted.intercept_
    logits = linear(x, np.pad(kernel, ((0, 0), (missing, 0))), np.pad(bias, (missing, 0)))
    return ops.softmax(logits)


def svm_margins(x: Tensor, bags: list[Samples], penalty: float = 1) -> Tensor:
    """For each label against the rest, the mean margin of an RBF machine on each bag."""
    features, truth = bags[0].features, bags[0].one_hot
    gamma = 1 / (features.shape[1] * max(float(features.var()), 1e-6))
    kernel = rbf_kernel(features, gamma=gamma).astype(float)  # once, for every bag and label
    duals, bias = np.zeros(truth.shape), np.zeros(truth.shape[1])
    for bag in bags:
        rows = np.flatnonzero(bag.weights)
        for label, column in enumerate(truth[rows].T):
            machine = SVC(C=penalty, kernel="precomputed")
            machine.fit(kernel[np.ix_(rows, rows)], column, bag.weights[rows])
            duals[rows[machine.support_], label] += machine.dual_coef_[0]
            bias[label] += machine.intercept_[0]
    support = duals.any(axis=1)
    likeness = ops.exp(-gamma * _squared_distances(x, features[support]))
    return linear(likeness, duals[support] / len(bags), bias / len(bags))


def nearest_neighbours(x: Tensor, known: Samples) -> Tensor:
    """Each label's share of the nearest rows. Rows that tie with the last all count."""
    nearness = -_squared_distances(x, known.features)
    nearest, _ = ops.top_k(nearness, min(NEIGHBOURS, len(known.labels)))
    near = ops.cast(nearness >= nearest[:, -1:], "float32")
    votes = linear(near, known.one_hot * known.weights[:, None])
    return votes / ops.sum(votes, axis=-1, keepdims=True)


def _squared_distances(x: Tensor, rows: Floats) -> Tensor:
    own = ops.sum(ops.square(x), axis=-1, keepdims=True)
    return own + linear(x, -2 * rows.T, np.square(rows).sum(axis=1))

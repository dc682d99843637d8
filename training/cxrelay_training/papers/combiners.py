"""Rules that join the members' logits into one probability for each label.

Each is fitted on films that no member trained on, and becomes a Keras model. As `.tflite` it
takes the stacker's place in a bundle, so the worker runs any of them unchanged.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
from keras import layers, ops
from scipy import optimize, special

from cxrelay_training.loop import Objective, Tensor, Terms, fit
from cxrelay_training.papers import classifiers
from cxrelay_training.papers.classifiers import Samples

STACKER_WIDTH, STACKER_DROPOUT, STACKER_STEPS = 16, 0.3, 400


def average(logits: Tensor, _: Samples) -> Tensor:
    return ops.mean(ops.softmax(logits), axis=1)


def vote(logits: Tensor, known: Samples) -> Tensor:
    """The average is worth less than one vote, so it only breaks ties."""
    # Keras's argmax has a step that LiteRT lacks.
    votes = ops.cast(logits >= ops.max(logits, axis=-1, keepdims=True), "float32")
    tally = ops.sum(votes, axis=1) + average(logits, known) / 2
    return tally / ops.sum(tally, axis=-1, keepdims=True)


def weighted(logits: Tensor, known: Samples) -> Tensor:
    """SLSQP finds the members' shares that give the least log loss."""
    rows, members, labels = known.features.shape
    right = special.softmax(known.features.astype(float), axis=-1)[range(rows), :, known.labels]
    found = optimize.minimize(
        lambda shares: -np.average(np.log(right @ shares + 1e-9), weights=known.weights),
        np.full(members, 1 / members),
        method="SLSQP",
        bounds=[(0, 1)] * members,
        constraints={"type": "eq", "fun": lambda shares: shares.sum() - 1},
    )
    kernel = np.kron(found.x[:, None] / found.x.sum(), np.eye(labels))
    return classifiers.linear(layers.Flatten()(ops.softmax(logits)), kernel)


def stacker(logits: Tensor, known: Samples) -> Tensor:
    """A small network on the members' probabilities."""
    network = keras.Sequential(
        [
            keras.Input(logits.shape[1:]),
            layers.Softmax(),
            layers.Flatten(),
            layers.Dense(STACKER_WIDTH, "relu"),
            layers.Dropout(STACKER_DROPOUT),
            layers.Dense(logits.shape[-1], "softmax"),
        ]
    )

    def terms(logits: Tensor, labels: Tensor, weights: Tensor) -> Terms:
        misfit = ops.sparse_categorical_crossentropy(labels, network(logits, training=True))
        return {"loss": ops.mean(weights * misfit)}

    objective = Objective([network], terms)
    with tempfile.TemporaryDirectory() as folder:  # it takes seconds, so it need not resume
        at = Path(folder, "stacker")
        fit(objective, lambda _: tuple(known), steps=STACKER_STEPS, rate=2e-2, checkpoint=at)
    return network(logits)


def logistic(logits: Tensor, known: Samples) -> Tensor:
    return classifiers.logistic(*_as_features(logits, known))


def bagging(logits: Tensor, known: Samples) -> Tensor:
    """The mean of logistic regressions, each on its own resample."""
    x, known = _as_features(logits, known)
    return layers.Average()([classifiers.logistic(x, bag) for bag in known.bootstraps()])


def svm(logits: Tensor, known: Samples) -> Tensor:
    """A logistic regression turns its margins into probabilities."""
    x, known = _as_features(logits, known)
    margins = classifiers.svm_margins(x, [known])
    measured = keras.Model(x, margins)(known.features)
    return classifiers.logistic(margins, known.with_features(ops.convert_to_numpy(measured)))


def knn(logits: Tensor, known: Samples) -> Tensor:
    return classifiers.nearest_neighbours(*_as_features(logits, known))


def _as_features(logits: Tensor, known: Samples) -> tuple[Tensor, Samples]:
    flat = known.features.reshape(len(known.labels), -1)
    return classifiers.standardised(layers.Flatten()(logits), known.with_features(flat))


RULES: dict[str, Callable[[Tensor, Samples], Tensor]] = {
    rule.__name__: rule for rule in (vote, average, weighted, stacker, bagging, logistic, svm, knn)
}


def fit_combiner(rule: str, known: Samples) -> keras.Model:
    """The features are logits, by film, member and label."""
    keras.utils.set_random_seed(0)
    logits = keras.Input(known.features.shape[1:])
    return keras.Model(logits, RULES[rule](logits, known))


def most_accurate(known: Samples, count: int | None) -> list[int]:
    """Top-N selection. The members keep their order."""
    right = known.features.argmax(axis=-1) == known.labels[:, None]
    return sorted(np.argsort(-right.mean(axis=0), kind="stable")[:count].tolist())

"""The stacker and the screening thresholds, both fitted on films that no member trained on."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers, ops
from numpy.typing import NDArray

from cxrelay_training.dataset import NORMAL
from cxrelay_training.fitting import Objective, Tensor, Terms, fit

STEPS = 400
# How many films' worth of evidence it takes to pull the stacker away from a plain average.
PULL_TO_AVERAGE = 20
ABNORMALITY_SENSITIVITY = 0.97
FINDING_SENSITIVITY = 0.90


def fit_stacker(
    logits: NDArray[np.float32], labels: NDArray[np.int32], checkpoint: Path
) -> keras.Model:
    """Logistic regression from every member's log-probabilities to one probability a label."""
    _, members, label_count = logits.shape
    average = np.tile(np.eye(label_count, dtype=np.float32), (members, 1)) / members
    mix = layers.Dense(label_count, activation="softmax")
    votes = keras.Input((members, label_count))
    stacker = keras.Model(votes, mix(layers.Flatten()(layers.Activation("log_softmax")(votes))))
    mix.kernel.assign(average)

    def terms(logits: Tensor, labels: Tensor) -> Terms:
        misfit = ops.mean(ops.sparse_categorical_crossentropy(labels, stacker(logits)))
        return {"loss": misfit + pull * ops.sum(ops.square(mix.kernel - average))}

    pull = PULL_TO_AVERAGE / len(labels)
    fit(
        Objective([stacker], terms),
        lambda _: (logits, labels),
        steps=STEPS,
        rate=2e-2,
        checkpoint=checkpoint,
    )
    return stacker


def thresholds(
    chances: NDArray[np.float32], truth: NDArray[np.int32], labels: list[str]
) -> dict[str, Any]:
    """The manifest's two threshold fields."""
    normal = labels.index(NORMAL)
    return {
        "abnormality_threshold": _catching(
            1 - chances[truth != normal, normal], ABNORMALITY_SENSITIVITY
        ),
        "finding_thresholds": {
            label: _catching(chances[truth == index, index], FINDING_SENSITIVITY)
            for index, label in enumerate(labels)
            if index != normal
        },
    }


def _catching(scores_of_the_sick: NDArray[Any], sensitivity: float) -> float:
    """A threshold that catches this share of them, and whatever is likelier than not."""
    reached = np.quantile(scores_of_the_sick, 1 - sensitivity, method="lower")
    return round(min(float(reached), 0.5), 4)

"""The stacker, which weighs the members and calibrates, on films that none of them trained on."""

from pathlib import Path

import keras
import numpy as np
from keras import layers, ops
from numpy.typing import NDArray

from cxrelay_training.fitting import Objective, Tensor, Terms, fit

STEPS = 400
# How many films' worth of evidence it takes to pull the stacker away from a plain average.
PULL_TO_AVERAGE = 10


def fit_stacker(
    logits: NDArray[np.float32], labels: NDArray[np.int32], normal: int, checkpoint: Path
) -> keras.Model:
    """Two logistic regressions: one for the labels, and one for abnormality.

    Abnormality never sees the labels' logits, which can know a film's source by its look.
    """
    _, members, outputs = logits.shape
    votes = keras.Input((members, outputs))
    which, whether = layers.Dense(outputs - 1, "softmax"), layers.Dense(1, "sigmoid")
    by_label = which(layers.Flatten()(layers.Activation("log_softmax")(votes[..., :-1])))
    stacker = keras.Model(votes, layers.Concatenate()([by_label, whether(votes[..., -1])]))
    averages = [
        (layer.kernel, np.tile(np.eye(layer.units, dtype=np.float32), (members, 1)) / members)
        for layer in (which, whether)
    ]
    for kernel, average in averages:
        kernel.assign(average)

    def terms(logits: Tensor, labels: Tensor, sick: Tensor) -> Terms:
        chances = stacker(logits)
        misfit = ops.sparse_categorical_crossentropy(labels, chances[:, :-1])
        misfit += ops.binary_crossentropy(sick, chances[:, -1])
        drift = sum(ops.sum(ops.square(kernel - average)) for kernel, average in averages)
        return {"loss": ops.mean(misfit) + pull * drift}

    pull = PULL_TO_AVERAGE / len(labels)
    batch = logits, labels, (labels != normal).astype(np.float32)
    fit(Objective([stacker], terms), lambda _: batch, steps=STEPS, rate=2e-2, checkpoint=checkpoint)
    return stacker

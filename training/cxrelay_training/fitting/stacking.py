"""The stacker, which weighs the members and calibrates, on films that none of them trained on."""

from pathlib import Path

import keras
import numpy as np
from keras import layers, ops
from numpy.typing import NDArray

from cxrelay_training.data.frames import Frames
from cxrelay_training.loop import Objective, Tensor, Terms, fit

STEPS = 400
# How many films' worth of evidence it takes to pull the stacker away from a plain average.
PULL_TO_AVERAGE = 10


def fit_stacker(
    logits: NDArray[np.float32], films: Frames, normal: int, checkpoint: Path
) -> keras.Model:
    """Logistic regressions: one for the labels, one for each finding, and one for abnormality.

    All but the first see only their own logits, as the labels' can know a film's source.
    """
    _, members, outputs = logits.shape
    stated = films.with_abnormality(normal)
    count = outputs - stated.shape[1]  # of labels
    votes = keras.Input((members, outputs))
    which = layers.Dense(count, "softmax")
    whether = layers.EinsumDense("bmo,mo->bo", outputs - count, "sigmoid", bias_axes="o")
    by_label = which(layers.Flatten()(layers.Activation("log_softmax")(votes[..., :count])))
    stacker = keras.Model(votes, layers.Concatenate()([by_label, whether(votes[..., count:])]))
    averages = [
        (which.kernel, np.tile(np.eye(count, dtype=np.float32), (members, 1)) / members),
        (whether.kernel, np.full(whether.kernel.shape, 1 / members, np.float32)),
    ]
    for kernel, average in averages:
        kernel.assign(average)

    def terms(logits: Tensor, labels: Tensor, present: Tensor, known: Tensor) -> Terms:
        probabilities = stacker(logits)
        misfit = ops.categorical_crossentropy(labels, probabilities[:, :count])
        misfit += ops.sum(known * ops.binary_crossentropy(present, probabilities[:, count:]), -1)
        drift = sum(ops.sum(ops.square(kernel - average)) for kernel, average in averages)
        return {"loss": ops.mean(misfit) + PULL_TO_AVERAGE / len(films) * drift}

    truths = films.labels[:, None] == np.arange(count), stated == 1, stated >= 0
    batch = logits, *(each.astype(np.float32) for each in truths)
    fit(Objective([stacker], terms), lambda _: batch, steps=STEPS, rate=2e-2, checkpoint=checkpoint)
    return stacker

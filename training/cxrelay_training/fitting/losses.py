"""The losses: of the labels and boxes, and of following a teacher."""

from typing import NamedTuple

import numpy as np
from keras import ops

from cxrelay.model.manifest import Outputs
from cxrelay_training.loop import Tensor, Terms
from cxrelay_training.models.networks import NO_LESION, RARE

TEMPERATURE = 2  # softens a teacher's probabilities, so that its doubts teach too
LABEL_SMOOTHING = 0.03
LESION_WEIGHT = 4
FINDING_WEIGHT = 0.6  # of each, against abnormality


class Truth(NamedTuple):
    """What is known of each film. All but the label are for each finding, and then abnormality."""

    label: Tensor
    present: Tensor
    known: Tensor
    lesions: Tensor  # a mask
    located: Tensor  # whether the mask shows every lesion
    source_odds: Tensor  # the log-odds that the film's source alone gives away


class Activations(NamedTuple):
    """What a student copies from its teachers: FitNet's hints, and the maps."""

    early: Tensor  # matched inside the stem, ahead of the bottleneck, where it costs no bytes
    middle: Tensor
    maps: Tensor


class Losses:
    """For networks whose maps are those of the labels, the findings and abnormality."""

    def __init__(self, outputs: Outputs, label_weight: float = 1) -> None:
        self._label_weight = label_weight
        self._labels = len(outputs.labels)
        self._normal = outputs.labels.index(str(outputs.normal))
        self._weights = np.array([FINDING_WEIGHT] * len(outputs.findings) + [1], np.float32)
        self._clear = np.array([RARE] * len(outputs.findings) + [NO_LESION], np.float32)

    def pool(self, maps: Tensor) -> Tensor:
        """`cxrelay.model.scoring.pool`, with gradients."""
        by_label, lesions = self._split(maps)
        pooled = [ops.mean(by_label, axis=(1, 2)), ops.logsumexp(lesions, axis=(1, 2))]
        return ops.concatenate(pooled, axis=-1)

    def supervision(self, maps: Tensor, truth: Truth, focus: float = 0) -> Terms:
        """With a `focus`, this is the focal loss, in which easy films count for less."""
        by_label, logits = self._split(self.pool(maps))
        # The source's odds are given for free, so the network gains nothing by learning its look.
        whether = ops.binary_crossentropy(truth.present, logits + truth.source_odds, True)
        if focus:
            whether *= (1 + focus) * ops.power(1.001 - ops.exp(-whether), focus)
        cover = ops.image.resize(truth.lesions, maps.shape[1:3], antialias=True)
        where = ops.binary_crossentropy(ops.minimum(2 * cover, 1), self._split(maps)[1], True)
        each = truth.known * whether + LESION_WEIGHT * truth.located * ops.mean(where, axis=(1, 2))
        which = self._label_weight * self._label_loss(by_label, truth.label)
        is_right = ops.cast(ops.argmax(by_label, axis=-1) == truth.label, "float32")
        return {
            "loss": ops.mean(which + ops.sum(each * self._weights, axis=-1)),
            "accuracy": ops.sum(is_right) / (ops.sum(ops.cast(truth.label >= 0, "float32")) + 1e-6),
        }

    def distillation(self, maps: Tensor, taught: Tensor) -> Tensor:
        """How far a student is from its teachers: in its scores, and cell by cell."""
        labels, findings = self._split(self.pool(maps) / TEMPERATURE)
        their_labels, their_findings = self._split(self.pool(taught) / TEMPERATURE)
        which = ops.categorical_crossentropy(ops.softmax(their_labels), labels, True)
        whether = ops.binary_crossentropy(ops.sigmoid(their_findings), findings, True)
        scores = ops.mean(which + ops.sum(whether * self._weights, axis=-1))
        cells = _relative_error(self._evidence(maps), self._evidence(taught))
        return TEMPERATURE**2 * scores / 2 + cells

    def _label_loss(self, logits: Tensor, label: Tensor) -> Tensor:
        """Of a film that has none of the labels, it asks only that it is not called normal."""
        log_shares = ops.log_softmax(logits)
        targets = ops.one_hot(ops.maximum(label, 0), self._labels)
        targets += LABEL_SMOOTHING * (1 / self._labels - targets)
        diseases = [number for number in range(self._labels) if number != self._normal]
        any_disease = ops.logsumexp(ops.take(log_shares, diseases, axis=-1), axis=-1)
        return -ops.where(label >= 0, ops.sum(targets * log_shares, axis=-1), any_disease)

    def _evidence(self, maps: Tensor) -> Tensor:
        """Zero where a map has nothing to say."""
        by_label, lesions = self._split(maps)
        by_label -= ops.mean(by_label, axis=-1, keepdims=True)
        return ops.concatenate([by_label, lesions - self._clear], axis=-1)

    def _split(self, values: Tensor) -> tuple[Tensor, Tensor]:
        return values[..., : self._labels], values[..., self._labels :]


def hint_error(early: Tensor, middle: Tensor, taught: Activations) -> Tensor:
    return 8 * _relative_error(early, taught.early) + 2 * _relative_error(middle, taught.middle)


def _relative_error(imitation: Tensor, original: Tensor) -> Tensor:
    """On the original's grid."""
    imitation, original = ops.cast(imitation, "float32"), ops.cast(original, "float32")
    imitation = ops.image.resize(imitation, original.shape[1:3])
    return ops.mean(ops.square(imitation - original)) / ops.mean(ops.square(original))

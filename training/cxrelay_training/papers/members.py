"""A paper's member: a backbone, whole or on the stem, under the paper's own head."""

import math

import keras
from keras import layers, ops

from cxrelay_training.loop import Tensor
from cxrelay_training.models import networks
from cxrelay_training.models.backbones import Pretrained
from cxrelay_training.recipe import Head

MAP_SIDE = 7  # a bundle's members share one grid, so that their heat maps can be averaged


def on_stem(backbone: Pretrained, side: int, feature_shape: tuple[int, ...]) -> keras.Model:
    """The backbone's late half. A trunk stands in for the early one, as it would be at `side`."""
    _, back = backbone.halves(side)
    features = keras.Input(feature_shape)
    x = networks.trunk(feature_shape)(features)
    joint = keras.tree.map_structure(
        lambda wanted: layers.Conv2D(wanted.shape[-1], 1)(_resized(x, wanted.shape[1])), back.input
    )
    return keras.Model(features, back(joint))


class Classifier:
    """From a backbone's last grid to logits, or to class activation maps whose means they are."""

    def __init__(self, head: Head, grid_shape: tuple[int, ...], label_count: int) -> None:
        self._flat = head.flat
        self._widen = (
            layers.Conv2D(head.convolution, 3, padding="same", activation="relu")
            if head.convolution
            else layers.Identity()
        )
        self._layers = (
            _flat_layers(grid_shape, label_count) if head.flat else _dense_layers(head, label_count)
        )
        grid = keras.Input(grid_shape)
        self.logits = keras.Model(
            grid, layers.Flatten(dtype="float32")(self._of(self._widen(grid)))
        )

    def maps(self, grid: Tensor, side: int | None = None) -> Tensor:
        """The head's word on each cell alone, shifted to agree with its word on the whole.

        Under a head with no hidden layer the shift is zero, and this is the classic CAM.
        """
        wide = self._widen(grid)
        cells = _resized(self._decide(wide), side or wide.shape[1])
        return cells - _pooled(cells) + self._of(wide)

    def _decide(self, x: Tensor) -> Tensor:
        for layer in self._layers:
            x = layer(x)
        return x

    def _of(self, wide: Tensor) -> Tensor:
        return _pooled(self._decide(wide)) if self._flat else self._decide(_pooled(wide))


def with_lesions(maps: Tensor, normal: int) -> Tensor:
    """Adds the map that a bundle's members end with. Its odds sum to those of "not normal"."""
    cells = _abnormality(maps, normal)
    shares = cells - ops.logsumexp(cells, axis=(1, 2), keepdims=True)
    return ops.concatenate([maps, shares + _abnormality(_pooled(maps), normal)], axis=-1)


def _abnormality(logits: Tensor, normal: int) -> Tensor:
    findings = [label for label in range(logits.shape[-1]) if label != normal]
    any_finding = ops.logsumexp(ops.take(logits, findings, axis=-1), axis=-1, keepdims=True)
    return any_finding - logits[..., normal : normal + 1]


def _dense_layers(head: Head, label_count: int) -> list[keras.Layer]:
    stack = []
    for index in range(max(len(head.dense), len(head.dropout))):
        stack += [layers.Dense(width, "relu") for width in head.dense[index : index + 1]]
        stack += [layers.Dropout(rate) for rate in head.dropout[index : index + 1]]
    if head.norm:
        stack.append(layers.BatchNormalization(momentum=0.9))
    return [*stack, layers.Dense(label_count, dtype="float32")]


def _flat_layers(grid_shape: tuple[int, ...], label_count: int) -> list[keras.Layer]:
    """A dense layer on the flattened grid, with each cell's part of the sum kept apart."""
    shape = (*grid_shape[:2], label_count)
    return [
        layers.EinsumDense("bhwc,hwcl->bhwl", shape, dtype="float32"),
        layers.Rescaling(math.prod(grid_shape[:2]), dtype="float32"),
    ]


def _pooled(grid: Tensor) -> Tensor:
    return ops.mean(grid, axis=(1, 2), keepdims=True)


def _resized(grid: Tensor, side: int) -> Tensor:
    return grid if grid.shape[1] == side else layers.Resizing(side, side, dtype="float32")(grid)

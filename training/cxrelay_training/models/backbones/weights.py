"""Published weights: where they are, and how each kind goes into a Keras graph."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import keras
import numpy as np
from huggingface_hub import hf_hub_download
from keras import layers
from numpy.typing import NDArray
from safetensors.numpy import load_file

from cxrelay_training.models.backbones.layer_norm_graphs import LayerScale, Tokens

KERAS_STORE = "https://storage.googleapis.com/tensorflow/keras-applications"

Colours = tuple[tuple[float, ...], tuple[float, ...]]  # the mean and spread of red, green and blue
IMAGENET: Colours = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CENTRED: Colours = (0.5,) * 3, (0.5,) * 3

# From PyTorch's order of a kernel's axes to Keras's.
KERNEL_AXES = {
    layers.Conv2D: (2, 3, 1, 0),
    layers.DepthwiseConv2D: (2, 3, 0, 1),
    layers.Dense: (1, 0),
}

Tensors = dict[str, NDArray[np.float32]]


@dataclass(frozen=True)
class FromKeras:
    """The file that `keras.applications` itself would fetch."""

    origin: str
    suffix: ClassVar = ".h5"
    colours: ClassVar = CENTRED

    def fetch(self) -> Path:
        url = f"{KERAS_STORE}/{self.origin}"
        return Path(keras.utils.get_file(origin=url, cache_subdir="models"))

    def load(self, model: keras.Model, file: Path) -> None:
        model.load_weights(file)


@dataclass(frozen=True)
class FromTimm:
    """A checkpoint on Hugging Face.

    A graph from `keras.applications` has other names than the checkpoint's, so its layers are
    paired in order. `order` then holds patterns for the checkpoint's modules, from input to output.
    """

    origin: str
    colours: Colours = IMAGENET
    order: tuple[str, ...] = ()
    suffix: ClassVar = ".safetensors"

    def fetch(self) -> Path:
        return Path(hf_hub_download(self.origin, "model.safetensors"))

    def load(self, model: keras.Model, file: Path) -> None:
        tensors = load_file(file)
        weighted = [layer for layer in model.layers if layer.weights]
        names = _paired(weighted, tensors, self.order) if self.order else {}
        for layer in weighted:
            at = names.get(layer.name, layer.name)
            layer.set_weights([_tensor(tensors, at, layer, each.name) for each in layer.weights])


def _tensor(tensors: Tensors, at: str, layer: keras.Layer, role: str) -> NDArray[np.float32]:
    if isinstance(layer, Tokens):  # timm keeps its weights at the top
        return tensors[role]
    if isinstance(layer, LayerScale):
        return tensors[f"{at}.{role}"]
    if role == "kernel":
        return tensors[f"{at}.weight"].transpose(KERNEL_AXES[type(layer)])
    statistics = {"moving_mean": "running_mean", "moving_variance": "running_var"}
    return tensors[f"{at}.{({'gamma': 'weight', 'beta': 'bias'} | statistics).get(role, role)}"]


def _paired(
    weighted: list[keras.Layer], tensors: Tensors, order: tuple[str, ...]
) -> dict[str, str]:
    """Each layer gets the next module of its kind: a norm, or a convolution with a bias or none."""
    modules = {key.rpartition(".")[0] for key in tensors}
    ranked = dict.fromkeys(
        module
        for pattern in order
        for module in sorted(modules, key=lambda name: re.sub(r"\d+", _padded, name))
        if re.match(pattern, module)
    )
    queues = defaultdict(list)
    for module in ranked:
        queues[f"{module}.running_mean" in tensors, f"{module}.bias" in tensors].append(module)

    def when_made(layer: keras.Layer) -> float:
        """Keras numbers the layers that have no name. Those with one lie along the trunk."""
        numbered = re.fullmatch(r"(?:conv2d|batch_normalization)(?:_(\d+))?", layer.name)
        return int(numbered[1] or 0) if numbered else math.inf

    names = {}
    for layer in sorted(weighted, key=when_made):
        is_norm = isinstance(layer, layers.BatchNormalization)
        names[layer.name] = queues[is_norm, is_norm or layer.use_bias].pop(0)
    return names


def _padded(number: re.Match[str]) -> str:
    return number[0].zfill(4)

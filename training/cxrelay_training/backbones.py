"""Pretrained backbones, each cut in two where its grid is a sixteenth of the image's side.

Layers carry the names of timm's checkpoints, so one loader serves them all. They pad on both
sides and use PyTorch's epsilon, as the weights expect; `keras.applications` does neither.
"""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np
from huggingface_hub import hf_hub_download
from keras import layers
from numpy.typing import NDArray
from safetensors.numpy import load_file

from cxrelay.errors import CxrelayError
from cxrelay_training.fitting import Tensor

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
IMAGENET_STD = np.array([0.229, 0.224, 0.225])


def _convolution(x: Tensor, name: str, width: int | None, kernel: int, stride: int = 1) -> Tensor:
    """Depthwise where no width is given."""
    if stride > 1 and kernel > 1:
        x = layers.ZeroPadding2D(kernel // 2)(x)
    padding = "same" if stride == 1 else "valid"
    shared = {"strides": stride, "padding": padding, "use_bias": False, "name": name}
    if width:
        return layers.Conv2D(width, kernel, **shared)(x)
    return layers.DepthwiseConv2D(kernel, **shared)(x)


def _norm(x: Tensor, name: str) -> Tensor:
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=name)(x)


def _unit(x: Tensor, conv: str, norm: str, width: int | None, kernel: int, stride: int) -> Tensor:
    return _norm(_convolution(x, conv, width, kernel, stride), norm)


def _opening(x: Tensor, conv: str, norm: str) -> Tensor:
    x = layers.ReLU()(_unit(x, conv, norm, 64, 7, 2))
    return layers.MaxPool2D(3, 2)(layers.ZeroPadding2D(1)(x))


def _resnet_stage(x: Tensor, stage: int) -> Tensor:
    width = 32 << stage
    for block in range(2):
        at, stride = f"layer{stage}.{block}", 1 if x.shape[-1] == width else 2
        y = layers.ReLU()(_unit(x, f"{at}.conv1", f"{at}.bn1", width, 3, stride))
        y = _unit(y, f"{at}.conv2", f"{at}.bn2", width, 3, 1)
        if stride > 1:
            x = _unit(x, f"{at}.downsample.0", f"{at}.downsample.1", width, 1, stride)
        x = layers.ReLU()(x + y)
    return x


def _resnet18_front(x: Tensor) -> Tensor:
    x = _opening(x, "conv1", "bn1")
    for stage in (1, 2, 3):
        x = _resnet_stage(x, stage)
    return x


def _resnet18_back(x: Tensor) -> Tensor:
    return _resnet_stage(x, 4)


# Width, blocks and first stride of each stage of inverted residuals.
MOBILENET_STAGES = {
    1: (24, 2, 2), 2: (32, 3, 2), 3: (64, 4, 2), 4: (96, 3, 1), 5: (160, 3, 2), 6: (320, 1, 1)
}  # fmt: skip


def _mobilenet_stages(x: Tensor, stages: range) -> Tensor:
    for stage in stages:
        width, blocks, stride = MOBILENET_STAGES[stage]
        for block in range(blocks):
            at = f"blocks.{stage}.{block}"
            y = layers.ReLU(6)(_unit(x, f"{at}.conv_pw", f"{at}.bn1", 6 * x.shape[-1], 1, 1))
            y = layers.ReLU(6)(
                _unit(y, f"{at}.conv_dw", f"{at}.bn2", None, 3, 1 if block else stride)
            )
            y = _unit(y, f"{at}.conv_pwl", f"{at}.bn3", width, 1, 1)
            x = x + y if block else y
    return x


def _mobilenet_front(x: Tensor) -> Tensor:
    x = layers.ReLU(6)(_unit(x, "conv_stem", "bn1", 32, 3, 2))
    x = layers.ReLU(6)(_unit(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1", None, 3, 1))
    x = _unit(x, "blocks.0.0.conv_pw", "blocks.0.0.bn2", 16, 1, 1)
    return _mobilenet_stages(x, range(1, 5))


def _mobilenet_back(x: Tensor) -> Tensor:
    x = _mobilenet_stages(x, range(5, 7))
    return layers.ReLU(6)(_unit(x, "conv_head", "bn2", 1280, 1, 1))


def _dense_block(x: Tensor, block: int, depth: int) -> Tensor:
    for layer in range(1, depth + 1):
        at = f"features.denseblock{block}.denselayer{layer}"
        y = layers.ReLU()(_norm(x, f"{at}.norm1"))
        y = layers.ReLU()(_unit(y, f"{at}.conv1", f"{at}.norm2", 128, 1, 1))
        x = layers.Concatenate()([x, _convolution(y, f"{at}.conv2", 32, 3)])
    return x


def _densenet121_front(x: Tensor) -> Tensor:
    x = _opening(x, "features.conv0", "features.norm0")
    for block, depth in enumerate((6, 12, 24), 1):
        x = _dense_block(x if block == 1 else layers.AveragePooling2D(2)(x), block, depth)
        x = layers.ReLU()(_norm(x, f"features.transition{block}.norm"))
        x = _convolution(x, f"features.transition{block}.conv", x.shape[-1] // 2, 1)
    return x


def _densenet121_back(x: Tensor) -> Tensor:
    x = _dense_block(layers.AveragePooling2D(2)(x), 4, 16)
    return layers.ReLU()(_norm(x, "features.norm5"))


@dataclass(frozen=True)
class Backbone:
    repository: str
    front: Callable[[Tensor], Tensor]
    back: Callable[[Tensor], Tensor]

    def build(self, side: int) -> tuple[keras.Model, keras.Model]:
        """Both halves with their ImageNet weights. The front takes a grey frame in [0, 1]."""
        frame = keras.Input((side, side, 1))
        colour = layers.Rescaling(list(1 / IMAGENET_STD), list(-IMAGENET_MEAN / IMAGENET_STD))
        front = keras.Model(frame, self.front(colour(layers.Concatenate()([frame] * 3))))
        middle = keras.Input((None, None, front.output_shape[-1]))
        back = keras.Model(middle, self.back(middle))
        weights = self.weights()
        for layer in front.layers + back.layers:
            if isinstance(layer, layers.BatchNormalization):
                parts = ("weight", "bias", "running_mean", "running_var")
                layer.set_weights([weights[f"{layer.name}.{part}"] for part in parts])
            elif layer.weights:
                order = (2, 3, 0, 1) if isinstance(layer, layers.DepthwiseConv2D) else (2, 3, 1, 0)
                layer.set_weights([weights[f"{layer.name}.weight"].transpose(order)])
        return front, back

    def weights(self) -> dict[str, NDArray[np.float32]]:
        try:
            return load_file(hf_hub_download(self.repository, "model.safetensors"))
        except OSError as error:
            raise CxrelayError(
                f"The pretrained weights of {self.repository} cannot be fetched: {error}"
            ) from error


BACKBONES = {
    "resnet18": Backbone("timm/resnet18.a1_in1k", _resnet18_front, _resnet18_back),
    "mobilenetv2": Backbone("timm/mobilenetv2_100.ra_in1k", _mobilenet_front, _mobilenet_back),
    "densenet121": Backbone("timm/densenet121.ra_in1k", _densenet121_front, _densenet121_back),
}

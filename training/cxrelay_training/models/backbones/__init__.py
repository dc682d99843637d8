"""The backbones, a row each. Every one reads a whole image, and can be cut to read the stem."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from keras import applications, layers

from cxrelay.errors import CxrelayError
from cxrelay_training.loop import Tensor
from cxrelay_training.models.backbones.layer_norm_graphs import GRID, convnext, vision_transformer
from cxrelay_training.models.backbones.small_graphs import CUT, aoctnet, fitnet, ircnn
from cxrelay_training.models.backbones.timm_graphs import densenet, inverted_residuals, resnet
from cxrelay_training.models.backbones.weights import CENTRED, FromKeras, FromTimm

log = logging.getLogger(__name__)

Graph = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Backbone:
    graph: Graph
    cut: tuple[str, ...]  # the early half's last layers, at about a sixteenth of the image's side
    published: FromTimm | FromKeras | None = None
    min_side: int = 32
    cut_ahead: bool = False  # `cut` names the late half's first layer; the one before has no name

    def whole(self, side: int, weights: Path | None) -> keras.Model:
        """From a grey frame in [0, 1] to the last grid of features. No file means random."""
        x = frame = keras.Input((side, side, 1))
        if self.published:
            mean, spread = map(np.array, self.published.colours)
            colour = layers.Rescaling(list(1 / spread), list(-mean / spread))
            x = colour(layers.Concatenate()([frame] * 3))
        model = keras.Model(frame, self.graph(x))
        for layer in model.layers:
            if isinstance(layer, layers.BatchNormalization):
                layer.momentum = 0.9  # Keras's own takes thousands of steps to forget ImageNet
        if self.published and weights:
            try:
                self.published.load(model, weights)
            except Exception as error:  # h5py, safetensors and Keras each have their own types
                raise CxrelayError(
                    f"{weights} does not hold the weights of {self.published.origin}: {error}"
                ) from error
        return model

    def halves(self, side: int, weights: Path | None) -> tuple[keras.Model, keras.Model]:
        model = self.whole(side, weights)
        at = map(model.get_layer, self.cut)
        middle = [layer.input if self.cut_ahead else layer.output for layer in at]
        joint = middle if len(middle) > 1 else middle[0]
        return keras.Model(model.input, joint), keras.Model(joint, model.output)


def _keras(application: Callable[..., keras.Model]) -> Graph:
    def graph(x: Tensor) -> Tensor:
        options = {"include_top": False, "weights": None, "input_shape": x.shape[1:]}
        return application(input_tensor=x, **options).output

    return graph


def _resnet(depths: tuple[int, ...], checkpoint: str, *, bottleneck: bool = True) -> Backbone:
    graph = partial(resnet, depths=depths, bottleneck=bottleneck)
    return Backbone(graph, (f"layer3.{depths[2] - 1}",), FromTimm(checkpoint))


def _densenet(depths: tuple[int, ...], checkpoint: str) -> Backbone:
    graph = partial(densenet, depths=depths)
    return Backbone(graph, ("features.transition3.conv",), FromTimm(checkpoint))


def _vgg(application: Callable[..., keras.Model], checkpoint: str) -> Backbone:
    weights = FromTimm(checkpoint, order=("features",))
    return Backbone(_keras(application), ("block4_pool",), weights)


# In its first three blocks, the 5 x 5 branch comes before the 3 x 3.
_INCEPTION_ORDER = (
    "Conv2d",
    *(f"Mixed_5{block}{branches}" for block in "bcd" for branches in (".branch[15]", "")),
    "Mixed",
)
_INCEPTION_RESNET_ORDER = (
    *("conv2d_[1-4]", "mixed_5", r"repeat\.", "mixed_6", "repeat_1", "mixed_7", "repeat_2"),
    *("block8", "conv2d_7"),
)

BACKBONES = {
    "vgg16": _vgg(applications.VGG16, "timm/vgg16.tv_in1k"),
    "vgg19": _vgg(applications.VGG19, "timm/vgg19.tv_in1k"),
    "resnet18": _resnet((2, 2, 2, 2), "timm/resnet18.a1_in1k", bottleneck=False),
    "resnet50": _resnet((3, 4, 6, 3), "timm/resnet50.a1_in1k"),
    "resnet101": _resnet((3, 4, 23, 3), "timm/resnet101.a1_in1k"),
    "resnet152": _resnet((3, 8, 36, 3), "timm/resnet152.a1_in1k"),
    "resnet152v2": Backbone(
        _keras(applications.ResNet152V2),
        ("conv4_block35_out",),
        FromKeras("resnet/resnet152v2_weights_tf_dim_ordering_tf_kernels_notop.h5"),
    ),
    "inceptionv3": Backbone(
        _keras(applications.InceptionV3),
        ("mixed7",),
        FromTimm("timm/inception_v3.tv_in1k", CENTRED, _INCEPTION_ORDER),
        min_side=75,
    ),
    "inceptionresnetv2": Backbone(
        _keras(applications.InceptionResNetV2),
        ("block17_20_ac",),
        FromTimm("timm/inception_resnet_v2.tf_in1k", CENTRED, _INCEPTION_RESNET_ORDER),
        min_side=75,
    ),
    "xception": Backbone(
        _keras(applications.Xception),
        ("block13_sepconv1_act",),
        FromKeras("xception/xception_weights_tf_dim_ordering_tf_kernels_notop.h5"),
        min_side=71,
        cut_ahead=True,
    ),
    "mobilenet": Backbone(
        _keras(applications.MobileNet),
        ("conv_pw_11_relu",),
        FromKeras("mobilenet/mobilenet_1_0_224_tf_no_top.h5"),
    ),
    "mobilenetv2": Backbone(
        partial(inverted_residuals, efficient=False),
        ("blocks.4.2",),
        FromTimm("timm/mobilenetv2_100.ra_in1k"),
    ),
    "nasnetmobile": Backbone(
        _keras(applications.NASNetMobile),
        ("normal_concat_7", "normal_concat_8"),
        FromKeras("nasnet/NASNet-mobile-no-top.h5"),
    ),
    "densenet121": _densenet((6, 12, 24, 16), "timm/densenet121.ra_in1k"),
    "densenet169": _densenet((6, 12, 32, 32), "timm/densenet169.tv_in1k"),
    "densenet201": _densenet((6, 12, 48, 32), "timm/densenet201.tv_in1k"),
    "efficientnet": Backbone(
        partial(inverted_residuals, efficient=True),
        ("blocks.4.2",),
        FromTimm("timm/efficientnet_b0.ra_in1k"),
    ),
    "convnext": Backbone(
        convnext, ("stages.2.blocks.8.sum",), FromTimm("timm/convnext_tiny.fb_in22k")
    ),
    "dinov2": Backbone(
        vision_transformer, (GRID,), FromTimm("timm/vit_small_patch14_dinov2.lvd142m")
    ),
    "fitnet": Backbone(fitnet, (CUT,)),
    "ircnn": Backbone(ircnn, (CUT,)),
    "aoctnet": Backbone(aoctnet, (CUT,)),
}


class Pretrained(NamedTuple):
    """A backbone, and the file of weights that it starts from, if any."""

    name: str
    weights: Path | None

    @property
    def origin(self) -> str:
        published = BACKBONES[self.name].published
        return published.origin if published and self.weights else "random"

    def whole(self, side: int) -> keras.Model:
        return BACKBONES[self.name].whole(side, self.weights)

    def halves(self, side: int) -> tuple[keras.Model, keras.Model]:
        return BACKBONES[self.name].halves(side, self.weights)


def find_weights(name: str, folder: Path | None = None, *, or_random: bool = False) -> Pretrained:
    """In the folder if there is one, and otherwise on the backbone's hub."""
    if name not in BACKBONES:
        raise CxrelayError(f"There is no backbone {name!r}. Backbones: {', '.join(BACKBONES)}.")
    if not (published := BACKBONES[name].published):
        return Pretrained(name, None)
    file = name + published.suffix
    try:
        return Pretrained(
            name, (folder / file).resolve(strict=True) if folder else published.fetch()
        )
    except Exception as error:  # Keras raises Exception itself when a download fails
        if not or_random:
            raise CxrelayError(
                f"The pretrained weights of {name} cannot be had: {error}\nSave {published.origin} "
                f"as {file} in a folder and give --weights FOLDER, or give --random-weights."
            ) from error
    log.warning("%s starts from random weights: %s cannot be had.", name, published.origin)
    return Pretrained(name, None)

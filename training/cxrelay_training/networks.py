"""The networks that are ours: two finders, the stem, its prior, and a member's two ends."""

import math

import keras
from keras import layers, ops

from cxrelay_training.fitting import Tensor

# Kernel, stride and width of the stem's ReLU layers. A linear 3x3/2 bottleneck follows them.
STEM_LAYERS = ((5, 2, 16), (3, 2, 32), (3, 2, 48), (3, 1, 48))
BOTTLENECK_WIDTH = 48
BOTTLENECK_GAIN = 4  # starts the features several rounding steps apart


def _convolve(x: Tensor, width: int, kernel: int, beta: float = 0, **options: int) -> Tensor:
    x = layers.Conv2D(width, kernel, padding="same", use_bias=False, **options)(x)
    start = keras.initializers.Constant(beta)
    return layers.ReLU()(layers.BatchNormalization(momentum=0.9, beta_initializer=start)(x))


def lung_finder(side: int) -> keras.Model:
    return _finder(side, 32, dilations=(2, 4, 8, 1))


def lettering_finder(side: int) -> keras.Model:
    return _finder(side, 24, dilations=(1, 2, 4, 1))


def _finder(side: int, width: int, dilations: tuple[int, ...]) -> keras.Model:
    """An image to the chance of what is sought, at each point of a grid a quarter as fine."""
    image = keras.Input((side, side, 1))
    x = _convolve(_convolve(image, 16, 3, strides=2), width, 3, strides=2)
    for dilation in dilations:
        x = _convolve(x, width, 3, dilation_rate=dilation)
    return keras.Model(image, layers.Conv2D(1, 1, activation="sigmoid", dtype="float32")(x))


def stem(side: int) -> keras.Model:
    """A frame in [0, 1] to features that are sent rounded to whole numbers."""
    x = frame = keras.Input((side, side, 1))
    for kernel, stride, width in STEM_LAYERS:
        x = _convolve(x, width, kernel, beta=-0.5, strides=stride)
    x = layers.Conv2D(BOTTLENECK_WIDTH, 3, strides=2, padding="same", dtype="float32")(x)
    return keras.Model(frame, layers.Rescaling(BOTTLENECK_GAIN, dtype="float32")(x))


def rounded(features: Tensor) -> Tensor:
    """What the int8 stem sends, with the gradient passed straight through."""
    return features + ops.stop_gradient(ops.clip(ops.round(features), -128, 127) - features)


def nonzero_share(stem: keras.Model) -> Tensor:
    """The share of later layers' MACs whose input is not zero, as the batch norms predict it."""
    norms = [layer for layer in stem.layers if isinstance(layer, layers.BatchNormalization)]
    later = [layer for layer in stem.layers if isinstance(layer, layers.Conv2D)][1:]
    macs = [math.prod(conv.kernel.shape) * math.prod(conv.output.shape[1:3]) for conv in later]
    shares = [
        ops.mean(1 + ops.erf(norm.beta / (ops.abs(norm.gamma) + 1e-6) / math.sqrt(2))) / 2
        for norm in norms
    ]
    return sum(share * count for share, count in zip(shares, macs, strict=True)) / sum(macs)


class Prior(keras.Layer):
    """A logistic distribution for each channel. Gives the bytes that a film's features cost."""

    def __init__(self) -> None:
        super().__init__(dtype="float32")
        self.centre = self.add_weight((BOTTLENECK_WIDTH,), "zeros", name="prior_centre")
        self.log_scale = self.add_weight((BOTTLENECK_WIDTH,), "zeros", name="prior_log_scale")
        self.built = True

    def call(self, features: Tensor) -> Tensor:
        # Adam moves a weight by about the rate each step; the gain lets the prior keep up.
        distance = ops.abs(features - BOTTLENECK_GAIN * self.centre)
        sharpness = ops.exp(-BOTTLENECK_GAIN * self.log_scale)
        chance = ops.sigmoid((0.5 - distance) * sharpness) - ops.sigmoid(
            (-0.5 - distance) * sharpness
        )
        return ops.mean(ops.sum(-ops.log2(chance + 1e-9), axis=(1, 2, 3))) / 8


def adapter(feature_shape: tuple[int, ...], width: int) -> keras.Model:
    """The stem's features to what a backbone's early stages give, on a grid twice as fine."""
    features = keras.Input(feature_shape)
    x = _convolve(features, 256, 3)
    x = layers.Conv2DTranspose(64, 2, strides=2, activation="relu")(x)
    return keras.Model(features, layers.Conv2D(width, 3, padding="same")(x))


def class_maps(back: keras.Model, label_count: int) -> keras.Model:
    """A backbone's late stages, ending in a map for each label whose mean is that label's logit."""
    activations = keras.Input(back.input_shape[1:])
    head = layers.Conv2D(label_count, 1, kernel_initializer="zeros", dtype="float32")
    return keras.Model(activations, head(back(activations)))

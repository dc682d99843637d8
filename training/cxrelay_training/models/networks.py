"""The networks that are ours: two finders, the stem, its prior, and what reads its features."""

import math

import keras
from keras import layers, ops

from cxrelay.model.manifest import Outputs
from cxrelay_training.loop import Tensor

# Kernel, stride and width of the stem's ReLU layers. A linear 3x3 bottleneck follows them.
STEM_LAYERS = ((5, 2, 16), (3, 2, 32), (3, 2, 48), (3, 1, 48), (3, 2, 48))
BOTTLENECK_WIDTH = 16
BOTTLENECK_GAIN = 2  # starts the features more than a rounding step apart
TRUNK_WIDTH = 96
HEAD_WIDTH = 128
LEAST_FIRING = 0.01  # of a film's pixels
MEASURED_FILMS = 8  # of each batch, as measuring them all takes a tenth of each step
FIRES_AT = 0.1  # a few steps of int8 above zero
NO_LESION = -4  # where a map's log-odds start: nearly every cell of nearly every film is clear
RARE = -5.5  # the same for the map of one finding


def convolve(x: Tensor, width: int, kernel: int, beta: float = 0, **options: int) -> Tensor:
    x = layers.Conv2D(width, kernel, padding="same", use_bias=False, **options)(x)
    start = keras.initializers.Constant(beta)
    return layers.ReLU()(layers.BatchNormalization(momentum=0.9, beta_initializer=start)(x))


def lung_finder(side: int) -> keras.Model:
    """An image to the chance of lung, at each point of a grid a quarter as fine."""
    image = keras.Input((side, side, 1))
    x = convolve(convolve(image, 16, 3, strides=2), 32, 3, strides=2)
    for dilation in (2, 4, 8, 1):
        x = convolve(x, 32, 3, dilation_rate=dilation)
    return keras.Model(image, layers.Conv2D(1, 1, activation="sigmoid", dtype="float32")(x))


def text_finder(side: int) -> keras.Model:
    """A picture to the log-odds of writing, at each point of a grid an eighth as fine."""
    picture = keras.Input((side, side, 1))
    # Blind to brightness and capped, so that int8 has steps to spare for faint writing.
    edges = layers.Conv2D(16, 4, 2, "same", use_bias=False, kernel_constraint=ZeroSum())(picture)
    fine = layers.ReLU(max_value=6)(layers.BatchNormalization(momentum=0.9)(edges))
    fine = convolve(convolve(fine, 24, 3, strides=2), 24, 3)
    fine = convolve(convolve(fine, 32, 3, strides=2), 32, 3)
    wide = convolve(fine, 48, 3, strides=2)  # sees the large letters, and along a line
    wide = wide + convolve(convolve(wide, 48, 3), 48, 3)
    wide = layers.UpSampling2D(interpolation="bilinear")(convolve(wide, 32, 3))
    return keras.Model(picture, layers.Conv2D(1, 1)(convolve(fine + wide, 32, 3)))


@keras.saving.register_keras_serializable()
class ZeroSum(keras.constraints.Constraint):
    def __call__(self, kernel: Tensor) -> Tensor:
        return kernel - ops.mean(kernel, axis=(0, 1), keepdims=True)


def stem(side: int) -> keras.Model:
    """A frame in [0, 1] to features that are sent rounded to whole numbers."""
    x = frame = keras.Input((side, side, 1))
    for kernel, stride, width in STEM_LAYERS:
        x = convolve(x, width, kernel, beta=-0.5, strides=stride)
    x = layers.Conv2D(BOTTLENECK_WIDTH, 3, padding="same", dtype="float32")(x)
    return keras.Model(frame, layers.Rescaling(BOTTLENECK_GAIN, dtype="float32")(x))


def to_unit_range(frames: Tensor) -> Tensor:
    """Batches hold their frames as bytes, which move four times as fast as floats."""
    return ops.cast(frames, "float32") / 255


def rounded(features: Tensor) -> Tensor:
    """What the int8 stem sends, with the gradient passed straight through."""
    return features + ops.stop_gradient(ops.clip(ops.round(features), -128, 127) - features)


def norms_of(stem: keras.Model) -> list[keras.Layer]:
    return [layer for layer in stem.layers if isinstance(layer, layers.BatchNormalization)]


def nonzero_share(stem: keras.Model) -> Tensor:
    """The share of later layers' MACs whose input is not zero, as the batch norms predict it."""
    later = [layer for layer in stem.layers if isinstance(layer, layers.Conv2D)][1:]
    macs = [math.prod(conv.kernel.shape) * math.prod(conv.output.shape[1:3]) for conv in later]
    shares = [
        ops.mean(1 + ops.erf(norm.beta / (ops.abs(norm.gamma) + 1e-6) / math.sqrt(2))) / 2
        for norm in norms_of(stem)
    ]
    return sum(share * count for share, count in zip(shares, macs, strict=True)) / sum(macs)


def deadness(before_relu: Tensor) -> Tensor:
    """How far a layer's channels are from firing on each film, which a ReLU's gradient cannot say.

    It is measured: a channel that follows brightness can be dead whatever its batch norm predicts.
    """
    step = max(1, before_relu.shape[1] // 28)
    films = ops.slice(before_relu, (0, 0, 0, 0), (MEASURED_FILMS, *before_relu.shape[1:]))
    sample = ops.cast(films[:, step // 2 :: step, step // 2 :: step], "float32")
    cells = sample.shape[1] * sample.shape[2]
    by_channel = ops.swapaxes(ops.reshape(sample, (-1, cells, sample.shape[-1])), 1, 2)
    highest, _ = ops.top_k(by_channel, round(LEAST_FIRING * cells))
    return ops.sum(ops.mean(ops.relu(FIRES_AT - highest), axis=(0, 2)))


class Prior(keras.Layer):
    """Gives the bytes that a film's features cost, from the same context as the codec's.

    Each feature is logistic, around a share of the sum of those to its left and above it.
    """

    def __init__(self) -> None:
        super().__init__(dtype="float32")
        self.share = self.add_weight((BOTTLENECK_WIDTH,), "zeros")
        self.log_scale = self.add_weight((BOTTLENECK_WIDTH,), "zeros")
        self.built = True

    def call(self, features: Tensor) -> Tensor:
        padded = ops.pad(features, ((0, 0), (1, 0), (1, 0), (0, 0)))
        distance = ops.abs(features - self.share * (padded[:, 1:, :-1] + padded[:, :-1, 1:]))
        # Adam moves a weight by about the rate each step; the factor lets the prior keep up.
        sharpness = ops.exp(-4 * self.log_scale)
        nearer, further = (ops.sigmoid((edge - distance) * sharpness) for edge in (0.5, -0.5))
        return ops.mean(ops.sum(-ops.log2(nearer - further + 1e-9), axis=(1, 2, 3))) / 8


def residual_stage(x: Tensor, width: int, stride: int) -> Tensor:
    x = convolve(x, width, 3, strides=stride)
    for _ in range(2):
        y = layers.Conv2D(width, 3, padding="same", use_bias=False)(convolve(x, width, 3))
        x = layers.ReLU()(x + layers.BatchNormalization(momentum=0.9)(y))
    return x


def trunk(feature_shape: tuple[int, ...]) -> keras.Model:
    """The first layers of the head and of every member, on the stem's own grid."""
    features = keras.Input(feature_shape)
    return keras.Model(features, residual_stage(features, TRUNK_WIDTH, 1))


def adapter(given: int, wanted: int, kernel: int = 1) -> keras.Model:
    """From our own layers' channels to those that a backbone's early stages would have given."""
    activations = keras.Input((None, None, given))
    return keras.Model(activations, layers.Conv2D(wanted, kernel, padding="same")(activations))


def head_back() -> keras.Model:
    """With a trunk before it, a FitNet: thin, deep, and small enough for the device."""
    activations = keras.Input((None, None, TRUNK_WIDTH))
    return keras.Model(activations, residual_stage(activations, HEAD_WIDTH, 2))


def with_maps(back: keras.Model, outputs: Outputs) -> keras.Model:
    """Late stages, ending in the maps that `cxrelay.model.scoring.pool` reads."""
    activations = keras.Input(back.input_shape[1:])
    start = [0] * len(outputs.labels) + [RARE] * len(outputs.findings) + [NO_LESION]
    maps = layers.Conv2D(len(start), 1, kernel_initializer="zeros", dtype="float32")
    model = keras.Model(activations, maps(back(activations)))
    maps.bias.assign(start)
    return model


def chain(shape: tuple[int, ...], *parts: keras.Model) -> keras.Model:
    x = first = keras.Input(shape)
    for part in parts:
        x = part(x)
    return keras.Model(first, x)

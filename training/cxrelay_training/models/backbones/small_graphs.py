"""The papers' networks that have no published weights, and so always start from nothing."""

from keras import layers

from cxrelay_training.loop import Tensor
from cxrelay_training.models import networks
from cxrelay_training.models.networks import convolve, residual_stage

CUT = "cut"
RECURRENCES = 2


def fitnet(x: Tensor) -> Tensor:
    """Thin and deep. Its late half is that of the device's head."""
    x = convolve(convolve(x, 16, 3, strides=2), 32, 3, strides=2)
    x = residual_stage(residual_stage(x, 48, 2), networks.TRUNK_WIDTH, 2)
    return residual_stage(layers.Identity(name=CUT)(x), networks.HEAD_WIDTH, 2)


def ircnn(x: Tensor) -> Tensor:
    """Inception blocks whose branches are recurrent convolutions."""
    x = convolve(convolve(x, 32, 3, strides=2), 64, 3, strides=2)
    x = _inception(_transition(_inception(_transition(x, 96)), 128))
    return _inception(_transition(layers.Identity(name=CUT)(x), 256))


def aoctnet(x: Tensor) -> Tensor:
    """The table of layers in Alqudah's paper, which is for 64 x 64 images."""
    for width in (32, 16):
        x = layers.MaxPool2D(2)(convolve(x, width, 3))
    x = layers.MaxPool2D(2)(convolve(layers.Identity(name=CUT)(x), 32, 3))
    return convolve(x, 32, 3)


def _transition(x: Tensor, width: int) -> Tensor:
    return layers.MaxPool2D(3, 2, "same")(convolve(x, width, 1))


def _inception(x: Tensor) -> Tensor:
    quarter = x.shape[-1] // 4
    pooled = layers.AveragePooling2D(3, 1, "same")(x)
    branches = (x, quarter, 1), (x, 2 * quarter, 3), (pooled, quarter, 1)
    return layers.Concatenate()([_recurrent(*branch) for branch in branches])


def _recurrent(x: Tensor, width: int, kernel: int) -> Tensor:
    """y(t) = ReLU(forward * x + back * y(t - 1)), with the same two kernels at every step."""
    forward, back = (layers.Conv2D(width, kernel, padding="same") for _ in range(2))
    y = fed = forward(x)
    for _ in range(RECURRENCES):
        y = fed + back(layers.ReLU()(y))
    return layers.ReLU()(layers.BatchNormalization()(y))

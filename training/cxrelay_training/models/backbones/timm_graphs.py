"""Graphs for those of timm's checkpoints that `keras.applications` would compute differently.

Layers carry the checkpoints' names. They pad on both sides and use PyTorch's epsilon.
"""

from keras import layers

from cxrelay_training.loop import Tensor

# Kernel, width, blocks and first stride of each stage of inverted residuals.
MOBILENET_V2 = (
    (3, 16, 1, 1), (3, 24, 2, 2), (3, 32, 3, 2), (3, 64, 4, 2), (3, 96, 3, 1), (3, 160, 3, 2),
    (3, 320, 1, 1),
)  # fmt: skip
EFFICIENTNET_B0 = (
    (3, 16, 1, 1), (3, 24, 2, 2), (5, 40, 2, 2), (3, 80, 3, 2), (5, 112, 3, 1), (5, 192, 4, 2),
    (3, 320, 1, 1),
)  # fmt: skip


def resnet(x: Tensor, depths: tuple[int, ...], *, bottleneck: bool = True) -> Tensor:
    x = _opening(x, "conv1", "bn1")
    for stage, depth in enumerate(depths, 1):
        width = 32 << stage
        for block in range(depth):
            at, stride = f"layer{stage}.{block}", 2 if stage > 1 and not block else 1
            units = (
                [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
                if bottleneck
                else [(width, 3, stride), (width, 3, 1)]
            )
            y = x
            for n, shape in enumerate(units, 1):
                y = _unit(layers.ReLU()(y) if n > 1 else y, f"{at}.conv{n}", f"{at}.bn{n}", *shape)
            if x.shape != y.shape:
                x = _unit(x, f"{at}.downsample.0", f"{at}.downsample.1", y.shape[-1], 1, stride)
            x = layers.ReLU(name=at)(x + y)
    return x


def densenet(x: Tensor, depths: tuple[int, ...]) -> Tensor:
    x = _opening(x, "features.conv0", "features.norm0")
    for block, depth in enumerate(depths, 1):
        if block > 1:
            at = f"features.transition{block - 1}"
            x = layers.ReLU()(_norm(x, f"{at}.norm"))
            x = layers.AveragePooling2D(2)(_convolution(x, f"{at}.conv", x.shape[-1] // 2, 1))
        for layer in range(1, depth + 1):
            at = f"features.denseblock{block}.denselayer{layer}"
            y = layers.ReLU()(_norm(x, f"{at}.norm1"))
            y = layers.ReLU()(_unit(y, f"{at}.conv1", f"{at}.norm2", 128, 1, 1))
            x = layers.Concatenate()([x, _convolution(y, f"{at}.conv2", 32, 3)])
    return layers.ReLU()(_norm(x, "features.norm5"))


def inverted_residuals(x: Tensor, *, efficient: bool) -> Tensor:
    """MobileNetV2, or EfficientNet-B0, which has SiLU and squeeze-and-excitation besides."""

    def active(x: Tensor) -> Tensor:
        return (layers.Activation("silu") if efficient else layers.ReLU(6))(x)

    x = active(_unit(x, "conv_stem", "bn1", 32, 3, 2))
    for stage, row in enumerate(EFFICIENTNET_B0 if efficient else MOBILENET_V2):
        kernel, width, blocks, stride = row
        for block in range(blocks):
            at, y = f"blocks.{stage}.{block}", x
            norms = (f"{at}.bn{n}" for n in (1, 2, 3))
            if stage:
                y = active(_unit(y, f"{at}.conv_pw", next(norms), 6 * x.shape[-1], 1, 1))
            y = active(_unit(y, f"{at}.conv_dw", next(norms), None, kernel, 1 if block else stride))
            if efficient:
                y = _excited(y, f"{at}.se", x.shape[-1] // 4)
            y = _unit(y, f"{at}.conv_pwl" if stage else f"{at}.conv_pw", next(norms), width, 1, 1)
            x = layers.Add(name=at)([x, y]) if block else y
    return active(_unit(x, "conv_head", "bn2", 1280, 1, 1))


def _excited(x: Tensor, at: str, width: int) -> Tensor:
    y = layers.GlobalAveragePooling2D(keepdims=True)(x)
    y = layers.Conv2D(width, 1, activation="silu", name=f"{at}.conv_reduce")(y)
    return x * layers.Conv2D(x.shape[-1], 1, activation="sigmoid", name=f"{at}.conv_expand")(y)


def _opening(x: Tensor, conv: str, norm: str) -> Tensor:
    x = layers.ReLU()(_unit(x, conv, norm, 64, 7, 2))
    return layers.MaxPool2D(3, 2)(layers.ZeroPadding2D(1)(x))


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

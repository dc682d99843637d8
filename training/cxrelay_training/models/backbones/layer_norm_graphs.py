"""Graphs for ConvNeXt and DINOv2's vision transformer. Layers carry the names of timm's."""

import keras
from keras import layers, ops

from cxrelay_training.loop import Tensor

CONVNEXT_TINY = ((96, 3), (192, 3), (384, 9), (768, 3))  # each stage's width and blocks
PATCH, WIDTH, HEADS, BLOCKS = 14, 384, 6, 12  # of ViT-S/14
PUBLISHED_GRID = 37  # patches a side, for which DINOv2 has position embeddings
GRID = "grid"


class LayerScale(keras.Layer):
    """A learnt factor for each channel of a residual branch."""

    def build(self, shape: tuple[int, ...]) -> None:
        self.gamma = self.add_weight(shape[-1:], "ones", name="gamma")

    def call(self, x: Tensor) -> Tensor:
        return x * self.gamma


class Tokens(keras.Layer):
    """A grid of patches to a sequence that begins with the class token, each with its position."""

    def build(self, shape: tuple[int, ...]) -> None:
        self.first = self.add_weight((1, 1, WIDTH), "zeros", name="cls_token")
        self.places = self.add_weight((1, 1 + PUBLISHED_GRID**2, WIDTH), "zeros", name="pos_embed")

    def call(self, patches: Tensor) -> Tensor:
        side = patches.shape[1]
        places = ops.reshape(self.places[:, 1:], (1, PUBLISHED_GRID, PUBLISHED_GRID, WIDTH))
        places = ops.image.resize(places, (side, side), "bicubic", antialias=True)
        tokens = ops.reshape(patches + ops.cast(places, patches.dtype), (-1, side**2, WIDTH))
        first = ops.zeros_like(tokens[:, :1]) + self.first + self.places[:, :1]
        return ops.concatenate([first, tokens], axis=1)


def convnext(x: Tensor) -> Tensor:
    for stage, (width, blocks) in enumerate(CONVNEXT_TINY):
        if stage:
            x = _norm(x, f"stages.{stage}.downsample.0")
            x = layers.Conv2D(width, 2, 2, name=f"stages.{stage}.downsample.1")(x)
        else:
            x = _norm(layers.Conv2D(width, 4, 4, name="stem.0")(x), "stem.1")
        for block in range(blocks):
            at = f"stages.{stage}.blocks.{block}"
            y = layers.DepthwiseConv2D(7, padding="same", name=f"{at}.conv_dw")(x)
            y = LayerScale(name=at)(_mlp(_norm(y, f"{at}.norm"), at))
            x = layers.Add(name=f"{at}.sum")([x, y])
    return _norm(x, "head.norm")


def vision_transformer(x: Tensor) -> Tensor:
    """Its patches end as a grid as coarse as that of a convolutional backbone."""
    side, coarse = x.shape[1] // PATCH, x.shape[1] // 32
    x = Tokens(name="tokens")(layers.Conv2D(WIDTH, PATCH, PATCH, name="patch_embed.proj")(x))
    for block in range(BLOCKS):
        at = f"blocks.{block}"
        x += LayerScale(name=f"{at}.ls1")(_attention(_norm(x, f"{at}.norm1"), f"{at}.attn"))
        x += LayerScale(name=f"{at}.ls2")(_mlp(_norm(x, f"{at}.norm2"), at))
    grid = layers.Reshape((side, side, WIDTH), name=GRID)(_norm(x, "norm")[:, 1:])
    return layers.Resizing(coarse, coarse, antialias=True)(grid)


def _attention(x: Tensor, at: str) -> Tensor:
    split = layers.Reshape((-1, 3, HEADS, WIDTH // HEADS))
    inputs = split(layers.Dense(3 * WIDTH, name=f"{at}.qkv")(x))
    mixed = ops.dot_product_attention(*(inputs[:, :, part] for part in range(3)))
    return layers.Dense(WIDTH, name=f"{at}.proj")(layers.Reshape((-1, WIDTH))(mixed))


def _mlp(x: Tensor, at: str) -> Tensor:
    wide = layers.Dense(4 * x.shape[-1], "gelu", name=f"{at}.mlp.fc1")(x)
    return layers.Dense(x.shape[-1], name=f"{at}.mlp.fc2")(wide)


def _norm(x: Tensor, name: str) -> Tensor:
    return layers.LayerNormalization(epsilon=1e-6, name=name)(x)

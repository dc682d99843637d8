"""Compiles a stem into the accelerator's program: memory contents and a record for each layer."""

from dataclasses import dataclass
from itertools import batched

import numpy as np
from numpy.typing import NDArray

from cxrelay_hdl.compiler.stem import Convolution, Shape, UnsupportedStemError, read_stem
from cxrelay_hdl.geometry import MAX_GROUPS, Geometry
from cxrelay_hdl.protocol import Layer, Scale, pack


@dataclass(frozen=True)
class FeatureMap:
    """A map in feature memory: by row, then column, then channel."""

    shape: Shape
    pixel_bytes: int  # the channels, and any padding after them
    word: int  # where it begins

    @property
    def pitch(self) -> int:
        return self.shape[1] * self.pixel_bytes

    @property
    def size(self) -> int:
        return self.shape[0] * self.pitch


@dataclass(frozen=True)
class Program:
    geometry: Geometry
    weights: NDArray[np.int8]  # by lane, row and channel
    scales: list[Scale]  # by row, then requantiser
    layers: list[Layer]
    input: FeatureMap
    output: FeatureMap

    @property
    def answer_bytes(self) -> int:
        """For one image: a word of counters for each layer, and the output."""
        return len(self.layers) * self.geometry.channels + self.output.size

    @property
    def cycle_limit(self) -> int:
        """More cycles than any one layer can take, even if nothing in it overlapped."""
        pipelines = 1000
        drain = self.geometry.lanes * self.geometry.beats
        return pipelines + max(
            (layer.last_row + 1)
            * (layer.last_column + 1)
            * layer.groups
            * (2 * (layer.last_kernel_row + 1) * (layer.last_fetch + 1) + drain)
            for layer in self.layers
        )


def compile_stem(tflite: bytes, geometry: Geometry) -> Program:
    """Raises `CxrelayError`, naming the layer and the limit, if the stem does not fit."""
    return compile_layers(read_stem(tflite), geometry)


def compile_layers(convolutions: list[Convolution], geometry: Geometry) -> Program:
    shape = convolutions[0].input_shape
    image = source = FeatureMap(shape, pixel_bytes=shape[2], word=0)
    weights = np.zeros((geometry.lanes, 0, geometry.channels), np.int8)
    scales: list[Scale] = []
    layers = []
    for convolution in convolutions:
        mapping = _Mapping(convolution, source, geometry)
        layers.append(mapping.layer(weights.shape[1], len(scales) // geometry.requantisers))
        weights = np.concatenate([weights, mapping.weights()], axis=1)
        scales += mapping.scales()
        _check_fit(mapping, layers[-1], weights.shape[1], scales)
        source = mapping.target
    return Program(geometry, weights, scales, layers, image, source)


class _Mapping:
    """How one convolution is mapped onto the array and its memories."""

    def __init__(self, convolution: Convolution, source: FeatureMap, geometry: Geometry) -> None:
        self.convolution, self.source, self.geometry = convolution, source, geometry
        _, width, channels = convolution.output_shape
        self.groups = -(-channels // geometry.channels)
        self.window_bytes = convolution.weights.shape[2] * source.pixel_bytes
        window_step = convolution.stride[1] * source.pixel_bytes

        # Where windows lie two bytes apart, a fetch holds the same two taps of a window for each
        # lane. That fills the array on a first layer, whose windows are too small to share.
        self.window_parallel = window_step == 2
        self.windows_at_once = geometry.lanes if self.window_parallel else 1
        self.fetches = -(-self.window_bytes * self.windows_at_once // geometry.fetch_bytes)
        self.columns = -(-width // self.windows_at_once)
        self.column_bytes = window_step * self.windows_at_once

        pixel_bytes = self.groups * geometry.channels
        head_start_words = -(-self._head_start(pixel_bytes) // geometry.channels)
        self.feature_bytes = head_start_words * geometry.channels + source.size
        word = (source.word - head_start_words) % geometry.feature_words
        self.target = FeatureMap(convolution.output_shape, pixel_bytes, word)

    def _head_start(self, pixel_bytes: int) -> int:
        """How many bytes before its input the output must begin, so that it overwrites no input row
        that is still needed.
        """
        height, width, _ = self.convolution.output_shape
        rows = np.arange(height)
        written = (rows * width + self.columns * self.windows_at_once) * pixel_bytes
        first_needed = np.maximum(
            rows * self.convolution.stride[0] - self.convolution.padding[0], 0
        )
        return int((written - first_needed * self.source.pitch).max())

    def layer(self, weight_row: int, scale_row: int) -> Layer:
        convolution = self.convolution
        source = self.source
        word_bytes = self.geometry.channels
        above, left = convolution.padding
        return Layer(
            skip_zeros=True,
            window_parallel=self.window_parallel,
            round_once=convolution.round_once,
            groups=self.groups,
            last_group=self.groups - 1,
            last_fetch=self.fetches - 1,
            last_kernel_row=convolution.weights.shape[1] - 1,
            last_column=self.columns - 1,
            last_row=convolution.output_shape[0] - 1,
            source=(source.word * word_bytes - above * source.pitch) % self.geometry.feature_bytes,
            source_pitch=source.pitch,
            source_rows=source.shape[0],
            pad_rows=above,
            pad_bytes=left * source.pixel_bytes,
            window_bytes=self.window_bytes,
            column_bytes=self.column_bytes,
            stride_rows=convolution.stride[0],
            stride_bytes=convolution.stride[0] * source.pitch,
            source_zero_point=convolution.input_zero_point,
            weight_row=weight_row,
            scale_row=scale_row,
            target=self.target.word,
            target_pitch=self.target.pitch // word_bytes,
            target_zero_point=convolution.output_zero_point,
            lowest=convolution.limits[0],
            highest=convolution.limits[1],
        )

    def weights(self) -> NDArray[np.int8]:
        """Each lane's weight memory. Its rows go by fetch, then half of the pair, then group."""
        lanes, channels = self.geometry.lanes, self.geometry.channels
        pairs = lanes // self.windows_at_once  # different ones in a fetch
        kernel = _pad(self.convolution.weights, 0, self.groups * channels)
        kernel = _pad(kernel, 3, self.source.pixel_bytes).reshape(*kernel.shape[:2], -1)
        kernel = _pad(kernel, 2, self.fetches * pairs * 2)
        by_pair = kernel.reshape(self.groups, channels, -1, pairs, 2).transpose(2, 3, 4, 0, 1)

        fetch = np.arange(len(by_pair))
        rotation = fetch + fetch // lanes  # as in `rtl.datapath.address_generator`
        by_lane = by_pair[fetch, (np.arange(lanes)[:, None] + rotation) % pairs]
        return np.reshape(by_lane, (lanes, -1, channels))

    def scales(self) -> list[Scale]:
        """Each group's scales, padded to whole beats. A padding channel gives the zero point."""
        slots = self.geometry.beats * self.geometry.requantisers
        scales = []
        for group in batched(self.convolution.scales, self.geometry.channels, strict=False):
            scales += [*group, *[Scale(0, 0, 0, 0)] * (slots - len(group))]
        return scales


def _check_fit(mapping: _Mapping, layer: Layer, weight_rows: int, scales: list[Scale]) -> None:
    size, convolution = mapping.geometry, mapping.convolution
    for what, needed, limit in [
        ("output channels", convolution.output_shape[2], MAX_GROUPS * size.channels),
        ("bytes of feature memory", mapping.feature_bytes, size.feature_bytes),
        (
            "bytes of weight memory, with the layers before it,",
            weight_rows * size.multipliers,
            size.weight_rows * size.multipliers,
        ),
        (
            "channel scales, with the layers before it,",
            len(scales),
            size.scale_rows * size.requantisers,
        ),
    ]:
        if needed > limit:
            reason = f"it needs {needed:,} {what} and the limit is {limit:,}"
            raise UnsupportedStemError(convolution.number, reason)
    try:
        pack(layer)
        for scale in convolution.scales:
            pack(scale)
    except OverflowError as error:
        raise UnsupportedStemError(convolution.number, f"its {error}") from error


def _pad(values: NDArray[np.int8], axis: int, size: int) -> NDArray[np.int8]:
    """Appends zeros along `axis`, up to `size`."""
    widths = [(0, 0)] * values.ndim
    widths[axis] = (0, size - values.shape[axis])
    return np.pad(values, widths)

"""The `cpu` backend: runs a stem in NumPy, and gives the same bytes as the accelerator.

LiteRT's fast kernels round differently from the accelerator. Its reference kernels agree with the
accelerator, but are slow. So this computes the reference result with one matrix product a layer.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from cxrelay_hdl.compiler.stem import Convolution, read_stem

FLOAT32_EXACT = 2**24  # every whole number below this is a float32


class CpuStem:
    def __init__(self, tflite: bytes) -> None:
        self._layers = [CpuLayer(convolution) for convolution in read_stem(tflite)]

    def __call__(self, image: NDArray[np.int8]) -> NDArray[np.int8]:
        for layer in self._layers:
            image = layer(image)
        return image


class CpuLayer:
    def __init__(self, convolution: Convolution) -> None:
        self._convolution = convolution
        weights = convolution.weights.reshape(len(convolution.weights), -1).astype(np.int64)
        largest_sum = 255 * np.abs(weights).sum(axis=1).max()
        exact = np.float32 if largest_sum < FLOAT32_EXACT else np.float64
        self._weights: NDArray[np.floating] = weights.T.astype(exact)

        # Each channel's numbers, repeated along a row so that NumPy's inner loops are long.
        bias, multiplier, left, right = np.tile(
            [[s.bias, s.multiplier, s.left_shift, s.right_shift] for s in convolution.scales],
            (convolution.output_shape[1], 1),
        ).T.copy()
        # A convolution rounds twice: halves upwards at bit 31, then halves away from zero.
        twice = not convolution.round_once
        self._multiplier = multiplier << left
        self._first_half = bias * self._multiplier + twice * 2**30
        self._second_half = (1 << right) >> 1 << 31
        self._if_negative = twice * (right > 0) * 2**31
        self._shift = 31 + right

    def __call__(self, image: NDArray[np.int8]) -> NDArray[np.int8]:
        convolution = self._convolution
        (lowest, highest), zero = convolution.limits, convolution.output_zero_point
        sums = self.windows(image) @ self._weights
        scaled = sums.reshape(convolution.output_shape[0], -1).astype(np.int64)
        scaled *= self._multiplier
        scaled += self._first_half
        if lowest < zero:  # a ReLU clips every negative, however it was rounded
            scaled -= (scaled < 0) * self._if_negative
        scaled += self._second_half
        scaled >>= self._shift
        output: NDArray[np.int8] = scaled.clip(lowest - zero, highest - zero, out=scaled).astype(
            np.int8
        )
        return (output + np.int8(zero)).reshape(convolution.output_shape)

    def windows(self, image: NDArray[np.int8]) -> NDArray[np.floating]:
        """A row for each output pixel, of the inputs under the kernel less their zero point."""
        convolution = self._convolution
        (height, width, depth), (above, left) = image.shape, convolution.padding
        rows, columns, _ = convolution.output_shape
        down, across = convolution.stride
        kernel = convolution.weights.shape[1:]
        padded = np.zeros((height + kernel[0], width + kernel[1], depth), self._weights.dtype)
        inside = padded[above : above + height, left : left + width]
        np.subtract(image, convolution.input_zero_point, out=inside, dtype=padded.dtype)
        windows = sliding_window_view(padded, kernel)[::down, ::across][:rows, :columns]
        return windows.reshape(rows * columns, -1)

"""The entropy coder for the stem's features: rANS, with an integer table for each context.

A feature's context is its channel, and the sum of the features to its left and above it.
Integers only, so that every processor decodes the same features.
"""

from bisect import bisect_right

import numpy as np
from numpy.typing import NDArray

from cxrelay.errors import RefusedError

PRECISION = 16
TOTAL = 1 << PRECISION  # the sum of each table
FLOOR = 1 << 24  # between symbols, the coder's state lies in [FLOOR, 256 * FLOOR)
STATE_BYTES = 4
REACH = 8  # sums further from zero than this share a table
PRIOR_COUNT = 20  # a context that is seen about this rarely leans on its channel's frequencies


def fit_tables(features: NDArray[np.int8]) -> NDArray[np.uint16]:
    """Frequencies by channel, context and symbol. Every symbol stays codable, however rare."""
    counts = np.zeros((features.shape[-1], 2 * REACH + 1, 256))
    np.add.at(counts, _places(features), 1)
    by_channel = counts.sum(axis=1, keepdims=True)
    counts += PRIOR_COUNT * by_channel / by_channel.sum(axis=2, keepdims=True)
    tables = 1 + np.floor(counts / counts.sum(axis=2, keepdims=True) * (TOTAL - 256))
    likeliest = np.arange(256) == tables.argmax(axis=2, keepdims=True)
    return np.asarray(tables + likeliest * (TOTAL - tables.sum(axis=2, keepdims=True)), np.uint16)


class Codec:
    def __init__(self, tables: NDArray[np.uint16], shape: tuple[int, int, int]) -> None:
        self._shape = shape
        self._sizes = tables.astype(np.int64)
        self._starts = np.cumsum(self._sizes, axis=2) - self._sizes
        # For each channel, its tables by the neighbours' sum. A negative sum counts from the end.
        contexts = _context(np.roll(np.arange(-256, 256), 256))
        self._tables = [
            [(starts[context], sizes[context]) for context in contexts.tolist()]
            for starts, sizes in zip(self._starts.tolist(), self._sizes.tolist(), strict=True)
        ]

    def encode(self, features: NDArray[np.int8]) -> bytes:
        at = _places(features)
        # Channel by channel, and backwards: rANS is a stack.
        starts, sizes = (
            table[at].transpose(2, 0, 1).ravel()[::-1].tolist()
            for table in (self._starts, self._sizes)
        )
        state, spilled = FLOOR, bytearray()
        for start, size in zip(starts, sizes, strict=True):
            while state >= size << PRECISION:
                spilled.append(state & 0xFF)
                state >>= 8
            state += state // size * (TOTAL - size) + start
        return state.to_bytes(STATE_BYTES) + spilled[::-1]

    def decode(self, coded: bytes) -> NDArray[np.int8]:
        height, width, channels = self._shape
        state = int.from_bytes(coded[:STATE_BYTES])
        rest = iter(coded[STATE_BYTES:])
        values: list[int] = []
        try:
            for tables in self._tables:
                row = [0] * width
                for _ in range(height):
                    left = 0
                    for column, above in enumerate(row):
                        starts, sizes = tables[left + above]
                        slot = state & (TOTAL - 1)
                        symbol = bisect_right(starts, slot) - 1
                        row[column] = left = symbol - 128
                        state = sizes[symbol] * (state >> PRECISION) + slot - starts[symbol]
                        while state < FLOOR:
                            state = state << 8 | next(rest)
                    values += row
        except StopIteration:
            raise RefusedError("The coded features are cut short.") from None
        if state != FLOOR or next(rest, None) is not None:
            raise RefusedError("The coded features are damaged.")
        return np.array(values, np.int8).reshape(channels, height, width).transpose(1, 2, 0).copy()


def _places(features: NDArray[np.int8]) -> tuple[NDArray[np.int64], ...]:
    """Each feature's channel, context and symbol."""
    values = features.astype(np.int64)
    sums = np.zeros_like(values)
    sums[..., 1:, :, :] += values[..., :-1, :, :]
    sums[..., 1:, :] += values[..., :-1, :]
    return np.arange(values.shape[-1]), _context(sums), values + 128


def _context(sums: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.clip(sums, -REACH, REACH) + REACH

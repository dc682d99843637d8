"""The entropy coder for the stem's features: rANS with an integer table for each channel.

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


def fit_tables(features: NDArray[np.int8]) -> NDArray[np.uint16]:
    """Frequencies by channel and symbol. Every symbol stays codable, however rare."""
    channels = _symbols(features).reshape(-1, features.shape[-1]).T
    counts = np.stack([np.bincount(channel, minlength=256) for channel in channels])
    tables = 1 + counts * (TOTAL - 256) // channels.shape[1]
    tables[np.arange(len(tables)), tables.argmax(axis=1)] += TOTAL - tables.sum(axis=1)
    return np.asarray(tables, np.uint16)


class Codec:
    def __init__(self, tables: NDArray[np.uint16], shape: tuple[int, int, int]) -> None:
        self._shape = shape
        self._sizes = tables.astype(np.int64)
        self._starts = np.cumsum(self._sizes, axis=1) - self._sizes
        self._tables = list(zip(self._starts.tolist(), self._sizes.tolist(), strict=True))

    def encode(self, features: NDArray[np.int8]) -> bytes:
        at = np.arange(self._shape[-1]), _symbols(features)
        # rANS is a stack: what is pushed last is decoded first.
        starts, sizes = (table[at].ravel()[::-1].tolist() for table in (self._starts, self._sizes))
        state, spilled = FLOOR, bytearray()
        for start, size in zip(starts, sizes, strict=True):
            while state >= size << PRECISION:
                spilled.append(state & 0xFF)
                state >>= 8
            state += state // size * (TOTAL - size) + start
        return state.to_bytes(STATE_BYTES) + spilled[::-1]

    def decode(self, coded: bytes) -> NDArray[np.int8]:
        height, width, _ = self._shape
        state, rest = int.from_bytes(coded[:STATE_BYTES]), iter(coded[STATE_BYTES:])
        symbols = bytearray()
        try:
            for starts, sizes in self._tables * (height * width):
                slot = state & (TOTAL - 1)
                symbol = bisect_right(starts, slot) - 1
                symbols.append(symbol)
                state = sizes[symbol] * (state >> PRECISION) + slot - starts[symbol]
                while state < FLOOR:
                    state = state << 8 | next(rest)
        except StopIteration:
            raise RefusedError("The coded features are cut short.") from None
        if state != FLOOR or next(rest, None) is not None:
            raise RefusedError("The coded features are damaged.")
        return (np.frombuffer(symbols, np.uint8) ^ 0x80).view(np.int8).reshape(self._shape)


def _symbols(features: NDArray[np.int8]) -> NDArray[np.uint8]:
    return features.view(np.uint8) ^ np.uint8(0x80)

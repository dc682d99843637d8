"""Speaks the accelerator's protocol over any pipe that carries bytes to it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cxrelay_hdl.compiler import Program
from cxrelay_hdl.protocol import Counters, Header, Layer, Opcode, Scale, pack, unpack_counters

Pipe = Callable[[bytes, int], bytes]
"""Sends commands, and returns the given number of bytes of their answers."""


class Run(NamedTuple):
    features: NDArray[np.int8]
    counters: list[Counters]  # by layer


class Driver:
    """Loads a program once, then runs it on any number of images, one at a time."""

    def __init__(self, program: Program, pipe: Pipe) -> None:
        self._program, self._pipe = program, pipe
        self._word_bytes = program.geometry.channels
        units = program.geometry.requantisers
        weights = [
            self._write_words(Opcode.WRITE_WEIGHTS, lane, 0, rows.tobytes())
            for lane, rows in enumerate(program.weights)
        ]
        scales = [
            _with_records(Opcode.WRITE_SCALES, unit, program.scales[unit::units])
            for unit in range(units)
        ]
        pipe(b"".join(weights + scales), 0)

    def __call__(self, image: NDArray[np.int8]) -> NDArray[np.int8]:
        """The stem's output (h, w, c) for one int8 image (H, W, C)."""
        return self.measure(image).features

    def measure(self, image: NDArray[np.int8], *, skip_zeros: bool = True) -> Run:
        """The output with the design's own counters. Skipping changes only the counters."""
        source, target, word = self._program.input, self._program.output, self._word_bytes
        if image.dtype != np.int8 or image.shape != source.shape:
            raise ValueError(
                f"The stem takes int8 {source.shape}, not {image.dtype} {image.shape}."
            )
        layers = [layer._replace(skip_zeros=skip_zeros) for layer in self._program.layers]
        commands = (
            self._write_words(Opcode.WRITE_FEATURES, 0, source.word, image.tobytes())
            + _with_records(Opcode.RUN_LAYER, 0, layers)
            + pack(Header(Opcode.READ_FEATURES, 0, target.word, target.size // word))
        )
        reports = len(layers) * word
        answer = self._pipe(commands, reports + target.size)

        height, width, channels = target.shape
        pixels = np.frombuffer(answer, np.int8, offset=reports).reshape(height, width, -1)
        counters = [unpack_counters(answer[at : at + word]) for at in range(0, reports, word)]
        return Run(pixels[..., :channels].copy(), counters)

    def _write_words(self, opcode: Opcode, unit: int, address: int, data: bytes) -> bytes:
        words = -(-len(data) // self._word_bytes)
        return pack(Header(opcode, unit, address, words)) + data.ljust(
            words * self._word_bytes, b"\0"
        )


def _with_records(opcode: Opcode, unit: int, records: list[Scale] | list[Layer]) -> bytes:
    return pack(Header(opcode, unit, 0, len(records))) + b"".join(map(pack, records))

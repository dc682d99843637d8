"""Sends a program's commands to the accelerator, through any function that carries bytes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cxrelay_hdl.compiler.program import Program
from cxrelay_hdl.protocol import Counters, Header, Layer, Opcode, Scale, pack, unpack

type Transport = Callable[[bytes, int], bytes]
"""Sends commands, and returns the given number of bytes of their answers."""

type Command = tuple[Header, bytes]


class Measurement(NamedTuple):
    features: NDArray[np.int8]
    counters: list[Counters]  # by layer


class Driver:
    """Loads a program once, then runs it on any number of images, one at a time."""

    def __init__(self, program: Program, transport: Transport) -> None:
        self.program, self._transport = program, transport
        transport(as_bytes(load_commands(program)), 0)

    def __call__(self, image: NDArray[np.int8]) -> NDArray[np.int8]:
        """The stem's output (h, w, c) for one int8 image (H, W, C)."""
        return self.measure(image).features

    def measure(self, image: NDArray[np.int8], *, skip_zeros: bool = True) -> Measurement:
        """The output with the design's own counters. Skipping changes only the counters."""
        program = self.program
        source = program.input
        target = program.output
        word = program.geometry.channels
        if image.dtype != np.int8 or image.shape != source.shape:
            raise ValueError(
                f"The stem takes int8 {source.shape}, not {image.dtype} {image.shape}."
            )
        commands = as_bytes(run_commands(program, image, skip_zeros=skip_zeros))
        answer = self._transport(commands, program.answer_bytes)
        reports = len(program.layers) * word

        height, width, channels = target.shape
        pixels = np.frombuffer(answer, np.int8, offset=reports).reshape(height, width, -1)
        counters = [unpack(Counters, answer[at:]) for at in range(0, reports, word)]
        return Measurement(pixels[..., :channels].copy(), counters)


def load_commands(program: Program) -> list[Command]:
    """The commands that store a program's weights and scales. They are sent once."""
    word, units = program.geometry.channels, program.geometry.requantisers
    weights = [
        _with_words(Opcode.WRITE_WEIGHTS, lane, 0, rows.tobytes(), word)
        for lane, rows in enumerate(program.weights)
    ]
    scales = [
        _with_records(Opcode.WRITE_SCALES, unit, program.scales[unit::units])
        for unit in range(units)
    ]
    return weights + scales


def run_commands(
    program: Program, image: NDArray[np.int8], *, skip_zeros: bool = True
) -> list[Command]:
    """The commands that write one image, run each layer, and read the output."""
    source = program.input
    target = program.output
    word = program.geometry.channels
    layers = [layer._replace(skip_zeros=skip_zeros) for layer in program.layers]
    return [
        _with_words(Opcode.WRITE_FEATURES, 0, source.word, image.tobytes(), word),
        _with_records(Opcode.RUN_LAYER, 0, layers),
        (Header(Opcode.READ_FEATURES, 0, target.word, target.size // word), b""),
    ]


def as_bytes(commands: list[Command]) -> bytes:
    return b"".join(pack(header) + records for header, records in commands)


def _with_words(opcode: Opcode, unit: int, address: int, data: bytes, word: int) -> Command:
    words = -(-len(data) // word)
    return Header(opcode, unit, address, words), data.ljust(words * word, b"\0")


def _with_records(opcode: Opcode, unit: int, records: list[Scale] | list[Layer]) -> Command:
    return Header(opcode, unit, 0, len(records)), b"".join(map(pack, records))

"""The board's built-in self-test: its commands, and the signature that a working array gives.

The test is one 1x1 convolution that uses every multiplier and requantiser. A linear-feedback shift
register (LFSR) generates its weights and input, so they take no memory on the chip.
"""

import math
import zlib
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cxrelay_hdl.compiler.program import compile_layers
from cxrelay_hdl.compiler.scales import fixed_point
from cxrelay_hdl.compiler.stem import Convolution
from cxrelay_hdl.cpu import CpuLayer
from cxrelay_hdl.geometry import Geometry
from cxrelay_hdl.link import driver
from cxrelay_hdl.protocol import Opcode, Scale, pack

FETCHES = 4  # in a window, so that each multiplier meets eight weights
MAX_INPUT_BYTES = 1 << 15


class SelfTest(NamedTuple):
    script: tuple[int, ...]  # a byte to send; or `n << 8`, to send n + 1 bytes from the LFSR
    signature: int


@cache
def self_test(size: Geometry) -> SelfTest:
    layer = _layer(size)
    # With each weight's own index for its value, the program shows where each one is stored.
    program = compile_layers([layer], size)
    noise = lfsr_bytes(layer.weights.size + program.input.size)
    weights = np.empty(layer.weights.shape, np.int8)
    image = noise[layer.weights.size :]
    weights.flat[program.weights.ravel()] = noise[: weights.size]
    image = image.reshape(layer.input_shape)

    script: list[int] = []
    layer = replace(layer, weights=weights)
    program = compile_layers([layer], size)
    for header, records in driver.load_commands(program) + driver.run_commands(program, image):
        is_noise = header.opcode in (Opcode.WRITE_WEIGHTS, Opcode.WRITE_FEATURES)
        script += [*pack(header), *([len(records) - 1 << 8] if is_noise else records)]
    return SelfTest(tuple(script), zlib.crc32(CpuLayer(layer)(image).tobytes()) ^ 0xFFFFFFFF)


def lfsr_bytes(count: int) -> NDArray[np.int8]:
    """What `rtl.board.lfsr` gives when it is fed zeros."""
    noise, checksum = bytearray(), 0
    for _ in range(count):
        noise.append(~checksum & 0xFF)
        checksum = zlib.crc32(b"\0", checksum)
    return np.frombuffer(noise, np.int8)


def _layer(size: Geometry) -> Convolution:
    depth, channels = FETCHES * size.fetch_bytes, size.channels
    pixels = min(size.feature_bytes // 8, MAX_INPUT_BYTES) // depth
    spread = 74**2 * math.sqrt(depth)  # of the sums; 74 is that of a random byte
    return Convolution(
        number=1,
        input_shape=(pixels, 1, depth),
        output_shape=(pixels, 1, channels),
        weights=np.arange(channels * depth).reshape(channels, 1, 1, depth),  # type: ignore[arg-type]
        scales=[Scale(1001 * n, *fixed_point((60 + n) / spread)) for n in range(channels)],
        stride=(1, 1),
        padding=(0, 0),
        input_zero_point=1,
        output_zero_point=-1,
        limits=(-128, 127),
    )

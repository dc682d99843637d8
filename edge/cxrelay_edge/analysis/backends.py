"""Where the stem runs. Every backend gives the bytes of LiteRT's reference kernels."""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext

import numpy as np
from numpy.typing import NDArray

from cxrelay_hdl.cpu import CpuStem

Stem = Callable[[NDArray[np.int8]], NDArray[np.int8]]


def open_stem(
    backend: str, tflite: bytes, serial_port: str | None = None
) -> AbstractContextManager[Stem]:
    if backend == "cpu":
        return nullcontext(CpuStem(tflite))
    # These two are slow to import.
    if backend == "fpga":
        from cxrelay_hdl.fpga import Board

        return closing(Board(tflite, serial_port))
    from cxrelay_hdl.cosim import open_cosim

    return open_cosim(tflite)

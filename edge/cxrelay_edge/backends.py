"""Where the stem runs. Every backend gives the bytes of LiteRT's reference kernels."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import numpy as np
from numpy.typing import NDArray

from cxrelay_edge.cpu_stem import CpuStem

Stem = Callable[[NDArray[np.int8]], NDArray[np.int8]]


def open_stem(backend: str, tflite: bytes) -> AbstractContextManager[Stem]:
    if backend == "cpu":
        return nullcontext(CpuStem(tflite))
    from cxrelay_hdl.cosim import open_cosim  # slow to import

    return open_cosim(tflite)

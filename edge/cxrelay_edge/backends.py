"""Where the stem runs. Every backend gives the bytes of LiteRT's reference kernels."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import numpy as np
from numpy.typing import NDArray

from cxrelay.litert import Model

Stem = Callable[[NDArray[np.int8]], NDArray[np.int8]]


def open_stem(backend: str, tflite: bytes) -> AbstractContextManager[Stem]:
    if backend == "cpu":
        return nullcontext(Model(tflite, exact=True))
    from cxrelay_hdl.cosim import open_cosim  # `cpu` starts faster without it

    return open_cosim(tflite)

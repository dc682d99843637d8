"""A `.tflite` model as a function from one array to another."""

from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

from cxrelay.runtime.native_logs import without_native_logs


class Model:
    """One input and one output, without the batch axis. Use it from one thread at a time.

    `exact` picks the reference kernels, whose bytes the accelerator reproduces. The faster
    default kernels round some int8 outputs the other way.
    """

    def __init__(self, tflite: bytes, *, exact: bool = False) -> None:
        kernels = OpResolverType.BUILTIN_REF if exact else OpResolverType.AUTO
        with without_native_logs():
            self._interpreter = Interpreter(
                model_content=tflite, experimental_op_resolver_type=kernels, num_threads=1
            )
            self._interpreter.allocate_tensors()
        (self._input,) = self._interpreter.get_input_details()
        self.input_shape: tuple[int, ...] = tuple(self._input["shape"][1:].tolist())
        (self._output,) = self._interpreter.get_output_details()

    def __call__(self, value: NDArray[Any]) -> NDArray[Any]:
        batch = np.asarray(value, self._input["dtype"]).reshape(self._input["shape"])
        self._interpreter.set_tensor(self._input["index"], batch)
        self._interpreter.invoke()
        return np.asarray(self._interpreter.get_tensor(self._output["index"])[0])

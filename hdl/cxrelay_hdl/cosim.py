"""The `cosim` backend: runs a stem on the simulated Verilog, inside this process."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

from cxrelay.errors import CxrelayError
from cxrelay_hdl.compiler.program import compile_stem
from cxrelay_hdl.flow.simulator_cache import load_simulator
from cxrelay_hdl.geometry import Geometry
from cxrelay_hdl.link.driver import Driver

DEFAULT_GEOMETRY = Geometry()


class AcceleratorHangError(CxrelayError):
    """The design stopped taking commands, or did not answer one."""


@contextmanager
def open_cosim(stem_tflite: bytes, geometry: Geometry = DEFAULT_GEOMETRY) -> Iterator[Driver]:
    """Yields a function from an int8 image (H, W, C) to the stem's int8 output (h, w, c)."""
    program = compile_stem(stem_tflite, geometry)
    with closing(SimulatedCore(geometry, program.cycle_limit)) as core:
        yield Driver(program, core.exchange)


class SimulatedCore:
    """A core, fresh from reset. Its clock runs only during `exchange`, with the GIL released."""

    def __init__(self, geometry: Geometry, timeout_cycles: int) -> None:
        """`timeout_cycles` is how many cycles may pass with no byte moving."""
        self._library = library = load_simulator(geometry)
        core, buffer = ctypes.c_void_p, (ctypes.c_char_p, ctypes.c_size_t)
        library.core_exchange.argtypes = [core, *buffer, *buffer, ctypes.c_uint64]
        library.core_exchange.restype = ctypes.c_bool
        self._timeout_cycles = timeout_cycles
        self._lock = threading.RLock()
        self._core: int | None = library.model_open()

    def exchange(self, request: bytes, reply_size: int) -> bytes:
        """A `driver.Transport`. After a hang the core is closed, since its state is unknown."""
        reply = ctypes.create_string_buffer(reply_size)
        with self._lock:
            if self._core is None:
                raise CxrelayError("The simulated accelerator is closed.")
            if not self._library.core_exchange(
                self._core, request, len(request), reply, reply_size, self._timeout_cycles
            ):
                self.close()
                raise AcceleratorHangError(
                    "The simulated accelerator hung: "
                    f"no byte moved in {self._timeout_cycles:,} cycles."
                )
        return reply.raw

    def close(self) -> None:
        with self._lock:
            self._library.model_close(self._core)
            self._core = None

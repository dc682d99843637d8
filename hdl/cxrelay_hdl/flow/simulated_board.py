"""The board's Verilog, UART included, behind a pseudo-terminal that stands in for its USB port."""

import ctypes
import os
import select
import threading
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from cxrelay_hdl.flow.simulator_cache import load_simulator
from cxrelay_hdl.geometry import Geometry

FASTEST_BIT_CYCLES = 4  # the line takes most of a simulation's cycles
IDLE_CYCLES = 512


class SimulatedBoard:
    """A board in simulation. Its clock runs only from the first byte sent until it is idle."""

    def __init__(self, size: Geometry, bit_cycles: int = FASTEST_BIT_CYCLES) -> None:
        self._bit_cycles = bit_cycles
        self._library = library = load_simulator(size, bit_cycles)
        library.board_run.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t]
        library.board_run.restype = ctypes.c_bool
        self._board = library.model_open()
        self(b"")  # the self-test

    def __call__(self, sent: bytes) -> bytes:
        """Sends bytes to the board, and returns those that it sends back."""
        data = np.unpackbits(np.frombuffer(sent, np.uint8)[:, None], axis=1, bitorder="little")
        symbols = np.pad(data, ((0, 0), (1, 1)), constant_values=((0, 0), (0, 1)))
        trace = bytearray(self._run(symbols.repeat(self._bit_cycles).tobytes())[0])
        busy = True
        while busy:
            levels, busy = self._run(b"\1" * IDLE_CYCLES)
            trace += levels
            busy = busy or 0 in levels
        return self._decode(trace)

    def close(self) -> None:
        self._library.model_close(self._board)
        self._board = None

    def _run(self, rx: bytes) -> tuple[bytes, bool]:
        levels = ctypes.create_string_buffer(rx, len(rx))
        busy = self._library.board_run(self._board, levels, len(rx))
        return levels.raw, busy

    def _decode(self, trace: bytearray) -> bytes:
        received, at, cycles = bytearray(), 0, self._bit_cycles
        while (start := trace.find(0, at)) >= 0:
            at = start + cycles // 2 + 9 * cycles  # the middle of the stop bit
            bits = trace[at - 8 * cycles : at : cycles]
            received.append(sum(level << place for place, level in enumerate(bits)))
        return bytes(received)


@contextmanager
def pseudo_terminal(respond: Callable[[bytes], bytes]) -> Iterator[str]:
    """Yields the name of a serial port on which `respond` answers."""
    master, slave = os.openpty()
    tty.setraw(slave)
    os.set_blocking(master, False)
    stop = threading.Event()

    def serve() -> None:
        unsent = b""
        while not stop.is_set():
            readable, writable, _ = select.select([master], [master] if unsent else [], [], 0.05)
            if writable:
                unsent = unsent[os.write(master, unsent) :]
            elif readable:
                unsent += respond(os.read(master, 4096))

    server = threading.Thread(target=serve, daemon=True)
    server.start()
    try:
        yield os.ttyname(slave)
    finally:
        stop.set()
        server.join()
        os.close(master)
        os.close(slave)

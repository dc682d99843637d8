"""Runs blocks, and the whole core, under MyHDL's own simulator."""

from myhdl import ResetSignal, Simulation, StopSimulation, delay

from cxrelay_hdl.geometry import Geometry
from cxrelay_hdl.rtl.primitives.wiring import bit

SMALL = Geometry(
    lanes=2, channels=8, requantisers=3, feature_bytes=8192, weight_rows=4096, scale_rows=64
)


def clock_and_reset():
    return bit(), ResetSignal(False, active=True, isasync=False)


def simulate(design, clk, script):
    """Runs the generator `script`, with a clock edge at each of its `yield`s.

    Between two of them it sees the settled outputs of the last edge, and sets the next inputs.
    """

    def drive():
        yield delay(1)
        for _ in script:
            yield delay(1)
            clk.next = True
            yield delay(1)
            clk.next = False
        raise StopSimulation

    Simulation(design, drive()).run(quiet=1)


def put(bundle, **values):
    for name, value in values.items():
        getattr(bundle, name).next = int(value)


def get(bundle, *names):
    return tuple(int(getattr(bundle, name)) for name in names)


def idle(cycles):
    yield from range(cycles)


def start_layer(start, layer, **fields):
    """Sets a layer's fields, lets them settle, and pulses `start`."""
    put(layer, **fields)
    yield from idle(3)
    start.next = True
    yield
    start.next = False


def as_number(values):
    """Bytes as one word, the first in its least significant bits."""
    return int.from_bytes(bytes(int(value) % 256 for value in values), "little")

"""Runs blocks, and the whole core, under MyHDL's own simulator."""

from myhdl import ResetSignal, Simulation, StopSimulation, delay

from cxrelay_hdl.geometry import Geometry
from cxrelay_hdl.rtl.wiring import bit

SMALL = Geometry(
    lanes=2, channels=8, requantisers=3, feature_bytes=8192, weight_rows=1024, scale_rows=64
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

"""The simulated board, on a cable that tests can spoil and pull out."""

from contextlib import ExitStack
from dataclasses import replace

from cxrelay_hdl.flow.simulated_board import SimulatedBoard, pseudo_terminal
from cxrelay_hdl.geometry import Geometry
from tests.hdl.testbench import SMALL
from tests.processes import FULL_SIZE

NARROW = replace(SMALL, feature_bytes=1 << 18, weight_rows=8192, scale_rows=1024)
"""Has about as much of each memory as the ULX3S's array, and simulates six times as fast."""
SIZE = Geometry() if FULL_SIZE else NARROW


class Cable:
    """`to_board` and `from_board` are what the line does to the bytes."""

    def __init__(self, folder):
        self.port, self.sent, self._plug = folder / "port", 0, ExitStack()
        self.to_board = self.from_board = bytes
        self.board = SimulatedBoard(SIZE)
        self.plug_in()

    def plug_in(self):
        self.port.symlink_to(self._plug.enter_context(pseudo_terminal(self._carry)))

    def pull_out(self):
        self.port.unlink(missing_ok=True)
        self._plug.close()

    def cut_the_power(self):
        self.board = SimulatedBoard(SIZE)

    def _carry(self, sent):
        self.sent += len(sent)
        return self.from_board(self.board(self.to_board(sent)))

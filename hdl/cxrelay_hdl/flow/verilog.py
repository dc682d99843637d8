"""Converts the MyHDL design to Verilog."""

import re
import tempfile
import warnings
from pathlib import Path

from myhdl import ToVerilogWarning, toVerilog

from cxrelay_hdl.geometry import Geometry
from cxrelay_hdl.rtl.board.top import board, board_ports
from cxrelay_hdl.rtl.core import core, core_ports
from cxrelay_hdl.rtl.introspection import restart_block_numbers

HEADER = """\
// The cxrelay accelerator, converted from MyHDL.
// {size}
// MyHDL widens and narrows by assignment, which Verilator would remark on at every line.
// verilator lint_off WIDTH
"""
SENSITIVITY = re.compile(r"(?<=always @\().*?(?=\))")
RESET_BRANCH = re.compile(r"(?<=reset == 1\) begin\n)(?: +\w+ <= .*;\n)+")


def to_verilog(size: Geometry, bit_cycles: int | None = None) -> str:
    """The module `cxrelay_core`; or `cxrelay_board`, given the clock cycles in a serial bit."""
    restart_block_numbers()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        # Not every loop has a use for all of its outputs.
        warnings.filterwarnings("ignore", "Signal is driven but not read", ToVerilogWarning)
        # A block's own `convert` would elaborate the design a second time.
        toVerilog.name = module = "cxrelay_board" if bit_cycles else "cxrelay_core"
        toVerilog.directory = folder
        toVerilog.header = HEADER.format(size=size)
        toVerilog.no_testbench = toVerilog.no_myhdl_header = True
        if bit_cycles:
            toVerilog(board(**board_ports(), size=size, bit_cycles=bit_cycles))
        else:
            toVerilog(core(**core_ports(), size=size))
        text = Path(folder, f"{module}.v").read_text()
    # MyHDL writes both in the order of a set, which differs from run to run.
    text = SENSITIVITY.sub(lambda signals: ", ".join(sorted(signals[0].split(", "))), text)
    return RESET_BRANCH.sub(lambda branch: "".join(sorted(branch[0].splitlines(True))), text)

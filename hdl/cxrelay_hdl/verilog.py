"""Converts the MyHDL design to Verilog."""

import re
import tempfile
import warnings
from pathlib import Path

from myhdl import ToVerilogWarning, toVerilog

from cxrelay_hdl.geometry import Geometry
from cxrelay_hdl.rtl.core import core, core_ports

MODULE = "cxrelay_core"
SENSITIVITY = re.compile(r"(?<=always @\().*?(?=\))")
RESET_BRANCH = re.compile(r"(?<=if \(reset == 1\) begin\n)(?: +\w+ <= .*;\n)+")


def to_verilog(size: Geometry) -> str:
    """The whole core as one module. MyHDL numbers blocks as it makes them, so the text is
    reproducible only from a process that has made none before."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        # Not every loop has a use for all of its outputs.
        warnings.filterwarnings("ignore", "Signal is driven but not read", ToVerilogWarning)
        # A block's own `convert` would elaborate the design a second time.
        toVerilog.name, toVerilog.directory = MODULE, folder
        toVerilog.no_testbench = toVerilog.no_myhdl_header = True
        toVerilog.header = f"// The cxrelay accelerator, converted from MyHDL.\n// {size}\n"
        toVerilog(core(**core_ports(), size=size))
        text = Path(folder, f"{MODULE}.v").read_text()
    # MyHDL writes both in the order of a set, which differs from run to run.
    text = SENSITIVITY.sub(lambda signals: ", ".join(sorted(signals[0].split(", "))), text)
    return RESET_BRANCH.sub(lambda branch: "".join(sorted(branch[0].splitlines(True))), text)

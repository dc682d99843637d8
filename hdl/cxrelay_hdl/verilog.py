"""Converts the MyHDL design to Verilog."""

import tempfile
import warnings
from pathlib import Path

from myhdl import ToVerilogWarning

from cxrelay_hdl.geometry import Geometry
from cxrelay_hdl.rtl.core import core, core_ports

MODULE = "cxrelay_core"


def to_verilog(size: Geometry) -> str:
    """The whole core as one module. The same design always gives the same text."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        # Not every loop has a use for all of its outputs.
        warnings.filterwarnings("ignore", "Signal is driven but not read", ToVerilogWarning)
        core(**core_ports(), size=size).convert(
            hdl="Verilog",
            name=MODULE,
            path=folder,
            testbench=False,
            no_myhdl_header=True,
            header=f"// The cxrelay accelerator, converted from MyHDL.\n// {size}\n",
        )
        return Path(folder, f"{MODULE}.v").read_text()

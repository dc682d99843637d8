import os
import subprocess
import sys

from cxrelay_hdl.flow.verilog import to_verilog
from tests.hdl.testbench import SMALL


def test_the_same_design_gives_the_same_text_in_every_process():
    script = f"from cxrelay_hdl.flow.verilog import *; print(to_verilog({SMALL}))"
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert b"endmodule" in first
    assert first == second


def test_the_text_does_not_depend_on_what_the_process_made_before():
    assert to_verilog(SMALL, bit_cycles=4) == to_verilog(SMALL, bit_cycles=4)

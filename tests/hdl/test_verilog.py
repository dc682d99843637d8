import os
import subprocess
import sys

from tests.hdl.bench import SMALL


def test_the_same_design_gives_the_same_text_in_every_process():
    script = f"from cxrelay_hdl.verilog import *; print(to_verilog({SMALL}))"
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert b"endmodule" in first
    assert first == second

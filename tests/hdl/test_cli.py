import re
import subprocess
import sys


def test_hdl_verilog_writes_one_module_with_stream_ports(tmp_path):
    command = [sys.executable, "-c", "from cxrelay.cli import main; main()", "hdl", "verilog"]
    subprocess.run([*command, "--out", "new folder/core.v"], cwd=tmp_path, check=True)
    text = (tmp_path / "new folder" / "core.v").read_text()
    assert re.findall(r"^module (\w+)", text, re.MULTILINE) == ["cxrelay_core"]
    assert "input [7:0] s_axis_tdata;" in text
    assert "output [7:0] m_axis_tdata;" in text

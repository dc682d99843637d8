import re

from click.testing import CliRunner

from cxrelay.cli import main


def test_hdl_verilog_writes_one_module_with_stream_ports(tmp_path):
    out = tmp_path / "new folder" / "core.v"
    result = CliRunner().invoke(main, ["hdl", "verilog", "--out", str(out)])
    assert result.exit_code == 0, result.output
    text = out.read_text()
    assert re.findall(r"^module (\w+)", text, re.MULTILINE) == ["cxrelay_core"]
    assert "input [7:0] s_axis_tdata;" in text
    assert "output [7:0] m_axis_tdata;" in text

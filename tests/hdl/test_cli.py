import json
import re
import subprocess

import pytest

from cxrelay_hdl.flow import bitstream
from cxrelay_hdl.flow.bitstream import BIT_CYCLES, BOARDS, RECORD, Routing, last_routing
from cxrelay_hdl.flow.verilog import to_verilog
from tests.hdl.testbench import SMALL
from tests.processes import cxrelay, program


def lint(file):
    done = subprocess.run([program("verilator"), "--lint-only", file], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_hdl_verilog_writes_one_module_with_stream_ports_that_passes_lint(tmp_path):
    cxrelay("hdl", "verilog", "--out", "new folder/core.v", cwd=tmp_path)
    text = (file := tmp_path / "new folder" / "core.v").read_text()
    assert re.findall(r"^module (\w+)", text, re.MULTILINE) == ["cxrelay_core"]
    assert "input [7:0] s_axis_tdata;" in text
    assert "output [7:0] m_axis_tdata;" in text
    lint(file)


def test_the_board_passes_lint(tmp_path):
    (file := tmp_path / "board.v").write_text(to_verilog(SMALL, BIT_CYCLES))
    lint(file)


def test_the_shipped_stem_beats_the_papers_figures_on_the_routed_board(tmp_path):
    done = cxrelay("hdl", "report", "--json", "--plot", tmp_path / "cycles.svg")
    figures = json.loads(done.stdout)
    ideal = figures["macs"] / figures["multipliers"]
    assert ideal / figures["cycles_without_skipping"] >= 0.93
    assert figures["first_layer_utilisation"] >= 0.90
    assert figures["cycles"] == sum(layer["cycles"] for layer in figures["layers"]) <= ideal / 2
    assert figures["toggles_saved"]["registers"] >= 0.40
    assert figures["fmax_mhz"], "the Verilog has changed: see docs/guides/fpga.md#after-a-change"
    assert figures["fmax_mhz"] >= figures["clock_mhz"]
    assert figures["effective_gops"] == pytest.approx(
        2 * figures["macs"] * figures["clock_mhz"] / figures["cycles"] / 1000
    )
    assert figures["effective_gops"] >= 70.3
    assert "skipping on" in (tmp_path / "cycles.svg").read_text()


def test_a_clock_is_given_only_for_the_verilog_that_was_routed(tmp_path, monkeypatch):
    monkeypatch.setenv("CXRELAY_CACHE", str(tmp_path))
    assert last_routing("module other;") is None
    record = Routing.model_validate_json((BOARDS / RECORD).read_bytes())
    record.verilog_sha256, record.fmax_mhz = bitstream._sha256("module other;"), 50
    (tmp_path / RECORD).write_text(record.model_dump_json())
    assert last_routing("module other;").fmax_mhz == 50
    assert last_routing("module other; ") is None

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.bytes import FALLBACK, compare

SICK = [1, 1, 0, 0] * 10


def rival(*settings):
    rows = [FALLBACK | {"bytes": 6000, "scores": [0] * 40}]
    rows += [FALLBACK | {"side": 64, "bytes": size, "scores": scores} for size, scores in settings]
    return {"sick": SICK, "sources": ["one"] * 40, "settings": rows}


def test_the_rival_counts_at_the_fewest_bytes_that_come_near_us():
    ours, worse = {"bytes": 500, "scores": SICK}, [0, *SICK[1:]]
    assert compare(ours, rival((3000, SICK), (1500, SICK), (700, worse)))["ratio"] == 3
    assert compare(ours, rival((700, worse)))["ratio"] == 12


def test_the_stored_scores_are_the_shipped_bundles(data, tmp_path):
    def run(*options):
        command = [sys.executable, "-m", "benchmarks.bytes", "--json", *options]
        environment = os.environ | {"CXRELAY_DATA": ""}
        return json.loads(
            subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment)
        )

    stored, measured = run("--plot", tmp_path / "bytes.svg"), run("--data", data)
    assert (stored["ours_from"], measured["ours_from"]) == ("stored scores", "this run")
    assert stored["auc"] == pytest.approx(measured["auc"], abs=0.003)
    assert "AVIF" in (tmp_path / "bytes.svg").read_text()

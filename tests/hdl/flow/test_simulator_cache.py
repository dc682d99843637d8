"""The cache, around a scripted compiler: these tests are about processes and files."""

import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import pytest
from filelock import FileLock

from cxrelay.errors import CxrelayError
from cxrelay_hdl.flow import simulator_cache
from cxrelay_hdl.flow.simulator_cache import compiled_simulator
from cxrelay_hdl.geometry import Geometry

TINY = Geometry(lanes=2, channels=8, requantisers=1, feature_bytes=64, weight_rows=2, scale_rows=8)
BUILD = f"""
from cxrelay_hdl.flow.simulator_cache import Geometry, compiled_simulator
print(compiled_simulator({TINY}).read_text())
"""

# It holds a lock for as long as it lives, and obeys marker files in the test's folder.
COMPILER = """
import pathlib, sys, time, filelock
home = pathlib.Path(sys.argv[0]).parent
with filelock.FileLock(home / "alive"):
    pathlib.Path(sys.argv[-1]).write_text("half")
    with (home / "runs").open("a") as runs:
        runs.write("x")
    if (home / "fail").exists():
        sys.exit("out of memory")
    time.sleep(300 * (home / "stall").exists())
    pathlib.Path(sys.argv[-1]).write_text("whole")
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "a folder"
    home.mkdir()
    (home / "compiler.py").write_text(COMPILER)
    (home / "c++").write_text(f'#!/bin/sh\n"{sys.executable}" "{home}/compiler.py" "$@"\n')
    (home / "c++").chmod(0o755)
    monkeypatch.setenv("PATH", str(home), prepend=os.pathsep)
    monkeypatch.setenv("CXRELAY_CACHE", str(home / "my cache"))
    return home


def start_build():
    return subprocess.Popen([sys.executable, "-c", BUILD], stdout=subprocess.PIPE, text=True)


def test_two_processes_at_once_compile_once(home):
    assert [build.communicate()[0] for build in [start_build(), start_build()]] == ["whole\n"] * 2
    assert compiled_simulator(TINY).read_text() == "whole"
    assert (home / "runs").read_text() == "x"


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["SIGKILL", "SIGINT"])
def test_a_killed_build_leaves_no_process_and_no_half_library(home, how, caplog, capfd):
    (home / "stall").touch()
    with start_build() as build:
        while not (home / "runs").exists():
            assert build.poll() is None
            time.sleep(0.05)
        build.send_signal(how)
    with FileLock(home / "alive", timeout=60):
        (home / "stall").unlink()

    with caplog.at_level("INFO", "cxrelay_hdl"):
        library = compiled_simulator(TINY)
    assert library.read_text() == "whole"
    assert not list(library.parent.glob("build-*"))
    assert "Compiling the accelerator" in caplog.text
    assert capfd.readouterr().out == ""


def test_a_failed_compile_is_reported_and_not_kept(home):
    (home / "fail").touch()
    with pytest.raises(CxrelayError, match="out of memory"):
        compiled_simulator(TINY)
    assert not list(home.rglob("*.so"))


def test_any_change_of_design_size_or_tool_rebuilds(home, monkeypatch):
    package = shutil.copytree(simulator_cache.PACKAGE, home / "package")
    monkeypatch.setattr(simulator_cache, "PACKAGE", package)
    monkeypatch.setattr(simulator_cache, "_build", lambda *arguments: arguments[-1].touch())
    libraries = [compiled_simulator(TINY), compiled_simulator(replace(TINY, requantisers=2))]
    for path in [package / "rtl/datapath/pe.py", package / "flow/harness/model.h", home / "c++"]:
        path.write_text(path.read_text() + "\n")
        libraries.append(compiled_simulator(TINY))
    monkeypatch.setattr(simulator_cache, "version", lambda name: "99")
    libraries.append(compiled_simulator(TINY))
    assert len({*libraries, compiled_simulator(TINY, bit_cycles=4)}) == 7
    assert compiled_simulator(TINY) == libraries[-1]


def test_without_a_compiler_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(CxrelayError, match="pip install ziglang"):
        compiled_simulator(TINY)


def test_an_unreadable_cache_folder_is_not_taken_for_an_empty_one(home, caplog):
    (home / "my cache").symlink_to("my cache")  # a loop, since permissions do not stop root
    with (
        caplog.at_level("INFO"),
        pytest.raises(CxrelayError, match=r"symbolic links.*CXRELAY_CACHE"),
    ):
        compiled_simulator(TINY)
    assert "Compiling" not in caplog.text


def test_an_unusable_cache_folder_names_the_setting(home):
    (home / "my cache").write_text("a file")
    with pytest.raises(CxrelayError, match="CXRELAY_CACHE"):
        compiled_simulator(TINY)

import os
import tempfile
from pathlib import Path

from cxrelay.model.bundle import STEM
from cxrelay.runtime.litert import Model
from cxrelay.runtime.native_logs import STDERR, without_native_logs


def test_chatter_is_dropped_and_all_else_is_kept(capfd):
    fault = "a fault\n" * 20_000  # more than a pipe holds
    with without_native_logs():
        os.write(STDERR, f"INFO: Created a delegate.\n{fault}".encode())
    assert capfd.readouterr().err == fault


def test_a_model_loads_quietly_on_a_portable_python_with_no_disk_to_write_to(
    bundle, capfd, monkeypatch
):
    with monkeypatch.context() as machine:
        machine.delattr(os, "memfd_create", raising=False)
        machine.setattr(tempfile, "tempdir", os.devnull)
        Model(bundle.read(STEM))
        with without_native_logs():
            assert Path(f"/proc/self/fd/{STDERR}").readlink().name.startswith("memfd:")
    assert capfd.readouterr().err == ""

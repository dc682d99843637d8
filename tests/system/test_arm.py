"""The `edge` extra on aarch64, under Debian's qemu-user, beside this machine's own results."""

import shlex
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest

from cxrelay.imaging.reading import read_film
from cxrelay.imaging.samples import sample_film
from tests import processes
from tests.films import another_chest, chest, dataset, dicom, photographed, saved
from tests.processes import cxrelay, json_lines, program, results_in, wait_for

pytestmark = pytest.mark.slow

PROJECT = Path(__file__).parents[2]
# The core of a Raspberry Pi 4. qemu 7 shows the host's cpuinfo instead, on which LiteRT crashes.
CORE = """processor\t: {}
Features\t: fp asimd evtstrm crc32 cpuid
CPU implementer\t: 0x41
CPU architecture: 8
CPU part\t: 0xd08

"""
ENCODING = """
import platform, sys
from pathlib import Path
import numpy as np
from cxrelay.imaging.reading import read_film
from cxrelay.model.bundle import Bundle
from cxrelay_edge.analysis.encoder import open_encoder

assert platform.machine() == "aarch64"
with open_encoder(bundle := Bundle(), "cpu") as encoder:
    for name in sys.argv[1:]:
        np.save(f"{name}.frame", encoder.frame(read_film(Path(name))).pixels)
        features = encoder.stem(np.load(f"{name}.tensor.npy"))
        Path(f"{name}.coded").write_bytes(bundle.codec.encode(features))
"""


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    """A folder with the commands `python` and `cxrelay`. Debian 12 has no Python 3.14."""
    tools = qemu, mmdebstrap, micromamba = "qemu-aarch64", "mmdebstrap", "micromamba"
    for name in tools:
        program(name)
    folder = tmp_path_factory.mktemp("arm")
    root, python, site = folder / "root", folder / "conda", folder / "site"
    platforms = " ".join(f"--platform manylinux_2_{minor}_aarch64" for minor in range(17, 37))
    version = (PROJECT / ".python-version").read_text().strip()
    for line in (
        f"{mmdebstrap} --variant=extract --arch=arm64 --include=libstdc++6,zlib1g bookworm {root}",
        f"{micromamba} create -y -p {python} --platform linux-aarch64 -c conda-forge "
        f"python={version}",
        f"{sys.executable} -m pip install --target {site} {platforms} --only-binary :all: "
        "-c constraints.txt .[edge]",
    ):
        subprocess.run(shlex.split(line), cwd=PROJECT, check=True)
    cores = Path("/proc/cpuinfo").read_text().count("processor\t")
    (folder / "cpuinfo").write_text("".join(map(CORE.format, range(cores))))
    libraries = f"{root}/lib/aarch64-linux-gnu"
    # By the loader, and not with qemu's -L, under which `/` is no mount point.
    emulated = (
        f"mount --bind {folder}/cpuinfo /proc/cpuinfo && PYTHONPATH={site} exec {qemu} "
        f"-cpu cortex-a72 {libraries}/ld-linux-aarch64.so.1 "
        f"--library-path {libraries}:{root}/usr/lib/aarch64-linux-gnu {python}/bin/python"
    )
    for name, script in {"python": "", "cxrelay": site / "bin" / "cxrelay"}.items():
        inner = shlex.quote(f'{emulated} {script} "$@"')
        (folder / name).write_text(f'#!/bin/sh\nexec unshare -rm sh -c {inner} "" "$@"\n')
        (folder / name).chmod(0o755)
    return folder


def test_a_frame_gives_the_same_feature_bytes_and_a_film_all_but_the_same_frame(
    arm, encoder, tmp_path
):
    """The lung finder works in floating point, whose last bit differs between processors."""
    contents = [saved(another_chest(number)) for number in range(6)]
    contents += [sample_film().read_bytes(), saved(chest(), "JPEG"), photographed(chest(), 0)]
    expected = {}
    for number, content in enumerate(contents):
        (path := tmp_path / str(number)).write_bytes(content)
        frame = encoder.frame(read_film(path))
        np.save(f"{path}.tensor", frame.tensor)
        expected[path] = frame.pixels, encoder.bundle.codec.encode(encoder.stem(frame.tensor))
    subprocess.run([arm / "python", "-c", ENCODING, *expected], check=True, cwd=tmp_path)
    for path, (pixels, coded) in expected.items():
        assert Path(f"{path}.coded").read_bytes() == coded
        apart = np.abs(np.load(f"{path}.frame.npy").astype(int) - pixels)
        assert (apart.max() <= 1, apart.mean() < 0.002) == (True, True)


def test_an_arm_device_has_a_study_answered_and_its_backup_opens_here(
    arm, start_edge, start_worker, mosquitto, monkeypatch, tmp_path
):
    (film := tmp_path / "film.dcm").write_bytes(dicom(dataset(chest())))
    (here,) = json_lines("diagnose", "--backend", "cpu", "--json", film)
    start_worker().wait_until_healthy()
    (settings := tmp_path / "device.toml").write_text(
        f'backend = "cpu"\nstate = "device"\nbroker.port = {mosquitto.port}'
    )
    with monkeypatch.context() as patch:
        patch.setattr(processes, "CXRELAY", arm / "cxrelay")
        edge = start_edge(state="device")
        sending = program("storescu"), "127.0.0.1", str(edge.dicom_port), film
        subprocess.run(sending, check=True)
        (result,) = wait_for(lambda: results_in(tmp_path), 600).values()
        assert result["headline"] in httpx.get(edge.page, trust_env=False, timeout=60).text
        assert "It answers" in cxrelay("doctor", "--config", settings, cwd=tmp_path).stdout
        said = cxrelay("backup-device", tmp_path / "backup", "--new-key", "--config", settings)
    told = ("status", "headline", "flagged", "next_step")
    assert [result[key] for key in told] == [here[key] for key in told]
    assert result["abnormality"] == pytest.approx(here["abnormality"], abs=0.02)

    settings.write_text('state = "restored"')
    restoring = "restore-device", tmp_path / "backup", "--config", settings
    assert "Restored 1 case" in cxrelay(*restoring, input=said.stdout.split()[-1]).stdout

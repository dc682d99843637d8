"""The guides' own commands, under a real systemd: to install, to upgrade, and to go back."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from pydicom.uid import generate_uid

from tests.films import another_chest, dataset, dicom
from tests.formats.test_released_device import RELEASE
from tests.machines import booted, make_image
from tests.processes import results_in, wait_for

pytestmark = pytest.mark.slow

PROJECT = Path(__file__).parents[2]
OLD, NEW, HOME = "/srv/released", "/srv/today", "/var/lib/cxrelay"
CXRELAY = "runuser -u cxrelay -- /opt/cxrelay/bin/cxrelay"
CLOUD, DEVICE = "--config /etc/cxrelay/cloud.toml", f"--config {HOME}/device.toml"
ENROLLED = "hill-clinic-room-1"
VERDICT = """
from pathlib import Path
from cxrelay.settings.loading import load_settings
from cxrelay_cloud.store import cases, open_store
from cxrelay_cloud.store.clinical import reviews, worklist
with open_store(load_settings(Path("/etc/cxrelay/cloud.toml"))) as store:
    found = worklist.page(store, None, worklist.Filter(), 1, None)
    said = reviews.Judgement(revision=found[0].revision, findings=["tuberculosis"], note="Seen")
    reviews.judge(store, cases.details(store, found)[0], "Reader", said)
"""


def commands(guide, heading, project=PROJECT):
    """Each block of commands under that heading."""
    text = (project / "docs" / "guides" / f"{guide}.md").read_text()
    section = re.split(r"\n##+ ", text.partition(f"# {heading}\n")[2])[0]
    return re.findall(r"```sh\n(.*?)\n```", section, re.S) or pytest.fail(f"none in {heading}")


def follow(machine, heading):
    machine.run("\n".join(commands("upgrade", heading)), NEW)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    if os.geteuid():
        pytest.skip("only root can boot a container")
    make_image(root := tmp_path_factory.mktemp("image"))
    (collecting,) = commands("upgrade", "With no fast link")
    for folder, files, python in [
        (OLD, f"git archive {RELEASE}", "python3.11"),
        (NEW, "git ls-files -co --exclude-standard | tar -cT -", "python3.14"),
    ]:
        (place := root / folder.lstrip("/")).mkdir()
        subprocess.run(f"{files} | tar -xC {place}", shell=True, cwd=PROJECT, check=True)
        line = collecting.replace("python3.14", f"{root}/opt/{python}/bin/python")
        subprocess.run(line.replace("[edge]", "[edge,cloud]"), shell=True, cwd=place, check=True)
    return root


class Fleet:
    def __init__(self, cloud, device):
        self.cloud, self.device, self._films = cloud, device, 0

    def install(self, version, settings=""):
        """The release's guide gives a device's steps in words. They are today's."""
        self.cloud.run(commands("cloud", "With systemd", self.cloud.path(version))[0], version)
        self.cloud.run(f'{CXRELAY} enrol "Hill Clinic" "room 1" {CLOUD}', HOME)
        folder = shutil.move(self.cloud.path(f"{HOME}/{ENROLLED}"), self.device.path("/srv"))
        (file := Path(folder, "device.toml")).write_text(settings + file.read_text())
        steps = commands("clinic", "Start it with the computer")[0]
        self.device.run(steps.replace("3.14", "3") if version == OLD else steps, version)

    def results(self):
        return {each["case"]: each for each in results_in(self.device.path(HOME)).values()}

    def stored(self):
        lines = self.cloud.run(f"{CXRELAY} export {CLOUD}").splitlines()
        return sorted(json.loads(line)["case"] for line in lines)

    def answered_film(self):
        """Sent by DICOM. It gives the case's key."""
        self._films, before = self._films + 1, self.results().keys()
        tags = {"PatientName": "Obi^Ada", "StudyInstanceUID": generate_uid()}
        film = dicom(dataset(another_chest(self._films), **tags))
        self.device.path("/srv/film.dcm").write_bytes(film)
        python = "/opt/cxrelay/bin/python"
        sending = f"{python} -m pynetdicom storescu 127.0.0.1 11112 /srv/film.dcm -cx -v 2>&1"
        wait_for(lambda: "Success" in self.device.run(sending, check=False))
        (key,) = wait_for(lambda: self.results().keys() - before, 900)
        return key

    def judge_newest_case(self):
        self.cloud.run("runuser -u cxrelay -- /opt/cxrelay/bin/python -", input=VERDICT)

    def assert_sound(self, cloud_version, device_version):
        for machine, version, units in [
            (self.cloud, cloud_version, ("broker", "worker", "dashboard")),
            (self.device, device_version, ("edge",)),
        ]:
            assert machine.run(f"{CXRELAY} --version").split()[-1].startswith(version)
            for unit in units:
                state = machine.run(f"systemctl show -p ActiveState -p NRestarts cxrelay-{unit}")
                assert sorted(state.split()) == ["ActiveState=active", "NRestarts=0"], unit
        for address in ("9464/healthz", "8080/healthz", "8081/"):
            asking = (
                f"import urllib.request as web; print(web.urlopen('http://127.0.0.1:{address}'))"
            )
            wait_for(lambda it=asking: self.cloud.run(f'python3 -c "{it}"', check=False))


@pytest.fixture
def fleet(image, tmp_path):
    with (
        booted(image, tmp_path / "cloud") as cloud,
        booted(image, tmp_path / "device", beside=cloud) as device,
    ):
        yield Fleet(cloud, device)


def test_the_units_serve_a_film_as_the_guides_install_them(fleet):
    fleet.install(NEW)
    key = fleet.answered_film()
    fleet.assert_sound("0.2.0", "0.2.0")
    assert fleet.stored() == [key]
    assert "It answers" in fleet.device.run(commands("clinic", "Start it with the computer")[1])

    for unit in ("broker", "worker", "dashboard"):
        process = fleet.cloud.run(f"systemctl show --value -p MainPID cxrelay-{unit}").strip()
        as_it = f"nsenter -t {process} -m runuser -u cxrelay --"
        for name, is_readable in {"ca.pem": True, "ca.key": False}.items():
            text = fleet.cloud.run(f"{as_it} cat {HOME}/authority/{name}", check=False)
            assert bool(text) is is_readable

    for machine in (fleet.cloud, fleet.device):
        machine.run("systemctl stop 'cxrelay-*'")
        assert "cxrelay" not in machine.run("systemctl --failed")


def test_the_release_is_upgraded_taken_back_and_upgraded_again(fleet):
    fleet.install(OLD, 'backend = "cpu"\n')
    keys = [fleet.answered_film()]
    fleet.assert_sound("0.1.0", "0.1.0")

    follow(fleet.cloud, "Upgrade the cloud")
    keys.append(fleet.answered_film())
    fleet.assert_sound("0.2.0", "0.1.0")
    follow(fleet.device, "Upgrade a device")
    keys.append(fleet.answered_film())
    fleet.judge_newest_case()
    wait_for(lambda: fleet.results()[keys[2]]["verdict"])
    fleet.assert_sound("0.2.0", "0.2.0")

    follow(fleet.device, "Take a device back")
    keys.append(fleet.answered_film())
    fleet.assert_sound("0.2.0", "0.1.0")
    assert fleet.stored() == sorted(fleet.results()) == sorted(keys)
    follow(fleet.device, "Afterwards")
    follow(fleet.device, "Upgrade a device")
    keys.append(fleet.answered_film())
    wait_for(lambda: fleet.results()[keys[2]]["verdict"], 300)

    follow(fleet.cloud, "Take the cloud back")
    keys.append(fleet.answered_film())
    fleet.assert_sound("0.1.0", "0.2.0")
    assert fleet.stored() == sorted([keys[0], keys[5]])
    follow(fleet.cloud, "Upgrade the cloud")
    wait_for(lambda: keys[4] in fleet.stored(), 300)
    fleet.assert_sound("0.2.0", "0.2.0")
    assert sorted(fleet.results()) == sorted(keys)

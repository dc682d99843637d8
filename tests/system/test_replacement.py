"""A device dies, and "Replace a device" in the clinic's guide is followed, step by step."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest
from pydicom.uid import generate_uid

from benchmarks.rig import servers
from cxrelay.settings.schema import Settings
from cxrelay_cloud.store import open_store
from tests.films import another_chest, dataset, dicom
from tests.processes import cxrelay, or_skip, program, results_in, wait_for
from tests.stores import everything, judge

NAMES = ("Obi^Ada", "Diaz^Luz", "Rao^Dev")
OWN_SETTINGS = 'backend = "cpu"\ndicom.port = 0\npage.port = 0\n'


@pytest.fixture
def films(tmp_path):
    for number, name in enumerate(NAMES):
        tags = {"PatientName": name, "PatientID": str(number), "StudyInstanceUID": generate_uid()}
        (tmp_path / name).write_bytes(dicom(dataset(another_chest(number), **tags)))
    return [tmp_path / name for name in NAMES]


def verdicts(folder):
    results = results_in(folder).values()
    return {each["case"]: each["verdict"]["note"] for each in results if each["verdict"]}


def test_a_new_device_gets_the_name_the_cases_and_the_verdicts_of_a_dead_one(
    start, films, tmp_path
):
    def run(*arguments, **options):
        return cxrelay(*arguments, cwd=tmp_path, env=os.environ | there, **options).stdout

    def enrolled(folder, *more):
        run("enrol", "North", "room 1", "--out", folder, *more)
        return folder / "device.toml"

    def send(edge, film, folder):
        before = {each["case"] for each in results_in(folder).values()}
        subprocess.run([program("storescu"), "127.0.0.1", str(edge.dicom_port), film], check=True)
        (key,) = wait_for(lambda: {each["case"] for each in results_in(folder).values()} - before)
        return key

    def review(key, note):
        (case,) = (each for each in everything(store) if each.key == key)
        judge(store, case, ["tuberculosis"], note)

    old, new, stick, there = tmp_path / "old", tmp_path / "new", tmp_path / "room-1.backup", {}
    run("authority", "127.0.0.1")
    settings = enrolled(old)
    settings.write_text(OWN_SETTINGS + settings.read_text())
    authority = tmp_path / "cxrelay-state" / ".authority"
    with (
        or_skip(servers.Mosquitto, authority) as broker,
        open_store(Settings(state=authority.parent)) as store,
    ):
        there["CXRELAY_BROKER__PORT"] = str(broker.port)
        cloud = "--config", authority / "cloud" / "cloud.toml"
        worker = start("worker", *cloud, CXRELAY_PROCESSES=1, CXRELAY_METRICS__PORT=0, **there)
        worker.wait_until_healthy()
        edge = start("edge", "--config", settings, **there)
        first = send(edge, films[0], old)
        key = run("backup-device", stick, "--new-key", "--config", settings).split()[-1]
        second = send(edge, films[1], old)
        assert "Saved 2 cases" in run("backup-device", stick, "--config", settings)
        late = send(edge, films[2], old)
        edge.kill()
        shutil.rmtree(old)
        notes = {first: "A cavity", late: "After the backup"}
        for case, note in notes.items():
            review(case, note)

        settings = enrolled(new, "--replace")
        said = run("restore-device", stick, "--config", settings, input=key)
        former = Path(re.search(r"settings are in (\S+)\. ", said)[1]).read_text()
        settings.write_text(former[: former.index("site =")] + settings.read_text())
        worker.wait_for_output("closed the connection")  # the broker restarts, to revoke
        worker.wait_until_healthy()
        edge = start("edge", "--config", settings, **there)

        wait_for(lambda: verdicts(new) == {first: "A cavity"} and len(results_in(new)) == 2)
        assert {each["case"] for each in results_in(new).values()} == {first, second}
        page = httpx.get(edge.page, trust_env=False).text
        assert [name[:3] in page for name in NAMES] == [True, True, False]
        assert send(edge, films[2], new) == late
        wait_for(lambda: verdicts(new) == notes)
        assert len(everything(store)) == 3

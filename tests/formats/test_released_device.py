"""The released commit's own device, on its own Python and libraries, against today's cloud."""

import json
import os
import shutil
import subprocess
import tarfile
from io import BytesIO
from pathlib import Path

import httpx
import pytest
from pydicom.uid import generate_uid

from benchmarks.rig.clinic import open_pacs
from cxrelay.network.link import Link
from cxrelay.protocol import vocabulary
from cxrelay.protocol.messages import Reply, named_case
from cxrelay.protocol.notices import Notice
from cxrelay.protocol.topics import Address, Kind
from cxrelay.result import Result, Review, Verdict
from cxrelay.settings.schema import BrokerSettings, Settings
from cxrelay_cloud.store import open_store
from cxrelay_cloud.store.clinical import notices, reviews
from cxrelay_cloud.store.fleet import devices
from tests import processes
from tests.films import another_chest, dataset, dicom
from tests.processes import results_in, wait_for
from tests.stores import add_lab, everything, judge, now, strike_out

pytestmark = pytest.mark.slow

RELEASE, BUNDLE, PYTHON = "458b662", "16e0de32db11", "python3.11"
HERE = Address("North", "room 1")


def run_or_skip(lack, *command, **options):
    done = subprocess.run(command, capture_output=True, **options)
    if done.returncode:
        pytest.skip(f"{lack}: {done.stderr.decode(errors='replace')[-300:]}")
    return done.stdout


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Its `cxrelay` command."""
    source, venv = map(tmp_path_factory.mktemp, ("release", "venv"))
    git = processes.program("git"), "archive", RELEASE
    archive = run_or_skip("git lacks the release", *git, cwd=Path(__file__).parents[2])
    with tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(source)
    # A version manager's stand-in can come first on the PATH, and not run.
    pythons = filter(None, (shutil.which(PYTHON, path=each) for each in os.get_exec_path()))
    making = (subprocess.run([each, "-m", "venv", "--clear", venv], cwd=source) for each in pythons)
    if all(each.returncode for each in making):
        pytest.skip(f"put a {PYTHON} that can make a venv on the PATH")
    install = venv / "bin/pip", "install", "--no-compile", "-c", "constraints.txt", ".[edge,cloud]"
    run_or_skip("pip cannot install the release", *install, cwd=source)
    return venv / "bin/cxrelay"


@pytest.fixture
def run(start, mosquitto, released, monkeypatch):
    def started(command, *, is_released, **settings):
        settings |= {"broker__port": mosquitto.port}
        variables = {f"CXRELAY_{key.upper()}": value for key, value in settings.items()}
        with monkeypatch.context() as patch:
            if is_released:
                patch.setattr(processes, "CXRELAY", released)
                patch.delenv("PYTHONPATH", raising=False)  # which may lead to today's code
            return start(command, **variables)

    return started


@pytest.fixture
def clinic(run, tmp_path):
    class Clinic:
        def take(self, name, number, **tags):
            film = dataset(another_chest(number), StudyInstanceUID=generate_uid(), **tags)
            (tmp_path / "draft").write_bytes(dicom(film))
            (tmp_path / "draft").rename(tmp_path / "cxrelay-inbox" / name)

        def result(self, name):
            return results_in(tmp_path).get(name, {})

        def page(self):
            return httpx.get(device.page, trust_env=False).text

        def reports(self):
            sent = [event.dataset for event in stored]
            return "".join(str(each) for each in sent if each.Modality == "SR")

    with open_pacs() as (pacs, stored):
        settings = {f"pacs__{key}": value for key, value in pacs}
        settings |= {"site": HERE.site, "device": HERE.device, "backend": "cpu"}
        device = run("edge", is_released=True, dicom__port=0, page__port=0, **settings)
        assert device.page
        yield Clinic()


def test_a_released_device_goes_on_working_when_its_cloud_is_upgraded(run, clinic, tmp_path):
    cloud = {"state": tmp_path / "cloud", "metrics__port": 0, "processes": 1}
    worker = run("worker", is_released=True, **cloud)
    clinic.take("before.dcm", 1)
    before = wait_for(lambda: clinic.result("before.dcm"))
    worker.process.terminate()
    worker.process.wait()

    run("worker", is_released=False, **cloud).wait_until_healthy()
    clinic.take("after.dcm", 2, PatientAge="009Y")
    after = wait_for(lambda: clinic.result("after.dcm"))
    assert (before["bundle"], after["bundle"], after["needs_review"]) == (BUNDLE, BUNDLE, True)
    with open_store(Settings(state=cloud["state"])) as store:
        first, second = everything(store)
        assert (first.key, second.key) == (before["case"], after["case"])
        assert after["headline"].startswith(second.headline)
        wait_for(lambda: now(store, second).case.picture)

        judge(store, first, ["effusion", "other"], "A broken rib")
        reviews.ask_for_picture(store, second, "Reader")
        wait_for(lambda: not notices.pending(store, first))
        assert wait_for(lambda: clinic.result("before.dcm")["verdict"])["note"] == "A broken rib"
        assert clinic.result("before.dcm")["headline"].endswith("effusion; another abnormality")
        wait_for(lambda: now(store, second).case.picture == "sharp")
        (listed,) = devices.fleet(store, None)
        assert (listed.condition, listed.heartbeat.reads, listed.malformed) == ("online", 1, 0)


def test_a_released_device_is_served_by_a_cloud_that_never_ran_the_release(run, clinic, tmp_path):
    cloud = {"state": tmp_path / "cloud", "metrics__port": 0, "processes": 1}
    run("worker", is_released=False, **cloud).wait_until_healthy()
    clinic.take("film.dcm", 1)
    wait_for(lambda: clinic.result("film.dcm").get("provisional") is False)
    assert clinic.result("film.dcm")["bundle"] == BUNDLE
    with open_store(Settings(state=cloud["state"])) as store:
        (case,) = everything(store)
        headline = judge(store, case, ["effusion", "tuberculosis"], "Both").verdict.headline
    verdict = wait_for(lambda: clinic.result("film.dcm")["verdict"])  # at its next heartbeat
    assert (verdict["label"], verdict["headline"]) == ("tuberculosis", headline)

    with open_store(Settings(state=cloud["state"])) as store:
        lab = add_lab(store, case, "tuberculosis", "trace")
        wait_for(lambda: "(trace); call the patient back" in clinic.page())
        strike_out(store, case, lab)
        wait_for(lambda: "struck out" in clinic.result("film.dcm")["headline"])


def test_a_released_device_reads_each_kind_of_rewording(clinic, mosquitto, monkeypatch):
    class LaterNotice(Notice):
        culture: str = ""

    def as_verdict(notice, model):
        words = {"headline": notice.culture, "model_headline": model.headline, "note": ""}
        at = "2026-01-01T00:00:00Z"
        return Verdict(outcome="overruled", label="pneumothorax", by="Lab", at=at, **words)

    def answer(name, number, **fields):
        clinic.take(name, number)
        while (case := named_case(wait_for(lambda: link.receive(1)).payload)) in answered:
            pass
        answered.append(case)
        result = Result(case=case, status="ok", headline="Words", bundle=BUNDLE, **fields)
        reply = Reply(case=case, to="features", status="diagnosed", result=result)
        link.publish(HERE.topic(Kind.REPLY), vocabulary.reply_for(1, reply).pack())
        return wait_for(lambda: clinic.result(name))

    rows = [
        vocabulary.NewReason(2, Review.CHILD),
        vocabulary.NewResultKey(2, "errand", lambda result: result.model_extra.get("errand")),
        vocabulary.NewNoticeKey(2, "culture", as_verdict),
    ]
    monkeypatch.setattr(vocabulary, "ADDITIONS", rows)
    broker, answered = BrokerSettings(port=mosquitto.port), []
    with (
        Link(broker, "cases", [HERE.topic(Kind.FEATURES)]) as link,
        Link(broker, "receipts", [HERE.topic(Kind.RECEIPT)]) as receipts,
    ):
        wait_for(lambda: link.ready.is_set() and receipts.ready.is_set())
        names = {"flagged": ["nodule_or_mass"], "review_reasons": [Review.CHILD]}
        named = answer("named.dcm", 1, **names, needs_review=True)
        assert (named["flagged"], named["review_reasons"]) == (["nodule_or_mass"], ["abnormal"])
        wait_for(lambda: "nodule_or_mass" in clinic.reports())

        sent_on = answer("errand.dcm", 2, errand="test sputum")
        assert sent_on["needs_review"]
        assert "Words; test sputum" in clinic.page()

        for number, reads in ((9, 2), (8, 1)):  # the first is wrongly worded for a newer device
            notice = LaterNotice(case=sent_on["case"], number=number, culture="Call back")
            link.publish(
                HERE.topic(Kind.NOTICE),
                vocabulary.notice_for(reads, notice, Result(**sent_on)).pack(),
            )
        assert json.loads(wait_for(lambda: receipts.receive(1)).payload)["number"] == 8
        wait_for(lambda: clinic.result("errand.dcm")["headline"] == "Call back")
        wait_for(lambda: "pneumothorax" in clinic.reports())

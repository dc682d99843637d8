"""The device among a clinic's real programs: DCMTK, Orthanc and a browser."""

import base64
import json
import re
import signal
import ssl
import subprocess
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pydicom
import pytest
import trustme
from playwright.sync_api import expect

from cxrelay.network.link import Link
from cxrelay.protocol.notices import Notice
from cxrelay.protocol.status import Heartbeat
from cxrelay.result import Verdict
from cxrelay.settings.schema import BrokerSettings, Settings
from cxrelay_cloud.store import open_store
from cxrelay_cloud.store.fleet import devices, workers
from cxrelay_edge.page.certificate import fingerprint, own_certificate
from cxrelay_edge.storage.database import Database
from cxrelay_edge.storage.outbox import Outbox
from tests.dashboards import serving
from tests.edge import cases
from tests.films import another_chest, chest, dataset, dicom, saved
from tests.processes import free_port, json_lines, listens, program, results_in, wait_for
from tests.stores import NORTH, everything, judge, now

STUDY = {"PatientName": "Doe^Jane", "PatientID": "77", "StudyInstanceUID": "1.2.3"}
STUDY |= {"SeriesInstanceUID": "1.2.3.4"}
# How storescu is told to offer a file's own transfer syntax, by the end of that UID.
OFFERS = {"4.50": "-xy", "4.51": "-xx", "4.70": "-xs", "4.80": "-xt", "4.91": "-xw", "2.5": "-xr"}
OFFERS |= {"2.2": "-xb", "1.99": "-xd"}


class Orthanc:
    def __init__(self, folder):
        self.folder, self.http, self.port, self.process = folder, free_port(), free_port(), None

    def start(self):
        places = dict.fromkeys(("StorageDirectory", "IndexDirectory"), str(self.folder / "orthanc"))
        ports = {"HttpPort": self.http, "DicomPort": self.port, "RemoteAccessAllowed": False}
        (config := self.folder / "orthanc.json").write_text(json.dumps(places | ports))
        self.process = subprocess.Popen([program("Orthanc"), config], stderr=subprocess.DEVNULL)
        wait_for(lambda: listens(self.http) and listens(self.port))

    def ask(self, path, body=None, method=None):
        body = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        with urlopen(Request(f"http://127.0.0.1:{self.http}/{path}", body, method=method)) as reply:
            return (
                json.load(reply)
                if "json" in reply.headers.get("Content-Type", "")
                else reply.read()
            )

    def reports(self):
        return set(self.ask("tools/find", {"Level": "Instance", "Query": {"Modality": "SR"}}))

    def read_report(self, instance):
        """As DCMTK reads it, which must find no fault."""
        (file := self.folder / "sr.dcm").write_bytes(self.ask(f"instances/{instance}/file"))
        dump = subprocess.run([program("dsrdump"), "+Pl", file], capture_output=True, text=True)
        assert (dump.returncode, "E: " in dump.stderr) == (0, False), dump.stderr
        return dump.stdout


@pytest.fixture
def orthanc(tmp_path):
    yield (server := Orthanc(tmp_path))
    if server.process:
        server.process.kill()
        server.process.wait()


@pytest.fixture(scope="module")
def vendors_files(data):
    """Each file, and what `diagnose` makes of it."""
    paths = sorted(data.glob("dicom/*.dcm"))
    return dict(
        zip(paths, json_lines("diagnose", *paths, "--json", "--backend", "cpu"), strict=True)
    )


def essence(result):
    return result["status"], result["features_sha256"], result["reason"]


def send_each(vendors_files, tmp_path, send):
    """One at a time, as some share a UID, and gives the names of those that were not sent."""
    unsent, seen = set(), {}
    for path, expected in vendors_files.items():
        if not send(path):
            unsent.add(path.stem)
            continue
        (name,) = wait_for(lambda seen=seen: results_in(tmp_path).keys() - seen.keys())
        seen = results_in(tmp_path)
        assert essence(seen[name]) == essence(expected), path.name
    return unsent


def test_each_vendors_file_from_storescu_gets_the_right_result(
    start_edge, start_worker, vendors_files, tmp_path
):
    start_worker()
    port = str(start_edge().dicom_port)
    subprocess.run([program("echoscu"), "127.0.0.1", port], check=True)

    def send(path):
        syntax = pydicom.dcmread(path, force=True).file_meta.get("TransferSyntaxUID", "")
        offer = [flag for end, flag in OFFERS.items() if syntax.endswith(end)]
        return not subprocess.run(
            [program("storescu"), "-R", *offer, "127.0.0.1", port, path]
        ).returncode

    assert send_each(vendors_files, tmp_path, send) == set()


def test_each_vendors_file_from_orthanc_gets_the_right_result(
    start_edge, start_worker, orthanc, vendors_files, tmp_path
):
    start_worker()
    orthanc.start()
    device = {"AET": "CXRELAY", "Host": "127.0.0.1", "Port": start_edge().dicom_port}
    orthanc.ask("modalities/device", device, "PUT")

    def send(path):
        try:
            instance = orthanc.ask("instances", path.read_bytes())["ID"]
        except HTTPError:
            return False
        orthanc.ask("modalities/device/store", [instance])
        return orthanc.ask(f"instances/{instance}", method="DELETE")

    assert send_each(vendors_files, tmp_path, send) == set()


def test_a_pacs_that_was_down_gets_the_report_heat_map_and_verdict_in_the_images_own_study(
    start_edge, start_worker, orthanc, tmp_path
):
    start_worker().wait_for_output("Storing")
    edge = start_edge(pacs__host="127.0.0.1", pacs__port=orthanc.port, pacs__ae_title="ORTHANC")
    (film := tmp_path / "film.dcm").write_bytes(dicom(dataset(chest(), **STUDY)))
    subprocess.run([program("storescu"), "127.0.0.1", str(edge.dicom_port), film], check=True)
    (result,) = wait_for(lambda: results_in(tmp_path)).values()
    edge.wait_for_output("The PACS does not answer")

    orthanc.start()
    study = orthanc.ask("instances", film.read_bytes())["ParentStudy"]
    edge.wait_for_output("The fault in the PACS is over")
    assert orthanc.ask("studies") == [study]
    series = {each["MainDicomTags"]["Modality"]: each for each in orthanc.ask("series?expand")}
    assert {kind: len(each["Instances"]) for kind, each in series.items()} == {
        "CR": 1,
        "SR": 1,
        "OT": 1,
    }
    (tmp_path / "heat.png").write_bytes(
        orthanc.ask(f"instances/{series['OT']['Instances'][0]}/preview")
    )
    (first,) = orthanc.reports()
    assert result["headline"] in orthanc.read_report(first)

    with open_store(Settings(state=tmp_path / "cxrelay-state")) as store:
        judge(store, *everything(store), "normal", "Old scars")
    (second,) = wait_for(lambda: orthanc.reports() - {first})
    assert "Old scars" in orthanc.read_report(second)
    assert orthanc.ask("studies") == [study]


def test_the_page_shows_todays_patients_with_no_link_and_then_the_final_result(
    start_edge, start_worker, mosquitto, page, tmp_path
):
    mosquitto.kill()
    page.goto((edge := start_edge()).page)
    expect(page.get_by_text("No films yet")).to_be_visible()
    markup = "<script>alert(1)</script>"
    films = {"a": dataset(chest(), **STUDY), "b": dataset(~chest(), PatientName=markup)}
    for name, film in films.items():
        (tmp_path / "cxrelay-inbox" / name).write_bytes(dicom(film))

    jane = page.locator("article[id^=exam]").filter(has_text="Doe, Jane")  # and not her alert
    expect(jane).to_contain_text("Provisional")
    expect(jane).to_contain_text(results_in(tmp_path, final=False)["a"]["headline"])
    expect(page.get_by_text("No link to the cloud")).to_be_visible()
    expect(page.get_by_role("article").filter(has_text=markup)).to_contain_text("is a negative")
    for picture in jane.locator("img").all():
        wait_for(lambda picture=picture: picture.evaluate("image => image.naturalWidth"))
    page.screenshot(path=tmp_path / "page.png")
    assert page.pdf().count(b"/Subtype /Image") >= 2

    mosquitto.start()
    start_worker()
    expect(jane).not_to_contain_text("Provisional")
    expect(jane).to_contain_text(wait_for(lambda: results_in(tmp_path).get("a"))["headline"])
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    edge.kill()
    expect(page.get_by_role("alert")).to_contain_text("may be out of date")


def test_the_page_gives_each_next_step_and_marks_an_urgent_case_until_it_is_overruled(
    start_edge, page, tmp_path
):
    scores = {"Pass": cases.PASSES, "Unnamed": cases.ABNORMAL, "Sputum": cases.SPUTUM}
    scores |= {"Collapsed": cases.URGENT, "Overruled": cases.URGENT}
    words = {"headline": "Clinician overrules", "model_headline": "", "note": "", "by": "Reader"}
    verdict = Verdict(
        outcome="overruled", label="normal", findings=(), at=datetime.now(UTC), **words
    )
    (state := tmp_path / "cxrelay-state").mkdir()
    with closing(Database(state)) as database:
        outbox = Outbox(database)
        for number, (name, each) in enumerate(scores.items()):
            features = replace(cases.A, case=str(number) * 32)
            cases.add(outbox, name, features, PatientName=f"{name}^Pat")
            outbox.answer(features.case, cases.decided(features, each))
        outbox.take_notice(Notice(case=features.case, number=1, verdict=verdict))

    page.goto(start_edge().page)
    for name, step in {
        "Pass": "None, unless the patient has symptoms",
        "Unnamed": "Refer to a clinician",
        "Sputum": "Test sputum for tuberculosis",
        "Collapsed": "Refer to a clinician at once",
    }.items():
        row = page.get_by_role("article").filter(has_text=f"{name}, Pat")
        expect(row.get_by_text("Next step")).to_have_text(f"Next step: {step}")
    expect(page.locator("article.urgent h2")).to_have_text("Urgent Collapsed, Pat")
    assert not re.search("covid|pneumothorax|healthy", page.inner_text("body"), re.I)
    page.screenshot(path=tmp_path / "page.png", full_page=True)


def status_of(url, context=None, **headers):
    try:
        return urlopen(Request(url, headers=headers), context=context).status
    except HTTPError as error:
        return error.code


def test_without_a_password_the_page_answers_to_loopback_names_alone(start_edge):
    url = start_edge().page
    assert (status_of(url), status_of(url, Host="clinic.example")) == (200, 400)
    assert (status_of(f"{url}?days=-1"), status_of(f"{url}films/none.webp")) == (400, 404)


def test_a_password_guards_every_part_of_the_page(start_edge, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(context)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "page.pem"
    )
    url = start_edge(page__password="pässword:1", page__certificate="page.pem").page
    right, wrong = (
        {"Authorization": f"Basic {base64.b64encode(each.encode()).decode()}"}
        for each in ("nurse:pässword:1", "nurse:guess")
    )
    assert [status_of(url, context, **each) for each in ({}, wrong, right)] == [401, 401, 200]
    assert status_of(f"{url}films/any.webp", context, Authorization="Basic ?") == 401


def test_off_loopback_the_page_is_served_over_https_with_a_certificate_that_is_kept(
    start_edge, tmp_path
):
    """The settings count 127.0.0.1 alone as loopback."""
    edge = start_edge(page__host="127.0.0.2", page__password="password")
    own = own_certificate(tmp_path / "cxrelay-state", "127.0.0.2")
    edge.wait_for_output(fingerprint(own))
    assert edge.page.startswith("https://")
    assert status_of(edge.page, ssl.create_default_context(cafile=own)) == 401


def test_a_corrected_film_shows_its_verdict_under_the_right_patient_and_a_child_goes_to_review(
    start_edge, start_worker, page, axe, tmp_path
):
    start_worker()
    page.goto((edge := start_edge()).page)

    def send(**details):
        (film := tmp_path / "film.dcm").write_bytes(dicom(dataset(chest(), **STUDY | details)))
        subprocess.run([program("storescu"), "127.0.0.1", str(edge.dicom_port), film], check=True)

    send()
    wait_for(lambda: results_in(tmp_path))
    with open_store(Settings(state=tmp_path / "cxrelay-state")) as store:
        case = judge(store, *everything(store), ["tuberculosis"], "A cavity")
        send(PatientName="Roe^Rita", PatientID="78", PatientAge="009Y")
        listed = page.locator("#exams article")
        expect(listed.filter(has_text="Roe, Rita")).to_contain_text("A cavity")
        expect(listed.filter(has_text="Corrected: disregard")).to_contain_text("Doe, Jane")
        expect(page.locator("#attention")).to_contain_text("went to the right person")
        page.screenshot(path=tmp_path / "page.png", full_page=True)
        wait_for(lambda: "under_15" in now(store, case).standing.review_reasons)
        assert len(everything(store, state="all")) == 1
        assert workers.listening(store)
    page.evaluate(axe)
    assert page.evaluate("axe.run()")["violations"] == []


def test_the_fleets_page_blames_the_workers_and_not_a_fault_that_may_be_mended(
    mosquitto, page, axe, tmp_path
):
    counts = dict.fromkeys(("backlog", "pictures_waiting", "refused_in_24_h", "free_mb"), 0)
    then = datetime.now(UTC) - timedelta(minutes=4)
    beat = Heartbeat(time=then, version="1", bundle="b", backend="cpu", faults=["Full"], **counts)
    with (
        open_store(Settings(state=tmp_path)) as store,
        serving(Settings(), store, mosquitto) as site,
    ):
        workers.note_listening(store, then)
        with store.writing() as db:
            heard = {"last_contact": then, "heartbeat": beat.model_dump_json()}
            devices.update(db, [NORTH], state="online", **heard)
        page.goto(site.link(site.user("admin")))
        page.goto(f"{site.url}fleet")
        expect(page.locator("#devices")).to_contain_text("The workers are down")
        expect(page.locator("tbody")).to_contain_text("Unknown")
        expect(page.locator("tbody")).not_to_contain_text("Full")
        page.screenshot(path=tmp_path / "page.png")
        page.evaluate(axe)
        assert page.evaluate("axe.run()")["violations"] == []


def test_install_with_no_settings_makes_no_state_folder(start, tmp_path):
    start("install", "--rollback").wait_for_output("No device has run here")
    assert not (tmp_path / "cxrelay-state").exists()


@pytest.mark.parametrize(("stop", "state"), [(signal.SIGKILL, "lost"), (signal.SIGTERM, "stopped")])
def test_the_cloud_hears_a_heartbeat_and_how_the_device_went(
    start_edge, mosquitto, bundle, tmp_path, stop, state
):
    (inbox := tmp_path / "cxrelay-inbox").mkdir()
    (inbox / "film.png").write_bytes(saved(another_chest(0)))
    with Link(BrokerSettings(port=mosquitto.port), "listener", ["cxrelay/v1/+/+/+"]) as link:

        def heard(kind, test=lambda _: True):
            def matching():
                topic, payload = link.receive(1) or ("", b"")
                return topic.endswith(kind) and test(payload) and payload

            return wait_for(matching)

        wait_for(link.ready.is_set)
        edge = start_edge()
        heard("features")
        inbox.rename(tmp_path / "away")
        beat = json.loads(heard("status", lambda payload: b"cannot be read" in payload))
        assert beat.items() >= {"backlog": 1, "backend": "cpu", "bundle": bundle.id}.items()
        edge.process.send_signal(stop)
        assert (
            json.loads(heard("status", lambda payload: b"online" not in payload))["state"] == state
        )

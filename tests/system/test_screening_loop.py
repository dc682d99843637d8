"""From a film that passed to treatment, as a clinic, a clinician and a manager see it."""

import csv
import os
import re
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime
from threading import Event, Thread

import pytest
from playwright.sync_api import expect

from benchmarks.rig.seed import made_up_heartbeat
from cxrelay.network.link import Link
from cxrelay.network.web import WebServer, listen
from cxrelay.protocol.notices import Notice
from cxrelay.protocol.topics import Kind
from cxrelay.result import short_code
from cxrelay.settings.schema import BrokerSettings, PageSettings, Settings
from cxrelay_cloud.store import open_store
from cxrelay_cloud.store.fleet import devices
from cxrelay_cloud.worker.loop import open_worker
from cxrelay_edge.health import Health
from cxrelay_edge.page import app
from cxrelay_edge.storage.database import Database
from cxrelay_edge.storage.outbox import Outbox
from cxrelay_edge.uplink.sender import Sender, exchange
from tests.core.test_standing import verdict
from tests.dashboards import serving
from tests.edge import cases
from tests.processes import wait_for
from tests.stores import NORTH, add, add_lab, add_picture, now, webp

PHONE = {"width": 390, "height": 844}


@pytest.fixture
def store(tmp_path):
    with open_store(Settings(state=tmp_path / "cloud")) as opened:
        yield opened


@pytest.fixture
def site(store, mosquitto):
    with serving(Settings(), store, mosquitto) as opened:
        yield opened


@pytest.fixture
def outbox(tmp_path):
    with closing(Database(tmp_path)) as database:
        yield Outbox(database, pictures=False)


@contextmanager
def running(*services):
    stop = Event()
    threads = [Thread(target=each, args=[stop]) for each in services]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()


@pytest.fixture
def clinic(outbox, page, tmp_path):
    """The clinic's page, in a browser."""
    with listen("page", PageSettings(port=0), 0) as listener:
        server = WebServer(
            app.clinic_app(NORTH, outbox, Health(tmp_path, 0), lambda: True), listener
        )
        with running(server.run), page.context.new_page() as tab:
            tab.goto(server.url)
            yield tab


@contextmanager
def linked(outbox, store, mosquitto, tmp_path):
    """A worker, and the device's uplink."""
    broker = BrokerSettings(port=mosquitto.port)
    with (
        open_worker(broker, store) as worker,
        Link(broker, "device", [NORTH.topic(Kind.NOTICE)]) as link,
    ):
        sender = Sender(outbox, NORTH, Health(tmp_path, 0), link.publish, lambda: None)

        def send(stop):
            while not stop.is_set():
                exchange(sender, link, stop)

        wait_for(lambda: worker.link.ready.is_set() and link.ready.is_set())
        with running(worker.run, send):
            yield


def come(outbox, key, name, scores=cases.PASSES):
    features = replace(cases.A, case=key)
    cases.add(outbox, key, features, PatientName=name, PatientID=f"ID{key[:4]}")
    outbox.answer(key, cases.decided(features, scores))


def check_access(page, axe, shot):
    page.evaluate(axe)
    for size in (PHONE, {"width": 1280, "height": 800}):
        page.set_viewport_size(size)
        found = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
        assert [(each["id"], each["nodes"][0]["html"]) for each in found] == []
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
    page.screenshot(path=shot, full_page=True)


def test_a_positive_result_on_a_passed_film_ends_in_treatment(
    site, store, outbox, clinic, page, mosquitto, axe, tmp_path
):
    (
        add(store),
        devices.note_status(store, NORTH, made_up_heartbeat().model_copy(update={"reads": 2})),
    )
    case = add(store, "normal")
    come(outbox, case.key, "Müller^Zoë"), come(outbox, "b" * 32, "Other^Pat")

    # With no link
    clinic.get_by_role("searchbox").fill("zoe muller")
    clinic.keyboard.press("Enter")
    expect(clinic.get_by_role("heading", level=1)).to_have_text("Patients found")
    clinic.get_by_text("Record a step").click()
    clinic.get_by_label("Specimen id").fill("SP-007")
    clinic.get_by_role("button", name="Sputum taken").click()
    expect(clinic.get_by_role("article")).to_contain_text("Sputum taken, specimen SP-007")
    clinic.get_by_role("link", name="Print a slip").click()
    expect(clinic.locator("main")).to_contain_text("Anyone with symptoms still needs a test")
    assert (short_code(case.key) in clinic.content(), "Other" in clinic.content()) == (True, False)
    check_access(clinic, axe, tmp_path / "slip.png")
    clinic.get_by_role("link", name="Back").click()

    slow = {
        "offline": False,
        "latency": 300,
        "downloadThroughput": 50_000,
        "uploadThroughput": 50_000,
    }
    if os.environ.get("CXRELAY_SOAK") == "full":
        page.context.new_cdp_session(page).send("Network.emulateNetworkConditions", slow)
    with linked(outbox, store, mosquitto, tmp_path):
        wait_for(lambda: not outbox.follow_ups.unsent("", 1))
        page.goto(site.link(site.user()))
        page.get_by_role("link", name="Lab results").click()
        (file := tmp_path / "lab.csv").write_text(
            "Name;Sample ID;Result\nZoë;sp 7;MTB DETECTED\nX;8;neg\n"
        )
        page.get_by_label("CSV file").set_input_files(file)
        page.get_by_role("button", name="Preview").click()
        expect(page.locator("#counts")).to_contain_text("1 unmatched")
        check_access(page, axe, tmp_path / "import.png")
        page.get_by_role("button", name="Import 1 matched result").click()
        page.get_by_role("status").get_by_role("link").click()
        page.locator("[data-row]").first.click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Lab positive: tuberculosis")
        expect(page.get_by_role("button", name="Confirm tuberculosis")).to_be_visible()
        expect(page.get_by_text("Nobody there has acknowledged")).to_be_visible()

        alert = clinic.locator("#attention article")
        expect(alert).to_contain_text(re.compile("Müller, Zoë.*Call the patient back", re.S))
        check_access(clinic, axe, tmp_path / "clinic.png")
        alert.get_by_text("Record a step").click()
        alert.get_by_role("button", name="Treatment started").click()
        expect(alert).to_contain_text(re.compile(r"Treatment started, \d"))
        alert.get_by_role("button", name="Acknowledge").click()
        expect(alert).to_have_count(0)
        expect(page.locator("#standing")).to_contain_text("Acknowledged: “Lab positive")
        check_access(page, axe, tmp_path / "case.png")

        page.get_by_role("link", name="Programme").click()
        expect(page.locator(".steps dd")).to_have_text(list("2111111"))
        check_access(page, axe, tmp_path / "programme.png")
        with page.expect_download() as download:
            page.get_by_role("link", name="Download the cascade").click()
        assert f"all-sites-from-{case.taken_on:%Y-%m}-01-to-" in download.value.suggested_filename
        north, _ = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
        assert (north["yield"], north["waiting_for_sputum"]) == ("0.5", "1")

        page.goto(f"{site.url}cases/{case.id}")
        page.get_by_text("Strike out").click()
        page.get_by_role("button", name="It was entered by mistake").click()
        expect(alert).to_contain_text("Disregard the earlier result")


def test_the_clinics_rows_hold_still_and_its_date_moves_on(outbox, clinic, monkeypatch):
    class Tomorrow(datetime):
        @classmethod
        def now(cls):
            return datetime.now().astimezone().replace(year=2040, hour=23)

    come(outbox, "a" * 32, "First"), come(outbox, "b" * 32, "Second")
    clinic.reload()
    row = clinic.locator("#exams article").filter(has_text="First")
    row.get_by_text("Record a step").click()
    row.get_by_label("Specimen id").fill("S1")
    before = row.bounding_box()["y"]
    come(outbox, "c" * 32, "Third")
    for key in "ab":
        outbox.take_notice(
            Notice(case=key * 32, number=1, verdict=verdict("overruled", "tuberculosis"))
        )
    monkeypatch.setattr(app, "datetime", Tomorrow)
    expect(clinic.locator("#date")).to_contain_text("2040")
    assert row.bounding_box()["y"] == pytest.approx(before, abs=1)
    expect(row.get_by_label("Specimen id")).to_have_value("S1")
    clinic.get_by_role("button", name="Needs attention: 2").click()
    expect(clinic.get_by_role("heading", name="Needs attention")).to_be_in_viewport()

    form = {"form": {"kind": "referred"}, "headers": {"Origin": "http://elsewhere.example"}}
    assert clinic.request.post(f"{clinic.url}cases/{'a' * 32}/step", **form).status == 403


def test_a_note_and_the_zoom_outlive_another_form_an_error_and_the_session(site, store, page):
    add_picture(store, case := add(store), webp())
    page.goto(site.link(user := site.user()))
    page.goto(here := f"{site.url}cases/{case.id}")
    for key in ("+", "t", "S", "o", "Escape"):
        page.keyboard.press(key)
    page.get_by_text("Add a lab result").click()
    expect(finding := page.locator("[data-keep=lab] [name=finding]")).to_have_value("")
    finding.select_option("tuberculosis")
    page.locator("[name=outcome]").select_option("negative")
    page.get_by_label("Date").fill("2099-01-01")
    page.get_by_role("button", name="Save result").click()
    page.get_by_role("link", name="Go back").click()
    page.get_by_label("Date").fill("2026-01-01")
    page.get_by_role("button", name="Save result").click()
    expect(page.locator("#labs")).to_contain_text("Negative for tuberculosis (2026-01-01)")
    expect(finding).to_have_value("")
    expect(page.get_by_label("Zoom")).to_have_value("1.25")

    page.context.clear_cookies()
    page.get_by_role("button", name="No finding").click()
    expect(page.locator("[name=next]")).to_have_value(f"/cases/{case.id}")
    page.goto(site.link(user))
    page.goto(here)
    expect(note := page.get_by_label("Note for the clinic")).to_have_value("So")
    for key in ("x", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", name="Verdict by")).to_be_visible()
    expect(note).to_have_value("")
    assert now(store, case).case.verdict.note == "So"


def test_the_next_case_is_the_most_urgent_of_the_same_filter(site, store, page):
    first, _, second, passed = (
        add(store, it) for it in ("tuberculosis", "covid", "tuberculosis", "normal")
    )
    page.goto(site.link(site.user()))
    page.goto(f"{site.url}?finding=tuberculosis")
    page.get_by_role("row", name=short_code(first.key)).click()
    add_lab(store, passed, "tuberculosis", True)
    for case in (passed, second):
        page.get_by_role("link", name="Next case").click()
        expect(page.locator("#headline")).to_contain_text(short_code(case.key))
        expect(page.get_by_text("phone the clinic")).to_have_count(int(case is passed))
    page.get_by_role("link", name="Next case").click()
    expect(page).to_have_url(f"{site.url}?finding=tuberculosis")
    page.get_by_role("searchbox").fill(f"case {short_code(second.key)}")
    page.keyboard.press("Enter")
    expect(page.locator("tbody .code")).to_have_text([short_code(second.key)])

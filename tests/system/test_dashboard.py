"""The dashboard in a real browser."""

import json
import re
from datetime import UTC, datetime
from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageChops, ImageOps
from playwright.sync_api import expect

from cxrelay.imaging.heat_map import heat_image
from cxrelay.imaging.reading import decode_film
from cxrelay.protocol.messages import WITHHELD
from cxrelay.protocol.notices import Receipt
from cxrelay.protocol.status import Heartbeat
from cxrelay.protocol.topics import Address
from cxrelay.result import short_code
from cxrelay.settings.schema import Settings
from cxrelay_cloud.store import open_store
from cxrelay_cloud.store.clinical import notices
from cxrelay_cloud.store.fleet import devices
from cxrelay_cloud.store.users import accounts
from tests.dashboards import serving
from tests.films import chest, saved
from tests.processes import cxrelay, results_in, wait_for
from tests.stores import add, add_lab, add_picture, judge, now, webp, with_manifest

MARKUP = "<img src=x onerror=alert(1)>\"'"
PHONE = {"width": 390, "height": 844}


@pytest.fixture
def up(start):
    return start("up", "--watch", "in", "--port", 0, "--backend", "cpu")


@pytest.fixture
def store(bundle, tmp_path):
    with open_store(Settings(state=tmp_path / "cxrelay-state")) as opened:
        yield with_manifest(opened, bundle)


@pytest.fixture
def site(store, mosquitto):
    with serving(Settings(), store, mosquitto) as opened:
        yield opened


def film_on(page):
    film = page.get_by_alt_text("The chest X-ray")
    for image in (film, page.get_by_alt_text("Heat map")):
        expect(image).not_to_have_js_property("naturalWidth", 0)
        expect(image).to_be_visible()
    return film


def test_a_dropped_film_appears_live_and_its_verdict_reaches_the_clinic(up, page, tmp_path):
    page.goto(up.entry)
    expect(page.get_by_role("status")).to_have_text("Live")
    expect(page.get_by_text("No open cases")).to_be_visible()
    (file := tmp_path / "in" / f"{MARKUP}.png").write_bytes(saved(chest(1200)))
    expect(page.get_by_role("cell", name=file.name)).to_be_visible()
    file.unlink()  # nothing that follows may need the device's copy

    for key in ("j", "Enter"):
        page.keyboard.press(key)
    expect(film := film_on(page)).to_have_js_property("naturalWidth", 512)
    page.get_by_role("button", name="Ask for a sharper picture").click()
    expect(film).to_have_js_property("naturalWidth", 768)

    page.get_by_label("Note for the clinic").fill(MARKUP)
    page.get_by_role("heading", level=1).click()
    for key in ("c", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_text("The clinic's device has it")).to_be_visible()
    verdict = wait_for(lambda: results_in(tmp_path)[file.name]["verdict"])
    assert (verdict["outcome"], verdict["note"], verdict["by"]) == ("confirmed", MARKUP, "operator")
    report = json.loads(cxrelay("export", "--format", "fhir", cwd=tmp_path).stdout)["entry"][1]
    assert report["resource"]["status"] == "final"

    page.goto(up.page)
    expect(page.get_by_text(verdict["headline"])).to_be_visible()
    expect(page.get_by_text(MARKUP, exact=True)).to_be_visible()


def test_a_verdict_waits_for_a_device_that_is_off(
    start, start_edge, start_worker, mosquitto, page, tmp_path
):
    edge, _ = start_edge(site=MARKUP), start_worker()
    dashboard = start("dashboard", CXRELAY_BROKER__PORT=mosquitto.port, CXRELAY_DASHBOARD__PORT=0)
    edge.wait_for_output("Watching")
    dashboard.wait_for_output("Dashboard:")
    (tmp_path / "cxrelay-inbox" / "Jane Doe.png").write_bytes(saved(chest()))
    wait_for(lambda: results_in(tmp_path))
    edge.kill()

    said = cxrelay("user", "add", "Reader", "--role", "clinician", "--site", MARKUP, cwd=tmp_path)
    page.goto(said.stdout.split()[-1])
    page.get_by_label("Password").fill("a long password")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Fleet").click()
    expect(page.get_by_role("row", name=MARKUP)).to_contain_text("Silent")
    page.get_by_role("link", name=MARKUP).click()
    assert "Jane" not in page.content()
    page.locator("[data-row]").click()
    page.get_by_role("button", name="No finding").click()
    expect(page.get_by_role("alert")).to_contain_text("say why")
    page.get_by_label("Note for the clinic").fill("Old scars")
    page.get_by_role("button", name="No finding").click()
    expect(page.get_by_text("On its way to the clinic")).to_be_visible()

    dashboard.kill()  # only the store and the worker remember it
    start_edge(site=MARKUP)
    wait_for(
        lambda: (
            results_in(tmp_path)["Jane Doe.png"]["headline"]
            == "Clinician clears the film: no finding"
        )
    )


def test_the_heat_lies_on_the_frame_that_was_scored_whatever_the_films_margins_and_shape(
    up, page, encoder, tmp_path
):
    plain = Image.fromarray(chest(900))
    films = {
        "plain": plain,
        "margins": ImageOps.expand(plain, (500, 40, 30, 260), 255),
        "wide": plain.resize((plain.width * 145 // 100, plain.height)),
    }
    page.goto(up.entry)
    for name, pixels in films.items():
        (tmp_path / "in" / f"{name}.png").write_bytes(saved(pixels))
        page.set_viewport_size(PHONE if name == "margins" else {"width": 1300, "height": 800})
        page.goto(up.dashboard)
        page.get_by_role("row", name=f"{name}.png").click()
        film, viewport = film_on(page), page.locator("#viewport").bounding_box()
        hot = Image.open(BytesIO(film.screenshot())).convert("RGB")
        page.keyboard.press("h")
        cold = Image.open(BytesIO(film.screenshot())).convert("L")
        assert cold.width <= viewport["width"] + 2  # all of it is in sight
        assert cold.height <= viewport["height"] + 2
        assert (cold.width / cold.height > 1.2) == (name == "wide")

        frame = encoder.frame(decode_film(saved(pixels)))
        assert likeness(cold, Image.fromarray(frame.pixels)) > 0.9, name
        heat = page.request.get(page.url.replace("/cases/", "/api/cases/") + "/heat.png").body()
        red, _, blue = hot.split()
        opacity = Image.open(BytesIO(heat)).getchannel("A")
        assert likeness(ImageChops.subtract(red, blue), opacity) > 0.9, name


def likeness(*images):
    """Their correlation, away from the corners that a picture blacks out."""
    inner = [np.asarray(each.resize((32, 32)), float)[6:, 3:-3].ravel() for each in images]
    return np.corrcoef(inner)[0, 1]


def test_a_clinician_reads_an_urgent_case_with_several_findings(site, store, page):
    add(store)
    scores = {"effusion": 0.6, "pneumothorax": 0.75, "nodule_or_mass": 0.5}
    add_picture(store, case := add(store, scores=scores), webp())
    page.goto(site.link(site.user()))
    page.locator("[data-row]").first.click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("urgent")
    rows = page.locator("#scores").get_by_role("row")
    expect(rows.filter(has_text="Pleural effusion")).to_contain_text(
        re.compile(r"flagged\s+60%\s+40%")
    )
    expect(rows.filter(has_text="Pneumothorax")).to_contain_text(
        re.compile(r"high not named\s+75%\s+70%")
    )

    film, heat, waiting = film_on(page), page.get_by_alt_text("Heat map"), []
    page.route("**/heat.png*finding=effusion", lambda route: waiting.append(route))
    expect(page.get_by_role("status")).to_have_text("Live")
    page.keyboard.press("m")
    expect(menu := page.get_by_label("Show the heat of")).to_have_value("tuberculosis")
    menu.select_option("effusion")
    expect(page.get_by_text("Loading the heat map")).to_be_visible()
    expect(heat).to_be_hidden()  # or it would pass for the effusion's
    waiting.pop().continue_()
    expect(heat).to_be_visible()
    red, _, blue = Image.open(BytesIO(film.screenshot())).convert("RGB").split()
    own = heat_image(now(store, case).diagnosis.scores.finding_maps["effusion"]).getchannel("A")
    assert likeness(ImageChops.subtract(red, blue), own) > 0.9
    assert page.request.get(f"{site.url}api/cases/{case.id}/heat.png?finding=x").status == 404

    page.get_by_role("button", name="Confirm tuberculosis; pleural effusion").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Clinician confirms")
    record = now(store, case).record
    assert (record.verdict.findings, record.next_step) == (
        ("tuberculosis", "effusion"),
        "sputum_test",
    )
    page.get_by_text("Change the verdict").click()
    page.get_by_role("checkbox", name="Tuberculosis").uncheck()
    page.get_by_role("checkbox", name="Pneumothorax").check()
    save = page.get_by_role("button", name="Save: pleural effusion; pneumothorax")
    save.click()
    expect(page.get_by_role("alert")).to_contain_text("say why")
    page.get_by_label("Note for the clinic").fill("Air and fluid")
    save.click()
    expect(page.locator("#next-step")).to_contain_text("clinician")
    assert now(store, case).case.verdict.findings == ("effusion", "pneumothorax")


def test_the_film_zooms_with_its_heat_map_and_takes_a_window(site, store, page):
    Image.linear_gradient("L").resize((300, 200)).save(picture := BytesIO(), "WEBP")
    add_picture(store, case := add(store), picture.getvalue())
    page.goto(site.link(site.user("viewer")))
    page.goto(f"{site.url}cases/{case.id}")
    film, heat = film_on(page), page.get_by_alt_text("Heat map")
    before = film.bounding_box()
    page.get_by_label("Zoom").fill("2")
    assert film.bounding_box() == heat.bounding_box()
    assert film.bounding_box()["width"] == pytest.approx(2 * before["width"], abs=1)

    page.keyboard.press("0")
    expect(page.get_by_label("Zoom")).to_have_value("1")
    page.get_by_role("slider", name="Heat map").fill("0")
    page.get_by_label("Window width").fill("0.5")
    greys = np.asarray(
        Image.open(BytesIO(film.screenshot())).convert("L").resize((3, 8), Image.NEAREST)
    )
    assert greys[:, 1].tolist() == pytest.approx([0, 0, 32, 96, 160, 224, 255, 255], abs=8)
    expect(page.get_by_role("button", name="Confirm")).to_have_count(0)


def test_a_lost_connection_shows_and_no_case_is_missed_when_it_returns(
    site, store, page, mosquitto
):
    page.goto(site.link(user := site.user()))
    expect(page.get_by_role("status")).to_have_text("Live")
    mosquitto.kill()
    expect(page.get_by_role("alert")).to_contain_text("connection is lost")
    case = add(store)
    mosquitto.start()
    expect(page.get_by_role("cell", name=short_code(case.key))).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()

    accounts.remove(store, "test", user)
    site.program(site.user()).post(f"/api/cases/{case.id}/picture-request")
    expect(page.get_by_role("alert")).to_contain_text("session has ended")


def test_the_page_says_why_a_device_sends_no_picture(site, store, page):
    def refuse(case, **why):
        page.get_by_role("button", name=re.compile("Ask for .* picture")).click()
        expect(viewer).to_contain_text("has been asked for")
        number = notices.pending(store, case).number
        receipt = Receipt(case=case.key, number=number, fault="no_picture", **why)
        notices.confirm(store, case.address, receipt)
        page.reload()

    flagged, passed, small = add(store), add(store, "normal"), add(store)
    add_picture(store, flagged, WITHHELD)
    add_picture(store, flagged, WITHHELD)
    add_picture(store, small, webp())
    viewer = page.get_by_role("region", name="The film")
    page.goto(site.link(site.user()))
    page.goto(f"{site.url}cases/{flagged.id}")
    expect(viewer).to_contain_text("could not be sure that it had hidden all the writing")
    expect(page.get_by_text("sent no picture")).to_have_count(1)
    page.goto(f"{site.url}cases/{passed.id}")
    refuse(passed, withheld=True)
    expect(viewer).to_contain_text("could not be sure that it had hidden all the writing")
    page.goto(f"{site.url}cases/{small.id}")
    refuse(small)
    expect(viewer).to_contain_text("No sharper picture. The device no longer has the picture")


def test_the_second_of_two_clinicians_is_told_and_keeps_their_note(site, store, page):
    case, other = add(store), add(store, "covid")
    page.goto(site.link(site.user(name="Second")))
    page.goto(f"{site.url}cases/{case.id}")
    page.get_by_label("Note for the clinic").fill("Only scars")
    site.program(site.user(name="First")).post(
        f"/api/cases/{case.id}/verdict", json={"revision": 1, "label": "tuberculosis"}
    )
    expect(page.get_by_role("heading", name="Verdict by First")).to_be_visible()
    page.get_by_role("button", name="No finding").click()
    expect(page.get_by_role("alert")).to_contain_text("Nothing was saved")
    assert now(store, case).case.verdict.by == "First"
    page.get_by_role("button", name="No finding").click()
    expect(page.get_by_role("heading", name="Verdict by Second")).to_be_visible()
    assert now(store, case).case.verdict.note == "Only scars"
    page.keyboard.press("n")
    expect(page).to_have_url(f"{site.url}cases/{other.id}")


def on_a_slow_link(page):
    session = page.context.new_cdp_session(page)
    session.send("Network.enable")
    limits = {"offline": False, "latency": 600, "downloadThroughput": -1, "uploadThroughput": -1}
    session.send("Network.emulateNetworkConditions", limits)


@pytest.mark.parametrize("is_stale", [False, True])
def test_going_on_at_once_waits_for_the_save_and_a_refusal_is_not_missed(
    site, store, page, axe, is_stale
):
    case, other = add(store), add(store)
    page.goto(site.link(site.user(name="Second")))
    page.goto(f"{site.url}cases/{case.id}")
    if is_stale:
        judge(store, case, "tuberculosis", by="First")
    on_a_slow_link(page)
    # From within the page, as Playwright itself would wait for the answer.
    page.evaluate(
        """async () => {
            const pause = () => new Promise((done) => setTimeout(done, 100));
            for (const _ of "ab") {
                document.querySelector("[data-key=c]").click();
                await pause();
            }
            document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "n", bubbles: true}));
        }"""
    )
    if is_stale:
        expect(page.get_by_role("alert")).to_contain_text("Nothing was saved")
        page.wait_for_load_state()
        page.keyboard.press("n")
    page.wait_for_url(f"{site.url}cases/{other.id}")
    assert now(store, case).case.verdict.by == ("First" if is_stale else "Second")
    if is_stale:
        expect(page.get_by_role("alert")).to_contain_text(f"{short_code(case.key)} was not saved")
        page.evaluate(axe)
        assert page.evaluate("axe.run({resultTypes: ['violations']})")["violations"] == []
        page.get_by_role("button", name="Dismiss").click()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_nothing_of_an_erased_case_stays_on_an_open_page(site, store, page):
    add_picture(store, case := add(store), webp())
    page.goto(site.link(site.user()))
    page.goto(f"{site.url}cases/{case.id}")
    film_on(page)
    page.get_by_label("Note for the clinic").fill("Scars")
    expect(page.get_by_role("status")).to_have_text("Live")
    site.program(site.user("admin")).delete(f"/api/cases/{case.id}")
    expect(page.get_by_text("It may have been erased")).to_be_visible()
    left = page.content() + page.evaluate("JSON.stringify(sessionStorage)")
    assert not re.search(f"<img|uberculosis|Scars|{short_code(case.key)}", left)


def test_a_case_is_found_given_a_lab_result_withdrawn_and_erased(site, store, page):
    case, other = add(store), add(store, "covid")
    page.goto(site.link(site.user("admin")))
    page.get_by_label("Finding").select_option("covid")
    page.get_by_role("button", name="Apply").click()
    expect(page.locator("tbody .code")).to_have_text([short_code(other.key)])
    page.keyboard.press("/")
    page.keyboard.type(short_code(case.key) + "\n")
    page.get_by_role("row", name=short_code(case.key)).click()

    page.get_by_text("Add a lab result").click()
    page.locator("[data-keep=lab] [name=finding]").select_option("tuberculosis")
    page.get_by_label("Result").select_option("Negative")
    page.get_by_role("button", name="Save result").click()
    expect(page.locator("#labs")).to_contain_text("Negative for tuberculosis")
    page.get_by_text("Withdraw this case").click()
    page.get_by_label("Reason").fill("A phantom")
    page.get_by_role("button", name="Withdraw").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Withdrawn")
    page.get_by_text("Erase this case").click()
    page.get_by_label("This cannot be undone").check()
    page.get_by_role("button", name="Erase for good").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Case erased")
    assert page.goto(f"{site.url}cases/{case.id}").status == 404


@pytest.mark.parametrize("is_full", [False, True])
def test_every_page_is_accessible_fits_a_phone_and_shows_markup_as_text(
    site, store, page, axe, is_full
):
    admin, faults = site.user("admin", name=MARKUP), []
    page.on("pageerror", faults.append)
    page.on(
        "console",
        lambda message: "Content Security" in message.text and faults.append(message.text),
    )
    paths = [
        "",
        "fleet",
        "programme",
        "users",
        "sites",
        "labs",
        "audit",
        "account",
        "login",
        "cases/999",
        "?code=zz",
    ]
    if is_full:
        address = Address(MARKUP + "W" * 25, MARKUP)
        flagged, _, clear = (
            add(store, label, address, under_15=label == "covid", scores={"pneumothorax": score})
            for label, score in (("tuberculosis", 0), ("covid", 0.9), ("normal", 0))
        )
        add_picture(store, flagged, webp())
        judge(store, flagged, "normal", MARKUP + "W" * 200, by=MARKUP)
        add_lab(store, flagged, "covid", True, MARKUP)
        counts = dict.fromkeys(("backlog", "pictures_waiting", "refused_in_24_h", "free_mb"), 3)
        names = dict.fromkeys(("version", "bundle", "backend"), MARKUP)
        devices.note_status(
            store, address, Heartbeat(time=datetime.now(UTC), faults=[MARKUP], **counts, **names)
        )
        other = site.user("viewer", {address.site})
        paths += [
            "?state=all",
            f"users/{other.id}",
            "api/docs",
            f"invitation/{accounts.invite(store, MARKUP, other)}",
        ]
        paths += [f"cases/{number}" for number in range(flagged.id, clear.id + 1)]

    page.goto(site.link(admin))
    for path in paths:
        page.goto(site.url + path)
        page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
        page.evaluate(axe)
        for size in ({"width": 1280, "height": 800}, PHONE):
            page.set_viewport_size(size)
            found = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
            assert [(each["id"], each["nodes"][0]["html"]) for each in found] == [], path
            assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], path
        assert page.locator("img[src=x]").count() == 0
        if path in ("", "fleet", "programme"):
            expect(page.locator("main .empty")).to_have_count(0 if is_full else 1)
            assert (MARKUP in page.locator("main").inner_text()) == is_full
    assert faults == []

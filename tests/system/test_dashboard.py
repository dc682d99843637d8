"""The dashboard in a real browser."""

import json
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect

from tests.films import chest, saved


@pytest.fixture
def up(start):
    return start("up", "--watch", "in", "--port", 0, "--backend", "cpu")


def test_a_dropped_film_appears_live_and_opens_with_its_picture_and_heat_map(up, page, tmp_path):
    page.goto(up.dashboard)
    expect(page.get_by_role("status")).to_have_text("Live")
    expect(page.get_by_text("No cases yet")).to_be_visible()

    name = "<img src=x onerror=alert(1)>.png"
    (tmp_path / "in" / name).write_bytes(saved(chest()))
    expect(page.get_by_role("cell", name=name)).to_be_visible()
    (tmp_path / "in" / name).unlink()  # the page must not need the device's copy
    page.locator("tbody a").click()

    (case,) = json.load(urlopen(f"{up.dashboard}api/cases"))
    expect(page.get_by_role("heading", level=1)).to_contain_text(case["headline"])
    meters = page.locator("meter").evaluate_all("meters => meters.map(meter => meter.value)")
    assert meters == sorted(case["probabilities"].values(), reverse=True)

    film, heat = page.get_by_alt_text("The chest X-ray"), page.get_by_alt_text("Heat map")
    for image in (film, heat):
        expect(image).not_to_have_js_property("naturalWidth", 0)
    assert heat.bounding_box() == film.bounding_box()
    page.get_by_label("Heat map", exact=True).uncheck()
    expect(heat).to_be_hidden()

    up.kill()
    expect(page.get_by_role("status")).to_contain_text("Not connected")


def test_the_dashboard_runs_apart_and_shows_names_as_text(start, mosquitto, page, tmp_path):
    (tmp_path / "cloud.toml").write_text(
        f"state = 'cloud'\nport = 0\nbroker.port = {mosquitto.port}"
    )
    start("worker", "--config", "cloud.toml")
    page.goto(start("dashboard", "--config", "cloud.toml").dashboard)
    site = "<b>St. Mary's</b> #2"
    edge = start(
        "edge", CXRELAY_SITE=site, CXRELAY_BACKEND="cpu", CXRELAY_BROKER__PORT=mosquitto.port
    )
    edge.wait_for_output("Watching")
    (tmp_path / "cxrelay-inbox" / "Jane Doe.png").write_bytes(saved(chest()))

    expect(page.get_by_role("cell", name=site)).to_be_visible()
    assert "Jane" not in page.content()


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("api/cases", {"Host": "elsewhere.invalid"}, 400),
        ("cases/7", {}, 404),
        (f"cases/{10**30}", {}, 422),
    ],
)
def test_a_wrong_request_is_turned_away(up, path, headers, status):
    with pytest.raises(HTTPError) as refusal:
        urlopen(Request(up.dashboard + path, headers=headers))
    assert refusal.value.code == status

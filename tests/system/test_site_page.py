"""A site's admin adapts the model in a real browser, and a real device follows."""

from playwright.sync_api import expect

from cxrelay.imaging.reading import decode_film
from cxrelay.protocol.topics import Address
from cxrelay.settings.schema import Settings
from cxrelay_cloud.store import bundles, open_store
from tests.accessibility import assert_accessible
from tests.dashboards import serving
from tests.films import chest, saved
from tests.processes import results_in, wait_for
from tests.sites import add_cases
from tests.stores import judge

SITE = "<img src=x> & Hill/1"
LABELS = ["normal", "normal", "tuberculosis"] * 20


def test_an_approved_profile_reaches_the_device_and_can_be_rolled_back(
    start_edge, start_worker, mosquitto, page, axe, bundle, encoder, tmp_path
):
    edge, worker = start_edge(site=SITE, device="1"), start_worker()
    film = decode_film(saved(chest()))
    features = encoder.encode(film, encoder.frame(film))
    with (
        open_store(Settings(state=tmp_path / "cxrelay-state")) as store,
        serving(Settings(), store, mosquitto) as site,
    ):
        wait_for(lambda: bundles.served(store).general)
        stored = add_cases(store, bundle, features, LABELS, Address(SITE, "1"))
        for case, label in zip(stored, LABELS, strict=True):
            judge(store, case, label, "So")
        page.goto(site.link(site.user("admin")))
        slow = {"offline": False, "latency": 300, "downloadThroughput": 50_000}
        page.context.new_cdp_session(page).send(
            "Network.emulateNetworkConditions", slow | {"uploadThroughput": 50_000}
        )
        for name in ("Sites", SITE):
            page.get_by_role("link", name=name).click()
        page.get_by_label("Percent read").fill("5")
        page.get_by_role("button", name="Save spot checks").click()
        page.get_by_label("Days for pictures").fill("30")
        page.get_by_role("button", name="Save, and delete").click()
        page.get_by_label("Screen for tuberculosis only").check()
        page.get_by_role("button", name="Fit").click()
        expect(page.get_by_text("needs more labelled films: 29 more")).to_be_visible()
        expect(page.get_by_label("Percent read")).to_have_value("5")
        expect(page.get_by_label("Days for pictures")).to_have_value("30")
        expect(page.get_by_label("Days for features")).to_have_value("")
        expect(page.get_by_text("Sensitivity unknown").first).to_be_visible()
        page.get_by_label("A sensitivity of 90%").check()
        page.get_by_label("COVID-19").check()
        page.get_by_role("button", name="Approve").click()
        expect(page.locator("#in-force")).to_contain_text("screens for tuberculosis only")
        expect(page.get_by_label("COVID-19")).to_be_checked()
        profile = page.locator("#in-force b.code").inner_text()

        assert_accessible(page, axe)

        # Its first heartbeat may have come before the worker listened.
        edge.kill()
        start_edge(site=SITE, device="1")
        program = site.program(site.user("admin"))

        def followed():
            found = program.get("/api/calibration", params={"site": SITE}).json()
            return found["device_profiles"]["1"]

        wait_for(lambda: followed() == profile)
        worker.kill()
        (tmp_path / "cxrelay-inbox" / "film.png").write_bytes(saved(chest()))
        result = wait_for(lambda: results_in(tmp_path, final=False))["film.png"]
        assert (result["provisional"], result["profile"]) == (True, profile)

        start_worker()
        assert wait_for(lambda: results_in(tmp_path))["film.png"]["profile"] == profile
        page.get_by_role("button", name="Roll back").click()
        expect(page.locator("#in-force")).to_contain_text("No profile")
        wait_for(lambda: followed() is None)

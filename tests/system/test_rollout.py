"""An operator changes a running device's model from the cloud, and watches it in a browser."""

import httpx
from playwright.sync_api import expect

from benchmarks.rig.bundles import retrained
from cxrelay.model.bundle import STEM
from tests.accessibility import assert_accessible
from tests.films import another_chest, saved
from tests.processes import cxrelay, results_in, wait_for

PORTS = "--port", 0, "--page-port", 0, "--dicom-port", 0


def test_under_up_a_bundle_goes_out_and_back_and_the_fleets_page_follows(
    start, page, axe, bundle, tmp_path
):
    def bundle_of(number):
        (tmp_path / "cxrelay-inbox" / f"{number}.png").write_bytes(saved(another_chest(number)))
        return wait_for(lambda: results_in(tmp_path).get(f"{number}.png"))["bundle"]

    up, newer = start("up", "--backend", "cpu", *PORTS), retrained(bundle, tmp_path / "new", [STEM])
    page.goto(up.entry)
    (tmp_path / "cxrelay-inbox" / "Jane Doe.pdf").write_bytes(b"%PDF-1.4 Jane Doe")
    slow = {"offline": False, "latency": 300, "downloadThroughput": 50_000}
    page.context.new_cdp_session(page).send(
        "Network.emulateNetworkConditions", slow | {"uploadThroughput": 50_000}
    )
    page.get_by_role("link", name="Fleet").click()
    wait_for(lambda: results_in(tmp_path))

    cxrelay("publish", newer.folder, cwd=tmp_path)
    cxrelay("rollout", newer.folder, cwd=tmp_path)
    expect(page.get_by_text(f"Rollout of {newer.id}: 1 done.")).to_be_visible()
    expect(page.get_by_text("Not an image: 1")).to_be_visible()
    (device,) = page.request.get(f"{up.dashboard}api/devices").json()
    assert (device["heartbeat"]["bundle"], device["rollout"]["percent"]) == (newer.id, 100)
    assert "Doe" not in str(device)
    assert bundle_of(0) == newer.id
    assert httpx.get(up.page, trust_env=False).is_success

    up.kill()
    up = start("up", "--backend", "cpu", *PORTS)
    page.goto(up.entry)
    page.goto(f"{up.dashboard}fleet")
    assert bundle_of(1) == newer.id
    cxrelay("rollout", "--rollback", cwd=tmp_path)
    expect(page.get_by_text(f"Rollback from {newer.id}: 1 done.")).to_be_visible()
    assert bundle_of(2) == bundle.id

    assert_accessible(page, axe)

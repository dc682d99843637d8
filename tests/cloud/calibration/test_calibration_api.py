"""A site's admin fits, approves and rolls back through the API."""

from dataclasses import replace

import pytest

from cxrelay.model.bundle_copy import copy_for_site
from cxrelay.protocol.topics import Identity
from cxrelay_cloud.store import audit, bundles
from cxrelay_cloud.store.clinical.truth import truth_of
from cxrelay_cloud.worker import diagnosing
from cxrelay_cloud.worker.models import Models
from tests.dashboards import serving
from tests.sites import add_cases
from tests.stores import NORTH, SOUTH, add, add_lab, judge, now, variant

LABELS = ["normal", "pneumonia"] * 20


@pytest.fixture
def settings(request, new_settings):
    return new_settings(getattr(request, "param", "local"))


@pytest.fixture
def dashboard(settings, store, mosquitto, bundle):
    with store.writing() as db:
        db.exec_driver_sql("DELETE FROM bundles")
    bundles.publish(store, bundle)
    with serving(settings, store, mosquitto) as opened:
        yield opened


@pytest.fixture
def ask(dashboard):
    program = dashboard.program(dashboard.user("admin", name="Ada"))

    def call(step=None, status=200, **body):
        body = {"site": NORTH.site} | body
        path = "/api/calibration"
        answer = (
            program.post(f"{path}/{step}", json=body) if step else program.get(path, params=body)
        )
        assert answer.status_code == status, answer.text
        return answer.json()

    return call


@pytest.fixture
def new_result(store, features):
    models, numbers = Models(store), iter(range(1, 99))

    def diagnosed(address=NORTH):
        models.refresh()
        message = replace(features, case=f"{next(numbers):032x}")
        batch = {Identity(address, message.case): message}
        (reply,) = diagnosing.answer(store, models, batch).values()
        return reply.result

    return diagnosed


def row_for(calibration, **goal):
    rows = calibration["proposal"]["rows"]
    return next(row for row in rows if goal.items() <= row["goal"].items())


@pytest.mark.parametrize(
    "settings", ["local", pytest.param("served", marks=pytest.mark.slow)], indirect=True
)
def test_a_profile_changes_new_results_at_its_site_from_its_approval_to_its_rollback(
    store, bundle, features, ask, new_result
):
    stored = add_cases(store, bundle, features, LABELS)
    for case, label in zip(stored, LABELS, strict=True):
        judge(store, case, label, "So")
    old = now(store, stored[0])
    fitted = ask("fit", sensitivity=0.92)
    row = row_for(fitted, sensitivity=0.92)
    assert "abnormality" in row["corrected"]
    assert row["outcomes"]["normal_passing"][0] > 0.8
    assert "29 more of other disease" in fitted["proposal"]["lacking"][0]
    before = new_result()
    assert fitted["profile"] is before.profile is None

    for _ in range(2):  # as by a double click
        approved = ask("approval", profile=row["profile"])
    after = new_result()
    assert [after.profile] == [each["profile"] for each in approved["history"]]
    assert after.abnormality != before.abnormality
    assert new_result(SOUTH).profile is None
    assert now(store, stored[0]) == old

    renamed = ask("approval", named=["covid"])
    assert (renamed["named"], renamed["thresholds"]) == (["covid"], approved["thresholds"])
    ask("rollback", 409, profile=approved["profile"])
    assert ask("rollback", profile=renamed["profile"])["profile"] == approved["profile"]
    assert ask("rollback", profile=approved["profile"])["profile"] is new_result().profile is None
    steps = [each.action for each in audit.newest(store, {NORTH.site}, 9, None, "Ada", None)]
    assert steps == [*["rolled a profile back"] * 2, *["approved a profile"] * 2, "fitted profiles"]


def test_a_new_bundle_ends_the_profile_and_is_fitted_on_the_old_cases(
    store, bundle, features, ask, new_result, tmp_path
):
    add_cases(store, bundle, features, LABELS[:10])
    row = row_for(ask("fit", screen_for="tuberculosis"), tests_per_100=20)
    assert row["outcomes"]["sputum_tests"][0] == 0.2
    assert row["outcomes"]["tuberculosis_sensitivity"] is None
    summary = ask("approval", profile=row["profile"])["history"][0]["summary"]
    assert "Screens for tuberculosis only" in summary

    bundles.publish(store, variant(bundle, tmp_path / "new", threshold=0.4))
    assert (ask()["needs_refit"], ask()["profile"], new_result().profile) == (True, None, None)
    ask("approval", 409, profile=row["profile"])
    refitted = ask("approval", profile=row_for(ask("fit"), tests_per_100=20)["profile"])
    assert (refitted["needs_refit"], refitted["profile"]) == (False, new_result().profile)


def test_an_approved_profile_replaces_the_one_that_a_bundle_carries(
    store, bundle, ask, new_result, tmp_path
):
    carried = bundle.starting_profile.changed(named=())
    bundles.publish(store, copy_for_site(bundle, tmp_path / "own", "", carried), NORTH.site)
    assert new_result().profile == ask()["profile"] == carried.id
    approved = ask("approval", named=["covid"])["profile"]
    assert new_result().profile == approved != carried.id
    assert ask("rollback", profile=approved)["profile"] == new_result().profile == carried.id


def test_only_a_sites_own_admin_may_see_or_change_it(dashboard, store, ask):
    add(store)
    for role, sites, status in (("clinician", None, 403), ("admin", {"South"}, 404)):
        program, where = dashboard.program(dashboard.user(role, sites)), {"site": NORTH.site}
        assert program.get("/api/calibration", params=where).status_code == status
        for step in ("fit", "approval", "rollback", "spot-checks"):
            body = where | ({"profile": "a"} if step == "rollback" else {})
            assert program.post(f"/api/calibration/{step}", json=body).status_code == status
    assert "no stored cases" in ask("fit", 422)["detail"]
    ask("approval", 422, named=["gout"])
    ask("spot-checks", 422, percent=101)
    assert ask("spot-checks", percent=5)["spot_checks"] == {"percent": 5, "read_all_until": None}


@pytest.mark.parametrize(
    ("verdict", "lab", "truth"),
    [
        (None, False, (None, {"tuberculosis": False}, False)),
        (["tuberculosis"], False, (True, {"tuberculosis": False}, False)),
        (["effusion"], False, (True, {"tuberculosis": False, "effusion": True}, True)),
        ([], True, (True, {"tuberculosis": True, "effusion": False}, False)),
    ],
)
def test_a_lab_result_is_the_truth_for_its_own_finding_only(store, verdict, lab, truth):
    case = add(store)
    if verdict is not None:
        judge(store, case, verdict, "So")
    add_lab(store, case, "tuberculosis", lab)
    assert truth_of(now(store, case), ["tuberculosis", "effusion"]) == truth

from datetime import UTC, datetime, timedelta
from threading import Event

import pytest
from click.testing import CliRunner

from cxrelay.cli import main
from cxrelay.errors import StorageError
from cxrelay.protocol.reconciliation import Replica, Swap
from cxrelay.settings.schema import BrokerSettings
from cxrelay_cloud.calibration.site_films import read_site
from cxrelay_cloud.store import backup, bundles, open_store
from cxrelay_cloud.store.blobs import case_blob
from cxrelay_cloud.store.clinical import pictures, replicas, retention, reviews
from cxrelay_cloud.store.clinical.retention import Retention
from cxrelay_cloud.store.database.schema import cases
from cxrelay_cloud.worker.loop import open_worker
from cxrelay_cloud.worker.models import publish
from tests.dashboards import serving
from tests.sites import add_cases
from tests.stores import NORTH, SOUTH, add, add_picture, judge, now, variant, webp


def aged(store, case, days):
    with store.writing() as db:
        then = datetime.now(UTC) - timedelta(days)
        db.execute(cases.update().filter_by(id=case.id), {"received_at": then})
    return case


def pictured(store, days, address=NORTH):
    add_picture(store, case := aged(store, add(store, address=address), days), webp())
    return case


def kept(store, case):
    kinds = ("features", "pictures")
    return [kind for kind in kinds if store.blobs.get(case_blob(kind, *case.identity))]


def sweep(store, at=None):
    while retention.delete_some(store, at):
        pass


def test_each_goes_at_its_sites_own_time_and_the_case_stays(store, monkeypatch):
    monkeypatch.setattr(retention, "BATCH", 1)
    old, middle, young = (pictured(store, days) for days in (100, 31, 29))
    elsewhere, verdict = pictured(store, 5000, SOUTH), judge(store, old, "normal", "So").verdict
    assert retention.delete_some(store) == 0

    retention.choose(store, NORTH.site, Retention(features_days=90, pictures_days=30), "Admin")
    sweep(store)
    found = [kept(store, each) for each in (old, middle, young, elsewhere)]
    assert found == [[], ["features"], ["features", "pictures"], ["features", "pictures"]]
    assert (now(store, old).case.verdict, now(store, old).case.picture) == (verdict, None)
    assert [bool(each) for each in retention.deleted(store, middle)] == [False, True]
    assert not replicas.join(store, NORTH, Swap(case=middle.key, replica=Replica())).lacks_picture

    reviews.ask_for_picture(store, middle, "Reader")
    add_picture(store, middle, webp())
    sweep(store)
    assert pictures.picture(store, now(store, middle).case) == webp()
    sweep(store, datetime.now(UTC) + timedelta(31))
    assert kept(store, middle) == ["features"]


def test_a_worker_deletes_them_and_the_cases_page_says_so(new_settings, mosquitto):
    with (
        open_store(settings := new_settings("local")) as store,
        serving(settings, store, mosquitto) as site,
        open_worker(BrokerSettings(port=mosquitto.port), store) as worker,
    ):
        case, stop = pictured(store, 2), Event()
        retention.choose(store, NORTH.site, Retention(features_days=1, pictures_days=1), "Admin")
        stop.set()
        worker.run(stop)  # its last step
        page = site.browser(site.user()).get(f"/cases/{case.id}").text
        assert kept(store, case) == []
        assert "The picture was deleted on" in page
        assert "cannot be rescored" in page


def test_a_file_that_cannot_be_deleted_stays_due(new_settings, monkeypatch):
    def refuse(_):
        raise StorageError("No.")

    with open_store(new_settings("local")) as store:
        case = pictured(store, 2)
        retention.choose(store, NORTH.site, Retention(features_days=1), "Admin")
        with monkeypatch.context() as patch:
            patch.setattr(store.blobs, "delete", refuse)
            with pytest.raises(StorageError):
                sweep(store)
        sweep(store)
        assert kept(store, case) == ["pictures"]


def test_a_backup_is_whole_without_them_even_if_they_go_meanwhile(new_settings, tmp_path):
    with open_store(new_settings("local")) as store:
        before, _ = pictured(store, 9), pictured(store, 0)
        retention.choose(store, NORTH.site, Retention(features_days=1, pictures_days=1), "Admin")
        sweep(store)
        later = datetime.now(UTC) + timedelta(2)
        written = backup.write_backup(store, tmp_path / "file", lambda _: sweep(store, later))
    assert written.missing == []
    backup.restore_backup(settings := new_settings("local"), written.path, lambda _: None)
    with open_store(settings) as store:
        assert all(retention.deleted(store, before))
        assert retention.of_site(store, NORTH.site).features_days == 1


def test_a_rescore_and_a_fit_pass_over_cases_with_no_features(
    new_settings, bundle, features, tmp_path
):
    with open_store(settings := new_settings("local")) as store:
        bundles.publish(store, bundle)
        first, *others = add_cases(store, bundle, features, ["normal"] * 3)
        for case in (aged(store, first, 2), *others):
            judge(store, case, "normal", "So")
        retention.choose(store, NORTH.site, Retention(features_days=1), "Admin")
        sweep(store)
        assert read_site(store, NORTH.site, bundle).labelled == 2
        publish(store, variant(bundle, tmp_path / "eager", threshold=0))
        done = CliRunner().invoke(main, ["rescore", "--state", str(settings.state)])
        assert (done.exit_code, now(store, first).case.edition) == (0, 1)
        assert "Rescored 2 cases" in done.output
        assert "1 cases keep their results" in done.output

from dataclasses import replace

import pytest

from cxrelay.imaging.reading import read_film
from cxrelay.model.diagnosis import Diagnoser
from cxrelay.protocol.topics import Identity
from cxrelay_cloud.store import bundles, cases, open_store
from cxrelay_cloud.store.blobs import case_blob
from cxrelay_cloud.store.cases import NewCase
from cxrelay_cloud.worker.models import publish, publish_at_start
from tests.processes import cxrelay
from tests.stores import NORTH, SOUTH, everything, judge, now, variant


@pytest.fixture
def settings(new_settings):
    return new_settings("local")


@pytest.fixture
def store(settings):
    with open_store(settings) as opened:
        publish_at_start(opened, settings)
        yield opened


@pytest.fixture(scope="module")
def normal(data, bundle, encoder):
    """A film that the shipped bundle clears."""
    films = map(read_film, sorted(data.glob("xray/val/normal/*")))
    diagnoser, messages = (
        Diagnoser(bundle),
        (encoder.encode(film, encoder.frame(film)) for film in films),
    )
    return next(each for each in messages if not diagnoser.diagnose(each).result.needs_clinician)


def test_rescoring_keeps_the_earlier_diagnosis_and_never_clears_a_suspicion(
    store, settings, bundle, normal, tmp_path
):
    def run(*arguments, **options):
        return cxrelay(*arguments, "--state", settings.state, **options)

    for features in (normal, replace(normal, case="ab" * 16)):
        diagnosis = Diagnoser(bundle).diagnose(features)
        cases.add(store, [NewCase(Identity(NORTH, features.case), features.pack(), diagnosis)])
    case, lost = sorted(everything(store), key=lambda each: each.key != normal.case)
    verdict = judge(store, case, "normal").verdict
    store.blobs.delete(case_blob("features", *lost.identity))
    assert "up to date" in run("rescore").stdout

    eager = variant(bundle, tmp_path / "eager", threshold=0)
    assert f"It replaces {bundle.id}" in run("publish", eager.folder).stdout
    done = run("rescore", check=False)
    assert "Rescored 1 cases; 1 have a new headline" in done.stdout
    assert (done.returncode, "features of 1 cases are lost" in done.stderr) == (1, True)

    run("publish", bundle.folder)
    run("rescore")
    first, second, third = (each.result for _, each in cases.all_diagnoses(store, case))
    assert [each.bundle for each in (first, second, third)] == [bundle.id, eager.id, bundle.id]
    assert (first.needs_clinician, len(second.flagged)) == (False, len(bundle.manifest.named))
    assert (third.headline, third.next_step) == (second.headline, second.next_step)
    assert now(store, case).case.verdict == verdict


def test_a_restart_undoes_no_publication_but_a_changed_setting_does(
    store, settings, bundle, tmp_path
):
    def served_after_a_start_with(**changes):
        publish_at_start(store, settings.model_copy(update=changes))
        return bundles.served(store).general[bundle.stem_id]

    publish(store, chosen := variant(bundle, tmp_path / "chosen", threshold=0.2))
    assert served_after_a_start_with() == chosen.id
    assert served_after_a_start_with(bundle=bundle.folder) == bundle.id
    publish(store, chosen)
    assert served_after_a_start_with(bundle=bundle.folder) == chosen.id


def test_one_sites_thresholds_reach_no_other_site(store, settings, bundle, normal, tmp_path):
    def run(*arguments, **options):
        return cxrelay(*arguments, "--state", settings.state, **options)

    def diagnosed_by():
        return {
            each.address: now(store, each).diagnosis.result.bundle for each in everything(store)
        }

    diagnosis = Diagnoser(bundle).diagnose(normal)
    for address in (NORTH, SOUTH):
        cases.add(store, [NewCase(Identity(address, normal.case), normal.pack(), diagnosis)])
    own = variant(bundle, tmp_path / "own", threshold=0, purpose="site")
    assert "Say whose they are" in run("publish", own.folder, check=False).stderr
    assert "Did you mean North" in run("publish", own.folder, "--site", "Nort", check=False).stderr
    run("publish", own.folder, "--site", NORTH.site)
    assert f"North has its own: {own.id}" in run("publish").stdout
    assert "Rescored 1 cases" in run("rescore").stdout
    assert diagnosed_by() == {NORTH: own.id, SOUTH: bundle.id}

    assert "has its own" not in run("publish", "default", "--site", NORTH.site).stdout
    run("rescore")
    assert set(diagnosed_by().values()) == {bundle.id}


def test_a_bundle_that_differs_from_its_hashes_is_not_published(store, settings, bundle, tmp_path):
    other = variant(bundle, tmp_path / "other", threshold=0.2)
    (other.folder / "gate.tflite").write_bytes(b"damaged")
    done = cxrelay("publish", other.folder, "--state", settings.state, check=False)
    assert "differs from its hash" in done.stderr
    assert list(bundles.manifests(store)) == [bundle.id]

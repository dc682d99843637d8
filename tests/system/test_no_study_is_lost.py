"""Kills and outages. CXRELAY_SOAK=full runs them at full size."""

import json
import shutil
import time
from contextlib import closing

from cxrelay_cloud.store import Store
from tests.films import another_chest, saved
from tests.processes import FULL_SIZE, json_lines, wait_for

FILMS, OUTAGE_S = (200, 60) if FULL_SIZE else (32, 3)


def drop(folder, numbers):
    (inbox := folder / "cxrelay-inbox").mkdir(exist_ok=True)
    for number in numbers:
        (inbox / f"{number}.png").write_bytes(saved(another_chest(number)))


def results(folder):
    return list((folder / "cxrelay-results").glob("*.json"))


def assert_each_film_is_answered_and_stored_once(folder):
    wait_for(lambda: len(results(folder)) == FILMS, 300)
    written = {path.stem: json.loads(path.read_text()) for path in results(folder)}
    stored = json_lines("export", "--state", folder / "cxrelay-state", "--format", "jsonl")
    assert sorted(each["case"] for each in stored) == sorted(
        each["case"] for each in written.values()
    )
    assert len({each["features_sha256"] for each in stored}) == FILMS

    for direct in json_lines("diagnose", folder / "cxrelay-inbox", "--json", "--backend", "cpu"):
        relayed = written[direct["file"].rpartition("/")[2]]
        assert relayed | {"case": "", "file": ""} == direct | {"case": "", "file": ""}

    with closing(Store(folder / "cxrelay-state")) as store:
        for case in store:
            if case.diagnosis.result.needs_clinician:
                wait_for(lambda case=case: store.picture(case.id))


def test_studies_survive_three_kills_of_up(start, tmp_path):
    up = ("up", "--port", 0, "--backend", "cpu")
    for quarter in range(4):
        running = start(*up)
        drop(tmp_path, range(quarter * FILMS // 4, (quarter + 1) * FILMS // 4))
        if quarter < 3:
            wait_for(lambda quarter=quarter: len(results(tmp_path)) > quarter * FILMS // 4 + 1)
            running.kill()
    assert_each_film_is_answered_and_stored_once(tmp_path)


def test_studies_survive_a_broker_outage(start, mosquitto, tmp_path):
    for service in ("worker", "edge"):
        start(service, CXRELAY_BROKER__PORT=mosquitto.port, CXRELAY_BACKEND="cpu")
    drop(tmp_path, range(FILMS // 2))
    wait_for(lambda: results(tmp_path))
    mosquitto.kill()
    drop(tmp_path, range(FILMS // 2, FILMS))
    time.sleep(OUTAGE_S)
    assert len(results(tmp_path)) <= FILMS // 2
    mosquitto.start()
    assert_each_film_is_answered_and_stored_once(tmp_path)


def test_a_study_waits_for_a_worker_that_has_its_bundle(start, mosquitto, bundle, tmp_path):
    other = shutil.copytree(bundle.folder, tmp_path / "other")
    manifest = bundle.manifest.model_dump()
    manifest["preprocessing"]["margin"] += 0.01
    (other / "manifest.json").write_text(json.dumps(manifest))

    wrong = start("worker", CXRELAY_BROKER__PORT=mosquitto.port, CXRELAY_BUNDLE=other)
    edge = start("edge", CXRELAY_BROKER__PORT=mosquitto.port, CXRELAY_BACKEND="cpu")
    drop(tmp_path, [0])
    edge.wait_for_output("is held")
    wrong.kill()
    assert not results(tmp_path)
    start("worker", CXRELAY_BROKER__PORT=mosquitto.port)
    (result,) = wait_for(lambda: results(tmp_path))
    assert json.loads(result.read_text())["bundle"] == bundle.id

"""Kills, outages, restores and a full disk. CXRELAY_SOAK=full runs them at full size."""

import json
import random
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from pydicom.uid import ExplicitVRLittleEndian
from pynetdicom import AE

from benchmarks.rig import servers
from cxrelay.network.link import Link
from cxrelay.protocol.topics import Kind
from cxrelay.settings.schema import BrokerSettings, Settings
from cxrelay_cloud.store import open_store
from cxrelay_cloud.store.backup import restore_backup, write_backup
from cxrelay_cloud.store.cases import Rank
from cxrelay_cloud.store.clinical import notices
from cxrelay_cloud.store.clinical.pictures import why_not_sent
from tests.films import another_chest, dataset, dicom, saved
from tests.processes import FULL_SIZE, cxrelay, json_lines, or_skip, results_in, wait_for
from tests.stores import everything, judge, variant

FILMS = 200 if FULL_SIZE else 32
SOAK_FILMS, ROUNDS = (1000, 21) if FULL_SIZE else (48, 3)
RESTORED_FILMS, RESTORES = (300, 12) if FULL_SIZE else (12, 3)
SMALL_DISK = 10**9


def drop(folder, numbers):
    (inbox := folder / "cxrelay-inbox").mkdir(exist_ok=True)
    for number in numbers:
        (inbox / f"{number}.png").write_bytes(saved(another_chest(number)))


def assert_each_film_is_answered_and_stored_once(folder, count, *film_folders):
    """A received film's name is that of its result, less the digest."""
    wait_for(lambda: len(results_in(folder)) >= count, 600)
    written = results_in(folder)
    stored = json_lines("export", "--state", folder / "cxrelay-state", "--format", "jsonl")
    assert sorted((each["case"], each["headline"]) for each in stored) == sorted(
        (each["case"], each["headline"]) for each in written.values()
    )
    direct = json_lines("diagnose", *film_folders, "--json", "--backend", "cpu")
    assert len(stored) == len({each["features_sha256"] for each in direct}) == count

    def by_film(results):
        return {
            each["file"].rpartition("/")[2].partition("-")[0]: (
                each["features_sha256"],
                each["flagged"],
            )
            for each in results
        }

    assert by_film(written.values()) == by_film(direct)
    with open_store(Settings(state=folder / "cxrelay-state")) as store:

        def is_settled(case):
            return case.rank is Rank.CLEAR or case.picture or why_not_sent(store, case)

        wait_for(lambda: all(map(is_settled, everything(store))), 600)


def test_cases_survive_three_kills_of_up(start, tmp_path):
    up = ("up", "--port", 0, "--backend", "cpu")
    for quarter in range(4):
        running = start(*up)
        drop(tmp_path, range(quarter * FILMS // 4, (quarter + 1) * FILMS // 4))
        if quarter < 3:
            wait_for(lambda quarter=quarter: len(results_in(tmp_path)) > quarter * FILMS // 4 + 1)
            running.kill()
    assert_each_film_is_answered_and_stored_once(tmp_path, FILMS, tmp_path / "cxrelay-inbox")


@contextmanager
def full_disk(folder, process):
    """A small disk (give pytest --basetemp on one) is really filled. Elsewhere, writes fail."""
    if (disk := shutil.disk_usage(folder)).total < SMALL_DISK:
        with suppress(OSError), (folder / "ballast").open("wb", 0) as ballast:
            while ballast.write(bytes(min(disk.total, 2**20))):
                pass
        yield
        (folder / "ballast").unlink()
    else:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        yield
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


def offer(films, port):
    """As an X-ray machine does. Gives the films that the device has not said it has."""
    (machine := AE()).add_requested_context(
        dataset(another_chest(0)).SOPClassUID, ExplicitVRLittleEndian
    )
    association = machine.associate("127.0.0.1", port)
    left = [film for film in films if association.send_c_store(film).get("Status") != 0]
    association.release()
    return left


def test_cases_survive_random_kills_link_cuts_and_a_full_disk(
    start_edge, start_worker, mosquitto, tmp_path
):
    rng, edge, worker, unsent = random.Random(0), start_edge(), start_worker(), []
    (sent := tmp_path / "sent").mkdir()
    for turn in range(ROUNDS):
        numbers = range(turn * SOAK_FILMS // ROUNDS, (turn + 1) * SOAK_FILMS // ROUNDS)
        drop(tmp_path, numbers[::2])
        for number in numbers[1::2]:
            unsent.append(film := dataset(another_chest(number), SOPInstanceUID=f"1.{number}"))
            (sent / film.SOPInstanceUID).write_bytes(dicom(film))
        port = edge.dicom_port
        if turn % 3 == 0:
            unsent = offer(unsent, port)
            time.sleep(rng.uniform(0, 1))
            edge.kill()
            worker.kill()
            edge, worker = start_edge(), start_worker()
        elif turn % 3 == 1:
            mosquitto.kill()
            unsent = offer(unsent, port)
            wait_for(
                lambda: any(
                    each["provisional"] for each in results_in(tmp_path, final=False).values()
                )
            )
            mosquitto.start()
        else:
            with full_disk(tmp_path, edge.process):
                assert offer(unsent, port) == unsent
                time.sleep(rng.uniform(1, 3))
            assert edge.process.poll() is None
    assert offer(unsent, edge.dicom_port) == []
    assert_each_film_is_answered_and_stored_once(
        tmp_path, SOAK_FILMS, sent, tmp_path / "cxrelay-inbox"
    )


def test_both_ends_agree_after_restores_of_either_at_random_moments(
    start, start_edge, mosquitto, tmp_path
):
    def start_worker():
        settings = {"BROKER__PORT": mosquitto.port, "METRICS__PORT": 0, "PROCESSES": 1}
        settings["STATE"] = cloud.state
        worker = start("worker", **{f"CXRELAY_{key}": value for key, value in settings.items()})
        worker.wait_until_healthy()
        return worker

    def agree(count):
        """The cloud, the outbox, and the result files, which outlive a restore."""
        time.sleep(0.25)
        with open_store(cloud) as store:
            stored = {case.key: (case.verdict or case).headline for case in everything(store)}
        with closing(sqlite3.connect(state / "outbox.db")) as db:
            shown = dict(db.execute("SELECT key, json_extract(result, '$.headline') FROM cases"))
        written = {each["case"]: each["headline"] for each in results_in(tmp_path).values()}
        return stored == shown == written and len(stored) == count

    rng, cloud, verdicts = random.Random(0), Settings(state=tmp_path / "cloud"), {}
    state, copy, backup = (tmp_path / name for name in ("cxrelay-state", "copy", "backup"))
    worker, edge = start_worker(), start_edge()
    edge.wait_for_output("Clinic's page")
    for turn in range(RESTORES):
        last = (turn + 1) * RESTORED_FILMS // RESTORES
        edge.process.send_signal(signal.SIGSTOP)  # as a power cut would leave it
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(state, copy)
        edge.process.send_signal(signal.SIGCONT)
        with open_store(cloud) as store:
            write_backup(store, backup, lambda _: None)
            drop(tmp_path, range(first := turn * RESTORED_FILMS // RESTORES, last))
            name = f"{rng.randrange(first, last)}.png"
            key = wait_for(lambda name=name: results_in(tmp_path).get(name), 600)["case"]
            (case,) = [each for each in everything(store) if each.key == key]
            verdicts[name] = judge(store, case, ["tuberculosis"], f"Turn {turn}").verdict.note
            with Link(BrokerSettings(port=mosquitto.port), "dashboard", ["unused"]) as link:
                wait_for(link.ready.is_set)
                if notice := notices.pending(store, case):
                    link.publish(case.address.topic(Kind.NOTICE), notice.pack())
        wait_for(lambda name=name: results_in(tmp_path).get(name, {}).get("verdict"), 600)
        time.sleep(rng.uniform(0, 0.5))
        edge.kill()
        if turn % 3 == 0:
            worker.process.terminate()  # after a kill, its processes write for a moment more
            worker.process.wait()
            shutil.rmtree(cloud.state)
            restore_backup(cloud, backup, lambda _: None)
            worker = start_worker()
        else:
            shutil.rmtree(state)
            if turn % 3 == 1:
                shutil.copytree(copy, state)
        edge = start_edge()
        edge.wait_for_output("Clinic's page")
        # Both ends may not lose the same fact: so it comes back before the next restore.
        wait_for(lambda last=last: agree(last), 600)
    written = results_in(tmp_path)
    assert {
        name: it["verdict"]["note"] for name, it in written.items() if it["verdict"]
    } == verdicts
    assert len({each["case"] for each in written.values()}) == RESTORED_FILMS


def test_a_device_changes_its_bundle_and_back_while_it_runs(
    start_edge, start_worker, bundle, tmp_path
):
    def bundle_of(number):
        drop(tmp_path, [number])
        return wait_for(lambda: results_in(tmp_path).get(f"{number}.png"))["bundle"]

    newer, broken = (variant(bundle, tmp_path / name, margin=0.01) for name in ("newer", "broken"))
    (broken.folder / "head.tflite").write_bytes(b"damaged")
    edge, _ = start_edge(), start_worker()
    assert bundle_of(0) == bundle.id
    for refused, cause in {
        broken.folder: "differs from its hash",
        "--rollback": "no earlier",
    }.items():
        assert cause in cxrelay("install", refused, cwd=tmp_path, check=False).stderr

    cxrelay("install", newer.folder, cwd=tmp_path)
    edge.wait_for_output(f"Running bundle {newer.id}")
    drop(tmp_path, [1])
    edge.wait_for_output("is held")
    cxrelay("publish", newer.folder, cwd=tmp_path)
    shutil.rmtree(newer.folder)
    assert wait_for(lambda: results_in(tmp_path).get("1.png"))["bundle"] == newer.id

    cxrelay("install", "--rollback", cwd=tmp_path)
    edge.wait_for_output(f"(?s){newer.id}.*Running bundle {bundle.id}")
    assert bundle_of(2) == bundle.id


@pytest.mark.parametrize("served", ["old", "new"])
def test_cases_that_wait_through_an_upgrade_are_answered_whichever_stem_the_cloud_has(
    start, start_edge, mosquitto, bundle, tmp_path, served
):
    bundles = {"old": variant(bundle, tmp_path / "old", margin=0.01), "new": bundle}
    edge = start_edge(bundle=bundles["old"].folder)
    drop(tmp_path, [0, 1])
    assert offer([dataset(another_chest(2))], edge.dicom_port) == []
    wait_for(lambda: len(results_in(tmp_path, final=False)) == 3)
    drop(tmp_path, [3])
    with closing(sqlite3.connect(tmp_path / "cxrelay-state" / "outbox.db")) as db:
        wait_for(lambda: len(db.execute("SELECT key FROM cases").fetchall()) == 4)
    edge.kill()
    (tmp_path / "cxrelay-inbox" / "0.png").unlink()  # its old features are all that is left of it

    start_edge()
    wait_for(lambda: len(results_in(tmp_path, final=False)) == 4)
    before = results_in(tmp_path, final=False)
    assert {each["bundle"] for each in before.values()} == {bundles["old"].id}

    settings = {"BROKER__PORT": mosquitto.port, "METRICS__PORT": 0, "PROCESSES": 1}
    settings["BUNDLE"] = bundles[served].folder
    start("worker", **{f"CXRELAY_{key}": value for key, value in settings.items()})
    wait_for(lambda: results_in(tmp_path).keys() >= before.keys() - {"0.png"})
    if served == "new":
        cxrelay("publish", bundles["old"].folder, cwd=tmp_path)
    wait_for(lambda: len(results_in(tmp_path)) == 4)
    for name, result in results_in(tmp_path).items():
        answered_by = bundles["old" if name == "0.png" else served]
        assert (result["case"], result["bundle"]) == (before[name]["case"], answered_by.id)


def test_a_fleets_cases_survive_kills_of_workers_broker_and_database(tmp_path):
    for name in ("mosquitto", "weed", "initdb"):
        or_skip(servers.program, name)
    size = [] if FULL_SIZE else ["--devices=40", "--cases=400", "--rate=20"]
    command = [sys.executable, "-m", "benchmarks.fleet", "--json", *size]
    figures = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
    counts = [figures[name] for name in ("sent", "answered", "stored", "stored_once_with_features")]
    assert counts == [10_000 if FULL_SIZE else 400] * 4
    assert figures["kills"] >= 3
    assert figures["repeats"] > 0

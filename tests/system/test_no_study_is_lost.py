"""Kills, outages and a full disk. CXRELAY_SOAK=full runs them at full size."""

import json
import random
import resource
import shutil
import time
from contextlib import closing, contextmanager, suppress

from pydicom.uid import ExplicitVRLittleEndian
from pynetdicom import AE

from cxrelay_cloud.store import Store
from tests.films import another_chest, dataset, dicom, saved
from tests.processes import FULL_SIZE, json_lines, results_in, wait_for

FILMS = 200 if FULL_SIZE else 32
STUDIES, ROUNDS = (1000, 21) if FULL_SIZE else (48, 3)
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
    with closing(Store(folder / "cxrelay-state")) as store:
        for case in store:
            if case.diagnosis.result.needs_clinician:
                wait_for(lambda case=case: store.picture(case.id), 600)


def test_studies_survive_three_kills_of_up(start, tmp_path):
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


def test_studies_survive_random_kills_link_cuts_and_a_full_disk(
    start_edge, start_worker, mosquitto, tmp_path
):
    rng, edge, worker, unsent = random.Random(0), start_edge(), start_worker(), []
    (sent := tmp_path / "sent").mkdir()
    for turn in range(ROUNDS):
        numbers = range(turn * STUDIES // ROUNDS, (turn + 1) * STUDIES // ROUNDS)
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
        tmp_path, STUDIES, sent, tmp_path / "cxrelay-inbox"
    )


def test_a_study_waits_for_a_worker_that_has_its_bundle(
    start, start_edge, start_worker, mosquitto, bundle, tmp_path
):
    other = shutil.copytree(bundle.folder, tmp_path / "other")
    manifest = bundle.manifest.model_dump()
    manifest["preprocessing"]["margin"] += 0.01
    (other / "manifest.json").write_text(json.dumps(manifest))

    wrong = start("worker", CXRELAY_BROKER__PORT=mosquitto.port, CXRELAY_BUNDLE=other)
    drop(tmp_path, [0])
    start_edge().wait_for_output("is held")
    wrong.kill()
    assert not results_in(tmp_path)
    start_worker()
    assert wait_for(lambda: results_in(tmp_path))["0.png"]["bundle"] == bundle.id

"""A fleet sends its cases while the workers, the broker and the database are killed under it.

`ratio` is the cases answered, over those answered with no repeat. That is all that a device
which trusted the broker's acknowledgement would have had.

Then a new stem is rolled out to every device, while cases go on and the broker is killed again.
"""

import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event

import click
import numpy as np
import psutil

from benchmarks.rig.bundles import retrained
from benchmarks.rig.cloud import Cloud, open_real_cloud
from benchmarks.rig.figures import data_option, json_option, megabytes, show
from benchmarks.rig.films import features_of, films
from benchmarks.rig.seed import fleet_of
from benchmarks.rig.servers import Server, wait_for
from benchmarks.rig.simulated_fleet import SimulatedFleet
from benchmarks.rig.simulated_rollout import StandInBundles, Updater
from cxrelay.model.bundle import STEM, Bundle
from cxrelay.model.bundle_copy import device_files
from cxrelay.protocol.status import Stage
from cxrelay.protocol.topics import Identity
from cxrelay_cloud.enrolment.rollout import send
from cxrelay_cloud.store import open_store
from cxrelay_cloud.store.blobs import case_blob
from cxrelay_cloud.store.clinical import worklist
from cxrelay_cloud.store.clinical.worklist import Filter
from cxrelay_cloud.store.fleet.devices import Device
from cxrelay_cloud.store.fleet.devices import fleet as shown_fleet
from cxrelay_cloud.worker.models import publish

WORKERS = 2
DOWN_S = 3
CALM_SHARE = 0.2  # of the cases, before the first kill
CASES_A_SECOND_IN_ROLLOUT, KILL_AFTER_S = 1, 20


def inject_faults(cloud: Cloud, progress: Callable[[], float], killed: Callable[[], None]) -> None:
    def workers(count: int) -> None:
        for worker in cloud.services[:count]:
            worker.kill()
            cloud.services.remove(worker)
        killed()
        time.sleep(DOWN_S)
        for _ in range(count):
            cloud.start("worker")

    def server(which: Server) -> None:
        which.kill()
        killed()
        time.sleep(DOWN_S)
        which.start()

    plan: dict[float, Callable[[], None]] = {
        CALM_SHARE + 0.05: lambda: workers(1),
        0.4: lambda: server(cloud.broker),
        0.6: lambda: server(cloud.postgres),
        0.8: lambda: workers(WORKERS),
    }
    for share, kill in plan.items():
        while progress() < share:
            time.sleep(0.05)
        kill()


def watch_memory(cloud: Cloud, stop: Event) -> dict[str, float]:
    worker = broker = 0.0
    while not stop.wait(1):
        with suppress(psutil.NoSuchProcess):
            worker = max([worker, *(megabytes(each.processes) for each in cloud.services[:])])
            broker = max(broker, megabytes(cloud.broker.processes))
    return {"worker_peak_mb": worker, "broker_peak_mb": broker}


def stored(cloud: Cloud, fleet: SimulatedFleet) -> dict[str, float]:
    sent = {Identity(case.device.address, case.features.case) for case in fleet.cases}
    with open_store(cloud.settings) as store:
        rows = [
            case.identity for page in worklist.oldest_first(store, None, Filter()) for case in page
        ]
        blobs = set(store.blobs)
    once = [each for each, count in Counter(rows).items() if count == 1 and each in sent]
    return {
        "stored": len(rows),
        "stored_once_with_features": sum(case_blob("features", *each) in blobs for each in once),
    }


def roll_out(cloud: Cloud, fleet: SimulatedFleet) -> dict[str, float]:
    newer = retrained(Bundle(), cloud.home / "new", [STEM])
    bundles = StandInBundles(device_files(Bundle()), device_files(newer))
    updaters = [
        Updater(device, cloud.home / "devices" / str(at), cloud.authority.certificate(), bundles)
        for at, device in enumerate(fleet.devices)
    ]
    first, was_killed, look_at = len(fleet.cases), False, 0.0

    def has_all(test: Callable[[Device], object]) -> bool:
        """As the fleet's page would show it."""
        nonlocal look_at
        for each in updaters:
            each.step()
        if time.monotonic() < look_at:
            return False
        look_at = time.monotonic() + 2
        return sum(bool(test(each)) for each in shown_fleet(store, None)) == len(updaters)

    def is_over() -> bool:
        nonlocal was_killed
        while len(fleet.cases) - first < (time.monotonic() - started) * CASES_A_SECOND_IN_ROLLOUT:
            fleet.take_film()
        if not was_killed and time.monotonic() - started > KILL_AFTER_S:
            was_killed = True
            cloud.broker.kill()
            cloud.broker.start()
        return has_all(lambda it: it.rollout and it.rollout.stage is Stage.DONE)

    with open_store(cloud.settings) as store:
        publish(store, newer)
        for worker in cloud.services:
            wait_for(worker.is_healthy, 0.1)
        fleet.run_until(lambda: has_all(lambda it: it.heartbeat and it.heartbeat.parcels))
        started = time.monotonic()
        send(store, cloud.authority, newer)
        fleet.run_until(is_over)
        seconds = time.monotonic() - started
        fleet.run_until(lambda: fleet.answered == len(fleet.cases))
        told = [each.rollout for each in shown_fleet(store, None) if each.rollout]
    return {
        "rollout_s": seconds,
        "rollout_kills": was_killed,
        "rolled_out": sum(each.stage is Stage.DONE for each in told),
        "rollout_installs": bundles.installed,
        "rollout_bytes_a_device": max(each.size for each in told),
    } | percentiles("rollout_latency", [it.latency for it in fleet.cases[first:] if it.latency])


def percentiles(name: str, seconds: list[float]) -> dict[str, float]:
    return {f"{name}_p{rank}_s": float(np.percentile(seconds, rank)) for rank in (50, 95, 99, 100)}


@click.command(help=__doc__)
@json_option
@click.option("--devices", type=click.IntRange(1), default=1000, show_default=True)
@click.option("--cases", type=click.IntRange(10), default=10_000, show_default=True)
@click.option("--rate", type=click.FloatRange(1), default=80, show_default=True, help="A second.")
@data_option
def main(as_json: bool, devices: int, cases: int, rate: float, data: Path | None) -> None:
    features, kills = features_of(films(data, min(200, cases))), []
    with open_real_cloud() as cloud, ThreadPoolExecutor() as threads:
        for _ in range(WORKERS):
            cloud.start_and_wait("worker")
        fleet = SimulatedFleet(cloud, fleet_of(devices), features)
        stop = Event()
        # Each kill waits for answers, so that it lands on a cloud that is at work.
        faults = threads.submit(
            inject_faults,
            cloud,
            lambda: 1 if stop.is_set() else fleet.answered / cases,
            lambda: kills.append(1),
        )
        memory = threads.submit(watch_memory, cloud, stop)
        started = time.monotonic()

        def keep_pace() -> bool:
            while len(fleet.cases) < min(cases, (time.monotonic() - started) * rate):
                fleet.take_film()
            return fleet.answered == cases

        try:
            fleet.run_until(keep_pace)
            seconds, felt = time.monotonic() - started, len(kills)
        finally:
            stop.set()
        faults.result()
        counts = {"devices": devices, "sent": len(fleet.cases), "answered": fleet.answered}
        figures = counts | stored(cloud, fleet) | {"kills": felt, "seconds": seconds}
        figures |= roll_out(cloud, fleet)

    answered = [case for case in fleet.cases[:cases] if case.latency]
    latencies = [case.latency for case in answered if case.latency]
    figures |= percentiles("latency", latencies) | percentiles(
        "calm_latency", latencies[: int(CALM_SHARE * cases)]
    )
    figures |= memory.result() | {"repeats": sum(case.sends - 1 for case in answered)}
    show(figures | {"ratio": len(answered) / sum(case.sends == 1 for case in answered)}, as_json)
    if {figures[name] for name in ("answered", "stored", "stored_once_with_features")} != {cases}:
        raise click.ClickException("Not every case was answered and stored exactly once.")
    if {figures["rolled_out"], figures["rollout_installs"]} != {devices}:
        raise click.ClickException("Not every device installed the new bundle exactly once.")


if __name__ == "__main__":
    main()

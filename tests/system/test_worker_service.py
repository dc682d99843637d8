"""`cxrelay worker` as an operator sees it."""

import json
import re
import signal
from dataclasses import replace

import httpx
import psutil
import pytest

from benchmarks.rig import servers
from cxrelay.imaging.reading import decode_film
from cxrelay.network.link import Link
from cxrelay.protocol.topics import Kind
from cxrelay.settings.schema import BrokerSettings
from tests.films import chest, saved
from tests.processes import json_lines, wait_for
from tests.stores import NORTH


@pytest.fixture
def start_worker(start, mosquitto):
    def run(processes):
        settings = {"BROKER__PORT": mosquitto.port, "METRICS__PORT": 0, "PROCESSES": processes}
        return start("worker", **{f"CXRELAY_{key}": value for key, value in settings.items()})

    return run


def health(worker):
    return httpx.get(worker.health, trust_env=False)


def metric(worker, name):
    text = httpx.get(worker.health.replace("healthz", "metrics"), trust_env=False).text
    return float(found[1]) if (found := re.search(rf"^{re.escape(name)} (\S+)", text, re.M)) else 0


def test_workers_share_the_load_and_finish_it_on_sigterm(
    start_worker, mosquitto, encoder, tmp_path
):
    film = decode_film(saved(chest()))
    features, answered = encoder.encode(film, encoder.frame(film)), set()
    workers = start_worker(2), start_worker(1)
    wait_for(lambda: all(health(worker).is_success for worker in workers))

    def send(numbers):
        for number in numbers:
            link.publish(
                NORTH.topic(Kind.FEATURES), replace(features, case=f"{number:032x}").pack()
            )

    def hear(count):
        while len(answered) < count:
            answered.add(json.loads(wait_for(lambda: link.receive(1)).payload)["case"])

    with Link(BrokerSettings(port=mosquitto.port), "device", [NORTH.topic(Kind.REPLY)]) as link:
        wait_for(link.ready.is_set)
        send(range(60))
        hear(60)
        assert [metric(each, 'cxrelay_replies_total{status="diagnosed"}') for each in workers] == [
            40,
            20,
        ]

        send(range(60, 360))
        hear(61)
        workers[0].process.send_signal(signal.SIGTERM)
        hear(360)  # and none was sent twice
    assert workers[0].process.wait(60) == 0
    assert len(json_lines("export", "--state", tmp_path / "cxrelay-state")) == 360
    lines = [json.loads(line) for line in workers[0].output.splitlines()]
    assert all({"time", "level", "message"} <= set(line) for line in lines)


def test_health_follows_the_broker_and_no_process_outlives_a_kill(start_worker, mosquitto):
    worker = start_worker(2)
    wait_for(lambda: health(worker).is_success)
    mosquitto.kill()
    wait_for(lambda: health(worker).status_code == 503)
    assert health(worker).json() == {"broker": False, "store": True, "loop": True}
    mosquitto.start()
    wait_for(lambda: health(worker).is_success)

    one, other = psutil.Process(worker.process.pid).children()
    one.kill()
    assert (worker.process.wait(60), other.is_running()) == (1, False)
    assert "A worker's process failed" in worker.output

    worker = start_worker(1)
    assert worker.health
    (child,) = psutil.Process(worker.process.pid).children()
    worker.kill()
    wait_for(lambda: not servers.is_alive(child))

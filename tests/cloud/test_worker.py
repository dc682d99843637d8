"""The worker behind a real Mosquitto, with the test as its device."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from threading import Event

import pytest

from cxrelay.link import Link
from cxrelay.messages import PicturePiece, Reply
from cxrelay.settings import BrokerSettings, Settings
from cxrelay.topics import Address, Kind
from cxrelay_cloud.worker import open_worker
from tests.processes import wait_for

DEVICE = Address("clinic", "room 1")


class Device:
    def __init__(self, link):
        self.link = link

    def send(self, payload, kind=Kind.FEATURES):
        self.link.publish(DEVICE.topic(kind), payload)

    def ask(self, payload, kind=Kind.FEATURES):
        self.send(payload, kind)
        return Reply.model_validate_json(wait_for(lambda: self.link.receive(1)).payload)


@pytest.fixture
def device(mosquitto, store):
    broker, stop = BrokerSettings(port=mosquitto.port), Event()
    with (
        open_worker(Settings(broker=broker), store) as worker,
        Link(broker, "device", [DEVICE.topic(Kind.REPLY)]) as link,
        ThreadPoolExecutor() as threads,
    ):
        wait_for(lambda: worker.link.ready.is_set() and link.ready.is_set())
        running = threads.submit(worker.run, stop)
        yield Device(link)
        stop.set()
        running.result()


def test_a_study_is_stored_before_it_is_answered_and_once_however_often_it_comes(
    device, store, features, diagnosis
):
    assert device.ask(features.pack()).result == diagnosis.result
    assert store.find(DEVICE, features.case).diagnosis == diagnosis
    assert device.ask(features.pack()).result == diagnosis.result
    assert len(list(store)) == 1


def test_a_clear_case_goes_to_review_once_the_device_says_that_it_suspected_it(
    device, store, features, diagnosis
):
    clear = diagnosis.result.model_copy(update={"flagged": (), "needs_review": False})
    store.add(DEVICE, features.case, features.pack(), replace(diagnosis, result=clear))
    assert device.ask(features.pack()).result == clear
    revised = device.ask(replace(features, suspected_before=True).pack()).result
    assert revised.needs_clinician
    assert [case.diagnosis.result for case in store] == [revised]
    assert device.ask(features.pack()).result == revised


def test_malformed_messages_are_counted_answered_by_name_and_stop_nothing(device, store, features):
    whole = features.pack()
    device.send(b"")
    device.link.publish("cxrelay/v1/%61/b/features", whole)
    named = {
        whole[:30]: "cut short",
        whole[:-1]: "checksum",
        whole + bytes(1_000_000): "over the limit",
        b"\x09" + whole[1:]: "format 9",
        replace(features, coded=features.coded[:-3]).pack(): "coded features",
    }
    for payload, cause in named.items():
        reply = device.ask(payload)
        assert (reply.case, reply.status) == (features.case, "refused")
        assert cause in reply.reason
    assert (
        device.ask(PicturePiece(features.case, 0, 1, b"x").pack(), Kind.PICTURE).status == "refused"
    )

    assert (store.malformed_messages(), list(store)) == (8, [])
    assert device.ask(whole).status == "diagnosed"


def test_another_stems_features_are_held_and_never_decoded(device, store, features):
    assert device.ask(replace(features, stem=b"another!").pack()).status == "held"
    assert list(store) == []


def test_what_cannot_be_stored_is_not_answered(device, features, tmp_path, caplog):
    with closing(sqlite3.connect(tmp_path / "state" / "cloud.db")) as db:
        db.execute("BEGIN IMMEDIATE")
        device.send(features.pack())
        wait_for(lambda: "database is locked" in caplog.text)
    later = replace(features, case="cd" * 16)
    assert device.ask(later.pack()).case == later.case

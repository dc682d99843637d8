"""The sender behind a real Mosquitto, with the test as a cloud of another age."""

import json
import time
from dataclasses import replace
from pathlib import Path
from threading import Event

import pytest

from cxrelay.imaging.framing import Coverage
from cxrelay.network.link import Link
from cxrelay.protocol.topics import Address, Kind
from cxrelay.settings.schema import BrokerSettings
from cxrelay_edge.health import Health
from cxrelay_edge.storage.message_queue import Lane
from cxrelay_edge.storage.outbox import Outbox
from cxrelay_edge.uplink.sender import UPGRADE_CLOUD, UPGRADE_DEVICE, Sender, exchange
from tests.edge.cases import A, B, add, payloads, told, write
from tests.processes import wait_for

HERE = Address("North", "1")
RELEASED = Path(__file__).parents[2] / "formats" / "released" / "messages"
VERDICT = json.loads((RELEASED / "notice").read_bytes())["verdict"]


class Cloud:
    def __init__(self, link, device_link, sender):
        self.link, self._device_link, self._sender = link, device_link, sender

    def say(self, kind, **fields):
        """And the device has taken it in."""
        self.link.publish(HERE.topic(kind), json.dumps({"case": A.case} | fields).encode())
        wait_for(lambda: self._device_link.inbox.size)
        exchange(self._sender, self._device_link, Event())

    def diagnose(self, **changes):
        result = told(A).model_dump(mode="json") | changes.pop("result", {})
        self.say(Kind.REPLY, **{"to": "features", "status": "diagnosed"} | changes, result=result)


@pytest.fixture
def outbox(database):
    add(opened := Outbox(database), "a.png", A)
    return opened


@pytest.fixture
def health(tmp_path):
    return Health(tmp_path)


@pytest.fixture
def cloud(mosquitto, outbox, health):
    broker = BrokerSettings(port=mosquitto.port)
    with (
        Link(broker, "device", [HERE.topic(Kind.REPLY), HERE.topic(Kind.NOTICE)]) as own,
        Link(broker, "cloud", [HERE.topic(Kind.RECEIPT)]) as link,
    ):
        wait_for(lambda: own.ready.is_set() and link.ready.is_set())
        yield Cloud(link, own, Sender(outbox, HERE, health, own.publish, lambda: None))


@pytest.mark.parametrize(
    "later", [{"format": 2}, {"status": "deferred"}, {"result": {"review_reasons": ["unheard_of"]}}]
)
def test_a_case_whose_reply_is_too_new_is_held_and_holds_up_no_other(cloud, outbox, health, later):
    add(outbox, "b.png", B)
    cloud.diagnose(**later)
    assert (payloads(outbox), outbox.messages.cases_by_lane()[Lane.HELD], write(outbox)) == (
        [B.pack()],
        1,
        {},
    )
    assert health.faults == [UPGRADE_DEVICE]
    cloud.diagnose()
    assert (write(outbox), health.faults) == ({"a.png": told(A)}, [])


def test_a_key_that_a_later_cloud_adds_to_a_result_reaches_its_file(cloud, outbox):
    cloud.diagnose(result={"unheard_of": [1], "file": "another.png"})
    written = json.loads(write(outbox)["a.png"].json_for("a.png"))
    assert (written["unheard_of"], written["file"]) == ([1], "a.png")


@pytest.mark.parametrize(
    "later",
    [
        {"format": 99},
        {"unheard_of": [1]},
        {"verdict": VERDICT | {"unheard_of": 1}},
        {"verdict": VERDICT | {"outcome": "unheard_of"}},
    ],
)
def test_a_notice_that_is_too_new_is_not_confirmed_and_can_come_again(cloud, outbox, health, later):
    cloud.diagnose()
    cloud.say(Kind.NOTICE, number=9, **later)
    assert health.faults == [UPGRADE_DEVICE]
    cloud.say(Kind.NOTICE, number=8, verdict=VERDICT)
    assert json.loads(wait_for(lambda: cloud.link.receive(1)).payload)["number"] == 8
    assert (write(outbox)["a.png"].headline, health.faults) == (VERDICT["headline"], [])


def test_a_doubt_reaches_the_released_cloud_as_a_suspicion(cloud, outbox):
    add(outbox, "b.png", doubted := replace(B, coverage=Coverage.IN_DOUBT))
    assert doubted.pack() in payloads(outbox)
    refusal = json.loads((RELEASED / "reply-to-later-flag").read_bytes())
    cloud.say(Kind.REPLY, **refusal | {"case": B.case})
    outbox.show_provisional(0)
    assert set(payloads(outbox)) == {A.pack(), replace(B, suspected_before=True).pack()}


@pytest.mark.parametrize("name", ["reply-to-later-format", "reply-to-later-flag"])
def test_what_a_released_worker_refuses_as_too_new_is_kept(cloud, outbox, health, name):
    refusal = json.loads((RELEASED / name).read_bytes()) | {"case": A.case}
    cloud.say(Kind.REPLY, **refusal)
    assert (payloads(outbox), write(outbox), health.faults) == ([A.pack()], {}, [UPGRADE_CLOUD])

    cloud.diagnose(result={"flagged": ["tuberculosis"]})
    pieces = payloads(outbox)
    cloud.say(Kind.REPLY, **refusal | {"to": "picture"})
    cloud.say(Kind.REPLY, to="picture", status="held")
    assert len(pieces) == 2
    assert payloads(outbox) == pieces


def test_any_other_refusal_ends_the_case(cloud, outbox):
    cloud.say(
        Kind.REPLY, **json.loads((RELEASED / "reply-refused").read_bytes()) | {"case": A.case}
    )
    assert (payloads(outbox), write(outbox)["a.png"].status) == ([], "refused")


def test_a_window_of_cases_is_sent_and_repeated_ever_later_or_on_a_new_connection(
    outbox, health, monkeypatch
):
    for number in range(20):
        add(outbox, f"{number}.png", replace(A, case=f"{number:032}"))
    sent = []
    sender = Sender(outbox, HERE, health, lambda _, payload: sent.append(payload), lambda: None)

    def sends_at(seconds, connection=1):
        sent.clear()
        monkeypatch.setattr(time, "monotonic", lambda: seconds)
        sender.send_due(connection)
        return len(sent)

    assert [sends_at(seconds) for seconds in (0, 5.9, 9, 20.9, 27)] == [8, 0, 8, 0, 8]
    assert sends_at(27, connection=2) == 8

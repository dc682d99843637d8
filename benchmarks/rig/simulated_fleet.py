"""Many devices on one thread, each with a certificate and a TLS connection of its own.

Each runs the real device's outbox and sender, with the outbox in memory. Only the connection is
written here, as the real one takes two threads. The features are real, and no picture is sent.
"""

import random
import resource
import secrets
import selectors
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion

from benchmarks.rig.cloud import Cloud
from cxrelay.network.connection import KEEPALIVE_S, QOS, tls_context
from cxrelay.network.receive_queue import Message
from cxrelay.protocol.messages import Features, named_case
from cxrelay.protocol.topics import Address, Kind
from cxrelay.result import Result, headline
from cxrelay_edge.analysis.analyser import Analysis
from cxrelay_edge.analysis.picture import Pictures
from cxrelay_edge.health import Health
from cxrelay_edge.storage.database import Database
from cxrelay_edge.storage.file_index import SourceFile
from cxrelay_edge.storage.outbox import Outbox
from cxrelay_edge.storage.states import State
from cxrelay_edge.uplink.fetcher import Fetcher
from cxrelay_edge.uplink.sender import Sender

CONNECTS_A_TURN = 20  # each blocks for its handshake
PROVISIONAL = Result(case=None, status="ok", headline=headline([]), provisional=True)


@dataclass
class Case:
    """What is measured of one."""

    device: Device
    features: Features
    taken_at: float
    sends: int = 0
    latency: float | None = None


class Device:
    def __init__(
        self,
        address: Address,
        cloud: Cloud,
        sockets: selectors.BaseSelector,
        on_answer: Callable[[], None],
    ) -> None:
        self.address = address
        self.is_ready = False
        self.connect_at, self.connect_wait = 0.0, 1.0
        self.connections = 0
        self._topics = [address.topic(Kind.REPLY)]
        self._sockets = sockets
        self._on_answer = on_answer
        self._unanswered: dict[str | None, Case] = {}
        self._outbox = Outbox(Database(None), pictures=False)
        self._new_sender = partial(
            Sender, self._outbox, address, Health(Path()), self.publish, self._measure
        )
        self._sender = self._new_sender()

        client = self.client = Client(CallbackAPIVersion.VERSION2, str(address), protocol=MQTTv311)
        client.tls_set_context(tls_context(cloud.client(str(address))))
        client.on_socket_open, client.on_socket_close = self._on_open, self._on_close
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_message = self._on_message

    def take(self, features: Features) -> Case:
        case = self._unanswered[features.case] = Case(self, features, time.monotonic())
        analysis = Analysis(features, PROVISIONAL, [], Pictures(b"", b""))
        self._outbox.add_film(SourceFile(features.case, None, {}), analysis)
        self.send_due()
        return case

    def take_notices(self, fetcher: Fetcher, on_invitation: Callable[[], None]) -> None:
        self._sender = self._new_sender(fetcher, on_invitation)
        self._topics.append(self.address.topic(Kind.NOTICE))
        self._on_connect()

    def send_due(self, *, always: bool = False) -> None:
        if self.is_ready and (always or self._unanswered):
            self._sender.send_due(self.connections)

    def publish(self, topic: str, payload: bytes) -> None:
        if topic.endswith(Kind.FEATURES):
            self._unanswered[named_case(payload)].sends += 1
        self.client.publish(topic, payload, QOS)

    def _measure(self) -> None:
        for case in list(self._unanswered.values()):
            if self._outbox.state(case.features.case) is State.ANSWERED:
                case.latency = time.monotonic() - case.taken_at
                del self._unanswered[case.features.case]
                self._on_answer()

    def _on_open(self, _: Client, __: Any, connection: Any) -> None:
        self._sockets.register(connection, selectors.EVENT_READ, self)

    def _on_connect(self, *_: Any) -> None:
        self.client.subscribe([(topic, QOS) for topic in self._topics])

    def _on_subscribe(self, *_: Any) -> None:
        self.is_ready, self.connect_wait = True, 1
        self.connections += 1

    def _on_message(self, _: Client, __: Any, message: MQTTMessage) -> None:
        self._sender.receive(Message(message.topic, bytes(message.payload)))
        self.send_due(always=len(self._topics) > 1)  # the window has room again

    def _on_close(self, _: Client, __: Any, connection: Any) -> None:
        self._sockets.unregister(connection)
        self.is_ready = False
        self.connect_at = time.monotonic() + self.connect_wait


class SimulatedFleet:
    def __init__(self, cloud: Cloud, addresses: list[Address], features: list[Features]) -> None:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2
        )
        self._port = cloud.broker.port
        self._features = features
        self._rng = random.Random(0)
        self._sockets = selectors.DefaultSelector()
        self._ticked_at = 0.0
        self.devices = [Device(each, cloud, self._sockets, self._count) for each in addresses]
        cloud.broker.read_rules()
        self.cases: list[Case] = []
        self.answered = 0
        self.run_until(lambda: all(device.is_ready for device in self.devices))

    def take_film(self) -> None:
        """On the next device in turn."""
        number = len(self.cases)
        features = replace(self._features[number % len(self._features)], case=secrets.token_hex(16))
        self.cases.append(self.devices[number % len(self.devices)].take(features))

    def saturate(self, count: int, at_once: int = 256) -> None:
        """This many more cases, as fast as they are answered."""
        total = len(self.cases) + count

        def top_up() -> bool:
            while len(self.cases) < min(total, self.answered + at_once):
                self.take_film()
            return self.answered == total

        self.run_until(top_up)

    def run_until(self, is_done: Callable[[], bool], timeout_s: float = 480) -> None:
        deadline = time.monotonic() + timeout_s
        while not is_done() and time.monotonic() < deadline:
            for key, _ in self._sockets.select(0.01):
                client = key.data.client
                client.loop_read()
                while (
                    isinstance(connection := client.socket(), ssl.SSLSocket)
                    and connection.pending()
                ):
                    client.loop_read()
                if client.want_write():  # what a callback sends is only queued
                    client.loop_write()
            if time.monotonic() - self._ticked_at > 0.1:
                self._tick()

    def _tick(self) -> None:
        """Reconnect, keep connections alive, and repeat what is due."""
        now = self._ticked_at = time.monotonic()
        lost = (
            each for each in self.devices if not each.client.socket() and each.connect_at <= now
        )
        for device in islice(lost, CONNECTS_A_TURN):
            device.connect_wait = min(2 * device.connect_wait, self._rng.randint(8, 16))
            device.connect_at = now + device.connect_wait
            with suppress(OSError):
                device.client.connect("127.0.0.1", self._port, KEEPALIVE_S)
        for device in self.devices:
            if device.client.socket():
                device.client.loop_misc()
                device.send_due()

    def _count(self) -> None:
        self.answered += 1

"""Many devices on one thread, each with a certificate and a TLS connection of its own.

They repeat an unanswered study on a real device's schedule, and hold features that are real.
"""

import random
import resource
import secrets
import selectors
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion

from benchmarks.rig.cloud import Cloud
from cxrelay.network.connection import KEEPALIVE_S, QOS, tls_context
from cxrelay.protocol.messages import Features, Reply
from cxrelay.protocol.topics import Address, Kind
from cxrelay_edge.uplink.sender import FIRST_WAIT_S, LONGEST_WAIT_S

CONNECTS_A_TURN = 20  # each blocks for its handshake


@dataclass
class Study:
    device: Device
    features: Features
    taken_at: float
    sends: int = 0
    wait: float = 0
    again_at: float = 0
    latency: float | None = None


@dataclass(eq=False)
class Device:
    address: Address
    client: Client
    is_ready: bool = False
    connect_at: float = 0
    connect_wait: float = 1
    waiting: dict[str, Study] = field(default_factory=dict)


class Crowd:
    def __init__(self, cloud: Cloud, addresses: list[Address], features: list[Features]) -> None:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2
        )
        self._port = cloud.broker.port
        self._features = features
        self._rng = random.Random(0)
        self._sockets = selectors.DefaultSelector()
        self._tended_at = 0.0
        self.devices = [self._device(cloud, address) for address in addresses]
        self.studies: list[Study] = []
        self.answered = 0
        self.run_until(lambda: all(device.is_ready for device in self.devices))

    def take_film(self) -> None:
        number = len(self.studies)
        device = self.devices[number % len(self.devices)]
        features = replace(self._features[number % len(self._features)], case=secrets.token_hex(16))
        study = Study(device, features, time.monotonic())
        self.studies.append(study)
        device.waiting[features.case] = study
        self._send_due(device)

    def saturate(self, count: int, at_once: int = 256) -> None:
        """This many more studies, as fast as they are answered."""
        total = len(self.studies) + count

        def top_up() -> bool:
            while len(self.studies) < min(total, self.answered + at_once):
                self.take_film()
            return self.answered == total

        self.run_until(top_up)

    def run_until(self, is_done: Callable[[], bool], patience_s: float = 480) -> None:
        deadline = time.monotonic() + patience_s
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
            if time.monotonic() - self._tended_at > 0.1:
                self._tend()

    def _tend(self) -> None:
        now = self._tended_at = time.monotonic()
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
                self._send_due(device)

    def _send_due(self, device: Device) -> None:
        now = time.monotonic()
        for study in device.waiting.values() if device.is_ready else ():
            if study.again_at <= now:
                device.client.publish(
                    device.address.topic(Kind.FEATURES), study.features.pack(), QOS
                )
                study.wait = min(2 * study.wait, LONGEST_WAIT_S) or FIRST_WAIT_S
                study.again_at = now + study.wait * self._rng.uniform(1, 1.5)
                study.sends += 1

    def _device(self, cloud: Cloud, address: Address) -> Device:
        client = Client(CallbackAPIVersion.VERSION2, str(address), protocol=MQTTv311)
        device = Device(address, client)

        def opened(_: Client, __: Any, connection: Any) -> None:
            self._sockets.register(connection, selectors.EVENT_READ, device)

        def connected(*_: Any) -> None:
            client.subscribe(address.topic(Kind.REPLY), QOS)

        def subscribed(*_: Any) -> None:
            device.is_ready, device.connect_wait = True, 1
            for study in device.waiting.values():
                study.again_at = study.wait = 0

        def closed(_: Client, __: Any, connection: Any) -> None:
            self._sockets.unregister(connection)
            device.is_ready = False
            device.connect_at = time.monotonic() + device.connect_wait

        def replied(_: Client, __: Any, message: MQTTMessage) -> None:
            reply = Reply.model_validate_json(message.payload)
            if reply.status == "diagnosed" and (study := device.waiting.pop(reply.case, None)):
                study.latency = time.monotonic() - study.taken_at
                self.answered += 1

        client.tls_set_context(tls_context(cloud.client(str(address))))
        client.on_socket_open, client.on_connect = opened, connected
        client.on_subscribe = subscribed
        client.on_socket_close = closed
        client.on_message = replied
        return device

"""The MQTT link that every service uses. It reconnects by itself.

Nothing here promises delivery, as no broker does: the sender repeats a message until its reply
comes. So each connection starts afresh, and a message that finds the inbox full is dropped.
"""

import logging
import random
from collections.abc import Sequence
from threading import Event, Thread
from typing import Self

from cxrelay.network.connection import Connection, tls_context
from cxrelay.network.receive_queue import Message, ReceiveQueue
from cxrelay.settings.schema import BrokerSettings

log = logging.getLogger(__name__)

FIRST_PAUSE_S, LONGEST_PAUSE_S = 2, 16


class Link:
    def __init__(
        self,
        broker: BrokerSettings,
        client_id: str,
        topics: Sequence[str],
        will: Message | None = None,
    ) -> None:
        tls_context(broker)  # a fault in the settings ends a service at its start
        self.ready = Event()  # connected and subscribed
        self.connections = 0
        self.fault: str | None = None  # why it is not connected, as the end of a sentence
        self.inbox = ReceiveQueue()
        self.address = f"{broker.host}:{broker.port_in_use}"
        self._broker = broker
        self._client_id = client_id
        self._topics = topics
        self._will = will
        self._connection: Connection | None = None
        self._leaving = Event()

    def __enter__(self) -> Self:
        # Nothing waits for it, as a handshake on a poor link can take a minute to fail.
        Thread(target=self._stay_connected, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        if self._connection and self.ready.is_set():
            self._connection.leave()

    def publish(self, topic: str, payload: bytes) -> None:
        """Only while connected."""
        if self._connection and self.ready.is_set():
            self._connection.publish(topic, payload)

    def receive(self, timeout: float) -> Message | None:
        return next(iter(self.inbox.take(1, timeout)), None)

    def stop_receiving(self) -> None:
        """The broker then gives a shared subscription's messages to the rest of its group."""
        self._topics = []
        if self._connection:
            self._connection.unsubscribe()

    def _stay_connected(self) -> None:
        pause = FIRST_PAUSE_S
        while self._topics and not self._leaving.is_set():
            self._connection = Connection(self._client_id, self._topics, self.inbox, self._on_ready)
            fault = self._connection.run(self._broker, self._will, self._leaving)
            pause = FIRST_PAUSE_S if self.ready.is_set() else pause
            self.ready.clear()
            if not self.fault and not self._leaving.is_set():
                log.warning("The broker at %s %s. Still trying.", self.address, fault)
            self.fault = fault
            # Devices that lost one broker together do not all come back in the same second.
            self._leaving.wait(pause * random.uniform(0.25, 1))
            pause = min(2 * pause, LONGEST_PAUSE_S)

    def _on_ready(self) -> None:
        if self.fault:
            log.info("Connected to the broker at %s.", self.address)
        self.fault = None
        self.connections += 1
        self.ready.set()
        self.inbox.wake()

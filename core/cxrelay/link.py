"""The MQTT 3.1.1 connection that every service uses. It reconnects by itself.

Nothing here promises delivery, as no broker does: the sender repeats a message until its reply
comes. So sessions are clean, and a message that finds the inbox full is dropped.
"""

import contextlib
import logging
import random
import socket
import ssl
import sys
import threading
from collections.abc import Sequence
from typing import Any, Self

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from cxrelay.errors import CxrelayError
from cxrelay.inbox import Inbox, Message
from cxrelay.messages import MAX_MESSAGE_BYTES
from cxrelay.settings import BrokerSettings

log = logging.getLogger(__name__)

QOS = 1
KEEPALIVE_S = 60
MAX_UNSENT = 10_000  # while a broker stalls; paho would queue without limit
FAREWELL_S = 3


class Link:
    def __init__(
        self,
        broker: BrokerSettings,
        client_id: str,
        topics: Sequence[str],
        will: Message | None = None,
    ) -> None:
        self.ready = threading.Event()  # connected and subscribed
        self.connections = 0
        self.fault: str | None = None  # why it is not connected, as the end of a sentence
        self._topics = topics
        self.inbox = Inbox()
        self._last_sent: MQTTMessageInfo | None = None
        self._host = broker.host
        self._port = broker.port or (8883 if broker.uses_tls else 1883)
        self.address = f"{self._host}:{self._port}"

        client = self._client = Client(CallbackAPIVersion.VERSION2, client_id, protocol=MQTTv311)
        if broker.uses_tls:
            client.tls_set_context(tls_context(broker))
        if broker.username:
            password = broker.password.get_secret_value() if broker.password else None
            client.username_pw_set(broker.username, password)
        if will:
            client.will_set(*will, QOS)
        # Devices that lost one broker together do not all come back in the same second.
        client.reconnect_delay_set(1, random.randint(8, 16))
        client.max_queued_messages_set(MAX_UNSENT)
        client.on_connect = self._on_connect
        client.on_connect_fail = self._on_connect_fail
        client.on_subscribe = self._on_subscribe
        client.on_disconnect = self._on_disconnect
        client.on_socket_open = self._on_socket_open
        client.on_message = self._on_message

    def __enter__(self) -> Self:
        self._client.connect_async(self._host, self._port, KEEPALIVE_S)
        self._client.loop_start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._last_sent and self.ready.is_set():
            with contextlib.suppress(RuntimeError, ValueError):  # it was never sent
                self._last_sent.wait_for_publish(FAREWELL_S)
        self.fault = "was left"
        self._client.disconnect()
        self._client.loop_stop()

    def publish(self, topic: str, payload: bytes) -> None:
        """Only while connected: paho would keep it, and its sender's repeat would double it."""
        if self.ready.is_set():
            self._last_sent = self._client.publish(topic, payload, QOS)

    def receive(self, timeout: float) -> Message | None:
        return next(iter(self.inbox.take(1, timeout)), None)

    def stop_receiving(self) -> None:
        """The broker then gives a shared subscription's messages to the rest of its group."""
        topics, self._topics = self._topics, []
        self._client.unsubscribe(list(topics))

    # The rest runs on paho's thread, which a slow or failing callback would cut off.

    def _on_socket_open(self, _client: Client, _: Any, connection: Any) -> None:
        # Or each small packet waits some 40 ms for the acknowledgement of the one before.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _on_connect(self, client: Client, _: Any, _flags: Any, code: ReasonCode, _p: Any) -> None:
        if code.is_failure:
            self._complain(f"turned the connection away: {code}")
        elif self._topics:
            client.subscribe([(topic, QOS) for topic in self._topics])

    def _on_connect_fail(self, _client: Client, _: Any) -> None:
        # paho calls this while it handles the error, and passes it no other way.
        self._complain(f"cannot be reached: {sys.exception()}")

    def _on_subscribe(self, _c: Client, _: Any, _id: int, codes: list[ReasonCode], _p: Any) -> None:
        if any(code.is_failure for code in codes):
            self._complain(f"does not allow a subscription to {', '.join(self._topics)}")
            return
        if self.fault:
            log.info("Connected to the broker at %s.", self.address)
        self.fault = None
        self.connections += 1
        self.ready.set()
        self.inbox.wake()

    def _on_disconnect(self, *_: Any) -> None:
        self.ready.clear()
        self._complain("closed the connection")

    def _on_message(self, _client: Client, _: Any, message: MQTTMessage) -> None:
        # One byte past the limit is enough to refuse a message.
        self.inbox.put(Message(message.topic, bytes(message.payload[: MAX_MESSAGE_BYTES + 1])))

    def _complain(self, fault: str) -> None:
        if not self.fault:
            log.warning("The broker at %s %s. Still trying.", self.address, fault)
            self.fault = fault


def tls_context(broker: BrokerSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=broker.ca_file)
        if broker.certificate:
            context.load_cert_chain(broker.certificate, broker.key)
    except OSError as error:
        raise CxrelayError(
            f"broker.ca_file, broker.certificate or broker.key cannot be loaded: {error}."
        ) from error
    return context

"""One MQTT 3.1.1 connection through paho, from its handshake to its end.

paho's own reconnecting has no jitter, never repeats a refused subscription, and sends its whole
old queue at once. So a connection is used once, and `Link` makes the next.
"""

import socket
import ssl
import time
from collections.abc import Callable, Sequence
from threading import Condition, Event
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from cxrelay.errors import CxrelayError
from cxrelay.network.receive_queue import Message, ReceiveQueue
from cxrelay.network.trust import client_context, system_authorities
from cxrelay.protocol.messages import MAX_MESSAGE_BYTES
from cxrelay.runtime.services import POLL_S
from cxrelay.settings.schema import BrokerSettings

QOS = 1
KEEPALIVE_S = 60
CONNECT_S = 60  # paho gives the whole TLS handshake this long, and at 4 kbit/s it takes 15
IN_FLIGHT = 100  # AWS IoT Core's limit
MAX_UNSENT = 10_000  # while a broker stalls; paho would queue without limit
# IoT Core never acknowledges a message over its quota, and paho then never frees that one's slot.
STALL_S = 60
DISCONNECT_S = 3
AWS_ALPN = "x-amzn-mqtt-ca"


class Connection:
    def __init__(
        self,
        client_id: str,
        topics: Sequence[str],
        inbox: ReceiveQueue,
        on_ready: Callable[[], None],
    ) -> None:
        self._topics = topics
        self._inbox = inbox
        self._on_ready = on_ready
        self._changed = Condition()
        self._closed = Event()
        self._fault: str | None = None
        self._unacknowledged = 0
        self._moved_at = 0.0  # when the last acknowledgement came, or the first became due

        client = self._client = Client(
            CallbackAPIVersion.VERSION2, client_id, protocol=MQTTv311, reconnect_on_failure=False
        )
        client.connect_timeout = CONNECT_S
        client.max_inflight_messages = IN_FLIGHT
        client.max_queued_messages = MAX_UNSENT

    def run(self, broker: BrokerSettings, will: Message | None, stop: Event) -> str:
        """Until it ends. Gives why, as the end of a sentence about the broker."""
        client = self._client
        if broker.username:
            password = broker.password.get_secret_value() if broker.password else None
            client.username_pw_set(broker.username, password)
        if will:
            client.will_set(*will, QOS)
        callbacks = {
            "on_socket_open": self._on_socket_open,
            "on_connect": self._on_connect,
            "on_subscribe": self._on_subscribe,
            "on_message": self._on_message,
            "on_publish": lambda *_: self._count(-1),
            "on_disconnect": self._on_disconnect,
        }
        for name, callback in callbacks.items():
            setattr(client, name, callback)
        try:
            if tls := tls_context(broker):  # read anew, as a certificate may have been renewed
                client.tls_set_context(tls)
            client.connect(broker.host, broker.port_in_use, KEEPALIVE_S)
            client.loop_start()
            return self._watch(stop)
        except (OSError, UnicodeError, CxrelayError) as error:
            return f"cannot be reached: {str(error).rstrip('.')}"
        finally:
            client.disconnect()
            self._closed.wait(DISCONNECT_S if client.socket() else 0)
            # paho closes its last sockets when it is freed, which these would put off.
            for name in callbacks:
                setattr(client, name, None)

    def publish(self, topic: str, payload: bytes) -> None:
        self._count(+1)
        self._client.publish(topic, payload, QOS)

    def unsubscribe(self) -> None:
        self._client.unsubscribe(list(self._topics))

    def leave(self) -> None:
        """Cleanly, so that the broker sends no will, once what was published has arrived."""
        with self._changed:
            self._changed.wait_for(lambda: self._fault or not self._unacknowledged, DISCONNECT_S)
        self._client.disconnect()
        self._closed.wait(DISCONNECT_S)

    def _watch(self, stop: Event) -> str:
        with self._changed:
            while not (fault := self._changed.wait_for(lambda: self._fault, POLL_S)):
                if self._unacknowledged and time.monotonic() - self._moved_at > STALL_S:
                    return f"has acknowledged nothing for {STALL_S} seconds"
                if stop.is_set() and not self._unacknowledged:
                    return "was left"
        return fault

    def _count(self, change: int) -> None:
        with self._changed:
            if change < 0 or not self._unacknowledged:
                self._moved_at = time.monotonic()
            self._unacknowledged += change
            if not self._unacknowledged:
                self._changed.notify_all()

    def _end(self, fault: str) -> None:
        with self._changed:
            self._fault = self._fault or fault
            self._changed.notify_all()

    # The rest runs on paho's thread, which a slow or failing callback would cut off.

    def _on_socket_open(self, _client: Client, _: Any, connection: Any) -> None:
        # Or each small packet waits some 40 ms for the acknowledgement of the one before.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _on_connect(self, client: Client, _: Any, _flags: Any, code: ReasonCode, _p: Any) -> None:
        if code.is_failure:
            self._end(f"turned the connection away: {code}")
        else:
            client.subscribe([(topic, QOS) for topic in self._topics])

    def _on_subscribe(self, _c: Client, _: Any, _id: int, codes: list[ReasonCode], _p: Any) -> None:
        if any(code.is_failure for code in codes):
            self._end(f"does not allow a subscription to {', '.join(self._topics)}")
        else:
            self._on_ready()

    def _on_disconnect(self, *_: Any) -> None:
        self._end("closed the connection")
        self._closed.set()

    def _on_message(self, _client: Client, _: Any, message: MQTTMessage) -> None:
        # One byte past the limit is enough to refuse a message.
        self._inbox.put(Message(message.topic, bytes(message.payload[: MAX_MESSAGE_BYTES + 1])))


def tls_context(broker: BrokerSettings) -> ssl.SSLContext | None:
    if not broker.uses_tls:
        return None
    files = {"ca_file": broker.ca_file or system_authorities()}
    try:
        context = client_context(broker.ca_file)
        files = {"certificate": broker.certificate, "key": broker.key}
        if broker.certificate:
            context.load_cert_chain(broker.certificate, broker.key)
    except OSError as error:
        named = " or ".join(f"{file} (`broker.{key}`)" for key, file in files.items() if file)
        raise CxrelayError(
            f"{named} cannot be loaded: {error.strerror}. "
            "It must be in PEM, and this user's to read."
        ) from error
    if broker.port == 443 and broker.is_aws:  # for a firewall that shuts 8883
        context.set_alpn_protocols([AWS_ALPN])
    return context

"""Pieces and offers wait here, behind a worker's replies and within its broker's quota."""

import time
from collections.abc import Callable

from cxrelay.network.receive_queue import Message, ReceiveQueue

# IoT Core allows a connection 100 messages a second and drops the rest, which might be replies.
AWS_A_SECOND = 30
UNLIMITED = 10**6
BURST_S = 0.5


class Pacer:
    """Devices take turns, and a piece that is asked for again while it waits is sent once."""

    def __init__(self, publish: Callable[[str, bytes], None], a_second: int) -> None:
        self._publish, self._a_second = publish, a_second
        self._waiting = ReceiveQueue()
        self._spent_until = 0.0

    def put(self, topic: str, payload: bytes) -> None:
        self._waiting.put(Message(topic, payload))

    def send_due(self) -> None:
        now = time.monotonic()
        self._spent_until = max(self._spent_until, now - BURST_S)
        for message in self._waiting.take(int((now - self._spent_until) * self._a_second), 0):
            self._publish(*message)
            self._spent_until += 1 / self._a_second

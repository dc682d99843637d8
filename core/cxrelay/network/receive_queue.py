"""A bounded queue of messages in which senders take turns, so that no flood starves the rest."""

import threading
from collections import Counter, OrderedDict
from typing import NamedTuple

MAX_BYTES = 64_000_000
MAX_SENDER_BYTES = 1_000_000
OVERHEAD_BYTES = 500  # what Python needs to hold a message, even an empty one


class Message(NamedTuple):
    topic: str
    payload: bytes

    @property
    def sender(self) -> str:
        return self.topic.rpartition("/")[0]

    @property
    def cost(self) -> int:
        return len(self.topic) + len(self.payload) + OVERHEAD_BYTES


class ReceiveQueue:
    def __init__(self) -> None:
        self.size = 0  # in bytes
        self._dropped = 0
        self._changed = threading.Condition()
        self._is_woken = False
        # Each line is an ordered set: a message that is repeated while it waits is kept once.
        self._lines: OrderedDict[str, OrderedDict[Message, None]] = OrderedDict()
        self._bytes: Counter[str] = Counter()

    def put(self, message: Message) -> None:
        with self._changed:
            sender = message.sender
            if message in self._lines.get(sender, ()):
                return
            # Those who already wait may fill only half, which leaves room for a newcomer.
            room = MAX_BYTES // 2 if sender in self._lines else MAX_BYTES
            if self.size >= room or self._bytes[sender] >= MAX_SENDER_BYTES:
                self._dropped += 1
                return
            self._lines.setdefault(sender, OrderedDict())[message] = None
            self._count(sender, message.cost)
            self._changed.notify()

    def take(self, most: int, timeout: float) -> list[Message]:
        """Waits only while there is none."""
        taken: list[Message] = []
        with self._changed:
            self._changed.wait_for(lambda: self._lines or self._is_woken, timeout)
            self._is_woken = False
            while self._lines and len(taken) < most:
                sender, line = self._lines.popitem(last=False)
                taken.append(line.popitem(last=False)[0])
                self._count(sender, -taken[-1].cost)
                if line:
                    self._lines[sender] = line
                else:
                    del self._bytes[sender]
        return taken

    def take_dropped(self) -> int:
        """How many found no room, since this was last called."""
        with self._changed:
            dropped, self._dropped = self._dropped, 0
        return dropped

    def wake(self) -> None:
        """Make a waiting `take` return now."""
        with self._changed:
            self._is_woken = True
            self._changed.notify()

    def _count(self, sender: str, change: int) -> None:
        self._bytes[sender] += change
        self.size += change

"""Sends what the clinic has recorded, and repeats it until the cloud has filed it."""

import time
from collections.abc import Callable

from cxrelay.protocol.follow_ups import Filed
from cxrelay_edge.storage.follow_ups import FollowUps

WINDOW = 4
# A worker of the first release files none, so the wait grows long.
FIRST_WAIT_S, LONGEST_WAIT_S = 6.0, 300.0


class FollowUpSender:
    """It goes round the cases, so that one which the cloud cannot file holds up no other."""

    def __init__(self, follow_ups: FollowUps, publish: Callable[[bytes], object]) -> None:
        self._follow_ups = follow_ups
        self._publish = publish
        self._after = ""
        self._in_flight: set[str] = set()
        self._last_edition = 0
        self._wait, self._again_at = FIRST_WAIT_S, 0.0

    def start_again(self) -> None:
        self._after, self._wait, self._again_at = "", FIRST_WAIT_S, 0.0

    def send_due(self) -> None:
        if not (last := self._follow_ups.last_edition()):
            return
        if last > self._last_edition:
            self.start_again()
        self._last_edition = last
        if (now := time.monotonic()) < self._again_at:
            return
        due = self._follow_ups.unsent(self._after, WINDOW) or self._follow_ups.unsent("", WINDOW)
        for follow_up in due:
            self._publish(follow_up.pack())
        if due:
            self._after, self._in_flight = due[-1].case, {each.case for each in due}
            self._again_at, self._wait = now + self._wait, min(2 * self._wait, LONGEST_WAIT_S)

    def receive(self, filed: Filed) -> None:
        self._follow_ups.mark_filed(filed)
        self._in_flight.discard(filed.case)
        self._wait = FIRST_WAIT_S
        if not self._in_flight:
            self._again_at = 0.0

"""The device's side of `cxrelay.protocol.reconciliation`: it asks, and the cloud answers."""

import logging
import time
from collections.abc import Callable
from itertools import islice

from cxrelay.protocol.reconciliation import (
    Invitation,
    Listing,
    Message,
    Query,
    Swap,
    digest_of,
    digests_below,
)
from cxrelay.result import short_code
from cxrelay_edge.storage.outbox import Outbox

log = logging.getLogger(__name__)

WINDOW = 4
FIRST_WAIT_S, LONGEST_WAIT_S = 6.0, 300.0


class Reconciler:
    """It keeps nothing on disk: after a restart, the cloud invites it again."""

    def __init__(self, outbox: Outbox, publish: Callable[[bytes], object]) -> None:
        self._outbox = outbox
        self._publish = publish
        self._queries: dict[str, dict[str, str]] = {}  # by prefix: the marks below it
        self._swaps: dict[str, bool] = {}  # by key: whether the cloud lacks the case
        self._sent: set[str] = set()
        self._wait, self._again_at = FIRST_WAIT_S, 0.0

    def start_again(self) -> None:
        self._sent, self._wait = set(), FIRST_WAIT_S

    def send_due(self) -> None:
        now = time.monotonic()
        if self._sent and now >= self._again_at:
            for key in self._sent & self._swaps.keys():  # so that it holds up no other
                self._swaps[key] = self._swaps.pop(key)
            self._sent, self._wait = set(), min(2 * self._wait, LONGEST_WAIT_S)
        unsent = (it for its in (self._queries, self._swaps) for it in its if it not in self._sent)
        for subject in list(islice(unsent, WINDOW - len(self._sent))):
            self._publish(self._message(subject).pack())
            self._sent.add(subject)
            self._again_at = now + self._wait

    def receive(self, message: Message) -> None:
        if isinstance(message, Invitation):
            if not (self._queries or self._swaps):
                self._queries[""] = self._outbox.replicas.marks()
            self.start_again()
        elif isinstance(message, Listing) and message.prefix in self._queries:
            self._compare(message, self._queries.pop(message.prefix))
            self._answered(message.prefix)
        elif isinstance(message, Swap) and message.case in self._swaps:
            if not self._outbox.take_swap(message):
                log.warning(
                    "The cloud has lost case %s, and this device has no features to rebuild it.",
                    short_code(message.case),
                )
            del self._swaps[message.case]
            self._answered(message.case)

    def _message(self, subject: str) -> Query | Swap:
        if subject in self._queries:
            return Query(prefix=subject, digest=digest_of(self._queries[subject]))
        return self._outbox.replicas.to_swap(subject, with_features=self._swaps[subject])

    def _compare(self, listing: Listing, mine: dict[str, str]) -> None:
        if listing.marks is not None:
            for key, _ in sorted(mine.items() ^ listing.marks.items()):
                self._swaps[key] = key not in listing.marks
        elif listing.digests is not None:
            digests = digests_below(listing.prefix, mine)
            for prefix, _ in sorted(digests.items() ^ listing.digests.items()):
                self._queries[prefix] = {key: mine[key] for key in mine if key.startswith(prefix)}

    def _answered(self, subject: str) -> None:
        self._sent.discard(subject)
        self._wait = FIRST_WAIT_S

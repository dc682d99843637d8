"""From MQTT to open pages. A stream says only that something changed, and the page looks again."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from threading import Event

from starlette.concurrency import run_in_threadpool

from cxrelay.network.link import Link
from cxrelay.protocol.status import News
from cxrelay.protocol.topics import Address, Kind
from cxrelay.runtime.services import POLL_S
from cxrelay_cloud.store.sites import Sites

TOPICS = [Kind.REPLY.from_any_device, Kind.NEWS.from_any_device]
TICK_S = 0.1
# However many are open and however busy the fleet, all pages together look only this often.
LOOKS_A_SECOND = 8
PULSE_S = 15  # a page takes a longer silence for a dead connection


class Live:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.is_stopping = False
        self._changes: Counter[tuple[str, str | None]] = Counter()  # by subject and site
        self._streams = 0

    def follow(self, stop: Event) -> None:
        """A worker replies after it stores, so a reply means news."""
        while not stop.is_set():
            for topic, payload in self.link.inbox.take(1000, POLL_S):
                with suppress(ValueError):
                    address, kind = Address.parse(topic)
                    about = (
                        News.model_validate_json(payload).about if kind is Kind.NEWS else "cases"
                    )
                    self._changes.update([(about, address.site), (about, None)])
        self.is_stopping = True

    async def stream(
        self, about: str, sites: Sites, is_allowed: Callable[[], bool]
    ) -> AsyncIterator[str]:
        watched = [(about, site) for site in ([None] if sites is None else sites)]
        told, pulse_at = None, time.monotonic() + PULSE_S
        self._streams += 1
        try:
            while not self.is_stopping:
                is_live = self.link.ready.is_set()
                now = is_live, self.link.connections, sum(self._changes[each] for each in watched)
                if told != now:
                    told = now
                    yield f"retry: 1000\ndata: {'live' if is_live else 'offline'}\n\n"
                    await self._pause(max(self._streams, 2) / LOOKS_A_SECOND)
                if time.monotonic() > pulse_at:
                    if not await run_in_threadpool(is_allowed):
                        return
                    pulse_at = time.monotonic() + PULSE_S
                    yield "event: pulse\ndata:\n\n"
                await asyncio.sleep(TICK_S)
        finally:
            self._streams -= 1

    async def _pause(self, seconds: float) -> None:
        until = time.monotonic() + min(seconds, PULSE_S)
        while time.monotonic() < until and not self.is_stopping:
            await asyncio.sleep(TICK_S)

"""The heartbeat, from which the cloud knows how the device is."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from threading import Event

from cxrelay.network.link import Link
from cxrelay.protocol import vocabulary
from cxrelay.protocol.status import Heartbeat
from cxrelay.protocol.topics import Address, Kind
from cxrelay.runtime.services import POLL_S
from cxrelay.settings.schema import Settings
from cxrelay_edge.analysis.running import RunningBundle
from cxrelay_edge.health import Health
from cxrelay_edge.storage.database import DAY_S
from cxrelay_edge.storage.outbox import Outbox
from cxrelay_edge.storage.parcels import Parcels
from cxrelay_edge.storage.site_profile import SiteProfile
from cxrelay_edge.uplink.rollout import Rollout

HEARTBEAT_S = 60
PROGRESS_S = 10  # at least, between two beats that tell only of another tenth of a rollout


@dataclass
class HeartbeatSender:
    settings: Settings
    running: RunningBundle
    outbox: Outbox
    health: Health
    link: Link
    parcels: Parcels
    profile: SiteProfile
    rollout: Rollout
    refusals: Callable[[float], dict[str, int]]  # by cause, in so many seconds
    _run: str = field(default_factory=lambda: secrets.token_hex(4))
    _beats: int = 0
    _last: Heartbeat | None = None  # which the cloud is taken to have
    _was_whole: bool = False  # the last left no key out

    def step(self, stop: Event) -> None:
        """One beat, and the wait for the next. Any change in its condition cuts that short."""
        told, tenths, started = self._condition(), self._tenths(), time.monotonic()
        if self.link.ready.is_set():
            self._beats += 1
            beat, last = self._beat(), self._last
            self._last, self._was_whole = beat, not last
            topic = Address(self.settings.site, self.settings.device).topic(Kind.STATUS)
            self.link.publish(topic, beat.pack_after(last))
        while not stop.wait(POLL_S) and self._condition() == told:
            wait = HEARTBEAT_S if self._tenths() == tenths else PROGRESS_S
            if time.monotonic() - started > wait or (self.link.ready.is_set() and not self._last):
                break

    def tell_all_again(self) -> None:
        """For a cloud that has missed a beat or was restored, unless it has just heard all."""
        if not self._was_whole:
            self._last = None

    def _condition(self) -> tuple[object, ...]:
        progress = self.rollout.progress
        return (
            self.link.ready.is_set() and self.link.connections,
            self.health.faults,
            self.health.concerns,
            self.parcels.held,
            self.running.bundle.id,
            progress and (progress.order, progress.stage),
        )

    def _tenths(self) -> int:
        return progress.percent // 10 if (progress := self.rollout.progress) else 0

    def _beat(self) -> Heartbeat:
        backlog, bundle = self.outbox.messages.backlog(), self.running.bundle
        return Heartbeat(
            time=datetime.now(UTC).replace(microsecond=0),
            version=version("cxrelay"),
            bundle=bundle.id,
            backend=self.settings.backend,
            backlog=backlog.unanswered + self.health.unread,
            pictures_waiting=backlog.pictures,
            refused_in_24_h=self.outbox.exams.refusals(DAY_S),
            free_mb=self.health.free_mb,
            faults=self.health.faults,
            reads=vocabulary.latest(),
            stem=bundle.stem_id.hex(),
            profile=self.profile(bundle).id or None,
            run=self._run,
            beat=self._beats,
            parcels=self.parcels.held,
            rollout=self.rollout.progress,
            refusals=self.refusals(DAY_S),
            doctor=self.health.concerns,
        )

"""The heartbeat, from which the cloud knows how the device is."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from threading import Event

from cxrelay.model.bundle import Bundle
from cxrelay.network.link import Link
from cxrelay.protocol import vocabulary
from cxrelay.protocol.status import Heartbeat
from cxrelay.protocol.topics import Address, Kind
from cxrelay.runtime.services import POLL_S
from cxrelay.settings.schema import Settings
from cxrelay_edge.health import Health
from cxrelay_edge.storage.database import DAY_S
from cxrelay_edge.storage.outbox import Outbox
from cxrelay_edge.storage.parcels import Parcels
from cxrelay_edge.storage.site_profile import SiteProfile

HEARTBEAT_S = 60


@dataclass
class HeartbeatSender:
    settings: Settings
    bundle: Bundle
    outbox: Outbox
    health: Health
    link: Link
    parcels: Parcels
    profile: SiteProfile

    def step(self, stop: Event) -> None:
        """One beat, and the wait for the next. Any change in its condition cuts that short."""
        told, due = self._condition(), time.monotonic() + HEARTBEAT_S
        self.link.publish(
            Address(self.settings.site, self.settings.device).topic(Kind.STATUS),
            self._beat().pack(),
        )
        while not stop.wait(POLL_S) and time.monotonic() < due and self._condition() == told:
            pass

    def _condition(self) -> tuple[object, ...]:
        return self.link.connections, self.health.faults, self.parcels.held

    def _beat(self) -> Heartbeat:
        backlog = self.outbox.messages.backlog()
        return Heartbeat(
            time=datetime.now(UTC).replace(microsecond=0),
            version=version("cxrelay"),
            bundle=self.bundle.id,
            backend=self.settings.backend,
            backlog=backlog.unanswered + self.health.unread,
            pictures_waiting=backlog.pictures,
            refused_in_24_h=self.outbox.exams.refusals(DAY_S),
            free_mb=self.health.free_mb,
            faults=self.health.faults,
            reads=vocabulary.latest(),
            stem=self.bundle.stem_id.hex(),
            profile=self.profile().id or None,
            parcels=self.parcels.held,
        )

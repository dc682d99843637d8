"""The fleet's and the worklist's metrics. They are from the store, so all workers agree."""

from collections.abc import Iterator
from datetime import UTC, datetime

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from cxrelay.errors import StorageError
from cxrelay_cloud.store import Store
from cxrelay_cloud.store.clinical.waits import longest
from cxrelay_cloud.store.fleet import devices
from cxrelay_cloud.store.fleet.devices import Condition

DEVICE = ("site", "device")


class FleetCollector(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> list[GaugeMetricFamily]:
        try:
            return [*self._devices(), self._waits()]
        except StorageError:  # `cxrelay_works` says so, and must still be served
            return []

    def _devices(self) -> Iterator[GaugeMetricFamily]:
        condition = GaugeMetricFamily(
            "cxrelay_device_condition",
            "1, under the device's condition on the fleet's page.",
            labels=(*DEVICE, "condition"),
        )
        backlog = GaugeMetricFamily(
            "cxrelay_device_backlog",
            "Cases with no final result, by the device's last heartbeat.",
            labels=DEVICE,
        )
        for each in devices.fleet(self._store, None):
            condition.add_metric((each.site, each.device, each.condition.value), 1)
            if each.heartbeat and each.condition in (Condition.ONLINE, Condition.AT_FAULT):
                backlog.add_metric((each.site, each.device), each.heartbeat.backlog)
        yield from (condition, backlog)

    def _waits(self) -> GaugeMetricFamily:
        waits = GaugeMetricFamily(
            "cxrelay_longest_wait_seconds",
            "Of the cases that wait for a clinician.",
            labels=("site", "kind"),
        )
        now = datetime.now(UTC)
        for site, kind, since in longest(self._store):
            waits.add_metric((site, kind), (now - since).total_seconds())
        return waits

"""Broker, worker, dashboard and one device in one process, joined by MQTT as in the field."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

from cxrelay.errors import CxrelayError
from cxrelay.services import Service
from cxrelay.settings import Settings
from cxrelay_cloud.dashboard.server import open_dashboard
from cxrelay_cloud.store import Store
from cxrelay_cloud.worker import open_worker
from cxrelay_edge.device import Device, open_device
from cxrelay_local.broker import embedded_broker

BROKER_PATIENCE_S = 30


class Relay(NamedTuple):
    url: str
    broker: str
    device: Device
    services: tuple[Service, ...]


@contextmanager
def open_relay(settings: Settings) -> Iterator[Relay]:
    with ExitStack() as stack:
        broker = stack.enter_context(embedded_broker())
        # A fixed name, or a machine that is renamed would store its pending cases twice.
        settings = settings.model_copy(
            update={"broker": broker, "site": "local", "device": "this-machine"}
        )
        store = stack.enter_context(closing(Store(settings.state)))
        worker = stack.enter_context(open_worker(settings, store))
        device = stack.enter_context(open_device(settings))
        dashboard = stack.enter_context(open_dashboard(settings, store, device.outbox.file_names))
        # What the device sent before the worker had subscribed would wait for its second try.
        if not worker.link.ready.wait(BROKER_PATIENCE_S):
            raise CxrelayError("The embedded broker did not start.")
        services = (worker.run, *device.services, dashboard.serve, dashboard.follow_replies)
        yield Relay(dashboard.url, f"{broker.host}:{broker.port}", device, services)

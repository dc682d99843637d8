"""Broker, worker, dashboard and one device in one process, joined by MQTT as in the field."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from cxrelay.errors import CxrelayError
from cxrelay.model.bundle import Bundle
from cxrelay.runtime.files import make_folder
from cxrelay.runtime.services import Service
from cxrelay.settings.schema import Settings
from cxrelay_cloud.dashboard.server import open_dashboard
from cxrelay_cloud.enrolment.authority import Authority, authority_folder
from cxrelay_cloud.store import Store, bundles, open_store
from cxrelay_cloud.store.users import accounts
from cxrelay_cloud.store.users.accounts import Purpose, Role
from cxrelay_cloud.worker.loop import open_worker
from cxrelay_cloud.worker.models import publish
from cxrelay_edge.analysis.installed import with_installed_bundle
from cxrelay_edge.device import Device, open_device
from cxrelay_local.broker import embedded_broker

BROKER_PATIENCE_S = 30
OPERATOR = "operator"


class Relay(NamedTuple):
    url: str
    login_link: str  # it works once
    broker: str
    device: Device
    services: tuple[Service, ...]


@contextmanager
def open_relay(settings: Settings) -> Iterator[Relay]:
    with ExitStack() as stack:
        broker = stack.enter_context(embedded_broker())
        # A fixed name, or a machine that is renamed would store its pending cases twice.
        names = {"site": "local", "device": "this-machine"}
        authority = Authority(authority_folder(settings))
        signer = authority.folder / "ca.pem"
        settings = settings.model_copy(update=names | {"broker": broker, "signer": signer})
        # The device first: it refuses a state folder that is in use before anything changes there.
        device = stack.enter_context(open_device(settings))
        store = stack.enter_context(open_store(settings))
        make_folder(authority.folder, private=True)
        authority.certificate()
        _publish_own(store, settings)
        worker = stack.enter_context(open_worker(broker, store, shared=False))
        file_names = device.outbox.files.names_of
        dashboard = stack.enter_context(open_dashboard(settings, store, file_names))
        # What the device sent before the worker had subscribed would wait for its second try.
        if not worker.link.ready.wait(BROKER_PATIENCE_S):
            raise CxrelayError("The embedded broker did not start.")
        services = (worker.run, *device.services, *dashboard.services)
        login_link = f"{dashboard.url}enter/{_operators_token(store)}"
        yield Relay(dashboard.url, login_link, f"{broker.host}:{broker.port}", device, services)


def _publish_own(store: Store, settings: Settings) -> None:
    """Unless a rollout has since given the device another, whose publication must stand."""
    bundle = Bundle(settings.bundle)
    served = bundles.served(store).general.get(bundle.stem_id)
    is_running = with_installed_bundle(settings).bundle == settings.bundle
    if not served or (is_running and served != bundle.id):
        publish(store, bundle)


def _operators_token(store: Store) -> str:
    """Whoever starts this can read its state folder in any case."""
    user = accounts.named(store, OPERATOR) or accounts.add(
        store, "cxrelay up", OPERATOR, Role.ADMIN, None
    )
    return accounts.issue(store, user, Purpose.ENTRY, by="cxrelay up")

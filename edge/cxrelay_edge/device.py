"""The edge daemon, put together.

folder, DICOM port -> intake -> outbox -> sender -> link
                                   '-> result files, the clinic's page, the PACS
"""

import hmac
import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from threading import Event
from typing import NamedTuple

from filelock import FileLock, Timeout
from starlette.types import ASGIApp

from cxrelay.errors import CxrelayError
from cxrelay.model.bundle import Bundle
from cxrelay.network.link import Link
from cxrelay.network.receive_queue import Message
from cxrelay.network.web import WebServer, listen, local_only
from cxrelay.protocol.status import Offline
from cxrelay.protocol.topics import Address, Kind
from cxrelay.runtime.files import make_folder
from cxrelay.runtime.services import POLL_S, Service
from cxrelay.settings.schema import PageSettings, Settings
from cxrelay_edge.analysis.analyser import Analyser
from cxrelay_edge.analysis.installed import with_installed_bundle
from cxrelay_edge.analysis.running import RunningBundle
from cxrelay_edge.capture.folder import WatchedFolder
from cxrelay_edge.capture.receiver import Receiver
from cxrelay_edge.capture.spool import Spool
from cxrelay_edge.doctor import Doctor, Outcome
from cxrelay_edge.health import Health
from cxrelay_edge.intake import Intake
from cxrelay_edge.page.app import clinic_app
from cxrelay_edge.page.certificate import fingerprint, own_certificate
from cxrelay_edge.page.password import behind_password
from cxrelay_edge.results.files import ResultFiles
from cxrelay_edge.results.folder import ResultsFolder
from cxrelay_edge.retention import erase_expired
from cxrelay_edge.storage.database import Database
from cxrelay_edge.storage.outbox import Outbox
from cxrelay_edge.storage.parcels import Parcels
from cxrelay_edge.storage.refusals import refusals_by_cause
from cxrelay_edge.storage.site_profile import SiteProfile
from cxrelay_edge.uplink.checkups import check_up
from cxrelay_edge.uplink.fetcher import Fetcher
from cxrelay_edge.uplink.heartbeat import HeartbeatSender
from cxrelay_edge.uplink.rollout import Rollout
from cxrelay_edge.uplink.sender import Sender, exchange
from cxrelay_edge.uplink.signers import signers

log = logging.getLogger(__name__)

USUAL_PAGE_PORT = 8081


class Device(NamedTuple):
    outbox: Outbox
    services: tuple[Service, ...]
    page: str
    dicom: str


@contextmanager
def open_device(settings: Settings) -> Iterator[Device]:
    state = settings.state
    address = Address(settings.site, settings.device)
    Bundle(with_installed_bundle(settings).bundle)  # a wrong one shows before anything is made
    make_folder(state, private=True)

    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(state / "outbox.lock", blocking=False))
        except Timeout:
            raise CxrelayError(f"Another cxrelay device is using {state}.") from None
        database = stack.enter_context(closing(Database(state)))
        outbox = Outbox(database, pictures=settings.pictures, reports=settings.pacs is not None)
        health = Health(state, settings.min_free_mb)
        taken = outbox.files.signatures()
        folder = WatchedFolder(settings.watch, results=settings.results, state=state, taken=taken)
        spool = Spool(state, lambda: database.age, taken)
        # The ports first: films are safe in the spool while a backend is still starting.
        dicom = stack.enter_context(Receiver(settings.dicom, spool, health).listening())
        listener = stack.enter_context(listen("page", settings.page, USUAL_PAGE_PORT))

        outbox.former_keys.recover_secret(settings.results)
        parcels = Parcels(state)
        profile = SiteProfile(parcels, health)
        analyser_for = partial(Analyser, secret=database.secret, state=state, profile=profile)
        running = stack.enter_context(closing(RunningBundle(settings, analyser_for)))
        link = stack.enter_context(_link(settings, address, database.secret))
        results = ResultFiles(ResultsFolder(settings.results, state), folder, outbox, health)
        analyser = running.analyser
        intake = Intake(folder, spool, analyser, outbox, results, health, on_case=link.inbox.wake)
        spool.on_arrival = intake.wake_up.set
        app = clinic_app(address, outbox, health, link.ready.is_set)
        page = WebServer(
            _guarded(app, settings.page), listener, *_certificate(settings.page, state)
        )
        rollout = Rollout(state, address, partial(signers, settings), parcels, running)
        ask = partial(link.publish, address.topic(Kind.RECEIPT))
        fetcher = Fetcher(parcels, ask, lambda: rollout.lacking)
        refusals = partial(refusals_by_cause, database)
        heartbeat = HeartbeatSender(
            settings, running, outbox, health, link, parcels, profile, rollout, refusals
        )
        on_result, on_invitation = intake.wake_up.set, heartbeat.tell_all_again
        sender = Sender(outbox, address, health, link.publish, on_result, fetcher, on_invitation)
        steps: dict[str, Service] = {
            "intake": intake.step,
            "sending": partial(exchange, sender, link),
            "the heartbeat": heartbeat.step,
            "changing bundle": partial(_change_bundle, running, rollout, health),
            "the check-up": partial(check_up, partial(_own_outcomes, settings), health),
            "retention": partial(
                erase_expired, database, spool, settings.keep_days, settings.keep_open_days
            ),
        }
        if settings.pacs:
            from cxrelay_edge.results.pacs import Reporter  # most devices have no PACS

            names = settings.dicom.ae_title, str(address), running.screen_names
            steps["reporting"] = Reporter(settings.pacs, *names, outbox.exams, health).step
        services = (health.retrying(part, step) for part, step in steps.items())
        yield Device(outbox, (*services, page.run), page.url, dicom)


def _own_outcomes(settings: Settings) -> Iterator[Outcome]:
    return Doctor(with_installed_bundle(settings)).outcomes(from_within=True)


def _change_bundle(running: RunningBundle, rollout: Rollout, health: Health, stop: Event) -> None:
    running.follow_installs(health)
    rollout.step()
    stop.wait(POLL_S)


@contextmanager
def _link(settings: Settings, address: Address, secret: bytes) -> Iterator[Link]:
    status = address.topic(Kind.STATUS)
    will = Message(status, Offline(state="lost").pack())
    # Mosquitto lets any client push another off by taking its id, so this one cannot be guessed.
    client_id = f"{address}/{hmac.digest(secret, b'client id', 'sha256').hex()[:6]}"
    topics = [address.topic(kind) for kind in (Kind.REPLY, Kind.NOTICE)]
    with Link(settings.broker, client_id, topics, will) as link:
        try:
            yield link
        finally:
            link.publish(status, Offline(state="stopped").pack())


def _certificate(page: PageSettings, state: Path) -> tuple[Path | None, Path | None]:
    """And its key. Names and the password never cross the clinic's network in the clear."""
    if page.certificate or page.is_loopback:
        return page.certificate, page.key
    own = own_certificate(state, page.host)
    log.info("The page's own certificate has the SHA-256 fingerprint %s.", fingerprint(own))
    return own, None


def _guarded(app: ASGIApp, page: PageSettings) -> ASGIApp:
    return (
        behind_password(app, page.password.get_secret_value()) if page.password else local_only(app)
    )

"""The edge daemon, put together: folder -> intake -> outbox -> courier -> link."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

from filelock import FileLock, Timeout

from cxrelay.bundle import Bundle
from cxrelay.errors import CxrelayError
from cxrelay.files import make_folder
from cxrelay.link import Link
from cxrelay.services import Service
from cxrelay.settings import Settings
from cxrelay.topics import Address, Kind
from cxrelay_edge.courier import Courier
from cxrelay_edge.encoder import open_encoder
from cxrelay_edge.folder import WatchedFolder
from cxrelay_edge.intake import Intake
from cxrelay_edge.outbox import Outbox


class Device(NamedTuple):
    outbox: Outbox
    services: tuple[Service, ...]


@contextmanager
def open_device(settings: Settings) -> Iterator[Device]:
    if settings.watch.resolve() == settings.state.resolve():
        raise CxrelayError(f"{settings.state} cannot be both the state and the watched folder.")
    bundle, address = Bundle(settings.bundle), Address(settings.site, settings.device)
    make_folder(settings.state, private=True)
    make_folder(settings.watch)
    make_folder(settings.results)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(settings.state / "outbox.lock", blocking=False))
        except Timeout:
            raise CxrelayError(f"Another cxrelay device is using {settings.state}.") from None
        outbox = stack.enter_context(closing(Outbox(settings.state)))
        encoder = stack.enter_context(open_encoder(bundle, settings.backend))
        link = stack.enter_context(Link(settings.broker, str(address), [address.topic(Kind.REPLY)]))
        folder = WatchedFolder(
            settings.watch,
            results=settings.results,
            state=settings.state,
            taken=outbox.taken_files(bundle.stem_id),
        )
        intake = Intake(folder, settings.results, encoder, outbox, on_study=link.wake)
        courier = Courier(outbox, link, address, on_answer=intake.answered.set)
        yield Device(outbox, (intake.run, courier.run))

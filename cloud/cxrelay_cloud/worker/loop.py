"""One worker's loop: it passes batches of messages to the handler, and waits out outages."""

import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from threading import Event

from cxrelay.errors import StorageError
from cxrelay.network.link import Link
from cxrelay.network.receive_queue import Message
from cxrelay.protocol.topics import FROM_DEVICES
from cxrelay.runtime.services import POLL_S
from cxrelay.settings.schema import BrokerSettings
from cxrelay_cloud.store import RETRY_S, Store
from cxrelay_cloud.store.clinical import retention
from cxrelay_cloud.store.fleet import workers
from cxrelay_cloud.worker import metrics
from cxrelay_cloud.worker.handler import MessageHandler
from cxrelay_cloud.worker.pacing import AWS_A_SECOND, UNLIMITED, Pacer

log = logging.getLogger(__name__)

BATCH = 32  # enough to share out a commit's cost, and a fifth of a second's work
REFRESH_S = 2.0
RETENTION_S = 60
FINISH_S = 20  # within the 30 seconds that ECS allows between SIGTERM and SIGKILL


class Worker:
    def __init__(self, store: Store, link: Link, pieces_a_second: int = UNLIMITED) -> None:
        self.link = link
        self._store = store
        self._pacer = Pacer(link.publish, pieces_a_second)
        self._handler = MessageHandler(store, link.publish, self._pacer.put)
        self._batch: list[Message] = []  # kept through an outage
        self._refresh_at = 0.0
        self._delete_at = 0.0
        self._has_held = False
        self._fault: str | None = None

    def run(self, stop: Event) -> None:
        while not stop.is_set():
            try:
                self._step()
                self._report(None)
            except StorageError as error:
                self._report(str(error))
                self._refresh_at = 0
                stop.wait(RETRY_S)
        self._finish()

    def _step(self) -> bool:
        """Whether there was anything to do."""
        if time.monotonic() >= self._refresh_at:
            self._handler.refresh()
            if self.link.ready.is_set():
                workers.note_listening(self._store, datetime.now(UTC))
            self._refresh_at = time.monotonic() + REFRESH_S
            self._has_held = True
        self._pacer.send_due()
        self._has_held = self._has_held and self._handler.retry_held(BATCH, self._handle)
        self._batch = self._batch or self.link.inbox.take(BATCH, 0 if self._has_held else POLL_S)
        if has_work := bool(self._batch):
            with metrics.BATCH_SECONDS.time():
                self._handle(self._batch)
            self._batch = []
        self._delete_expired()
        return has_work

    def _delete_expired(self) -> None:
        """A bucket that allows no deleting must not keep cases from their answers."""
        if time.monotonic() < self._delete_at:
            return
        self._delete_at = time.monotonic() + RETENTION_S
        try:
            if retention.delete_some(self._store):
                self._delete_at = time.monotonic() + POLL_S
        except StorageError as error:
            log.error("Old features and pictures cannot be deleted. %s", error)

    def _handle(self, batch: list[Message]) -> None:
        try:
            self._handler.handle(batch)
        except StorageError:
            raise
        except Exception:  # a fault of ours on one message must not cost the rest their answers
            if len(batch) == 1:
                log.exception("A message was not handled.", extra={"topic": batch[0].topic})
            else:
                for message in batch:
                    self._handle([message])

    def _finish(self) -> None:
        """What cannot be finished is not answered, so its device sends it to another worker."""
        self.link.stop_receiving()
        deadline = time.monotonic() + FINISH_S
        try:
            while self._step() and time.monotonic() < deadline:
                pass
            self._handler.refresh()
        except StorageError as error:
            log.error("%s", error)

    def _report(self, fault: str | None) -> None:
        if fault and not self._fault:
            log.error("%s Nothing is answered until it can.", fault)
        elif self._fault and not fault:
            log.info("The store works again.")
        self._fault = fault
        metrics.note_step(self.link, has_store=not fault)


@contextmanager
def open_worker(broker: BrokerSettings, store: Store, *, shared: bool = True) -> Iterator[Worker]:
    """Workers on one database share the messages. The embedded broker cannot share."""
    # Mosquitto would let a device that knew the group's name join it, and swallow its share.
    group = f"$share/{store.secret('workers')[:20]}/" if shared else ""
    topics = [group + kind.from_any_device for kind in FROM_DEVICES]
    with Link(broker, f"worker-{secrets.token_hex(6)}", topics) as link:
        yield Worker(store, link, AWS_A_SECOND if broker.is_aws else UNLIMITED)

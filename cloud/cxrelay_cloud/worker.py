"""Answers every message from every device. It stores first, so a reply is a receipt."""

import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from threading import Event
from typing import Literal

from cxrelay.bundle import Bundle
from cxrelay.diagnosis import Diagnoser
from cxrelay.errors import RefusedError
from cxrelay.link import Link, Message
from cxrelay.messages import Features, PicturePiece, Reply, named_case
from cxrelay.services import POLL_S
from cxrelay.settings import Settings
from cxrelay.status import Pong
from cxrelay.topics import Address, Kind
from cxrelay_cloud.store import Store

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, diagnoser: Diagnoser, store: Store, link: Link) -> None:
        self.link = link
        self._diagnoser = diagnoser
        self._store = store

    def run(self, stop: Event) -> None:
        while not stop.is_set():
            if message := self.link.receive(POLL_S):
                try:
                    self._answer(message)
                except Exception:  # a full disk, say: with no reply, the device sends it again
                    log.exception("A message on %r was not handled.", message.topic)

    def _answer(self, message: Message) -> None:
        try:
            # Who sent a message is read from its topic, which the broker can police.
            address, kind = Address.parse(message.topic)
        except ValueError as error:
            self._count_malformed(message, f"{error}.")
            return
        if kind is Kind.PING:
            pong = Pong(time=datetime.now(UTC), stems=[self._diagnoser.bundle.stem_id.hex()])
            self.link.publish(address.topic(Kind.PONG), pong.pack())
            return
        to: Literal["features", "picture"] = "picture" if kind is Kind.PICTURE else "features"
        handle = self._take_piece if kind is Kind.PICTURE else self._take_features
        try:
            reply = handle(address, message.payload)
        except RefusedError as refusal:
            self._count_malformed(message, str(refusal))
            if not (case := named_case(message.payload)):
                return
            reply = Reply(case=case, to=to, status="refused", reason=str(refusal))
        self.link.publish(address.topic(Kind.REPLY), reply.pack())

    def _take_features(self, address: Address, payload: bytes) -> Reply:
        features = Features.unpack(payload)
        case = features.case
        stored = self._store.find(address, case)
        # A clinic that has been told of a suspicion is never told afterwards that there is none.
        if stored and (stored.diagnosis.result.needs_clinician or not features.suspected_before):
            diagnosis = stored.diagnosis
        elif features.stem != self._diagnoser.bundle.stem_id:
            reason = f"The worker's bundle lacks the device's stem, {features.stem.hex()}."
            return Reply(case=case, to="features", status="held", reason=reason)
        elif stored:
            self._store.revise(stored.id, payload, diagnosis := self._diagnoser.diagnose(features))
        else:
            diagnosis = self._store.add(address, case, payload, self._diagnoser.diagnose(features))
        heat_map = [[round(100 * heat) for heat in row] for row in diagnosis.scores.heat_map]
        return Reply(
            case=case, to="features", status="diagnosed", result=diagnosis.result, heat_map=heat_map
        )

    def _take_piece(self, address: Address, payload: bytes) -> Reply:
        piece = PicturePiece.unpack(payload)
        if not (stored := self._store.find(address, piece.case)):
            raise RefusedError("The picture belongs to no stored case.")
        self._store.add_piece(stored.id, piece)
        return Reply(case=piece.case, to="picture", status="stored", piece=piece.number)

    def _count_malformed(self, message: Message, reason: str) -> None:
        log.warning("Malformed message on %r: %s", message.topic, reason)
        self._store.count_malformed()


@contextmanager
def open_worker(settings: Settings, store: Store) -> Iterator[Worker]:
    diagnoser = Diagnoser(Bundle(settings.bundle))
    topics = [kind.from_any_device for kind in (Kind.FEATURES, Kind.PICTURE, Kind.PING)]
    with Link(settings.broker, f"worker-{secrets.token_hex(6)}", topics) as link:
        yield Worker(diagnoser, store, link)

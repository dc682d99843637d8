"""Sends what is in the outbox, again and again, until the cloud's reply takes it out."""

import logging
import random
import time
from collections.abc import Callable
from threading import Event
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from cxrelay.network.link import Link
from cxrelay.network.receive_queue import Message
from cxrelay.protocol.messages import Reply
from cxrelay.protocol.notices import Notice, Receipt
from cxrelay.protocol.topics import Address, Kind
from cxrelay.protocol.vocabulary import read_notice, read_reply
from cxrelay.result import Result, short_code
from cxrelay.runtime.services import POLL_S
from cxrelay_edge.health import Health
from cxrelay_edge.storage.outbox import Lane, Outbox

log = logging.getLogger(__name__)

# Unanswered messages on the link at once. Eight studies keep 20 kbit/s busy for two round trips.
WINDOW = {Lane.STUDY: 8, Lane.SHARP: 2, Lane.PICTURE: 2, Lane.HELD: 8}
PICTURE_KINDS = {Lane.SHARP: Kind.SHARP, Lane.PICTURE: Kind.PICTURE}
PICTURE_LANES = {kind: lane for lane, kind in PICTURE_KINDS.items()}
FIRST_WAIT_S, LONGEST_WAIT_S = 6.0, 60.0
UPGRADE_DEVICE = "This device cannot read what the cloud says of a case. Upgrade cxrelay on it."
UPGRADE_CLOUD = "The cloud cannot read what this device sends. Upgrade cxrelay on the workers."


class Subject(BaseModel):
    """What a reply or a notice is about, in every format."""

    case: str
    to: str = Kind.NOTICE


class Attempt(NamedTuple):
    wait: float
    again_at: float  # on the monotonic clock, which a wrong date does not move


class Sender:
    def __init__(
        self,
        outbox: Outbox,
        link: Link,
        address: Address,
        health: Health,
        on_answer: Callable[[], None],
        take_notice: Callable[[Notice], Receipt | None],
    ) -> None:
        self._outbox = outbox
        self._link = link
        self._address = address
        self._health = health
        self._on_answer = on_answer
        self._take_notice = take_notice
        self._attempts: dict[int, Attempt] = {}
        self._connection = 0
        self._misunderstood: dict[tuple[str, str], str] = {}  # what to upgrade, by case and kind

    def step(self, _stop: Event) -> None:
        if self._link.ready.is_set():
            self._send_due()
        if message := self._link.receive(POLL_S):
            try:
                subject = Subject.model_validate_json(message.payload)
            except ValidationError:
                log.warning("Ignoring a malformed message from the cloud.")
                return
            self._misunderstood.pop((subject.case, subject.to), None)
            if remedy := self._take(message, subject):
                self._misunderstood[subject.case, subject.to] = remedy
            self._health.report("the versions", min(self._misunderstood.values(), default=None))

    def _take(self, message: Message, subject: Subject) -> str | None:
        """Gives what to upgrade, if either end cannot read the other. The sender then repeats."""
        is_notice = message.topic == self._address.topic(Kind.NOTICE)
        try:
            said = read_notice(message.payload) if is_notice else read_reply(message.payload)
        except ValueError:
            if subject.to == Kind.FEATURES:  # so that it holds up no other study
                self._outbox.hold(subject.case)
            return UPGRADE_DEVICE
        if isinstance(said, Notice):
            self._confirm(said)
            return None
        self._take_reply(said)
        return UPGRADE_CLOUD if said.is_too_new_for_cloud else None

    def _send_due(self) -> None:
        if self._connection != self._link.connections:  # replies to the old one are lost
            self._connection, self._attempts = self._link.connections, {}
        now = time.monotonic()
        # One that a more urgent study has pushed out of the window may still get its reply.
        attempts = {number: each for number, each in self._attempts.items() if each.again_at > now}
        for position, waiting in enumerate(self._outbox.waiting(max(WINDOW.values()))):
            if position == WINDOW[waiting.lane]:
                break
            attempt = self._attempts.get(waiting.id)
            if attempt is None or attempt.again_at <= now:
                kind = PICTURE_KINDS.get(waiting.lane, Kind.FEATURES)
                self._link.publish(self._address.topic(kind), waiting.payload)
                wait = min(2 * attempt.wait, LONGEST_WAIT_S) if attempt else FIRST_WAIT_S
                attempt = Attempt(wait, now + wait * random.uniform(1, 1.5))
            attempts[waiting.id] = attempt
        self._attempts = attempts

    def _confirm(self, notice: Notice) -> None:
        if receipt := self._take_notice(notice):
            self._link.publish(self._address.topic(Kind.RECEIPT), receipt.pack())
            self._on_answer()

    def _take_reply(self, reply: Reply) -> None:
        if reply.status == "held" or reply.is_too_new_for_cloud:
            log.warning("Case %s is held. %s", short_code(reply.case), reply.reason)
            if reply.to is Kind.FEATURES:
                self._outbox.hold(reply.case)
        elif reply.to in PICTURE_LANES:
            self._outbox.settle_picture(reply.case, PICTURE_LANES[reply.to], reply.piece)
        else:
            refusal = Result.refusal(f"The cloud refused the study. {reply.reason}", reply.case)
            heat_map = [[percent / 100 for percent in row] for row in reply.heat_map or ()]
            self._outbox.answer(reply.case, reply.result or refusal, heat_map or None)
            self._on_answer()

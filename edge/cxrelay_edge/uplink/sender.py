"""Sends each message in the outbox, and repeats it until the cloud's reply takes it out."""

import logging
import random
import time
from collections.abc import Callable
from functools import partial
from threading import Event
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from cxrelay.network.link import Link
from cxrelay.network.receive_queue import Message
from cxrelay.protocol.follow_ups import Filed, is_of_follow_up
from cxrelay.protocol.messages import Reply
from cxrelay.protocol.notices import Notice
from cxrelay.protocol.parcels import is_of_parcel
from cxrelay.protocol.reconciliation import Invitation, read_reconciliation
from cxrelay.protocol.topics import Address, Kind
from cxrelay.protocol.vocabulary import read_notice, read_reply
from cxrelay.result import Result, short_code
from cxrelay.runtime.services import POLL_S
from cxrelay_edge.health import Health
from cxrelay_edge.storage.message_queue import Lane
from cxrelay_edge.storage.outbox import Outbox
from cxrelay_edge.uplink.fetcher import Fetcher
from cxrelay_edge.uplink.follow_up_sender import FollowUpSender
from cxrelay_edge.uplink.reconciler import Reconciler

log = logging.getLogger(__name__)

# Unanswered messages on the link at once. Eight cases keep 20 kbit/s busy for two round trips.
WINDOW = {Lane.FEATURES: 8, Lane.SHARP: 2, Lane.PICTURE: 2, Lane.HELD: 8}
PICTURE_KINDS = {Lane.SHARP: Kind.SHARP, Lane.PICTURE: Kind.PICTURE}
PICTURE_LANES = {kind: lane for lane, kind in PICTURE_KINDS.items()}
FIRST_WAIT_S, LONGEST_WAIT_S = 6.0, 60.0
UPGRADE_DEVICE = "This device cannot read what the cloud says of a case. Upgrade cxrelay on it."
UPGRADE_CLOUD = "The cloud cannot read what this device sends. Upgrade cxrelay on the workers."


class Subject(BaseModel):
    """What a reply or a notice is about. Every format has these keys."""

    case: str
    to: str = Kind.NOTICE


class Attempt(NamedTuple):
    wait: float
    again_at: float  # on the monotonic clock, which a wrong date does not move


class Sender:
    """It never waits, and has no connection of its own: `exchange` joins it to a link."""

    def __init__(
        self,
        outbox: Outbox,
        address: Address,
        health: Health,
        publish: Callable[[str, bytes], object],
        on_result: Callable[[], None],
        fetcher: Fetcher | None = None,
        on_invitation: Callable[[], None] = lambda: None,
    ) -> None:
        self._outbox = outbox
        self._address = address
        self._health = health
        self._publish = publish
        self._on_result = on_result
        self._fetcher = fetcher
        self._on_invitation = on_invitation
        self._follow_ups = FollowUpSender(
            outbox.follow_ups, partial(publish, address.topic(Kind.RECEIPT))
        )
        self._reconciler = Reconciler(outbox, partial(publish, address.topic(Kind.RECEIPT)))
        self._attempts: dict[int, Attempt] = {}
        self._connection = 0
        self._upgrades: dict[tuple[str, str], str] = {}  # what to upgrade, by case and kind

    def send_due(self, connection: int) -> None:
        """Call it while connected, with a number that changes at each new connection."""
        if self._connection != connection:  # replies to the old one are lost
            self._connection, self._attempts = connection, {}
            self._follow_ups.start_again()
            self._reconciler.start_again()
            if self._fetcher:
                self._fetcher.start_again()
        now = time.monotonic()
        # A message that a more urgent one has pushed out of the window may still get its reply.
        attempts = {number: each for number, each in self._attempts.items() if each.again_at > now}
        waiting = self._outbox.messages.waiting(max(WINDOW.values()))
        for position, message in enumerate(waiting):
            if position == WINDOW[message.lane]:
                break
            attempt = self._attempts.get(message.id)
            if attempt is None or attempt.again_at <= now:
                kind = PICTURE_KINDS.get(message.lane, Kind.FEATURES)
                self._publish(self._address.topic(kind), message.payload)
                wait = min(2 * attempt.wait, LONGEST_WAIT_S) if attempt else FIRST_WAIT_S
                attempt = Attempt(wait, now + wait * random.uniform(1, 1.5))
            attempts[message.id] = attempt
        self._attempts = attempts
        if all(message.lane is not Lane.FEATURES for message in waiting):
            self._follow_ups.send_due()
            self._reconciler.send_due()
        # A held case may wait for months, and for the very parcel.
        if self._fetcher and all(message.lane is Lane.HELD for message in waiting):
            self._fetcher.ask_due()

    def receive(self, message: Message) -> None:
        """Take in anything that the cloud sends."""
        try:
            if said := read_reconciliation(message.payload):
                if isinstance(said, Invitation):
                    self._on_invitation()
                self._reconciler.receive(said)
                self._on_result()
                return
            if self._fetcher and is_of_parcel(message.payload):
                self._fetcher.receive(message.payload)
                return
            if is_of_follow_up(message.payload):
                self._follow_ups.receive(Filed.model_validate_json(message.payload))
                return
            subject = Subject.model_validate_json(message.payload)
        except ValidationError:
            log.warning("Ignoring a malformed message from the cloud.")
            return
        self._upgrades.pop((subject.case, subject.to), None)
        if upgrade := self._take(message, subject):
            self._upgrades[subject.case, subject.to] = upgrade
        self._health.report("the versions", min(self._upgrades.values(), default=None))

    def _take(self, message: Message, subject: Subject) -> str | None:
        """Gives what to upgrade, if one end cannot read the other. The message is repeated."""
        is_notice = message.topic == self._address.topic(Kind.NOTICE)
        try:
            said = read_notice(message.payload) if is_notice else read_reply(message.payload)
        except ValueError:
            if subject.to == Kind.FEATURES:  # so that it holds up no other case
                self._outbox.hold(subject.case)
            return UPGRADE_DEVICE
        if isinstance(said, Notice):
            self._take_notice(said)
            return None
        self._take_reply(said)
        return UPGRADE_CLOUD if said.is_too_new_for_cloud else None

    def _take_notice(self, notice: Notice) -> None:
        if receipt := self._outbox.take_notice(notice):
            self._publish(self._address.topic(Kind.RECEIPT), receipt.pack())
            self._on_result()

    def _take_reply(self, reply: Reply) -> None:
        if reply.is_too_new_for_cloud and self._outbox.reword_for_0_1(reply.case):
            return
        if reply.status == "held" or reply.is_too_new_for_cloud:
            log.warning("Case %s is held. %s", short_code(reply.case), reply.reason)
            if reply.to is Kind.FEATURES:
                self._outbox.hold(reply.case)
        elif reply.to in PICTURE_LANES:
            self._outbox.messages.remove_picture(reply.case, PICTURE_LANES[reply.to], reply.piece)
        else:
            refusal = Result.refusal(f"The cloud refused the film. {reply.reason}", reply.case)
            heat_map = [[percent / 100 for percent in row] for row in reply.heat_map or ()]
            self._outbox.answer(reply.case, reply.result or refusal, heat_map or None)
            self._on_result()


def exchange(sender: Sender, link: Link, _stop: Event) -> None:
    """Send what is due, and wait a moment for one message from the cloud."""
    if link.ready.is_set():
        sender.send_due(link.connections)
    if message := link.receive(POLL_S):
        sender.receive(message)

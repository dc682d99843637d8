"""What a worker does with each kind of message."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from pydantic import TypeAdapter, ValidationError

from cxrelay.errors import RefusedError, TooNewError
from cxrelay.network.receive_queue import Message
from cxrelay.protocol.follow_ups import Filed, FollowUp, is_of_follow_up
from cxrelay.protocol.messages import Features, PicturePiece, Reply, named_case
from cxrelay.protocol.notices import Receipt
from cxrelay.protocol.parcels import PieceRequest, is_of_parcel
from cxrelay.protocol.reconciliation import Invitation, Swap, read_reconciliation
from cxrelay.protocol.status import News, Pong, Status
from cxrelay.protocol.topics import Address, Identity, Kind
from cxrelay.protocol.vocabulary import reply_for
from cxrelay_cloud import parcels
from cxrelay_cloud.store import Store
from cxrelay_cloud.store.clinical import follow_ups, notices, pictures
from cxrelay_cloud.store.fleet import devices, drift, held
from cxrelay_cloud.worker import diagnosing, metrics, reconciling
from cxrelay_cloud.worker.models import Models

log = logging.getLogger(__name__)

_STATUS: TypeAdapter[Status] = TypeAdapter(Status)
ANSWERED = (Kind.FEATURES, Kind.PICTURE, Kind.SHARP)
Publish = Callable[[str, bytes], None]


class MessageHandler:
    def __init__(
        self, store: Store, publish: Publish, publish_later: Publish | None = None
    ) -> None:
        self._store = store
        self._publish = publish
        self._publish_later = publish_later or publish  # for what no patient waits on
        self._models = Models(store)
        self._revoked: set[Address] = set()
        self._malformed: Counter[Address] = Counter()  # since the last refresh

    def refresh(self) -> None:
        """Reads what other services have changed in the store."""
        self._store.check_blobs()
        self._models.refresh()
        self._revoked = devices.revoked(self._store)
        for address, offer in parcels.new_orders(self._store):
            self._publish_later(address.topic(Kind.NOTICE), offer.pack())
        if self._malformed:
            devices.count_malformed(self._store, self._malformed)
            self._malformed.clear()

    def retry_held(self, most: int, handle: Callable[[list[Message]], None]) -> bool:
        """Handles the held cases whose bundle or upgrade has come. Gives whether there were any."""
        if not (waiting := held.readable(self._store, self._models.stems, most)):
            return False
        kept = [each for each in waiting if waiting[each]]
        handle([Message(each.address.topic(Kind.FEATURES), waiting[each]) for each in kept])
        held.release_readable(self._store, waiting, self._models.stems)
        return True

    def handle(self, messages: Sequence[Message]) -> None:
        batch: dict[Identity, Features] = {}
        for message in messages:
            try:
                # Who sent a message is read from its topic, which the broker can police.
                address, kind = Address.parse(message.topic)
            except ValueError:
                metrics.MESSAGES.labels("no_sender").inc()
                continue
            if address in self._revoked:
                metrics.MESSAGES.labels("revoked").inc()
                continue
            metrics.MESSAGES.labels(kind).inc()
            try:
                if kind is Kind.FEATURES:
                    features = Features.unpack(message.payload)
                    identity = Identity(address, features.case)
                    if identity not in batch or features.suspected_before:
                        batch[identity] = features
                else:
                    self._handle_other(address, kind, message.payload)
            except ValidationError:
                self._note_malformed(address, f"The {kind} is not JSON of the documented form.")
            except RefusedError as error:
                self._handle_unread(address, kind, message.payload, error)
        if batch:
            self._answer(batch)

    def _answer(self, batch: dict[Identity, Features]) -> None:
        reposted: list[Address] = []
        replies = diagnosing.answer(self._store, self._models, batch, reposted.append)
        with self._store.reading() as db:
            reads = devices.vocabularies(db, {each.address for each in replies})
        for (address, _), reply in replies.items():
            self._reply(address, reply_for(reads[address], reply))
        # After the replies: a device takes no notice of a case that has no answer yet.
        drawn = {each.address for each in replies if self._is_spot_check(each, replies[each])}
        for address in (*drawn, *reposted):
            self._send_notices(address, anew=False)
        drift.check(self._store, reads)

    def _is_spot_check(self, identity: Identity, reply: Reply) -> bool:
        sampling = self._models.spot_checks[identity.address.site].draw(identity.key)
        return sampling.is_drawn and reply.result is not None and not reply.result.needs_clinician

    def _handle_unread(
        self, address: Address, kind: Kind, payload: bytes, why: RefusedError
    ) -> None:
        if kind not in ANSWERED or not (case := named_case(payload)):
            self._note_malformed(address, str(why))
        elif isinstance(why, TooNewError):
            identity = Identity(address, case)
            self._reply(address, diagnosing.too_new(self._store, identity, kind, payload, str(why)))
        else:
            self._reply(address, diagnosing.refusal(case, kind, str(why)))

    def _handle_other(self, address: Address, kind: Kind, payload: bytes) -> None:
        if kind is Kind.PING:
            stems = [stem.hex() for stem in self._models.stems]
            self._publish(
                address.topic(Kind.PONG), Pong(time=datetime.now(UTC), stems=stems).pack()
            )
        elif kind is Kind.STATUS:
            status = _STATUS.validate_json(payload)
            if devices.note_status(self._store, address, status):
                self._publish(address.topic(Kind.NOTICE), Invitation().pack())
            self._publish(address.topic(Kind.NEWS), News(about="fleet").pack())
            if status.state == "online":
                self._send_notices(address, anew=True)
                whole = devices.last_heartbeat(self._store, address)
                for offer in parcels.offers(self._store, address, whole):
                    self._publish_later(address.topic(Kind.NOTICE), offer.pack())
        elif kind is Kind.RECEIPT and (asked := read_reconciliation(payload)):
            answer = reconciling.answer(self._store, self._models, address, asked)
            self._publish(address.topic(Kind.NOTICE), answer.pack())
            if isinstance(answer, Swap):
                self._publish(address.topic(Kind.NEWS), News(about="cases").pack())
        elif kind is Kind.RECEIPT and is_of_parcel(payload):
            request = PieceRequest.model_validate_json(payload)
            if asked_for := parcels.piece(self._store, address, request):
                self._publish_later(address.topic(Kind.NOTICE), asked_for.pack())
        elif kind is Kind.RECEIPT and is_of_follow_up(payload):
            if follow_ups.file(self._store, address, told := FollowUp.model_validate_json(payload)):
                filed = Filed(case=told.case, edition=told.edition)
                self._publish(address.topic(Kind.NOTICE), filed.pack())
                self._publish(address.topic(Kind.NEWS), News(about="cases").pack())
        elif kind is Kind.RECEIPT:
            notices.confirm(self._store, address, Receipt.model_validate_json(payload))
            self._publish(address.topic(Kind.NEWS), News(about="cases").pack())
            self._send_notices(address, anew=False)
        else:
            piece = PicturePiece.unpack(payload)
            pictures.add_piece(self._store, address, kind, piece)
            self._reply(
                address, Reply(case=piece.case, to=kind, status="stored", piece=piece.number)
            )

    def _send_notices(self, address: Address, *, anew: bool) -> None:
        for notice in notices.to_send(self._store, address, anew=anew):
            self._publish(address.topic(Kind.NOTICE), notice.pack())

    def _reply(self, address: Address, reply: Reply) -> None:
        if reply.status == "refused":
            self._note_malformed(address, str(reply.reason))
        metrics.REPLIES.labels(reply.status).inc()
        self._publish(address.topic(Kind.REPLY), reply.pack())

    def _note_malformed(self, address: Address, reason: str) -> None:
        if address not in self._malformed:  # so that a flood fills no log
            where = {"site": address.site, "device": address.device}
            log.warning("Refused a message. %s", reason, extra=where)
        self._malformed[address] += 1
        metrics.MALFORMED.inc()

"""Fetches the parcels that the cloud offers, piece by piece, while no case or picture waits."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError

from cxrelay.protocol.parcels import Offer, Piece, PieceRequest, Slot
from cxrelay_edge.storage.parcels import Parcels

log = logging.getLogger(__name__)

WAIT_S = 6.0
MOST_TRIES = 5  # and then the transfer rests until the next offer, as it may have been withdrawn
_FROM_CLOUD: TypeAdapter[Offer | Piece] = TypeAdapter(Offer | Piece)


@dataclass
class Transfer:
    offer: Offer
    received: int
    tries: int = 0
    again_at: float = 0  # on the monotonic clock


class Fetcher:
    """One piece is on the link at a time, so a new case waits for no more than that."""

    def __init__(self, parcels: Parcels, ask: Callable[[bytes], object]) -> None:
        self._parcels = parcels
        self._ask = ask
        self._transfers: dict[Slot, Transfer] = {}

    def ask_due(self) -> None:
        transfer = next(iter(self._transfers.values()), None)
        if not transfer or transfer.again_at > time.monotonic():
            return
        if transfer.tries == MOST_TRIES:
            del self._transfers[transfer.offer.slot]
            return
        transfer.tries, transfer.again_at = transfer.tries + 1, time.monotonic() + WAIT_S
        self._ask(PieceRequest(parcel=transfer.offer.parcel, offset=transfer.received).pack())

    def receive(self, payload: bytes) -> None:
        try:
            said = _FROM_CLOUD.validate_json(payload)
        except ValidationError:
            log.warning("Ignoring a malformed piece or offer from the cloud.")
            return
        if isinstance(said, Offer):
            self._take_offer(said)
        else:
            self._take_piece(said)

    def _take_offer(self, offer: Offer) -> None:
        if self._parcels.held[offer.slot] == offer.parcel:
            self._transfers.pop(offer.slot, None)
        elif not (running := self._transfers.get(offer.slot)) or running.offer != offer:
            self._carry_on(offer, self._parcels.begin(offer))

    def _take_piece(self, piece: Piece) -> None:
        for transfer in list(self._transfers.values()):
            is_next = (piece.parcel, piece.offset) == (transfer.offer.parcel, transfer.received)
            if is_next and piece.content:
                self._parcels.append(transfer.offer, piece.content)
                self._carry_on(transfer.offer, transfer.received + len(piece.content))

    def _carry_on(self, offer: Offer, received: int) -> None:
        if received < offer.size:
            self._transfers[offer.slot] = Transfer(offer, received)
            return
        self._transfers.pop(offer.slot, None)
        if not self._parcels.finish(offer):
            log.warning("The cloud's %s arrived damaged. It will be fetched again.", offer.slot)

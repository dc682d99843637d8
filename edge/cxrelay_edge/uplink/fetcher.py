"""Fetches parcels piece by piece, while no case or picture waits."""

import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from pydantic import TypeAdapter, ValidationError

from cxrelay.protocol.parcels import PIECE_BYTES, Offer, Piece, PieceRequest, Slot
from cxrelay_edge.storage.parcels import Parcels

log = logging.getLogger(__name__)

WINDOW = 2  # pieces on the link at once: see `PIECE_BYTES`
WAIT_S, LONGEST_WAIT_S = 6.0, 60.0
MOST_TRIES = 5  # and then an offer rests until it is made again, as it may have been withdrawn
MOST_OFFERED_BYTES = 2_000_000  # nobody has signed an offer
_FROM_CLOUD: TypeAdapter[Offer | Piece] = TypeAdapter(Offer | Piece)


@dataclass
class Transfer:
    """Its times are on the monotonic clock."""

    offer: Offer
    received: int
    asked: dict[int, float] = field(default_factory=dict)  # when each offset first was
    early: dict[int, bytes] = field(default_factory=dict)  # one worker can overtake another
    last_asked: float = 0
    tries: int = 0  # since the last piece came

    @property
    def awaited(self) -> list[int]:
        offsets = range(self.received, self.offer.size, PIECE_BYTES)[:WINDOW]
        return [offset for offset in offsets if offset not in self.early]


class Fetcher:
    """What the cloud offers comes first, and then the files that `wanted` lists."""

    def __init__(
        self,
        parcels: Parcels,
        ask: Callable[[bytes], object],
        wanted: Callable[[], Iterable[Offer]] = tuple,
    ) -> None:
        self._parcels, self._ask, self._wanted = parcels, ask, wanted
        self._offers: dict[str, Offer] = {}
        self._transfer: Transfer | None = None
        self._round_trip = WAIT_S / 3

    def start_again(self) -> None:
        """What was asked on an earlier connection will not come."""
        self._transfer = None

    def ask_due(self) -> None:
        if not (transfer := self._next_transfer()):
            return
        waited = time.monotonic() - transfer.last_asked
        unasked = [offset for offset in transfer.awaited if offset not in transfer.asked]
        patience = min(max(WAIT_S, 3 * self._round_trip) * 2**transfer.tries, LONGEST_WAIT_S)
        # Two that are asked for together would both be ahead of a new case's answer.
        if unasked and (not transfer.asked or waited >= self._round_trip / 3):
            self._ask_for(transfer, unasked[:1])
        elif waited >= patience:
            transfer.tries = min(transfer.tries + 1, MOST_TRIES)
            if transfer.tries < MOST_TRIES or not self._offers.pop(transfer.offer.slot, None):
                self._ask_for(transfer, transfer.awaited)

    def receive(self, payload: bytes) -> None:
        try:
            said = _FROM_CLOUD.validate_json(payload)
        except ValidationError:
            log.warning("Ignoring a malformed piece or offer from the cloud.")
            return
        if isinstance(said, Piece):
            self._take_piece(said)
        elif said.slot in Slot and said.size <= MOST_OFFERED_BYTES:
            self._offers[said.slot] = said

    def _next_transfer(self) -> Transfer | None:
        for offer in (*self._offers.values(), *self._wanted()):
            if self._transfer and self._transfer.offer == offer:
                return self._transfer
            if self._parcels.holds(offer):
                self._offers.pop(offer.slot, None)
            elif (received := self._parcels.begin(offer)) < offer.size:
                self._transfer = Transfer(offer, received)
                return self._transfer
            else:
                self._finish(offer)
        self._transfer = None
        return None

    def _ask_for(self, transfer: Transfer, offsets: list[int]) -> None:
        transfer.last_asked = time.monotonic()
        for offset in offsets:
            transfer.asked.setdefault(offset, transfer.last_asked)
            self._ask(PieceRequest(parcel=transfer.offer.parcel, offset=offset).pack())

    def _take_piece(self, piece: Piece) -> None:
        if not (transfer := self._transfer) or piece.parcel != transfer.offer.parcel:
            return
        size = min(PIECE_BYTES, transfer.offer.size - piece.offset)
        if piece.offset not in transfer.asked or len(piece.content) != size:
            return
        self._round_trip = time.monotonic() - transfer.asked.pop(piece.offset)
        transfer.early[piece.offset], transfer.tries = piece.content, 0
        self._transfer = None  # if the disk fails, it begins again from what is there
        while content := transfer.early.pop(transfer.received, None):
            self._parcels.append(transfer.offer, content)
            transfer.received += len(content)
        if transfer.received < transfer.offer.size:
            self._transfer = transfer
        else:
            self._finish(transfer.offer)

    def _finish(self, offer: Offer) -> None:
        if self._offers.get(offer.slot) == offer:
            del self._offers[offer.slot]
        if not self._parcels.finish(offer):
            log.warning("The cloud's %s arrived damaged. It will be fetched again.", offer.slot)

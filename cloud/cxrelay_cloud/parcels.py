"""The cloud's end of `cxrelay.protocol.parcels`: what each device's slots should hold."""

from collections.abc import Callable
from functools import lru_cache

from cxrelay.protocol.messages import PIECE_BYTES
from cxrelay.protocol.parcels import Offer, Piece, PieceRequest, Slot
from cxrelay.protocol.status import Heartbeat
from cxrelay.protocol.topics import Address
from cxrelay_cloud.store import Store, bundles
from cxrelay_cloud.store.blobs import parcel_blob
from cxrelay_cloud.store.calibration import profiles
from cxrelay_cloud.store.fleet import devices


def _profile(store: Store, address: Address, beat: Heartbeat) -> Offer:
    served = {stem.hex(): each for stem, each in bundles.served(store).at(address.site).items()}
    bundle = served.get(beat.stem or "")
    profile = bundle and profiles.id_in_force(store, address.site, bundle)
    return Offer.of(Slot.PROFILE, bundles.stored_profile(store, profile) if profile else b"")


# Whoever stores a slot's content also puts it in `parcel_blob`.
SOURCES: dict[str, Callable[[Store, Address, Heartbeat], Offer]] = {Slot.PROFILE: _profile}


def offers(store: Store, address: Address, beat: Heartbeat | None) -> list[Offer]:
    """For each slot of the heartbeat that should hold another parcel."""
    if not beat:
        return []
    wanted = (SOURCES[slot](store, address, beat) for slot in SOURCES if slot in beat.parcels)
    return [offer for offer in wanted if offer.parcel != beat.parcels[offer.slot]]


def piece(store: Store, address: Address, request: PieceRequest) -> Piece | None:
    """None unless the parcel is on offer to this device."""
    offered = offers(store, address, devices.last_heartbeat(store, address))
    if not any(each.parcel == request.parcel and request.offset < each.size for each in offered):
        return None
    part = _content(store, request.parcel)[request.offset : request.offset + PIECE_BYTES]
    return Piece(parcel=request.parcel, offset=request.offset, content=part)


@lru_cache(8)
def _content(store: Store, parcel: str) -> bytes:
    if (content := store.blobs.get(parcel_blob(parcel))) is None:
        raise LookupError(f"{store.blobs} has lost the parcel {parcel}.")
    return content

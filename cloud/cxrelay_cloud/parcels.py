"""The cloud's end of `cxrelay.protocol.parcels`: what each device's slots should hold."""

from collections.abc import Callable, Iterator
from functools import lru_cache

from cxrelay.protocol.orders import Order
from cxrelay.protocol.parcels import PIECE_BYTES, Offer, Piece, PieceRequest, Slot
from cxrelay.protocol.status import Heartbeat
from cxrelay.protocol.topics import Address
from cxrelay_cloud.store import Store, bundles
from cxrelay_cloud.store.blobs import parcel_blob
from cxrelay_cloud.store.calibration import profiles
from cxrelay_cloud.store.fleet import devices, orders
from cxrelay_cloud.store.fleet.devices import Condition

MOST_PARCELS, MOST_TRANSFERS = 32, 20_000  # that a worker remembers


def _profile(store: Store, address: Address, beat: Heartbeat) -> Offer:
    served = {stem.hex(): each for stem, each in bundles.served(store).at(address.site).items()}
    bundle = served.get(beat.stem or "")
    profile = bundle and profiles.id_in_force(store, address.site, bundle)
    return Offer.of(Slot.PROFILE, bundles.stored_profile(store, profile) if profile else b"")


def _order(store: Store, address: Address, _: Heartbeat) -> Offer:
    order = orders.in_force(store, [address]).get(address)
    return orders.offer_of(order) if order else Offer.of(Slot.ORDER, b"")


# Whoever stores a slot's content also puts it in `parcel_blob`.
SOURCES: dict[str, Callable[[Store, Address, Heartbeat], Offer]] = {
    Slot.PROFILE: _profile,
    Slot.ORDER: _order,
}


def offers(store: Store, address: Address, beat: Heartbeat | None) -> list[Offer]:
    """For each slot of the heartbeat that should hold another parcel."""
    if not beat:
        return []
    wanted = (SOURCES[slot](store, address, beat) for slot in SOURCES if slot in beat.parcels)
    return [offer for offer in wanted if offer.parcel != beat.parcels[offer.slot]]


def new_orders(store: Store) -> Iterator[tuple[Address, Offer]]:
    """For the devices that are online, which then need not wait for their next heartbeat."""
    if not (new := orders.claim_new(store)):
        return
    online = [
        Address(each.site, each.device)
        for each in devices.fleet(store, None)
        if each.condition in (Condition.ONLINE, Condition.AT_FAULT, Condition.UNKNOWN)
        and each.heartbeat
        and Slot.ORDER in each.heartbeat.parcels
    ]
    for address, order in orders.in_force(store, online).items():
        if order.number in new:
            yield address, orders.offer_of(order)


def piece(store: Store, address: Address, request: PieceRequest) -> Piece | None:
    """None unless the parcel is on offer to this device, or a file of its order."""
    try:
        _check_offered(store, address, request.parcel)
    except PermissionError:
        return None
    part = _content(store, request.parcel)[request.offset : request.offset + PIECE_BYTES]
    return Piece(parcel=request.parcel, offset=request.offset, content=part) if part else None


@lru_cache(MOST_TRANSFERS)
def _check_offered(store: Store, address: Address, parcel: str) -> None:
    """Only a yes is remembered, so the database is asked once a transfer and not once a piece."""
    if order := orders.in_force(store, [address]).get(address):
        files = Order.unverified(_content(store, order.parcel)).files
        if parcel in (order.parcel, *(each.parcel for each in files)):
            return
    offered = offers(store, address, devices.last_heartbeat(store, address))
    if not any(each.parcel == parcel and each.size for each in offered):
        raise PermissionError(parcel)


@lru_cache(MOST_PARCELS)
def _content(store: Store, parcel: str) -> bytes:
    if (content := store.blobs.get(parcel_blob(parcel))) is None:
        raise LookupError(f"{store.blobs} has lost the parcel {parcel}.")
    return content

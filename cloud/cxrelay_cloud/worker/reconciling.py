"""A worker's answers in a reconciliation. See `cxrelay.protocol.reconciliation`."""

from cxrelay.errors import RefusedError
from cxrelay.protocol.messages import Features
from cxrelay.protocol.reconciliation import (
    MOST_LISTED,
    Listing,
    Message,
    Query,
    Swap,
    digest_of,
    digests_below,
)
from cxrelay.protocol.topics import Address, Identity
from cxrelay_cloud.store import Store
from cxrelay_cloud.store.clinical import replicas
from cxrelay_cloud.store.fleet import devices
from cxrelay_cloud.worker import diagnosing
from cxrelay_cloud.worker.models import Models


def answer(store: Store, models: Models, address: Address, message: Message) -> Listing | Swap:
    if isinstance(message, Query):
        return _listing(store, address, message)
    if not isinstance(message, Swap):
        raise RefusedError(f"Only the cloud sends a reconciliation's {message.reconcile}.")
    is_held = bool(message.features) and _diagnose(store, models, address, message) == "held"
    return replicas.join(store, address, message).model_copy(update={"is_held": is_held})


def _listing(store: Store, address: Address, query: Query) -> Listing:
    doubts = devices.doubts(store, address)  # first, so that one which arises meanwhile stays
    marks = replicas.marks(store, address, query.prefix)
    if digest_of(marks) == query.digest:
        if not query.prefix:
            devices.settle(store, address, doubts)
        return Listing(prefix=query.prefix)
    if len(marks) <= MOST_LISTED:
        return Listing(prefix=query.prefix, marks=marks)
    return Listing(prefix=query.prefix, digests=digests_below(query.prefix, marks))


def _diagnose(store: Store, models: Models, address: Address, swap: Swap) -> str | None:
    """Gives the status that a reply would have."""
    try:
        features = Features.unpack(swap.features or b"")
    except RefusedError:
        return "refused"
    if features.case != swap.case:
        return "refused"
    identity = Identity(address, swap.case)
    reply = diagnosing.answer(store, models, {identity: features}).get(identity)
    return reply.status if reply else None

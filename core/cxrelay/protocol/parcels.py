"""How a file of any size reaches a device: the cloud offers it, and the device asks for each piece.

A device's heartbeat lists its slots, each with the hash of the parcel that it holds. The cloud
offers a parcel for each listed slot that should hold another, and keeps no record of a transfer.
So a device is never sent what it cannot take, and a transfer survives a restart of either end.

Offers and pieces go on the `notice` topic, and requests on `receipt`. Every broker's rules allow
those already, and a device whose subscription is refused could send nothing at all.
"""

import base64
import hashlib
from enum import StrEnum
from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, Field, PlainSerializer

from cxrelay.protocol.status import Payload

# At 20 kbit/s with a round trip of 0.6 s, two such pieces keep the link busy, and hold up a new
# case's answer for under a second.
PIECE_BYTES = 1_200

Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Size = Annotated[int, Field(ge=0, lt=2**31)]
Z85 = Annotated[
    bytes,
    BeforeValidator(lambda given: base64.z85decode(given) if isinstance(given, str) else given),
    PlainSerializer(lambda content: base64.z85encode(content).decode(), when_used="json"),
]


class Slot(StrEnum):
    """What an offered parcel is for. A slot holds one parcel, and the empty one stands for none."""

    PROFILE = "profile"
    ORDER = "order"  # see `cxrelay.protocol.orders`


class Offer(Payload):
    slot: str
    parcel: Sha256
    size: Size

    @classmethod
    def of(cls, slot: str, content: bytes) -> Self:
        return cls(slot=slot, parcel=parcel_id(content), size=len(content))


class PieceRequest(Payload):
    parcel: Sha256
    offset: Size


class Piece(PieceRequest):
    content: Z85


class _Subject(BaseModel):
    parcel: object = None


def is_of_parcel(payload: bytes) -> bool:
    """Or else of a case. Raises ValueError if it is no JSON object."""
    return _Subject.model_validate_json(payload).parcel is not None


def parcel_id(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()

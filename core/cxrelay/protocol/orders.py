"""An order: the authority's signed word that some devices are to run a bundle, or to leave it.

It travels as a parcel, and names each of the bundle's files by its hash. So the broker, the
workers and the store only carry it, and none of them can change what a device runs.
"""

import base64
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from pydantic import ValidationError

from cxrelay.errors import CxrelayError
from cxrelay.protocol.parcels import Offer, Sha256, parcel_id
from cxrelay.protocol.status import Payload
from cxrelay.protocol.topics import Address

ALL = ""  # sites, or devices of a site
AUTHORITY_NAME = "cxrelay authority"  # how the name in an authority's certificate begins
# The same key signs certificates. None of those begins so, and so none can pass for an order.
_PURPOSE = b"cxrelay order\n"
_ECDSA = ec.ECDSA(SHA256())


class BundleFile(Offer):
    """Its slot is its name in the bundle, and its parcel is the file compressed."""

    sha256: Sha256

    @classmethod
    def packed(cls, name: str, content: bytes) -> tuple[Self, bytes]:
        parcel = zlib.compress(content, 9)
        return cls(**dict(Offer.of(name, parcel)), sha256=parcel_id(content)), parcel

    @staticmethod
    def unpacked(parcel: bytes) -> bytes:
        return zlib.decompress(parcel)


class Order(Payload):
    number: int  # a later order has a higher one
    site: str = ALL
    device: str = ALL
    bundle: str
    is_rollback: bool = False  # a device that runs the bundle returns to its previous one
    files: tuple[BundleFile, ...] = ()

    def is_for(self, address: Address) -> bool:
        return self.site in (ALL, address.site) and self.device in (ALL, address.device)

    def signed(self, key: ec.EllipticCurvePrivateKey) -> bytes:
        """The parcel: a line with the signature, and then the order."""
        text = self.model_dump_json(exclude={"files": {"__all__": {"format"}}}).encode()
        return base64.b64encode(key.sign(_PURPOSE + text, _ECDSA)) + b"\n" + text

    @classmethod
    def unverified(cls, parcel: bytes) -> Self:
        try:
            return cls.model_validate_json(parcel.partition(b"\n")[2])
        except ValidationError:
            raise CxrelayError("This device cannot read the order. Upgrade its cxrelay.") from None

    @classmethod
    def verified(cls, parcel: bytes, keys: Iterable[ec.EllipticCurvePublicKey]) -> Self:
        signature, _, text = parcel.partition(b"\n")
        for key in keys:
            with suppress(InvalidSignature, ValueError):
                key.verify(base64.b64decode(signature), _PURPOSE + text, _ECDSA)
                return cls.unverified(parcel)
        raise CxrelayError(
            "The order lacks the signature of this device's authority: it is unsigned, altered, "
            "or another fleet's."
        )

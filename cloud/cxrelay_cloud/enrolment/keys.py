"""A client's key, and the name in its certificate, which the broker's rules go by."""

from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import NameOID

from cxrelay.errors import CxrelayError

CLOUD = "cloud"  # no device's name, as those hold a slash
MAX_COMMON_NAME_BYTES = 64  # X.509's limit


class Credentials(NamedTuple):
    host: str  # the broker's
    certificate: bytes
    key: bytes
    authority: bytes | None  # None where the system's authorities vouch for the broker


def new_key() -> ec.EllipticCurvePrivateKey:
    # A third the size of RSA's, which counts in a handshake at 20 kbit/s.
    return ec.generate_private_key(ec.SECP256R1())


def as_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def subject(name: str) -> x509.Name:
    if len(name.encode()) > MAX_COMMON_NAME_BYTES:
        raise CxrelayError(
            f"A certificate has room for {MAX_COMMON_NAME_BYTES} bytes, and {name} takes "
            f"{len(name.encode())}. Shorten the site's or the device's name."
        )
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])

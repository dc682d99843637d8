"""The certificate that a device makes for its own page, where the settings give none."""

import socket
from datetime import UTC, datetime
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from cxrelay.errors import CxrelayError
from cxrelay.runtime.files import exists, write_durably

# The device's date may be wrong, and nobody is there to renew it. RFC 5280 has this for "no end".
VALID = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)


def own_certificate(state: Path, host: str) -> Path:
    """With its key. It is kept, so that a browser has to be told only once to trust it."""
    if not exists(path := state / f"page-{host}.pem"):
        write_durably(path, *_new_certificate(host), private=True)
    return path


def fingerprint(path: Path) -> str:
    try:
        certificate = x509.load_pem_x509_certificate(path.read_bytes())
    except ValueError as error:
        raise CxrelayError(f"{path} is damaged. Delete it, and a new one is made.") from error
    return certificate.fingerprint(hashes.SHA256()).hex()


def _new_certificate(host: str) -> tuple[bytes, bytes]:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "cxrelay device")])
    hosts = [_general_name(each) for each in (host, socket.gethostname()) if each.isascii()]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *VALID)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return certificate.public_bytes(Encoding.PEM), secret


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)

"""A certificate authority in a folder. It signs orders, and for Mosquitto the certificates.

ca.key, ca.pem, issued/    stay here
broker/                    is the broker's working folder, with its access rules
"""

import secrets
from datetime import UTC, datetime, timedelta
from functools import cache
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from cxrelay.errors import CxrelayError
from cxrelay.protocol.orders import AUTHORITY_NAME, Order
from cxrelay.runtime.files import exists, write_durably
from cxrelay.settings.schema import Settings
from cxrelay_cloud.enrolment.acl import acl_for
from cxrelay_cloud.enrolment.keys import Credentials, as_pem, new_key, subject

YEAR = timedelta(365)
OWN_LIFE, LEAF_LIFE = 30 * YEAR, 5 * YEAR
SLOW_CLOCK = timedelta(2)
SIGNING_ONLY = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)


def authority_folder(settings: Settings) -> Path:
    return settings.authority or settings.state / ".authority"


class Authority:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._broker = folder / "broker"
        self._crl = self._broker / "crl.pem"

    @property
    def exists(self) -> bool:
        return exists(self._broker / "broker.pem")

    @property
    def has_key(self) -> bool:
        return exists(self.folder / "ca.key")

    def certificate(self) -> Path:
        """By which a device knows its orders. The first time, this makes the authority."""
        if not exists(path := self.folder / "ca.pem"):
            self._create()
        return path

    def sign_order(self, order: Order) -> bytes:
        return order.signed(self._key)

    def certify_broker(self, hosts: list[str]) -> None:
        """The first time, this makes the authority too. Devices are sent to the first host."""
        names = x509.SubjectAlternativeName(map(_host_name, hosts))
        self.certificate()
        if not exists(self._crl):
            self._write_crl([])
        key = new_key()
        certificate = self._sign(
            "broker", key, names, x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        )
        write_durably(self._broker / "ca.pem", self._own.public_bytes(Encoding.PEM))
        self._write_acl()
        # One file, so that the broker never reads a new key with the old certificate.
        write_durably(
            self._broker / "broker.pem",
            certificate.public_bytes(Encoding.PEM),
            as_pem(key),
            private=True,
        )

    def issue(self, name: str) -> Credentials:
        key = new_key()
        certificate = self._sign(
            name, key, x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
        )
        pem = certificate.public_bytes(Encoding.PEM)
        write_durably(self.folder / "issued" / f"{certificate.serial_number:x}.pem", pem)
        self._write_acl()
        extensions = _read(self._broker / "broker.pem").extensions
        host, *_ = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        return Credentials(str(host.value), pem, as_pem(key), self._own.public_bytes(Encoding.PEM))

    def certificates_of(self, name: str) -> list[str]:
        """The serial numbers of those that are not revoked."""
        revoked = {each.serial_number for each in self._revoked}
        return [
            f"{serial:x}" for serial, its in self._issued if its == name and serial not in revoked
        ]

    def revoke(self, serials: list[str]) -> None:
        today = x509.RevokedCertificateBuilder().revocation_date(datetime.now(UTC))
        self._write_crl(
            [*self._revoked, *(today.serial_number(int(each, 16)).build() for each in serials)]
        )

    @property
    def _issued(self) -> list[tuple[int, str]]:
        issued = self.folder / "issued"
        # Not a glob, which finds nothing in a locked folder, so that nothing would be revoked.
        paths = issued.iterdir() if exists(issued) else ()
        return [_serial_and_name(path) for path in paths if path.suffix == ".pem"]

    @property
    def _own(self) -> x509.Certificate:
        return _read(self.folder / "ca.pem")

    @property
    def _key(self) -> ec.EllipticCurvePrivateKey:
        key = load_pem_private_key((self.folder / "ca.key").read_bytes(), None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        return key

    @property
    def _revoked(self) -> list[x509.RevokedCertificate]:
        return list(x509.load_pem_x509_crl(self._crl.read_bytes())) if self.exists else []

    def _create(self) -> None:
        if self.exists:
            raise CxrelayError(
                f"{self.folder / 'ca.pem'} is missing, and a new authority would lock out every "
                "device. Put it back with its ca.key, or name an empty folder in `authority`."
            )
        key = new_key()
        name = subject(f"{AUTHORITY_NAME} {secrets.token_hex(4)}")
        draft = _draft(name, name, key, OWN_LIFE).add_extension(SIGNING_ONLY, critical=True)
        own = draft.add_extension(x509.BasicConstraints(True, 0), critical=True).sign(key, SHA256())
        write_durably(self.folder / "ca.key", as_pem(key), private=True)
        write_durably(self.folder / "ca.pem", own.public_bytes(Encoding.PEM))

    def _sign(
        self, name: str, key: ec.EllipticCurvePrivateKey, *more: x509.ExtensionType
    ) -> x509.Certificate:
        ours = self._key
        draft = _draft(subject(name), self._own.subject, key, LEAF_LIFE)
        signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(ours.public_key())
        for extension in (x509.BasicConstraints(False, None), signer, *more):
            draft = draft.add_extension(extension, critical=False)
        return draft.sign(ours, SHA256())

    def _write_acl(self) -> None:
        rules = acl_for({name for _, name in self._issued})
        write_durably(self._broker / "acl", rules.encode(), private=True)

    def _write_crl(self, revoked: list[x509.RevokedCertificate]) -> None:
        # It lasts as long as the authority: once a list is out of date, OpenSSL admits nobody.
        draft = (
            x509.CertificateRevocationListBuilder()
            .issuer_name(self._own.subject)
            .last_update(datetime.now(UTC) - SLOW_CLOCK)
            .next_update(self._own.not_valid_after_utc)
        )
        for each in revoked:
            draft = draft.add_revoked_certificate(each)
        write_durably(self._crl, draft.sign(self._key, SHA256()).public_bytes(Encoding.PEM))


def _draft(
    name: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta
) -> x509.CertificateBuilder:
    now, public = datetime.now(UTC), key.public_key()
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(issuer)
        .public_key(public)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - SLOW_CLOCK)
        .not_valid_after(now + life)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
    )


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())


@cache
def _serial_and_name(path: Path) -> tuple[int, str]:
    certificate = _read(path)
    (name,) = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    return certificate.serial_number, str(name.value)


def _read(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except ValueError as error:
        raise CxrelayError(f"{path} is not a certificate in PEM.") from error

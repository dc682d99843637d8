"""The keys whose orders a device obeys: those of its fleet's authority."""

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey

from cxrelay.errors import CxrelayError
from cxrelay.protocol.orders import AUTHORITY_NAME
from cxrelay.runtime.files import is_file
from cxrelay.settings.schema import Settings


def signers(settings: Settings) -> list[EllipticCurvePublicKey]:
    """Without a `signer`, they are in what `enrol` gave the device."""
    own = settings.broker.certificate
    enrolled = [settings.broker.ca_file, own and own.with_name("ca.pem")]
    keys = []
    for file in filter(is_file, filter(None, [settings.signer] if settings.signer else enrolled)):
        try:
            certificates = x509.load_pem_x509_certificates(file.read_bytes())
        except ValueError:
            raise CxrelayError(f"{file} is not a certificate in PEM.") from None
        # One that only vouches for the broker, such as a hospital's, has no say over the model.
        ours = (it for it in certificates if f"CN={AUTHORITY_NAME} " in it.subject.rfc4514_string())
        keys += [each.public_key() for each in ours]
    return [key for key in keys if isinstance(key, EllipticCurvePublicKey)]

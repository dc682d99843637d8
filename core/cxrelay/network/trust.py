"""The certificate authorities that a TLS client trusts."""

import os
import ssl
from pathlib import Path

from cxrelay.runtime.files import is_file

SYSTEM_LISTS = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Arch and Alpine
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  # Fedora and Red Hat
    "/etc/ssl/ca-bundle.pem",  # SUSE
)


def system_authorities() -> Path | None:
    """A portable Python's default is a list of its own, which lacks what a hospital has added."""
    lists = filter(None, (os.environ.get("SSL_CERT_FILE"), *SYSTEM_LISTS))
    return next(filter(is_file, map(Path, lists)), None)


def client_context(ca_file: Path | None) -> ssl.SSLContext:
    """It trusts that file alone, or with none the system's authorities."""
    context = ssl.create_default_context(
        cafile=ca_file or system_authorities(),
        capath=None if ca_file else os.environ.get("SSL_CERT_DIR") or None,
    )
    # The strict profile wants extensions that a plain `openssl req -x509` leaves out.
    # Signatures, dates and host names are checked without it.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context

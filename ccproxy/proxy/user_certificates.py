"""Read the user's own certificates: extra CAs, and a client certificate."""

import contextlib
import re
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from ccproxy.errors import CcproxyError
from ccproxy.proxy.config import ClientCertificateFiles

_PEM_CERTIFICATE_PATTERN = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def read_certificates(path: str | None) -> list[x509.Certificate]:
    """Return the certificates in `path`. Like Node, skip what is unreadable. Private keys are ignored."""
    certificates = []
    with contextlib.suppress(OSError):
        for block in _PEM_CERTIFICATE_PATTERN.findall(Path(path).read_bytes() if path else b""):
            with contextlib.suppress(ValueError, x509.InvalidVersion):
                certificates.append(x509.load_pem_x509_certificate(block))
    return certificates


def load_client_certificate(files: ClientCertificateFiles) -> tuple[list[x509.Certificate], PrivateKeyTypes]:
    try:
        pem = Path(files.key).read_bytes()
        passphrase = files.passphrase.encode() if files.passphrase and b"ENCRYPTED" in pem else None
        key = load_pem_private_key(pem, passphrase)
        chain = read_certificates(files.certificate)
        if chain and chain[0].public_key() == key.public_key():
            return chain, key
    except (OSError, ValueError, TypeError, UnsupportedAlgorithm):
        pass
    raise CcproxyError(
        f"Cannot use the client certificate {files.certificate} with the key {files.key}. "
        "Check both files, and CLAUDE_CODE_CLIENT_KEY_PASSPHRASE."
    )

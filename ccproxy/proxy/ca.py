"""The user's local certificate authority (CA), which is name-constrained to the API's hosts."""

import contextlib
import datetime
import hashlib
import ipaddress
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from mitmproxy.certs import DEFAULT_DHPARAM

from ccproxy.errors import CcproxyError
from ccproxy.paths import create_private_directory, write_private_file
from ccproxy.proxy.user_certificates import read_certificates

# The file name that mitmproxy expects in its `confdir`.
_KEY_FILE = "mitmproxy-ca.pem"
_VALIDITY_PERIOD = datetime.timedelta(days=3650)


def load_or_create_ca(data_directory: Path, hosts: Sequence[str]) -> tuple[Path, x509.Certificate]:
    """Return the directory and the certificate of the CA for exactly `hosts`."""
    hosts = sorted(set(hosts))
    hosts_digest = hashlib.sha256(" ".join(hosts).encode()).hexdigest()[:12]
    directory = create_private_directory(data_directory / "ca") / hosts_digest
    if not directory.exists():
        staging_directory = Path(tempfile.mkdtemp(dir=directory.parent, prefix=".draft-"))
        try:
            write_private_file(
                staging_directory / _KEY_FILE,
                _create_ca_pem(ec.generate_private_key(ec.SECP256R1()), hosts, hosts_digest),
            )
            # mitmproxy would write this file itself, and a second proxy could read it incomplete.
            write_private_file(staging_directory / "mitmproxy-dhparam.pem", DEFAULT_DHPARAM)
            # If two proxies start concurrently, one rename succeeds and both use that key.
            with contextlib.suppress(OSError):
                staging_directory.rename(directory)
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)
    try:
        pem = (directory / _KEY_FILE).read_bytes()
        key = serialization.load_pem_private_key(pem, None)
        certificate = x509.load_pem_x509_certificate(pem)
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise ValueError(f"expected an elliptic curve key in {_KEY_FILE}, got {type(key).__name__}")
    except (FileNotFoundError, ValueError) as error:
        raise CcproxyError(f"The CA in {directory} is corrupt. Delete that directory.") from error
    now = datetime.datetime.now(datetime.UTC)
    if not certificate.not_valid_before_utc < now < certificate.not_valid_after_utc - _VALIDITY_PERIOD / 2:
        certificate = _renew_ca(directory, _create_ca_pem(key, hosts, hosts_digest))
    return directory, certificate


def _renew_ca(directory: Path, pem: bytes) -> x509.Certificate:
    """Store `pem`. The key and subject are unchanged, so sessions with the old certificate still work."""
    renewed = x509.load_pem_x509_certificate(pem)
    # Rewrite the bundles in place, because editors' settings contain their paths.
    for path in directory.glob("trust-*.pem"):
        certificates = [
            renewed if certificate.subject == renewed.subject else certificate
            for certificate in read_certificates(str(path))
        ]
        write_private_file(path, _encode_bundle(certificates))
    write_private_file(directory / _KEY_FILE, pem)
    return renewed


def write_ca_bundle(directory: Path, certificates: Sequence[x509.Certificate]) -> Path:
    """Return a file for NODE_EXTRA_CA_CERTS. The same `certificates` always give the same path."""
    content = _encode_bundle(certificates)
    for path in sorted(directory.glob("trust-*.pem")):
        if path.read_bytes() == content:
            return path
    path = directory / f"trust-{hashlib.sha256(content).hexdigest()[:12]}.pem"
    write_private_file(path, content)
    return path


def _encode_bundle(certificates: Sequence[x509.Certificate]) -> bytes:
    return b"".join(
        certificate.public_bytes(serialization.Encoding.PEM) for certificate in dict.fromkeys(certificates)
    )


def to_general_name(host: str) -> x509.DNSName | x509.IPAddress:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _build_name_constraints(hosts: Sequence[str]) -> x509.NameConstraints:
    # An IP address is listed as a DNS name too: OpenSSL checks a leaf's common name against the DNS rules.
    # A name type that is not listed would be unconstrained.
    names = [host for host in hosts if ":" not in host] or ["invalid"]
    addresses = [host for host in hosts if isinstance(to_general_name(host), x509.IPAddress)]
    # A permitted name covers its subdomains too.
    subdomains = [f".{name}" for name in names if not any(other.endswith(f".{name}") for other in names)]

    def build_subtrees(domains: Sequence[str], networks: Sequence[str]) -> list[x509.GeneralName]:
        return [
            *map(x509.DNSName, domains),
            *(x509.IPAddress(ipaddress.ip_network(network)) for network in networks),
        ]

    excluded = build_subtrees(subdomains, () if addresses else ("0.0.0.0/0", "::/0"))
    return x509.NameConstraints(build_subtrees(names, addresses), excluded)


def _create_ca_pem(key: ec.EllipticCurvePrivateKey, hosts: Sequence[str], label: str) -> bytes:
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"ccproxy local CA {label}")])
    now = datetime.datetime.now(datetime.UTC)
    key_usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=True,
        encipher_only=False,
        decipher_only=False,
    )
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=2))
        .not_valid_after(now + _VALIDITY_PERIOD)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(key_usage, critical=True)
        .add_extension(_build_name_constraints(hosts), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    encoding = serialization.Encoding.PEM
    private_key_pem = key.private_bytes(
        encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return private_key_pem + certificate.public_bytes(encoding)

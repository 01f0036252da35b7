"""TLS on both sides of the embedded proxy."""

import contextlib
import datetime
import os
import ssl
import sys

import certifi
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from mitmproxy import certs, tls
from mitmproxy.addons import tlsconfig
from mitmproxy.proxy import context
from OpenSSL import SSL, crypto

from ccproxy.errors import CcproxyError
from ccproxy.proxy.ca import to_general_name
from ccproxy.proxy.config import ProxyConfig
from ccproxy.proxy.fast_path import enable_batched_tls_io
from ccproxy.proxy.user_certificates import load_client_certificate

_RENEWAL_MARGIN = datetime.timedelta(days=1)


class TlsAddon(tlsconfig.TlsConfig):
    name = "tlsconfig"

    def __init__(self, config: ProxyConfig, extra_certificates: list[x509.Certificate]) -> None:
        self._config = config
        self._extra_certificates = extra_certificates
        self._client_certificate_mtimes = self._get_client_certificate_mtimes()
        self._client_certificate = (
            load_client_certificate(config.client_certificate) if config.client_certificate else None
        )
        self._upstream_context: SSL.Context | None = None

    def get_cert(self, conn_context: context.Context) -> certs.CertStoreEntry:
        """Return a certificate for the host alone. mitmproxy would add an address that our CA excludes."""
        assert conn_context.server.address
        host = conn_context.server.address[0].lower()
        entry = self.certstore.get_cert(host, [to_general_name(host)])
        if entry.cert.notafter < datetime.datetime.now(datetime.UTC) + _RENEWAL_MARGIN:
            # mitmproxy would keep serving a cached certificate after it has expired.
            self.certstore.certs.clear()
            entry = self.certstore.get_cert(host, [to_general_name(host)])
        return entry

    def tls_start_client(self, tls_start: tls.TlsData) -> None:
        super().tls_start_client(tls_start)
        assert tls_start.ssl_conn
        enable_batched_tls_io(tls_start.ssl_conn)

    def tls_start_server(self, tls_start: tls.TlsData) -> None:
        super().tls_start_server(tls_start)
        assert tls_start.ssl_conn
        enable_batched_tls_io(tls_start.ssl_conn)
        self._reload_rotated_certificate()
        self._upstream_context = self._upstream_context or self._create_upstream_context()
        # The connection keeps mitmproxy's checks. This way no decrypted key has to be in a file.
        tls_start.ssl_conn.set_context(self._upstream_context)

    def _get_client_certificate_mtimes(self) -> list[int]:
        with contextlib.suppress(OSError):
            if files := self._config.client_certificate:
                return [os.stat(path).st_mtime_ns for path in (files.certificate, files.key)]  # noqa: PTH116
        return []

    def _reload_rotated_certificate(self) -> None:
        """Load a changed client certificate as the client does, ignoring a partially written one."""
        if not self._config.client_certificate:
            return
        mtimes = self._get_client_certificate_mtimes()
        if mtimes != self._client_certificate_mtimes:
            with contextlib.suppress(CcproxyError):
                self._client_certificate = load_client_certificate(self._config.client_certificate)
                self._client_certificate_mtimes = mtimes
                self._upstream_context = None

    def _create_upstream_context(self) -> SSL.Context:
        """Create a context with the CAs that the client would trust and its client certificate."""
        ssl_context = SSL.Context(SSL.TLS_CLIENT_METHOD)
        ssl_context.set_verify(SSL.VERIFY_PEER)
        ca_certificates = [certificate.public_bytes(Encoding.DER) for certificate in self._extra_certificates]
        if "bundled" in self._config.certificate_stores:
            ssl_context.load_verify_locations(certifi.where())
        if "system" in self._config.certificate_stores:
            system_paths = ssl.get_default_verify_paths()
            with contextlib.suppress(SSL.Error):
                ssl_context.load_verify_locations(system_paths.cafile, system_paths.capath)
            if sys.platform != "linux" or not (system_paths.cafile or system_paths.capath):
                import wassima

                ca_certificates += wassima.root_der_certificates()
        store = ssl_context.get_cert_store()
        assert store
        for ca_certificate in ca_certificates:
            with contextlib.suppress(crypto.Error):
                store.add_cert(crypto.load_certificate(crypto.FILETYPE_ASN1, ca_certificate))
        if self._client_certificate:
            (leaf, *chain), key = self._client_certificate
            ssl_context.use_certificate(leaf)
            ssl_context.use_privatekey(key)  # type: ignore[arg-type]
            for certificate in chain:
                ssl_context.add_extra_chain_cert(certificate)
        return ssl_context

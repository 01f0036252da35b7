"""Derive from the client's environment what to intercept, where to send it, and the client's variables."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct, field

from ccproxy.client.providers import get_api_urls, get_certificate_stores
from ccproxy.errors import CcproxyError
from ccproxy.formats.proxy_password import PROXY_USERNAME
from ccproxy.paths import get_config_directories
from ccproxy.proxy.origins import (
    ServerOrigin,
    is_loopback,
    matches_no_proxy_entry,
    parse_origin,
    split_no_proxy,
)

EXTRA_CA_VARIABLE = "NODE_EXTRA_CA_CERTS"
# Where other programs look for CA certificates. Each of these replaces the default bundle.
TOOL_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
NO_PROXY_VARIABLES = ("no_proxy", "NO_PROXY")
HTTPS_PROXY_VARIABLES = ("https_proxy", "HTTPS_PROXY")
HTTP_PROXY_VARIABLES = ("http_proxy", "HTTP_PROXY")
ALL_PROXY_VARIABLES = ("all_proxy", "ALL_PROXY")
PROXY_VARIABLES = (*HTTPS_PROXY_VARIABLES, *HTTP_PROXY_VARIABLES, *ALL_PROXY_VARIABLES)
CLIENT_CERTIFICATE_VARIABLES = ("CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY")


class ClientCertificateFiles(Struct, frozen=True):
    """The files of a client certificate, for servers that ask for one."""

    certificate: str
    key: str
    passphrase: str | None


class ProxyConfig(Struct, frozen=True, kw_only=True):
    """The proxy's configuration. It can hold passwords, so it is sent only through a pipe.

    `field(name=...)` keeps the wire names, since the two processes can be of different releases.
    """

    apis: tuple[ServerOrigin, ...]
    client_config_directory: str = field(name="config")
    upstream: ServerOrigin | None = None
    certificate_stores: tuple[str, ...] = field(default=(), name="stores")
    extra_ca_path: str | None = field(default=None, name="extra_ca")
    client_certificate: ClientCertificateFiles | None = field(default=None, name="identity")
    # The user's own proxies: the client's, and those that its tools would have used.
    api_proxy: ServerOrigin | None = None
    tunnel_proxy: ServerOrigin | None = None
    plain_proxy: ServerOrigin | None = None
    no_proxy: tuple[str, ...] = ()
    # The NO_PROXY variables that match an API, without the entries that do.
    no_proxy_overrides: dict[str, str] = field(default_factory=dict, name="narrowed")
    # The variables that must point to this proxy.
    proxy_variable_names: tuple[str, ...] = field(default=HTTPS_PROXY_VARIABLES, name="redirected")
    # If False, the proxy URL has no password and clients are authenticated only by their process.
    includes_password: bool = field(default=True, name="gives_password")

    def is_api(self, host: str, port: int) -> bool:
        return any(api.port == port and api.host == host.lower() for api in self.apis)

    def get_chained_proxy(self, host: str, port: int, plain: bool = False) -> ServerOrigin | None:
        """Return the proxy that this connection would have used without ccproxy."""
        if any(matches_no_proxy_entry(entry, host, port) for entry in self.no_proxy):
            return None
        if self.upstream and (host, port) == (self.upstream.host, self.upstream.port):
            return None if is_loopback(host) else self.api_proxy
        if self.is_api(host, port):
            return self.api_proxy
        return self.plain_proxy if plain else self.tunnel_proxy


def build_proxy_config(
    env: Mapping[str, str], upstream: str | None = None, urls: Sequence[tuple[str, str]] = ()
) -> ProxyConfig:
    """Build the configuration. `urls` lists every API that the client may use; by default `env` decides."""
    urls = urls or get_api_urls(env)
    origins = (parse_origin(url, source) for url, source in urls)
    apis = tuple(dict.fromkeys(ServerOrigin(origin.scheme, origin.host, origin.port) for origin in origins))
    no_proxy_overrides = {}
    for name in NO_PROXY_VARIABLES:
        all_entries = split_no_proxy(env.get(name, ""))
        retained_entries = [
            entry
            for entry in all_entries
            if not any(matches_no_proxy_entry(entry, api.host, api.port) for api in apis)
        ]
        if retained_entries != all_entries:
            no_proxy_overrides[name] = ",".join(retained_entries)
    # The client uses https_proxy for plain HTTP too. Tools do not, and with a narrower NO_PROXY
    # they would send to the user's proxy what used to go direct.
    has_plain_proxy = any(env.get(name) for name in (*HTTP_PROXY_VARIABLES, *ALL_PROXY_VARIABLES))
    sets_http_proxy = bool(no_proxy_overrides and has_plain_proxy)
    http_proxy_names = HTTP_PROXY_VARIABLES if sets_http_proxy else ()
    certificate, key = (_get_absolute_path(env, name) for name in CLIENT_CERTIFICATE_VARIABLES)
    passphrase = env.get("CLAUDE_CODE_CLIENT_KEY_PASSPHRASE") or None
    return ProxyConfig(
        apis=apis,
        client_config_directory=str(get_config_directories(env)[0].absolute()),
        certificate_stores=get_certificate_stores(env),
        upstream=parse_origin(upstream, "--upstream") if upstream else None,
        extra_ca_path=_get_absolute_path(env, EXTRA_CA_VARIABLE),
        client_certificate=ClientCertificateFiles(certificate, key, passphrase)
        if certificate and key
        else None,
        api_proxy=_parse_first_proxy(env, *HTTPS_PROXY_VARIABLES, *HTTP_PROXY_VARIABLES),
        tunnel_proxy=_parse_first_proxy(env, *PROXY_VARIABLES),
        plain_proxy=_parse_first_proxy(env, *http_proxy_names, *PROXY_VARIABLES),
        no_proxy=tuple(split_no_proxy(env.get("no_proxy") or env.get("NO_PROXY") or "")),
        no_proxy_overrides=no_proxy_overrides,
        proxy_variable_names=HTTPS_PROXY_VARIABLES + http_proxy_names,
    )


def build_proxy_url(port: int, password: str | None = None) -> str:
    credentials = f"{PROXY_USERNAME}:{password}@" if password else ""
    return f"http://{credentials}127.0.0.1:{port}"


def is_proxy_url_for_port(url: str, port: int) -> bool:
    """Return whether `url` points to our proxy on `port`, with or without its password."""
    return url.rstrip("/").endswith((f"@127.0.0.1:{port}", f"//127.0.0.1:{port}"))


def build_client_variables(config: ProxyConfig, port: int, password: str, ca_bundle: str) -> dict[str, str]:
    url = build_proxy_url(port, password if config.includes_password else None)
    return (
        dict.fromkeys(config.proxy_variable_names, url)
        | {EXTRA_CA_VARIABLE: ca_bundle}
        | config.no_proxy_overrides
    )


def _get_absolute_path(env: Mapping[str, str], name: str) -> str | None:
    return str(Path(env[name]).absolute()) if env.get(name) else None


def _parse_first_proxy(env: Mapping[str, str], *names: str) -> ServerOrigin | None:
    for name in names:
        if url := env.get(name, "").strip():
            if url.lower().startswith("socks"):
                # Going direct instead would send traffic where the user did not want it.
                raise CcproxyError(
                    f"{name} names a SOCKS proxy, which ccproxy cannot forward traffic to. "
                    "Set https_proxy to that proxy's HTTP port."
                )
            return parse_origin(url if "://" in url else f"http://{url}", name)
    return None

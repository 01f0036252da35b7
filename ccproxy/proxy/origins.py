"""Server addresses parsed from URLs, and NO_PROXY matching."""

import base64
import ipaddress
from urllib.parse import unquote_to_bytes, urlsplit

from msgspec import Struct

from ccproxy.errors import CcproxyError


class ServerOrigin(Struct, frozen=True):
    scheme: str
    host: str
    port: int
    path: str = ""
    # The URL's user and password, as an authorization header value.
    authorization: str | None = None

    def __repr__(self) -> str:
        """Omit the path and the password, so that the result is safe to print."""
        return f"{self.scheme}://{self.authority}"

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_origin(url: str, source: str) -> ServerOrigin:
    try:
        parts = urlsplit(url.strip())
        if parts.scheme in ("http", "https") and parts.hostname:
            port = parts.port or (443 if parts.scheme == "https" else 80)
            credentials = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
            authorization = (
                None if parts.username is None else f"Basic {base64.b64encode(credentials).decode()}"
            )
            host = parts.hostname.encode("idna").decode()
            return ServerOrigin(parts.scheme, host, port, parts.path.rstrip("/"), authorization)
    except ValueError:
        pass
    # The value is not repeated: it can hold a password.
    raise CcproxyError(f"{source} is not an http:// or https:// URL. Correct it and try again.")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def split_no_proxy(no_proxy: str) -> list[str]:
    return no_proxy.replace(",", " ").split()


def matches_no_proxy_entry(entry: str, host: str, port: int) -> bool:
    """Return whether `entry` matches under the broadest interpretation, since programs differ."""
    name = entry.lower()
    if name.count(":") == 1 or "]:" in name:
        name, _, entry_port = name.rpartition(":")
        if entry_port != str(port):
            return False
    name = name.strip("[]").lstrip("*.")
    if not name:
        return entry.startswith("*")
    if is_loopback(name) and is_loopback(host):
        return True
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(name, strict=False)
    except ValueError:
        return f".{host.lower()}".endswith(f".{name}")

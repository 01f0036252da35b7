"""Admit only the owner's browser, and set the headers that keep a response private."""

import re
import secrets
from functools import partial
from urllib.parse import quote, urlencode

from flask import Flask, abort, g, redirect, request
from werkzeug import Response

from ccproxy.web.peer_check import PeerCheck

LOOPBACK_ADDRESS = "127.0.0.1"
TOKEN_PARAMETER = "token"

# Any port is valid, because a tunnel can forward another one.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class AccessControl:
    def __init__(self, token: str, is_trusted_peer: PeerCheck | None = None) -> None:
        self._token = token
        self._cookie_value = secrets.token_urlsafe()
        self._is_trusted_peer = is_trusted_peer

    def protect_app(self, app: Flask) -> None:
        app.before_request(_check_request_source)
        if self._is_trusted_peer:
            app.before_request(partial(_check_peer_user, self._is_trusted_peer))
        app.before_request(self._authenticate_request)
        app.after_request(_add_headers)

    def _authenticate_request(self) -> Response | None:
        # Cookies are not isolated by port, so two servers need different names.
        cookie_name = f"ccproxy-{request.host.partition(':')[2]}"
        has_cookie = any(
            _is_equal(value, self._cookie_value) for value in request.cookies.getlist(cookie_name)
        )
        if not (has_cookie or _is_equal(request.args.get(TOKEN_PARAMETER, ""), self._token)):
            abort(403, "Open the address that `ccproxy web` printed. Each run has a new token.")
        g.is_authenticated = True
        if TOKEN_PARAMETER not in request.args:
            return None
        response = redirect(_build_url_without_token(), 303)
        # A Strict cookie would be withheld after the redirect from the `file:` page that opens the app.
        response.set_cookie(cookie_name, self._cookie_value, httponly=True, samesite="Lax")
        return response


def _check_request_source() -> None:
    """Reject DNS rebinding, and any request of another origin's page except a link that the user follows."""
    host = request.headers.get("Host", "")
    if not _LOOPBACK_HOST.fullmatch(host):
        abort(403, f"The Host header must be {LOOPBACK_ADDRESS} or localhost.")
    is_foreign_origin = request.headers.get("Origin", f"http://{host}") != f"http://{host}"
    is_foreign_site = request.headers.get("Sec-Fetch-Site") in ("same-site", "cross-site")
    is_navigation = request.headers.get("Sec-Fetch-Dest") == "document"
    if is_foreign_origin or (is_foreign_site and not is_navigation):
        abort(403, "A page of another origin cannot use this server.")


def _check_peer_user(is_trusted_peer: PeerCheck) -> None:
    """Reject another user's process. The browser sends the cookie to every local server that it visits."""
    peer_address = (request.environ["REMOTE_ADDR"], int(request.environ["REMOTE_PORT"]))
    server_address = (LOOPBACK_ADDRESS, int(request.environ["SERVER_PORT"]))
    if not is_trusted_peer(peer_address, server_address):
        abort(403, "Only the user who runs `ccproxy web` can connect to it.")


def _build_url_without_token() -> str:
    query = urlencode([item for item in request.args.items(multi=True) if item[0] != TOKEN_PARAMETER])
    # A path that starts with two slashes would name another host.
    path = "/" + quote(request.path.lstrip("/"))
    return f"{path}?{query}" if query else path


def _is_equal(text: str, secret: str) -> bool:
    return secrets.compare_digest(text.encode(errors="replace"), secret.encode())


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    policy = response.headers.get("Content-Security-Policy", "default-src 'none'")
    response.headers["Content-Security-Policy"] = f"{policy}; frame-ancestors 'none'"
    return response

"""The addon that authenticates proxy clients, so that only the owner can use the port."""

import asyncio
import base64
import hmac

from mitmproxy import connection, http

from ccproxy.formats.proxy_password import PROXY_USERNAME
from ccproxy.proxy.peer_processes import PeerFinder, PeerProcess

# A refused request is read before it is answered, so the connection of a larger one is closed instead.
_MAX_REFUSED_BODY_BYTES = 1024 * 1024


class ProxyAuthAddon:
    """Admits clients with the password, and the owner's processes that have the proxy variables.

    Chromium, for one, has the variables but sends no password. Running as the owner is not sufficient,
    because a port forwarder does that too.
    """

    def __init__(self, password: str, peer_finder: PeerFinder, admits_descendants: bool) -> None:
        """`admits_descendants` also admits the command's processes that run as another user."""
        self._admits_descendants = admits_descendants
        self._expected_credentials = base64.b64encode(f"{PROXY_USERNAME}:{password}".encode())
        self._peer_finder = peer_finder
        self._peers_by_client_id: dict[str, PeerProcess | None] = {}
        self._authenticated_client_ids: set[str] = set()

    @property
    def has_connections(self) -> bool:
        return bool(self._authenticated_client_ids)

    async def find_peer(self, client: connection.Client) -> PeerProcess | None:
        if client.id not in self._peers_by_client_id:
            peer = await asyncio.to_thread(self._peer_finder.find, client.peername[:2], client.sockname[:2])
            if client.timestamp_end:
                return peer
            self._peers_by_client_id[client.id] = peer
        return self._peers_by_client_id[client.id]

    async def http_connect(self, flow: http.HTTPFlow) -> None:
        await self._check_password_or_process(flow)

    async def requestheaders(self, flow: http.HTTPFlow) -> None:
        await self._check_password_or_process(flow)
        if flow.response and not _has_small_body(flow.request):
            flow.kill()  # type: ignore[no-untyped-call]

    def client_disconnected(self, client: connection.Client) -> None:
        self._peers_by_client_id.pop(client.id, None)
        self._authenticated_client_ids.discard(client.id)

    async def _check_password_or_process(self, flow: http.HTTPFlow) -> None:
        client = flow.client_conn
        headers = flow.request.headers
        credentials = headers.get("proxy-authorization", "").rpartition(" ")[2].encode(errors="replace")
        has_password = hmac.compare_digest(credentials, self._expected_credentials)
        if has_password:
            del headers["proxy-authorization"]
        if client.id in self._authenticated_client_ids:
            return
        # Fail closed: mitmproxy only logs a hook's exception, so set the refusal before the check.
        flow.response = _build_407_response()
        if has_password or await self._is_trusted_process(client):
            flow.response = None
            if not client.timestamp_end:
                self._authenticated_client_ids.add(client.id)

    async def _is_trusted_process(self, client: connection.Client) -> bool:
        if peer := await self.find_peer(client):
            return peer.has_proxy_variables or peer.is_client
        if not self._admits_descendants:
            return False
        return await asyncio.to_thread(
            self._peer_finder.is_other_user_descendant, client.peername[:2], client.sockname[:2]
        )


def _build_407_response() -> http.Response:
    text = "This is ccproxy's port. Use https_proxy as ccproxy gave it, with its password.\n"
    return http.Response.make(407, text, {"Proxy-Authenticate": 'Basic realm="ccproxy"'})


def _has_small_body(request: http.Request) -> bool:
    length = request.headers.get("content-length", "0")
    has_valid_length = length.isdecimal() and len(length) < 10 and "transfer-encoding" not in request.headers
    return has_valid_length and int(length) <= _MAX_REFUSED_BODY_BYTES

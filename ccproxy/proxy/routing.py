"""The addon that decides where the embedded proxy sends each connection."""

import re
from pathlib import Path
from typing import Literal

from mitmproxy import connection, http, tls
from mitmproxy.net.server_spec import ServerSpec
from mitmproxy.proxy import layer

from ccproxy.client import providers, settings
from ccproxy.errors import CcproxyError
from ccproxy.formats.http_sanitizer import parse_endpoint
from ccproxy.proxy import mitmproxy_patches
from ccproxy.proxy.auth import ProxyAuthAddon
from ccproxy.proxy.config import ProxyConfig
from ccproxy.proxy.diagnostic_reporter import DiagnosticReporter
from ccproxy.proxy.intercept_policy import InterceptPolicy, Tunnel
from ccproxy.proxy.origins import ServerOrigin, parse_origin
from ccproxy.proxy.peer_processes import PeerProcess
from ccproxy.proxy.protocol import DiagnosticCode

# Tools that identify themselves in a CONNECT request.
_TOOL_USER_AGENT = re.compile(r"(curl|git|Wget|Go-http-client)/")


class RoutingAddon:
    def __init__(
        self,
        config: ProxyConfig,
        proxy_auth: ProxyAuthAddon,
        intercept_policy: InterceptPolicy,
        reporter: DiagnosticReporter,
    ) -> None:
        self._config = config
        self._proxy_auth = proxy_auth
        self._intercept_policy = intercept_policy
        self._report_diagnostic = reporter.report
        self._tunnels: dict[str, Tunnel] = {}

    async def http_connect(self, flow: http.HTTPFlow) -> None:
        if flow.response:
            return
        request = flow.request
        config = self._config
        is_tool = bool(_TOOL_USER_AGENT.match(request.headers.get("user-agent", "")))
        tunnel = Tunnel(request.host, is_tool, request.headers.get("proxy-authorization"))
        self._tunnels[flow.client_conn.id] = tunnel
        if config.is_api(request.host, request.port):
            tunnel.peer = None if config.upstream else await self._proxy_auth.find_peer(flow.client_conn)
        elif config.upstream and (request.host, request.port) != (config.upstream.host, config.upstream.port):
            # Fail closed: the refusal remains if the check raises an exception.
            flow.response = http.Response.make(
                403, "ccproxy's --upstream blocks calls to other model APIs.\n"
            )
            if _serves_models(request.host, request.port, await self._proxy_auth.find_peer(flow.client_conn)):
                self._report_diagnostic(DiagnosticCode.BLOCKED, f"{request.host}:{request.port}")
            else:
                flow.response = None

    def next_layer(self, layer_choice: layer.NextLayer) -> None:
        context = layer_choice.context
        tunnel = self._tunnels.get(context.client.id)
        if not (tunnel and context.server.address) or tunnel.cipher_suites:
            return
        host, port = context.server.address[:2]
        if self._config.is_api(host, port):
            tunnel.cipher_suites = mitmproxy_patches.parse_cipher_suites(layer_choice) or ()
            # With an upstream, passing through would reach the server that the user asked to replace.
            if (
                not tunnel.cipher_suites
                or self._config.upstream
                or self._intercept_policy.should_intercept(tunnel)
            ):
                return
        else:
            self._report_diagnostic(DiagnosticCode.OTHER_HOST, f"{host}:{port}")
        tunnel.is_used = True
        proxy = self._config.get_chained_proxy(host, port)
        layer_choice.layer = mitmproxy_patches.create_passthrough_layer(
            context, _to_server_spec(proxy) if proxy else None
        )

    def http_connect_upstream(self, flow: http.HTTPFlow) -> None:
        tunnel = self._tunnels.get(flow.client_conn.id)
        _set_proxy_authorization(
            flow.request,
            self._config.get_chained_proxy(flow.request.host, flow.request.port, plain=not tunnel),
        )
        if tunnel and tunnel.proxy_authorization:
            flow.request.headers["Proxy-Authorization"] = tunnel.proxy_authorization

    def tls_failed_client(self, data: tls.TlsData) -> None:
        tunnel = self._tunnels.get(data.conn.id)
        if tunnel and re.search("unknown ca|bad certificate|does not trust", data.conn.error or ""):
            self._intercept_policy.record_rejection(tunnel)

    def tls_failed_server(self, data: tls.TlsData) -> None:
        if "verify failed" in (data.conn.error or ""):
            self._report_diagnostic(DiagnosticCode.UNVERIFIED, data.conn.sni or "")
            if tunnel := self._tunnels.get(data.context.client.id):
                self._intercept_policy.record_unverified_host(tunnel.host)

    def client_disconnected(self, client: connection.Client) -> None:
        tunnel = self._tunnels.pop(client.id, None)
        # Node checks a certificate after the handshake, and then just closes.
        if tunnel and tunnel.cipher_suites and not tunnel.is_used:
            self._intercept_policy.record_disconnect(tunnel)
            self._report_diagnostic(DiagnosticCode.CLIENT_DISCONNECTED, tunnel.host)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if flow.response:
            return
        request = flow.request
        request.stream = request.stream or True
        tunnel = self._tunnels.get(flow.client_conn.id)
        if tunnel is None:
            request.headers.pop("proxy-connection", None)
        else:
            tunnel.is_used = True
            self._intercept_policy.record_acceptance(tunnel)
        is_api = self._config.is_api(request.host, request.port)
        if is_api:
            self._report_diagnostic(DiagnosticCode.API_REQUEST)
        else:
            self._report_diagnostic(DiagnosticCode.OTHER_HOST, f"{request.host}:{request.port}")
        upstream = self._config.upstream
        if upstream and (is_api or self._is_call_bypassing_upstream(request, upstream)):
            request.scheme = upstream.scheme
            request.host = upstream.host
            request.port = upstream.port
            request.path = upstream.path + request.path
        proxy = self._config.get_chained_proxy(request.host, request.port, plain=not tunnel)
        if proxy and not tunnel and request.scheme == proxy.scheme == "http":
            # mitmproxy would ask for a tunnel, which most proxies grant only to port 443.
            request.authority = (
                request.host_header or ServerOrigin("http", request.host, request.port).authority
            )
            request.data.host = proxy.host
            request.data.port = proxy.port
            _set_proxy_authorization(request, proxy)
            proxy = None
        elif not tunnel:
            request.headers.pop("proxy-authorization", None)
        flow.server_conn.via = _to_server_spec(proxy) if proxy else None

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        if flow.response:
            flow.response.stream = flow.response.stream or True

    def websocket_message(self, flow: http.HTTPFlow) -> None:
        # mitmproxy would keep every message for as long as the socket is open.
        if flow.websocket:
            del flow.websocket.messages[:-1]

    def error(self, flow: http.HTTPFlow) -> None:
        # Without a proxy the client would see a failed connection, not mitmproxy's 502 page.
        if flow.killable:
            flow.kill()  # type: ignore[no-untyped-call]

    @staticmethod
    def _is_call_bypassing_upstream(request: http.Request, upstream: ServerOrigin) -> bool:
        is_upstream = request.host == upstream.host and request.port == upstream.port
        return bool(parse_endpoint(request.path)) and not is_upstream


def _serves_models(host: str, port: int, peer: PeerProcess | None) -> bool:
    """Return whether `host` and `port` are a provider's, or an API in the settings of `peer`.

    A client that a script started can have another directory, and so another gateway, than the script.
    """
    if providers.PROVIDER_HOST_PATTERN.fullmatch(host.lower()):
        return True
    if not peer:
        return False
    layers = settings.read_layers(peer.env, Path(peer.directory), settings.parse_client_command(peer.command))
    for url, source in providers.list_possible_urls(peer.env, layers):
        try:
            api = parse_origin(url, source)
        except CcproxyError:
            continue
        if (api.host, api.port) == (host.lower(), port):
            return True
    return False


def _to_server_spec(proxy: ServerOrigin) -> ServerSpec:
    scheme: Literal["http", "https"] = "https" if proxy.scheme == "https" else "http"
    return scheme, (proxy.host, proxy.port)


def _set_proxy_authorization(request: http.Request, proxy: ServerOrigin | None) -> None:
    if proxy and proxy.authorization:
        request.headers["Proxy-Authorization"] = proxy.authorization

"""Changes to mitmproxy's behaviour that no hook or option provides.

They are why mitmproxy is pinned. A test pins a digest of each private part that is used here.
"""

from mitmproxy.addons import next_layer
from mitmproxy.net.server_spec import ServerSpec
from mitmproxy.net.tls import starts_like_tls_record
from mitmproxy.proxy import context, layer, layers
from mitmproxy.proxy.layers import http
from mitmproxy.proxy.layers.http._events import RequestHeaders
from mitmproxy.proxy.layers.http._upstream_proxy import HttpUpstreamProxy
from mitmproxy.proxy.layers.tls import parse_client_hello


class RequestPreservingStream(http.HttpStream):
    """Reads the request body before failing. mitmproxy discards a streamed one when the server is down."""

    def start_request_stream(self) -> layer.CommandGenerator[None]:
        request = self.flow.request
        server = self.flow.server_conn
        connection_command = http.GetHttpConnection(
            (request.host, request.port), request.scheme == "https", server.via
        )
        connection, error = yield connection_command
        if error:
            # Once the body is read, mitmproxy finds the cached connection error and reports it.
            self.client_state = self.state_consume_request_body
            return
        self.context.server = self.flow.server_conn = connection
        yield http.SendHttp(RequestHeaders(self.stream_id, request, end_stream=False), connection)
        self.client_state = self.state_stream_request_body


def install_http_stream() -> None:
    http.HttpStream = RequestPreservingStream  # type: ignore[misc]


def create_passthrough_layer(tunnel: context.Context, via: ServerSpec | None) -> layer.Layer:
    """Pass `tunnel` through undecrypted. mitmproxy's options chain all connections to a proxy, or none."""
    passthrough_layer = layers.TCPLayer(tunnel, ignore=True)
    if not via:
        return passthrough_layer
    tunnel.server.via = via
    return (HttpUpstreamProxy.make(tunnel, send_connect=True) / passthrough_layer)[0]


def parse_cipher_suites(layer_choice: layer.NextLayer) -> tuple[int, ...] | None:
    """Return the ClientHello's cipher suites: empty if the data is not TLS, None if it is incomplete."""
    data = layer_choice.data_client()  # type: ignore[no-untyped-call]
    if not starts_like_tls_record(data):
        return ()
    try:
        client_hello = parse_client_hello(data)
    except ValueError:
        return ()
    if not client_hello:
        return None
    # Browsers add random GREASE values, which are all normalized to 0.
    return tuple(0 if suite & 0x0F0F == 0x0A0A else suite for suite in client_hello.cipher_suites)


class ClientHelloNextLayer(next_layer.NextLayer):
    """Waits for the whole ClientHello. mitmproxy would intercept before it identifies the program."""

    name = "nextlayer"

    def next_layer(self, nextlayer: layer.NextLayer) -> None:
        if parse_cipher_suites(nextlayer) is not None:
            super().next_layer(nextlayer)

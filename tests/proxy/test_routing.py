"""Which connections are intercepted, where they are sent, and which certificates the proxy trusts."""

import base64
import contextlib
import http.client
import os
import shutil
import socket
import ssl
import subprocess
import threading
from types import SimpleNamespace

import certifi
import h2.config
import h2.connection
import h2.events
import pytest
from cryptography.hazmat.primitives.serialization import Encoding
from mitmproxy.test import tflow
from OpenSSL import crypto

from ccproxy.errors import CcproxyError
from ccproxy.proxy.config import build_proxy_config
from ccproxy.proxy.diagnostic_reporter import DiagnosticReporter
from ccproxy.proxy.process import ProxyProcess
from ccproxy.proxy.protocol import Diagnostic, DiagnosticCode
from ccproxy.proxy.routing import RoutingAddon
from ccproxy.proxy.tls import TlsAddon
from tests.proxy import helpers
from tests.proxy.helpers import (
    SSE_EVENTS,
    TIMEOUT_SECONDS,
    build_request_body,
    create_proxy_responder,
    read_stored_calls,
    send_call,
    wait_until,
)

pytestmark = pytest.mark.slow

OK_RESPONSE = (200, b"".join(SSE_EVENTS))
CREDENTIALS = "me:p%40ss"
PROXY_AUTHORIZATION = "Basic " + base64.b64encode(b"me:p@ss").decode()


def build_gateway_config(server, company_ca, **variables):
    return build_proxy_config(
        {"ANTHROPIC_BASE_URL": server.url, "NODE_EXTRA_CA_CERTS": str(company_ca.file)} | variables
    )


def test_proxy_listens_on_loopback_only(start_server, create_proxy):
    with create_proxy(start_server()) as proxy, pytest.raises(ConnectionRefusedError):
        # A listener on every interface would take this address too.
        socket.create_connection(("127.0.0.2", proxy.port))


def test_a_gateway_at_an_address_gets_the_request_unchanged(data_directory, start_server, company_ca):
    server = start_server(tls=company_ca.create_server_context("127.0.0.2"), host="127.0.0.2")
    headers = {"authorization": "Bearer dummy-token", "anthropic-beta": "oauth-2025-04-20"}
    path = "/team/a%2Fb/v1/messages?beta=true"
    with ProxyProcess(data_directory, build_gateway_config(server, company_ca)) as proxy:
        assert (
            send_call(proxy.variables, None, path, headers, host="127.0.0.2", port=server.port) == OK_RESPONSE
        )
        send_call(proxy.variables, None, "/v1/messages/count_tokens", host="127.0.0.2", port=server.port)
    ssl_context = ssl.create_default_context(cafile=company_ca.file)
    with contextlib.closing(
        http.client.HTTPSConnection("127.0.0.2", server.port, context=ssl_context)
    ) as connection:
        helpers.send_post(connection, None, path, headers).read()
    assert server.requests[0] == server.requests[-1]
    assert [record.envelope.endpoint for record in read_stored_calls(data_directory)] == ["/v1/messages"]


@pytest.mark.parametrize("defect", ["unknown authority", "wrong name"])
def test_upstream_certificates_are_always_verified(data_directory, start_server, company_ca, defect):
    server = start_server(
        tls=company_ca.create_server_context("other.test" if defect == "wrong name" else "127.0.0.1")
    )
    extra = {"NODE_EXTRA_CA_CERTS": ""} if defect == "unknown authority" else {}
    config = build_gateway_config(server, company_ca, NODE_TLS_REJECT_UNAUTHORIZED="0", **extra)
    with ProxyProcess(data_directory, config) as proxy, pytest.raises(OSError):
        send_call(proxy.variables, host="127.0.0.1", port=server.port)
    assert not server.requests
    assert Diagnostic(DiagnosticCode.UNVERIFIED, "127.0.0.1") in proxy.diagnostics
    assert "verify failed" in read_stored_calls(data_directory)[0].envelope.error


def test_server_that_only_the_client_trusts_is_passed_through_on_retry(
    data_directory, start_server, company_ca
):
    server = start_server(tls=company_ca.create_server_context("127.0.0.1"))
    target = {"host": "127.0.0.1", "port": server.port}
    with ProxyProcess(
        data_directory, build_gateway_config(server, company_ca, NODE_EXTRA_CA_CERTS="")
    ) as proxy:
        with pytest.raises(OSError):
            send_call(proxy.variables, **target)
        assert send_call(proxy.variables, cafile=company_ca.file, **target) == OK_RESPONSE


def test_system_store_is_excluded_when_the_client_excludes_it(
    data_directory, start_server, company_ca, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", str(company_ca.file))
    config = build_proxy_config(
        {"CLAUDE_CODE_CERT_STORE": "bundled"},
        start_server(tls=company_ca.create_server_context("127.0.0.1")).url,
    )
    with ProxyProcess(data_directory, config) as proxy, pytest.raises(OSError):
        send_call(proxy.variables)


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_the_keychain_and_the_windows_store_come_from_the_library(company_ca, monkeypatch, platform):
    import wassima

    ca_der = company_ca.certificate_and_key[0].public_bytes(Encoding.DER)
    monkeypatch.setattr(wassima, "root_der_certificates", lambda: [b"damaged", ca_der])
    tls = TlsAddon(build_proxy_config({}), [])
    monkeypatch.setattr("ccproxy.proxy.tls.sys", SimpleNamespace(platform=platform))
    leaf = crypto.X509.from_cryptography(
        helpers.issue_certificate(["gateway.test"], company_ca.certificate_and_key)[0]
    )
    ssl_context = tls._create_upstream_context()
    assert crypto.X509StoreContext(ssl_context.get_cert_store(), leaf).get_verified_chain()


def test_rotated_client_certificate_is_reloaded(data_directory, start_server, company_ca):
    serial_numbers = []

    def record_serial_number(handler):
        serial_numbers.append(handler.connection.getpeercert()["serialNumber"])
        handler.send_reply(b"")

    server = start_server(record_serial_number, company_ca.create_server_context("127.0.0.1"))
    with ProxyProcess(
        data_directory,
        build_gateway_config(
            server, company_ca, **helpers.require_client_certificate(company_ca, server.tls)
        ),
    ) as proxy:
        for writes_partial_key in (True, False, False):
            send_call(proxy.variables, host="127.0.0.1", port=server.port)
            if writes_partial_key:
                (company_ca.directory / "me.key").write_text("half")
            else:
                helpers.require_client_certificate(company_ca, server.tls)
    assert serial_numbers[0] == serial_numbers[1] != serial_numbers[2]


def test_no_call_bypasses_the_upstream(data_directory, start_server):
    upstream = start_server()
    other_server = start_server()
    chained_proxy = start_server(create_proxy_responder(other_server))
    with ProxyProcess(
        data_directory, build_proxy_config({"https_proxy": chained_proxy.url}, upstream.url)
    ) as proxy:
        with pytest.raises(OSError, match="403"):
            send_call(proxy.variables, host="bedrock-runtime.eu-west-1.amazonaws.com")
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", proxy.port)) as connection:
            helpers.send_post(
                connection,
                path=f"{other_server.url}/v1/messages",
                headers=helpers.build_proxy_auth_headers(proxy.variables),
            ).read()
    assert len(upstream.requests) == 1
    assert other_server.requests == []
    assert chained_proxy.requests == []
    assert DiagnosticCode.BLOCKED in {diagnostic.code for diagnostic in proxy.diagnostics}


def test_system_cas_are_trusted_upstream(data_directory, start_server, company_ca, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(company_ca.file))
    with ProxyProcess(
        data_directory,
        build_proxy_config({}, start_server(tls=company_ca.create_server_context("127.0.0.1")).url),
    ) as proxy:
        assert send_call(proxy.variables) == OK_RESPONSE


def test_extra_ca_may_be_relative_malformed_or_missing(data_directory, start_server, company_ca, monkeypatch):
    monkeypatch.chdir(company_ca.directory)
    malformed_pem = (
        b"\xef\xbb\xbf"
        + company_ca.file.read_bytes().replace(b"\n", b"\r\n")
        + helpers.encode_key_pem(company_ca.certificate_and_key[1])
    )
    (company_ca.directory / "ca.pem").write_bytes(malformed_pem)
    url = start_server(tls=company_ca.create_server_context("127.0.0.1")).url
    with ProxyProcess(data_directory, build_proxy_config({"NODE_EXTRA_CA_CERTS": "ca.pem"}, url)) as proxy:
        assert send_call(proxy.variables) == OK_RESPONSE
    (bundle,) = (path.read_bytes() for path in data_directory.rglob("trust-*"))
    assert company_ca.file.read_bytes() in bundle
    assert b"PRIVATE" not in bundle
    with ProxyProcess(
        data_directory, build_proxy_config({"NODE_EXTRA_CA_CERTS": "gone.pem"}, start_server().url)
    ) as proxy:
        assert send_call(proxy.variables) == OK_RESPONSE


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_chained_proxy_forwards_calls_and_tunnels(data_directory, start_server, company_ca, scheme):
    server = start_server(tls=company_ca.create_server_context("api.anthropic.com", "other.test"))
    chained_proxy = start_server(
        create_proxy_responder(server, PROXY_AUTHORIZATION),
        company_ca.create_server_context("127.0.0.1") if scheme == "https" else None,
    )
    env = {
        "HTTPS_PROXY": chained_proxy.url.replace("//", f"//{CREDENTIALS}@"),
        "NODE_EXTRA_CA_CERTS": str(company_ca.file),
    }
    with ProxyProcess(data_directory, build_proxy_config(env)) as proxy:
        assert send_call(proxy.variables) == OK_RESPONSE
        # Trusting the company alone proves that the certificate is the server's own.
        assert send_call(proxy.variables, host="other.test", cafile=company_ca.file) == OK_RESPONSE
    assert [request.path for request in chained_proxy.requests] == ["api.anthropic.com:443", "other.test:443"]
    assert not any("proxy-authorization" in request.headers for request in server.requests)
    assert len(read_stored_calls(data_directory)) == 1
    assert "p%40ss" not in repr(proxy.variables)


def test_chained_proxy_refusal_is_recorded(data_directory, start_server):
    chained_proxy = start_server(create_proxy_responder(start_server(), PROXY_AUTHORIZATION))
    with (
        ProxyProcess(data_directory, build_proxy_config({"https_proxy": chained_proxy.url})) as proxy,
        pytest.raises(OSError),
    ):
        send_call(proxy.variables)
    assert "407" in read_stored_calls(data_directory)[0].envelope.error


def test_plain_http_is_chained_without_a_tunnel_and_no_proxy_still_holds(data_directory, start_server):
    server = start_server()
    chained_proxy = start_server(create_proxy_responder(server, PROXY_AUTHORIZATION))
    env = {"http_proxy": chained_proxy.url.replace("//", f"//{CREDENTIALS}@"), "no_proxy": "localhost"}
    with ProxyProcess(data_directory, build_proxy_config(env | {"ANTHROPIC_BASE_URL": server.url})) as proxy:
        assert proxy.variables["no_proxy"] == ""
        assert proxy.variables["http_proxy"].endswith(str(proxy.port))
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", proxy.port)) as connection:
            for url in (f"{server.url}/v1/messages", "http://other.test/page", f"{server.url}/v1/messages"):
                assert (
                    helpers.send_post(
                        connection, path=url, headers=helpers.build_proxy_auth_headers(proxy.variables)
                    ).read()
                    == OK_RESPONSE[1]
                )
    assert [(request.method, request.path) for request in chained_proxy.requests] == [
        ("POST", "http://other.test/page")
    ]
    assert not any("proxy-authorization" in request.headers for request in server.requests)
    assert len(read_stored_calls(data_directory)) == 2


def test_client_certificate_is_presented_and_its_key_is_not_stored(data_directory, start_server, company_ca):
    server = start_server(tls=company_ca.create_server_context("127.0.0.1"))
    certificate_variables = helpers.require_client_certificate(company_ca, server.tls)
    with ProxyProcess(
        data_directory, build_gateway_config(server, company_ca, **certificate_variables)
    ) as proxy:
        assert send_call(proxy.variables, host="127.0.0.1", port=server.port) == OK_RESPONSE
    assert [path.name for path in data_directory.rglob("*.pem") if b"PRIVATE" in path.read_bytes()] == [
        "mitmproxy-ca.pem"
    ]
    invalid_config = build_gateway_config(
        server, company_ca, **certificate_variables | {"CLAUDE_CODE_CLIENT_KEY_PASSPHRASE": "barley"}
    )
    with (
        pytest.raises(CcproxyError, match="client certificate"),
        ProxyProcess(data_directory, invalid_config),
    ):
        pass


def _respond_over_http2(listener, tls):
    with contextlib.suppress(OSError), tls.wrap_socket(listener.accept()[0], server_side=True) as peer:
        state = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        state.initiate_connection()
        while data := peer.recv(65536):
            for event in state.receive_data(data):
                if isinstance(event, h2.events.StreamEnded):
                    state.send_headers(event.stream_id, [(":status", "200"), ("request-id", "req_h2")])
                    state.send_data(event.stream_id, OK_RESPONSE[1], end_stream=True)
            peer.sendall(state.data_to_send())


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is the HTTP/2 client")
def test_http2_on_both_sides(data_directory, company_ca):
    tls = company_ca.create_server_context("127.0.0.1")
    tls.set_alpn_protocols(["h2"])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=_respond_over_http2, args=(listener, tls), daemon=True).start()
        url = f"https://127.0.0.1:{listener.getsockname()[1]}"
        with ProxyProcess(
            data_directory, build_proxy_config({"NODE_EXTRA_CA_CERTS": str(company_ca.file)}, url)
        ) as proxy:
            curl = ["curl", "-s", "--http2", "-w%{http_version}", "-d", build_request_body()]
            curl += [
                "--cacert",
                proxy.variables["NODE_EXTRA_CA_CERTS"],
                "https://api.anthropic.com/v1/messages",
            ]
            output = subprocess.check_output(
                curl, env=helpers.build_environment(**proxy.variables), timeout=TIMEOUT_SECONDS
            )
    (record,) = read_stored_calls(data_directory)
    assert output == OK_RESPONSE[1] + b"2"
    assert bytes(record.request) == build_request_body()
    assert record.envelope.response_headers == {"request-id": "req_h2"}


TOOL_COMMANDS = {
    "curl": "curl -sf --cacert {ca} {url}/page",
    "git": "git -c http.sslCAInfo={ca} ls-remote {url}/repo.git",
    "pip": "pip --isolated --disable-pip-version-check --cert {ca} index versions -i {url}/simple demo",
}


def _serve_repository_files(handler):
    if "simple" in handler.path:
        return handler.send_reply(b'<a href="demo-1.0.tar.gz">x</a>', headers={"content-type": "text/html"})
    return handler.send_reply(b"" if "HEAD" in handler.path else b"a" * 40 + b"\trefs/heads/main\n")


@pytest.mark.parametrize(
    ("tool", "on_the_api_host"), [*((tool, False) for tool in TOOL_COMMANDS), ("curl", True), ("git", True)]
)
def test_tools_are_passed_through(data_directory, start_server, company_ca, tool, on_the_api_host):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")
    server = start_server(_serve_repository_files, company_ca.create_server_context("127.0.0.1"))
    with ProxyProcess(
        data_directory,
        build_gateway_config(server, company_ca) if on_the_api_host else build_proxy_config({}),
    ) as proxy:
        command = TOOL_COMMANDS[tool].format(ca=company_ca.file, url=server.url).split()
        env = helpers.build_environment(**proxy.variables, PIP_CONFIG_FILE=os.devnull)
        output = subprocess.check_output(
            command, env=env, timeout=TIMEOUT_SECONDS, text=True, cwd=company_ca.directory
        )
    assert ("1.0" if tool == "pip" else "refs/heads/main") in output
    assert [diagnostic.code for diagnostic in proxy.diagnostics] == [
        DiagnosticCode.OTHER_PROGRAM if on_the_api_host else DiagnosticCode.OTHER_HOST
    ]


def test_program_that_rejects_our_certificate_succeeds_on_retry(data_directory, start_server, company_ca):
    server = start_server(tls=company_ca.create_server_context("127.0.0.1"))
    target = {"host": "127.0.0.1", "port": server.port, "cafile": company_ca.file}
    with ProxyProcess(data_directory, build_gateway_config(server, company_ca)) as proxy:
        with pytest.raises(ssl.SSLCertVerificationError):
            send_call(proxy.variables, **target)
        wait_until(lambda: proxy.diagnostics)
        assert send_call(proxy.variables, **target) == OK_RESPONSE
    assert Diagnostic(DiagnosticCode.PASSED_THROUGH, "127.0.0.1") in proxy.diagnostics
    assert not read_stored_calls(data_directory)


def test_nothing_is_passed_through_with_an_upstream(data_directory, start_server, company_ca):
    chained_proxy = start_server(create_proxy_responder(start_server()))
    with ProxyProcess(
        data_directory, build_proxy_config({"https_proxy": chained_proxy.url}, start_server().url)
    ) as proxy:
        for _ in range(3):
            with pytest.raises(ssl.SSLCertVerificationError):
                send_call(proxy.variables, cafile=certifi.where())
        assert send_call(proxy.variables) == OK_RESPONSE
    assert not chained_proxy.requests


def test_websocket_messages_are_not_retained():
    flow = tflow.twebsocketflow()
    *earlier, newest = flow.websocket.messages
    RoutingAddon(build_proxy_config({}), None, None, DiagnosticReporter(print)).websocket_message(flow)
    assert earlier
    assert flow.websocket.messages == [newest]


def test_a_project_cannot_shadow_the_proxys_modules(start_server, create_proxy, tmp_path, monkeypatch):
    (tmp_path / "asyncio.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    with create_proxy(start_server()) as proxy:
        assert send_call(proxy.variables) == OK_RESPONSE

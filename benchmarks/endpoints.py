"""The endpoints that reach the mock API: directly, through claude-tap, and through ccproxy."""

import http.client
import json
import signal
import socket
import ssl
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from mitmproxy import certs

from benchmarks.harness import CCPROXY_PROGRAM, ROOT
from benchmarks.peers import install_claude_tap
from ccproxy.proxy.origins import parse_origin

_HEADERS = {"content-type": "application/json", "x-api-key": "dummy", "anthropic-version": "2023-06-01"}
MESSAGES_PATH = "/v1/messages?beta=true"


@dataclass
class Endpoint:
    port: int
    target: str = MESSAGES_PATH
    ca_path: str | None = None
    tunnel_port: int | None = None
    auth_headers: dict = field(default_factory=dict)

    def connect(self):
        if not self.ca_path:
            return http.client.HTTPConnection("127.0.0.1", self.port)
        context = ssl.create_default_context(cafile=self.ca_path)
        connection = http.client.HTTPSConnection("localhost", self.port, context=context)
        if self.tunnel_port:
            connection.set_tunnel("localhost", self.tunnel_port, self.auth_headers)
        return connection

    def measure_first_byte_seconds(self, connection, body):
        headers = _HEADERS if self.tunnel_port else _HEADERS | self.auth_headers
        start = time.perf_counter()
        connection.request("POST", self.target, body, headers)
        response = connection.getresponse()
        assert response.status == 200, response.read()
        response.read1()
        elapsed = time.perf_counter() - start
        response.read()
        return elapsed


@contextmanager
def _run_server(command, **options):
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            process.wait(120)


def _create_certificates(directory):
    store = certs.CertStore.from_store(directory, "upstream", 2048)
    leaf = store.get_cert("localhost", [certs.x509.DNSName("localhost")])
    key = leaf.privatekey.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (directory / "leaf.pem").write_bytes(key + leaf.cert.to_pem())
    return str(directory / "leaf.pem"), str(directory / "upstream-ca-cert.pem")


@contextmanager
def start_endpoints(runner):
    """Yield the endpoints by name. As in normal use, claude-tap is a base URL, ccproxy a forward proxy."""
    certificate_path, ca_path = _create_certificates(runner.scratch_directory / "tls")
    with (
        _start_upstream(runner) as http_port,
        _start_upstream(runner, certificate_path) as tls_port,
        _start_ccproxy(runner, f"http://127.0.0.1:{http_port}", http_port, None) as http_endpoint,
        _start_ccproxy(runner, f"https://localhost:{tls_port}", tls_port, ca_path) as tls_endpoint,
        _start_claude_tap(runner, f"http://127.0.0.1:{http_port}") as peer_endpoint,
    ):
        yield {
            "direct HTTP": Endpoint(http_port),
            "direct TLS": Endpoint(tls_port, ca_path=ca_path),
            "ccproxy HTTP": http_endpoint,
            "ccproxy TLS": tls_endpoint,
            "claude-tap": peer_endpoint,
        }


@contextmanager
def _start_upstream(runner, *arguments):
    command = [sys.executable, "-m", "benchmarks.upstream", *arguments]
    with _run_server(command, env=runner.build_environment(), cwd=ROOT, stdout=subprocess.PIPE) as process:
        yield int(process.stdout.readline())


@contextmanager
def _start_ccproxy(runner, url, port, ca_path):
    # Only one `serve` can run in a data directory.
    data_directory = runner.data_directory if ca_path else runner.scratch_directory / "ccproxy-http"
    env = runner.build_environment(
        ANTHROPIC_BASE_URL=url, NODE_EXTRA_CA_CERTS=ca_path or "", CCPROXY_HOME=data_directory
    )
    with _run_server([CCPROXY_PROGRAM, "serve", "--json"], env=env, stdout=subprocess.PIPE) as process:
        variables = json.loads(process.stdout.readline())
        proxy = parse_origin(variables["https_proxy"], "https_proxy")
        auth_headers = {"Proxy-Authorization": proxy.authorization}
        if ca_path:
            yield Endpoint(proxy.port, MESSAGES_PATH, variables["NODE_EXTRA_CA_CERTS"], port, auth_headers)
        else:
            yield Endpoint(proxy.port, url + MESSAGES_PATH, auth_headers=auth_headers)


@contextmanager
def _start_claude_tap(runner, url):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--tap-no-launch", "--tap-no-live", "--tap-no-open", "--tap-host", "127.0.0.1"]
    command = [install_claude_tap(), *options, "--tap-port", str(port), "--tap-target", url]
    env = runner.build_environment(CLOUDTAP_DB=runner.scratch_directory / "tap" / "traces.db")
    with _run_server(command, env=env, cwd=runner.scratch_directory, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with socket.socket() as attempt:
                if attempt.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
        yield Endpoint(port)

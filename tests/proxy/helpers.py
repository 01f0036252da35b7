"""Loopback servers and minimal clients for the proxy's tests."""

import contextlib
import datetime
import http.client
import ipaddress
import json
import os
import select
import socket
import ssl
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ccproxy.harness.mock_server import MockServer
from ccproxy.harness.sandbox import build_base_environment
from ccproxy.proxy.origins import parse_origin
from ccproxy.store.capture_reader import CaptureReader

REPOSITORY_ROOT = Path(__file__).parents[2]
TIMEOUT_SECONDS = 90
CCPROXY_COMMAND = [sys.executable, "-m", "ccproxy"]
PEM = serialization.Encoding.PEM
SSE_EVENTS = (
    b'event: ping\ndata: {"type": "ping"}\n\n',
    b'event: message_stop\ndata: {"type":"message_stop"}\n\n',
)


def build_request_body(text="hello", session="s1"):
    user_id = json.dumps({"session_id": session})
    return json.dumps(
        {"messages": [{"role": "user", "content": text}], "metadata": {"user_id": user_id}}
    ).encode()


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} was still false after {TIMEOUT_SECONDS} seconds"
        time.sleep(0.01)
    return value


def read_stored_calls(data_directory):
    with contextlib.closing(CaptureReader(data_directory)) as reader:
        return [
            record
            for session in reader.list_sessions()
            for _, record in reader.read_exchanges(session.session_id)
        ]


def build_environment(**variables):
    names = ("CCPROXY_HOME", "CLAUDE_CONFIG_DIR", "COLUMNS")
    home_directory = os.environ["CLAUDE_CONFIG_DIR"]
    return build_base_environment(home_directory) | {name: os.environ[name] for name in names} | variables


def run_ccproxy(*arguments, env=None, stdin="", cwd=None):
    return subprocess.run(
        [*CCPROXY_COMMAND, *map(str, arguments)],
        env=build_environment(**env or {}),
        cwd=cwd,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )


def build_python_command(code):
    """Return a command that runs `code`, with `send_call`, json, os and sys imported."""
    prelude = (
        f"import json, os, sys; sys.path.append({str(REPOSITORY_ROOT)!r}); "
        "from tests.proxy.helpers import send_call"
    )
    return [sys.executable, "-c", f"{prelude}; {code}"]


def find_processes_by_environment(text):
    """Return the running processes, started after this one, whose environment contains `text`."""
    processes = []
    start_time = psutil.Process().create_time()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.create_time() > start_time and any(
                text in value for value in process.environ().values()
            ):
                processes.append(process)
    return processes


def write_user_settings(**env):
    path = Path(os.environ["CLAUDE_CONFIG_DIR"], "settings.json")
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"env": env}))
    return path


def build_proxy_auth_headers(variables):
    header = parse_origin(variables["https_proxy"], "https_proxy").authorization
    return {"Proxy-Authorization": header} if header else {}


def open_tunnel(variables, host="api.anthropic.com", port=443, cafile=None):
    """Connect as the client does: through a tunnel, with TLS that trusts the extra CAs."""
    ssl_context = ssl.create_default_context(cafile=cafile or variables["NODE_EXTRA_CA_CERTS"])
    proxy = urlsplit(variables["https_proxy"])
    connection = http.client.HTTPSConnection(
        proxy.hostname, proxy.port, timeout=TIMEOUT_SECONDS, context=ssl_context
    )
    connection.set_tunnel(host, port, build_proxy_auth_headers(variables))
    return contextlib.closing(connection)


def send_post(connection, data=None, path="/v1/messages", headers=None):
    connection.request("POST", path, build_request_body() if data is None else data, headers or {})
    return connection.getresponse()


def send_call(variables, data=None, path="/v1/messages", headers=None, **target):
    with open_tunnel(variables, **target) as connection:
        response = send_post(connection, data, path, headers)
        return response.status, response.read()


def _to_general_name(host):
    return x509.IPAddress(ipaddress.ip_address(host)) if host[0].isdigit() else x509.DNSName(host)


def issue_certificate(hosts, issuer=None, is_ca=False):
    """Return a new certificate and its key. `issuer` is such a pair too."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, os.urandom(8).hex())])
    signer_name, signer = (issuer[0].subject, issuer[1]) if issuer else (name, key)
    now = datetime.datetime.now(datetime.UTC)
    day = datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(signer_name, name, key.public_key(), x509.random_serial_number())
    builder = builder.not_valid_before(now - day).not_valid_after(now + day)
    extensions = [
        (x509.BasicConstraints(is_ca, None), True),
        (x509.KeyUsage(True, False, False, False, False, is_ca, False, False, False), True),
        (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
        (x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False),
    ]
    if hosts:
        extensions.append((x509.SubjectAlternativeName(map(_to_general_name, hosts)), False))
    for extension, critical in extensions:
        builder = builder.add_extension(extension, critical)
    return builder.sign(signer, hashes.SHA256()), key


def encode_key_pem(key, passphrase=None):
    encryption = (
        serialization.BestAvailableEncryption(passphrase) if passphrase else serialization.NoEncryption()
    )
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, encryption)


def set_ca_expiry(data_directory, days_left):
    """Sign ccproxy's own CA certificate again, so that it expires in `days_left` days."""
    (path,) = data_directory.glob("ca/*/mitmproxy-ca.pem")
    key = serialization.load_pem_private_key(path.read_bytes(), None)
    old_certificate = x509.load_pem_x509_certificate(path.read_bytes())
    expires_at = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=days_left)
    builder = x509.CertificateBuilder(
        old_certificate.issuer, old_certificate.subject, key.public_key(), old_certificate.serial_number
    )
    builder = builder.not_valid_before(expires_at - datetime.timedelta(days=3650)).not_valid_after(expires_at)
    for extension in old_certificate.extensions:
        builder = builder.add_extension(extension.value, extension.critical)
    path.write_bytes(encode_key_pem(key) + builder.sign(key, hashes.SHA256()).public_bytes(PEM))


class CompanyCa:
    """A company's own certificate authority."""

    def __init__(self, directory, certificate_and_key=None):
        self.directory = directory
        self.certificate_and_key = certificate_and_key or issue_certificate([], is_ca=True)
        self.file = directory / "company-ca.pem"
        self.file.write_bytes(self.certificate_and_key[0].public_bytes(PEM))

    def create_server_context(self, *hosts):
        certificate, key = issue_certificate(hosts, self.certificate_and_key)
        path = self.directory / f"{certificate.serial_number}.pem"
        path.write_bytes(encode_key_pem(key) + certificate.public_bytes(PEM))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(path)
        return context


def require_client_certificate(company_ca, server_tls):
    """Make `server_tls` require a client certificate. Return the variables of a chain and encrypted key."""
    intermediate = issue_certificate([], company_ca.certificate_and_key, is_ca=True)
    leaf, key = issue_certificate(["me.test"], intermediate)
    chain_path = company_ca.directory / "me.crt"
    chain_path.write_bytes(leaf.public_bytes(PEM) + intermediate[0].public_bytes(PEM))
    key_path = company_ca.directory / "me.key"
    key_path.write_bytes(encode_key_pem(key, b"sesame"))
    server_tls.load_verify_locations(company_ca.file)
    server_tls.verify_mode = ssl.CERT_REQUIRED
    return {
        "CLAUDE_CODE_CLIENT_CERT": str(chain_path),
        "CLAUDE_CODE_CLIENT_KEY": str(key_path),
        "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE": "sesame",
    }


def create_server(respond=None, tls=None, host="127.0.0.1"):
    """Create a server that records its requests. By default it answers each with `SSE_EVENTS`."""
    return MockServer(respond or _stream_events, tls, host, record_requests=True)


def _stream_events(handler):
    handler.start_stream(*SSE_EVENTS, b"")


def create_proxy_responder(target, authorization=None):
    """Return a MockServer responder for a proxy that forwards every host name to `target`."""

    def respond(handler):
        handler.close_connection = True
        if handler.headers.get("proxy-authorization") != authorization:
            handler.send_reply(b"", 407)
            return
        with socket.create_connection(target.server_address) as server:
            if handler.command == "CONNECT":
                handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                del handler.headers["proxy-authorization"]
                lines = [f"{handler.command} /{handler.path.split('/', 3)[3]} HTTP/1.1", "connection: close"]
                lines += [
                    f"{name}: {value}"
                    for name, value in handler.headers.items()
                    if name.lower() != "connection"
                ]
                server.sendall("\r\n".join([*lines, "", ""]).encode() + handler.body)
            opposite_socket = {server: handler.connection, handler.connection: server}
            while True:
                readable, _, _ = select.select(list(opposite_socket), [], [])
                data = readable[0].recv(1 << 20)
                if not data:
                    break
                opposite_socket[readable[0]].sendall(data)

    return respond

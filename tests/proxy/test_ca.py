"""The CA's key, even if stolen, can sign a valid certificate only for the API's host."""

import datetime
import shutil
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from ccproxy.proxy.ca import load_or_create_ca
from ccproxy.proxy.config import build_proxy_config
from ccproxy.proxy.process import ProxyProcess
from tests.proxy import helpers

NODE_SCRIPT = """const [port, servername] = process.argv.slice(1);
require("tls").connect({host: "127.0.0.1", port, servername}, () => process.exit(0))
  .on("error", (error) => { console.log(error.message); process.exit(1) })"""


def load_ca_with_key(data_directory, hosts):
    directory, certificate = load_or_create_ca(data_directory, hosts)
    key = load_pem_private_key((directory / "mitmproxy-ca.pem").read_bytes(), None)
    return helpers.CompanyCa(data_directory, (certificate, key))


@pytest.mark.parametrize(
    ("allowed_host", "other_hosts"),
    [
        ("api.anthropic.com", ["bank.test", "anthropic.com", "x.api.anthropic.com", "127.0.0.1"]),
        ("127.0.0.1", ["bank.test", "127.0.0.2"]),
    ],
)
def test_openssl_refuses_any_other_host(data_directory, start_server, allowed_host, other_hosts):
    ca = load_ca_with_key(data_directory, [allowed_host])
    ssl_context = ssl.create_default_context(cafile=ca.file)

    def perform_handshake(host):
        with socket.create_connection(
            start_server(tls=ca.create_server_context(host)).server_address
        ) as connection:
            ssl_context.wrap_socket(connection, server_hostname=host).close()

    perform_handshake(allowed_host)
    for host in other_hosts:
        with pytest.raises(ssl.SSLCertVerificationError, match="subtree violation"):
            perform_handshake(host)


@pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed")
@pytest.mark.parametrize(("host", "exit_code"), [("api.anthropic.com", 0), ("bank.test", 1)])
def test_node_refuses_any_other_host(data_directory, start_server, host, exit_code):
    ca = load_ca_with_key(data_directory, ["api.anthropic.com"])
    command = ["node", "-e", NODE_SCRIPT, str(start_server(tls=ca.create_server_context(host)).port), host]
    env = helpers.build_environment(NODE_EXTRA_CA_CERTS=str(ca.file))
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=helpers.TIMEOUT_SECONDS)
    assert result.returncode == exit_code
    assert ("subtree violation" in result.stdout) == bool(exit_code)


@pytest.mark.parametrize("days_left", [-1, 30])
def test_ca_is_renewed_during_a_running_session(data_directory, start_server, tmp_path, days_left):
    config = build_proxy_config({}, start_server().url)
    with ProxyProcess(data_directory, config) as running_proxy:
        loaded_ca_path = shutil.copy(running_proxy.variables["NODE_EXTRA_CA_CERTS"], tmp_path / "loaded.pem")
        helpers.set_ca_expiry(data_directory, days_left)
        with ProxyProcess(data_directory, config) as later_proxy:
            assert (
                later_proxy.variables["NODE_EXTRA_CA_CERTS"] == running_proxy.variables["NODE_EXTRA_CA_CERTS"]
            )
            for proxy in (running_proxy, later_proxy):
                assert (
                    helpers.send_call(proxy.variables)[0]
                    == helpers.send_call(proxy.variables, cafile=loaded_ca_path)[0]
                    == 200
                )
    expires_at = load_or_create_ca(data_directory, ["api.anthropic.com"])[1].not_valid_after_utc
    assert expires_at > datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=3600)


def test_concurrent_proxies_share_one_ca(data_directory, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        ((directory, certificate),) = set(
            pool.map(lambda _: load_or_create_ca(data_directory, ["a.test"]), range(8))
        )
    assert list((data_directory / "ca").iterdir()) == [directory]
    assert load_or_create_ca(tmp_path / "another user", ["a.test"])[1] != certificate

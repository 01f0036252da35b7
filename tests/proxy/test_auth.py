"""Only the owner can use the proxy's port, and its password is masked in what is stored."""

import contextlib
import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest

from ccproxy.api import capture
from ccproxy.formats.proxy_password import generate_password
from ccproxy.proxy.config import build_proxy_config, build_proxy_url
from ccproxy.proxy.peer_processes import PeerFinder, get_uptime
from ccproxy.proxy.process import ProxyProcess
from ccproxy.proxy.socket_owner import get_socket_uid
from tests.proxy import helpers
from tests.proxy.helpers import (
    CCPROXY_COMMAND,
    TIMEOUT_SECONDS,
    build_request_body,
    create_proxy_responder,
    read_stored_calls,
    send_call,
)

pytestmark = pytest.mark.slow

NOBODY_UID = 65534
OWNER_UID = 65532
UNRELATED_UID = 65533
requires_setpriv = pytest.mark.skipif(
    not shutil.which("setpriv") or os.geteuid() != 0, reason="needs root and setpriv to change the user"
)


@contextlib.contextmanager
def start_proxy(entry_point, env):
    """Start a proxy through `entry_point`, and yield its variables."""
    if entry_point == "api":
        with capture(env=env, cwd=os.environ["CLAUDE_CONFIG_DIR"]) as proxy:
            yield proxy.env
        return
    print_environment = helpers.build_python_command(
        "print(json.dumps(dict(os.environ)), flush=True); sys.stdin.read()"
    )
    arguments = ["run", "--", *print_environment] if entry_point == "run" else ["serve", "--json"]
    command = [*CCPROXY_COMMAND, *arguments]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=helpers.build_environment(**env), stdin=pipe, stdout=pipe) as process:
        try:
            yield json.loads(process.stdout.readline())
        finally:
            process.terminate()


def run_curl(url, proxy, *options, user=None):
    command = ["curl", "-sk", "-o", os.devnull, "-w", "%{http_connect} %{http_code}", *options, url]
    env = {"PATH": os.environ["PATH"], "https_proxy": proxy, "http_proxy": proxy}
    return subprocess.run(
        command, env=env, user=user, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    ).stdout


@pytest.mark.skipif(os.name != "posix" or os.geteuid(), reason="only root can act as another account")
@pytest.mark.parametrize("entry_point", ["run", "serve", "api"])
def test_another_account_is_refused(data_directory, start_server, company_ca, entry_point):
    server = start_server(tls=company_ca.create_server_context("api.anthropic.com", "other.test"))
    chained_proxy = start_server(create_proxy_responder(server))
    with start_proxy(entry_point, {"https_proxy": chained_proxy.url}) as variables:
        port = urlsplit(variables["https_proxy"]).port
        for proxy in (build_proxy_url(port), build_proxy_url(port, generate_password())):
            for host in ("api.anthropic.com", "other.test"):
                assert (
                    run_curl(f"https://{host}/v1/messages", proxy, "-d", "{}", user=NOBODY_UID) == "407 000"
                )
                assert (
                    run_curl(f"http://{host}:443/v1/messages", proxy, "-d", "{}", user=NOBODY_UID)
                    == "000 407"
                )
        assert not chained_proxy.requests
        # A command under `sudo -E` has the password.
        assert run_curl("https://other.test/", variables["https_proxy"], user=NOBODY_UID) == "200 200"
    assert not read_stored_calls(data_directory)


@pytest.mark.skipif(os.name != "posix" or os.geteuid(), reason="only root can act as another account")
def test_another_account_is_refused_when_no_password_is_given(data_directory, start_server):
    url = start_server().url
    teams_env = {"CLAUDE_CODE_EXPERIMENTAL_AGENT_TEAMS": "1"}
    with start_proxy("run", teams_env) as variables:
        assert "@" not in variables["https_proxy"]
        assert run_curl(url, variables["https_proxy"], user=NOBODY_UID) == "000 407"
    # As apt does, the command starts a helper under another account.
    helper = f"['curl', '-sfx', os.environ['https_proxy'], {url!r}], user={NOBODY_UID}"
    command = helpers.build_python_command(f"import subprocess; subprocess.check_call({helper})")
    assert helpers.run_ccproxy("run", "--", *command, env=teams_env).returncode == 0


def build_unprivileged_run(*command):
    """`ccproxy run` as a user who, like one with sudo, can change user but not see other users' sockets."""
    capabilities = "+setuid,+dac_override"
    setpriv = ["setpriv", f"--reuid={OWNER_UID}", f"--inh-caps={capabilities}"]
    # access(2) would otherwise ignore the capabilities.
    setpriv += [f"--ambient-caps={capabilities}", "--securebits=+no_setuid_fixup"]
    return [*setpriv, *CCPROXY_COMMAND, "run", "--", "setpriv", f"--reuid={NOBODY_UID}", *command]


@requires_setpriv
@pytest.mark.usefixtures("kill_leftover_processes")
def test_teams_admit_only_the_user_that_the_command_switched_to(start_server):
    url = start_server().url
    script = f'curl -s -o /dev/null -w "%{{http_code}} $https_proxy\\n" -x "$https_proxy" {url}; read line'
    command = build_unprivileged_run("sh", "-c", script)
    env = helpers.build_environment(CLAUDE_CODE_EXPERIMENTAL_AGENT_TEAMS="1", PYTHONDONTWRITEBYTECODE="1")
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True) as process:
        status, proxy = process.stdout.readline().split()
        assert status == "200"
        assert "@" not in proxy
        assert run_curl(url, proxy, user=UNRELATED_UID) == "000 407"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/net/tcp")
@pytest.mark.parametrize(
    ("family", "host"), [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::ffff:127.0.0.1")]
)
def test_socket_uid_is_known_only_while_connected(family, host):
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket(family) as client:
        server_address = listener.getsockname()
        client.connect((host, server_address[1]))
        client_port = client.getsockname()[1]
        assert get_socket_uid(("127.0.0.1", client_port), server_address) == os.geteuid()
        assert get_socket_uid(("127.0.0.2", client_port), server_address) is None
        client.close()
        assert get_socket_uid(("127.0.0.1", client_port), server_address) is None


def test_the_owners_program_needs_the_password_or_the_variables(data_directory, start_server):
    server = start_server()
    with ProxyProcess(data_directory, build_proxy_config({"ANTHROPIC_BASE_URL": server.url})) as proxy:
        # As a port forwarder would, this process has neither.
        with pytest.raises(OSError, match="407"):
            send_call(
                proxy.variables | {"https_proxy": build_proxy_url(proxy.port)},
                host="127.0.0.1",
                port=server.port,
            )
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", proxy.port, TIMEOUT_SECONDS)
        ) as connection:
            for path in (f"{server.url}/v1/messages", "/v1/messages"):
                response = helpers.send_post(
                    connection, path=path, headers={"host": f"127.0.0.1:{server.port}"}
                )
                assert response.status == 407
                assert b"password" in response.read()
            # Repeated, because closing the connection races with the upload of the body.
            for _ in range(30):
                with pytest.raises(ConnectionError):
                    helpers.send_post(connection, bytes(2 << 20), f"{server.url}/v1/messages")
                connection.close()
        assert not server.requests
        # An editor that was set up before there was a password.
        assert run_curl(server.url, build_proxy_url(proxy.port)) == "000 200"
    assert not read_stored_calls(data_directory)
    assert "proxy-authorization" not in server.requests[0].headers


def test_socket_is_traced_where_connections_are_listed_only_per_process(monkeypatch):
    def raise_access_denied(_):
        raise psutil.AccessDenied

    monkeypatch.setattr(psutil, "net_connections", raise_access_denied)
    monkeypatch.setattr(psutil, "pids", lambda: [os.getpid()])
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as client_socket,
    ):
        peer_finder = PeerFinder(get_uptime())
        port = client_socket.getsockname()[1]
        assert peer_finder.find(("127.0.0.1", port), listener.getsockname()).pid == os.getpid()
        assert peer_finder.find(("127.0.0.2", port), listener.getsockname()) is None


def test_credentials_for_the_users_own_proxy_are_forwarded(data_directory, start_server, company_ca):
    chained_proxy = start_server(
        create_proxy_responder(
            start_server(tls=company_ca.create_server_context("other.test")), "Bearer fresh"
        )
    )
    with ProxyProcess(data_directory, build_proxy_config({"https_proxy": chained_proxy.url})) as proxy:
        header_options = ("--proxy-header", "Proxy-Authorization: Bearer fresh")
        assert run_curl("https://other.test/", build_proxy_url(proxy.port), *header_options) == "200 200"


@pytest.mark.browser
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
@pytest.mark.usefixtures("kill_leftover_processes")
def test_chromium_is_admitted_without_a_password(start_server, company_ca, tmp_path):
    page_server = start_server(
        lambda handler: handler.send_reply(b"<p>in stock", headers={"content-type": "text/html"}),
        company_ca.create_server_context("a.test"),
    )
    browser = ["chromium", "--headless", "--no-sandbox", "--ignore-certificate-errors", "--dump-dom"]
    env = {"https_proxy": start_server(create_proxy_responder(page_server)).url}
    result = helpers.run_ccproxy(
        "run", "--", *browser, f"--user-data-dir={tmp_path}/b", "https://a.test/", env=env
    )
    assert "in stock" in result.stdout, result.stderr


def test_password_that_a_session_prints_is_masked_in_the_store(data_directory, start_server):
    def echo_in_chunks(handler):
        chunks = [handler.body[offset : offset + 7].decode() for offset in range(0, len(handler.body), 7)]
        events = [
            {"type": "content_block_delta", "delta": {"type": "text_delta", "text": chunk}}
            for chunk in chunks
        ]
        handler.start_stream(*(f"data: {json.dumps(event)}\n\n".encode() for event in events), b"")

    server = start_server(echo_in_chunks)
    with ProxyProcess(data_directory, build_proxy_config({}, server.url)) as proxy:
        url = proxy.variables["https_proxy"]
        header = helpers.build_proxy_auth_headers(proxy.variables)["Proxy-Authorization"]
        request_body = build_request_body(f"{url} {header}")
        send_call(proxy.variables, request_body)
    (record,) = read_stored_calls(data_directory)
    reassembled_text = "".join(
        json.loads(line[6:])["delta"]["text"] for line in record.response.splitlines() if line
    )
    assert server.requests[0].body == request_body
    assert len(reassembled_text) == len(bytes(record.request)) == len(request_body)
    for stored_text in (bytes(record.request).decode(), reassembled_text):
        assert urlsplit(url).password[-20:] not in stored_text
        assert header[-20:] not in stored_text

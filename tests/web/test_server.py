import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from tests.builders import run_cli
from tests.web.running_sessions import start_running_session
from tests.web.servers import start_server


def create_opener():
    return urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())


def test_server_listens_only_on_loopback(server):
    connections = psutil.Process(server.process.pid).net_connections()
    assert {item.laddr.ip for item in connections if item.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_two_servers_share_one_cookie_jar_despite_proxy_variables(server):
    opener = create_opener()
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_proxy:
        proxy_url = f"http://127.0.0.1:{unresponsive_proxy.getsockname()[1]}"
        with start_server(
            env={**os.environ, "http_proxy": proxy_url, "ALL_PROXY": proxy_url}
        ) as second_server:
            opener.open(server.login_url).close()
            opener.open(second_server.login_url).close()
            for origin in (server.origin, second_server.origin):
                with opener.open(origin) as response:
                    assert response.status == 200


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_stops_server_and_workers(signal_number):
    with start_server(stderr=subprocess.PIPE) as server:
        create_opener().open(server.login_url).close()
        server.process.send_signal(signal_number)
        # The workers inherit stderr, so its end shows that they have exited too.
        assert server.process.stderr.read() == ""
        assert server.process.wait() == 0


def test_example_opens_on_history():
    with (
        start_server(global_arguments=["--example"]) as server,
        create_opener().open(server.login_url) as response,
    ):
        assert response.url == f"{server.origin}/history"


def test_port_in_use_is_reported():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        command = [sys.executable, "-m", "ccproxy", "web", "--no-open", "--port", str(port)]
        result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert f"port {port}: it is in use" in result.stderr


def test_port_out_of_range_is_usage_error(capsys):
    with pytest.raises(SystemExit):
        run_cli(capsys, "web", "--port", "65536")
    assert "not 65536" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has socket tables")
def test_connection_that_hides_its_user_is_rejected(server):
    url = urlsplit(server.login_url)
    process = psutil.Process(server.process.pid)
    with socket.create_connection((url.hostname, url.port)) as connection:
        process.suspend()
        connection.sendall(f"GET /?{url.query} HTTP/1.1\r\nHost: {url.netloc}\r\n\r\n".encode())
        connection.shutdown(socket.SHUT_WR)
        process.resume()
        assert b"Set-Cookie" not in connection.recv(10_000)


def test_browser_logs_in_through_private_file(browser, tmp_path):
    pipe_path = tmp_path / "arguments"
    os.mkfifo(pipe_path)
    launcher = tmp_path / "launcher"
    launcher.write_text(f'#!/bin/sh\nset -u\necho "$@" > "{pipe_path}"\n')
    launcher.chmod(0o700)
    with start_server(("--port", "0"), env={**os.environ, "BROWSER": str(launcher)}) as server:
        file_url = pipe_path.read_text().strip()
        path = Path(urlsplit(file_url).path)
        assert server.login_url.partition("token=")[2] not in file_url
        assert path.stat().st_mode & 0o077 == 0
        with browser.new_page() as page:
            page.goto(file_url, wait_until="commit")
            page.wait_for_url(f"{server.origin}/")
            assert page.reload().status == 200
    assert not path.exists()


def test_concurrent_requests_succeed_while_session_grows(server):
    agent = start_running_session("one")
    opener = create_opener()
    opener.open(server.login_url).close()

    def fetch_status(path):
        with opener.open(server.origin + path) as response:
            return response.status

    while fetch_status("/history") != 200:
        time.sleep(0.1)
    paths = ["/", "/history", "/sessions?q=ls", "/session/one", "/session/one/call/1", "/now/quota"] * 4
    with ThreadPoolExecutor(8) as executor:
        futures = [executor.submit(fetch_status, path) for path in paths]
        for future in futures:
            agent.run_command("pwd")
            assert future.result() == 200

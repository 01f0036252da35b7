import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from mitmproxy.test import tflow

from ccproxy.proxy import addon, recorder
from ccproxy.proxy.protocol import CallDropped, CallRecorded, CallStarted
from ccproxy.store.capture_writer import CaptureWriter
from tests.proxy import helpers
from tests.proxy.helpers import SSE_EVENTS, TIMEOUT_SECONDS, build_request_body, read_stored_calls, send_call


def test_addon_captures_inside_mitmdump(data_directory, start_server, company_ca, tmp_path):
    server = start_server(tls=company_ca.create_server_context("127.0.0.1"))
    command = [Path(sys.executable).with_name("mitmdump"), "-s", "addons/capture.py", "-p", "0"]
    command += ["--set", f"confdir={tmp_path}", "--set", f"ssl_verify_upstream_trusted_ca={company_ca.file}"]
    env = helpers.build_environment(PYTHONUNBUFFERED="1")
    with subprocess.Popen(
        command, cwd=helpers.REPOSITORY_ROOT, env=env, stdout=subprocess.PIPE, text=True
    ) as process:
        watchdog = threading.Timer(TIMEOUT_SECONDS, process.terminate)
        watchdog.start()
        try:
            line = next(line for line in process.stdout if "listening at 127" in line)
            port = int(re.search(r"at 127\.0\.0\.1:(\d+)", line)[1])
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.2", port))
            ca_path = tmp_path / "mitmproxy-ca-cert.pem"
            send_call(
                {"https_proxy": f"http://127.0.0.1:{port}"},
                host="127.0.0.1",
                port=server.port,
                cafile=ca_path,
            )
        finally:
            watchdog.cancel()
            process.terminate()
            process.communicate(timeout=TIMEOUT_SECONDS)
    assert [(bytes(record.request), record.response) for record in read_stored_calls(data_directory)] == [
        (build_request_body(), b"".join(SSE_EVENTS))
    ]


def simulate_call(capture, data):
    flow = tflow.tflow(resp=True)
    flow.request.method = "POST"
    flow.request.path = "/v1/messages"
    capture.requestheaders(flow)
    assert not flow.request.stream or flow.request.stream(data) == data
    capture.responseheaders(flow)
    capture.response(flow)


def raise_error_with_secret(*_):
    raise RuntimeError("it quotes a CANARY")


@pytest.mark.parametrize(
    ("owner", "name"),
    [(addon, "parse_endpoint"), (recorder, "build_sanitized_exchange"), (CaptureWriter, "add")],
)
def test_exception_drops_and_reports_one_call(data_directory, monkeypatch, owner, name):
    events = []
    capture = addon.CaptureAddon(data_directory, lambda event: event == CallStarted() or events.append(event))
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, raise_error_with_secret)
        simulate_call(capture, build_request_body("first"))
        helpers.wait_until(lambda: events)
    simulate_call(capture, build_request_body("second"))
    capture.done()
    assert events == [CallDropped("internal error (RuntimeError)"), CallRecorded("s1")]


def test_memory_for_queued_calls_is_bounded(data_directory, monkeypatch):
    events = []
    store_unblocked = threading.Event()
    original_add = CaptureWriter.add
    monkeypatch.setattr(recorder, "_MAX_WAITING_BYTES", 2500)
    monkeypatch.setattr(
        CaptureWriter, "add", lambda *args: store_unblocked.wait(TIMEOUT_SECONDS) and original_add(*args)
    )
    capture = addon.CaptureAddon(data_directory, lambda event: event == CallStarted() or events.append(event))
    for letter in "abcde":
        simulate_call(capture, build_request_body(letter * 1000))
    store_unblocked.set()
    capture.done()
    assert [type(event) for event in events] == [CallDropped] * 2 + [CallRecorded] * 3

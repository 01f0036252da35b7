"""Many proxies and streams at once, and proxies that are killed."""

import contextlib
import http.client
import json
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ccproxy.proxy.protocol import DiagnosticCode
from ccproxy.store import schema
from ccproxy.store.capture_reader import CaptureReader
from tests.proxy.helpers import (
    build_request_body,
    open_tunnel,
    read_stored_calls,
    send_call,
    send_post,
    wait_until,
)

pytestmark = pytest.mark.slow

STREAM_COUNT = 32
CALLS_PER_STREAM = 157


def get_resident_megabytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


@pytest.mark.skipif(sys.platform != "linux", reason="it reads memory from /proc")
def test_four_proxies_a_reader_and_5000_calls(data_directory, start_server, create_proxy):
    server = start_server(lambda handler: handler.start_stream(handler.body[:60], handler.body[60:120], b""))
    server.requests = None
    finished = threading.Event()

    def send_calls(stream, call_numbers):
        with open_tunnel(proxies[stream % 4].variables) as connection:
            for call_number in call_numbers:
                request_body = build_request_body(f"{stream}.{call_number} " + "x" * 30_000, f"s{stream}")
                assert send_post(connection, request_body).read() == request_body[:120]

    def poll_store():
        last_call_id = 0
        with contextlib.closing(CaptureReader(data_directory)) as reader:
            while not finished.wait(0.1):
                last_call_id = max(
                    (call_id for call_id, _ in reader.read_exchanges("s0", after=last_call_id)),
                    default=last_call_id,
                )
        return last_call_id

    def run_phase(call_numbers):
        list(pool.map(lambda stream: send_calls(stream, call_numbers), range(STREAM_COUNT)))
        wait_until(
            lambda: (
                sum(proxy.recorded.total() + proxy.dropped.total() for proxy in proxies)
                == STREAM_COUNT * call_numbers.stop
            )
        )
        return [get_resident_megabytes(proxy.pid) for proxy in proxies]

    with contextlib.ExitStack() as exit_stack:
        pool = exit_stack.enter_context(ThreadPoolExecutor(STREAM_COUNT + 1))
        exit_stack.callback(finished.set)
        proxies = list(pool.map(lambda _: exit_stack.enter_context(create_proxy(server)), range(4)))
        reader = pool.submit(poll_store)
        early_megabytes = run_phase(range(57))
        late_megabytes = run_phase(range(57, CALLS_PER_STREAM))
    assert reader.result()
    assert not any(proxy.dropped or proxy.data_directory_error for proxy in proxies)
    # Retaining the later calls would take 24 MB in every proxy. A proxy that waited for the store's lock
    # keeps the memory of its queue, so the minimum growth is what indicates a leak.
    assert max(late_megabytes) < 150
    assert min(after - before for before, after in zip(early_megabytes, late_megabytes, strict=True)) < 12
    call_names = set()
    for record in read_stored_calls(data_directory):
        assert record.response == bytes(record.request)[:120]
        call_names.add(json.loads(bytes(record.request))["messages"][0]["content"].split()[0])
    assert call_names == {
        f"{stream}.{call_number}" for stream in range(STREAM_COUNT) for call_number in range(CALLS_PER_STREAM)
    }


@pytest.mark.skipif(sys.platform == "win32", reason="there is no SIGKILL")
def test_kill_9_loses_no_call_that_ended_a_second_before(data_directory, start_server, create_proxy):
    end_time_by_body = {}
    kill_times = []
    stop = threading.Event()

    def wait_for_more_calls():
        initial_count = len(end_time_by_body)
        wait_until(lambda: len(end_time_by_body) > initial_count + 2)

    def send_calls_until_stopped():
        while not stop.wait(0.01):
            request_body = build_request_body(os.urandom(2000).hex())
            with contextlib.suppress(OSError, http.client.HTTPException):
                send_call(proxy.variables, request_body)
                end_time_by_body[request_body] = time.monotonic()

    with create_proxy(start_server()) as proxy, ThreadPoolExecutor() as pool:
        caller = pool.submit(send_calls_until_stopped)
        try:
            for delay_ms in random.Random(1).sample(range(1050, 1500), 3):
                wait_for_more_calls()
                time.sleep(delay_ms / 1000)
                os.kill(proxy.pid, signal.SIGKILL)
                kill_times.append(time.monotonic())
            wait_for_more_calls()
        finally:
            stop.set()
        caller.result()
    with contextlib.closing(schema.connect(data_directory)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    expected_bodies = {
        request_body
        for request_body, end_time in end_time_by_body.items()
        if not any(-0.5 < kill_time - end_time < 1 for kill_time in kill_times)
    }
    assert expected_bodies
    assert expected_bodies <= {bytes(record.request) for record in read_stored_calls(data_directory)}
    assert DiagnosticCode.RESTARTED in {diagnostic.code for diagnostic in proxy.diagnostics}

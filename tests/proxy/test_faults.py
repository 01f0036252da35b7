"""The client gets the response that it would get without ccproxy, and the record describes the fault."""

import base64
import gzip
import http.client
import json
import os
import random
import sqlite3
import sys
import threading
from contextlib import closing

import brotli
import pytest

from ccproxy.formats.compression import MAX_BODY_BYTES, zstd
from ccproxy.proxy.config import build_proxy_config
from ccproxy.proxy.process import ProxyProcess
from ccproxy.store import schema
from tests.proxy.helpers import (
    SSE_EVENTS,
    TIMEOUT_SECONDS,
    build_request_body,
    open_tunnel,
    read_stored_calls,
    send_call,
    send_post,
    wait_until,
)

OK_RESPONSE = (200, b"".join(SSE_EVENTS))
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it limits another process with prlimit")


def set_resource_limit(pid, name, size):
    import resource

    resource.prlimit(pid, getattr(resource, name), (size, resource.RLIM_INFINITY))


def test_call_is_recorded_when_the_upstream_is_down(data_directory, closed_port):
    request_body = build_request_body("x" * 300_000)
    with ProxyProcess(data_directory, build_proxy_config({}, f"http://127.0.0.1:{closed_port}")) as proxy:
        for _ in range(2):
            with pytest.raises(OSError):
                send_call(proxy.variables, request_body)
    assert proxy.recorded == {"s1": 2}
    for record in read_stored_calls(data_directory):
        assert bytes(record.request) == request_body
        assert record.envelope.status is None
        assert "connect" in record.envelope.error.lower()


def test_each_retry_is_a_call(data_directory, start_server, create_proxy):
    statuses = [429, 529, 200]
    remaining = iter(statuses)
    server = start_server(lambda handler: handler.send_reply(b"{}", next(remaining), {"retry-after": "7"}))
    with create_proxy(server) as proxy, open_tunnel(proxy.variables) as connection:
        for status in statuses:
            response = send_post(connection)
            assert response.status == status
            assert response.headers["retry-after"] == "7"
            assert response.read() == b"{}"
    assert [record.envelope.status for record in read_stored_calls(data_directory)] == statuses
    assert read_stored_calls(data_directory)[0].envelope.response_headers["retry-after"] == "7"


def test_truncated_stream_is_truncated_for_the_client(data_directory, start_server, create_proxy):
    def truncate_stream(handler):
        handler.start_stream(SSE_EVENTS[0])
        handler.close_connection = True

    with (
        create_proxy(start_server(truncate_stream)) as proxy,
        pytest.raises(http.client.IncompleteRead) as failure,
    ):
        send_call(proxy.variables)
    (record,) = read_stored_calls(data_directory)
    assert failure.value.partial == record.response == SSE_EVENTS[0]
    assert "closed" in record.envelope.error


def test_error_event_is_forwarded_and_stored(data_directory, start_server, create_proxy):
    event = b'event: error\ndata: {"type":"error","error":{"type":"overloaded_error"}}\n\n'
    with create_proxy(start_server(lambda handler: handler.start_stream(SSE_EVENTS[0], event, b""))) as proxy:
        assert send_call(proxy.variables) == (200, SSE_EVENTS[0] + event)
    assert read_stored_calls(data_directory)[0].response == SSE_EVENTS[0] + event


def test_a_client_abort_reaches_the_server(data_directory, start_server, create_proxy):
    disconnected = threading.Event()

    def wait_for_disconnect(handler):
        handler.start_stream(SSE_EVENTS[0])
        handler.rfile.read(1)
        disconnected.set()

    with create_proxy(start_server(wait_for_disconnect)) as proxy:
        with open_tunnel(proxy.variables) as connection, send_post(connection) as response:
            assert response.read1() == SSE_EVENTS[0]
        assert disconnected.wait(TIMEOUT_SECONDS)
    (record,) = read_stored_calls(data_directory)
    assert bytes(record.request) == build_request_body()
    assert record.response == SSE_EVENTS[0]
    assert "disconnected" in record.envelope.error


def test_both_directions_stream_and_survive_a_pause(data_directory, start_server, create_proxy):
    resume = threading.Event()

    def pause_stream(handler):
        handler.start_stream(SSE_EVENTS[0])
        resume.wait(TIMEOUT_SECONDS)
        handler.write_chunks(SSE_EVENTS[1], b"")

    def generate_body_chunks():
        yield build_request_body()[:10]
        assert server.request_started.wait(TIMEOUT_SECONDS)
        yield build_request_body()[10:]

    server = start_server(pause_stream)
    with create_proxy(server) as proxy, open_tunnel(proxy.variables) as connection:
        response = send_post(
            connection, generate_body_chunks(), headers={"content-length": len(build_request_body())}
        )
        assert response.read1() == SSE_EVENTS[0]
        threading.Timer(1.5, resume.set).start()
        assert response.read() == SSE_EVENTS[1]
    assert read_stored_calls(data_directory)[0].envelope.error is None


def test_call_in_flight_at_shutdown_is_stored(data_directory, start_server, create_proxy):
    with create_proxy(start_server(lambda handler: handler.start_stream(SSE_EVENTS[0]))) as proxy:
        connection = open_tunnel(proxy.variables).thing
        send_post(connection).read1()
    connection.close()
    assert read_stored_calls(data_directory)[0].envelope.error == "the proxy stopped during the call"


def test_malformed_bodies_are_forwarded_and_stored(data_directory, start_server, create_proxy):
    bodies = [
        b"",
        b"not json \xff\x00",
        b'{"messages":[{"role":"user","content":[{"type":"hologram"}]}]}',
        b'{"messages":[{"role":"user","content":"\\ud83d"}],"metadata":{"user_id":"\\udc00"}}',
        b'{"messages":[' + b"[" * 200_000 + b"]" * 200_000 + b"]}",
    ]
    with create_proxy(start_server(lambda handler: handler.send_reply(handler.body))) as proxy:
        assert [send_call(proxy.variables, request_body)[1] for request_body in bodies] == bodies
    assert [(bytes(record.request), record.response) for record in read_stored_calls(data_directory)] == [
        (request_body, request_body) for request_body in bodies
    ]


def test_content_encodings_are_forwarded_unchanged(data_directory, start_server, create_proxy):
    compressors = {"gzip": gzip.compress, "br": brotli.compress, "zstd": zstd.compress}
    replies = {encoding: compress(b'{"type":"message"}') for encoding, compress in compressors.items()}

    def send_encoded_reply(handler):
        encoding = handler.headers["accept-encoding"]
        handler.send_reply(replies[encoding], headers={"content-encoding": encoding})

    server = start_server(send_encoded_reply)
    with create_proxy(server) as proxy:
        for encoding, compress in compressors.items():
            request_body = compress(build_request_body())
            headers = {"content-encoding": encoding, "accept-encoding": encoding}
            assert send_call(proxy.variables, request_body, headers=headers) == (200, replies[encoding])
            assert server.requests[-1].body == request_body
            assert server.requests[-1].headers["accept-encoding"] == encoding
    assert [(bytes(record.request), record.response) for record in read_stored_calls(data_directory)] == [
        (build_request_body(), b'{"type":"message"}')
    ] * len(compressors)


@linux_only
@pytest.mark.slow
def test_large_bodies_and_compression_bombs_under_a_memory_limit(data_directory, start_server, create_proxy):
    image = {"type": "image", "source": {"data": base64.b64encode(random.randbytes(3 << 20)).decode()}}
    images = json.dumps({"messages": [{"role": "user", "content": [image] * 8}]}).encode()
    oversized_body = bytes(MAX_BODY_BYTES + (1 << 20))
    compression_bomb = zstd.compress(bytes(1 << 26)) * 64
    server = start_server(lambda handler: handler.send_reply(str(len(handler.body)).encode()))
    server.requests = None
    cases = [(images, {}), (oversized_body, {}), (compression_bomb, {"content-encoding": "zstd"})]
    with create_proxy(server) as proxy:
        set_resource_limit(proxy.pid, "RLIMIT_DATA", 600 << 20)
        for index, (data, headers) in enumerate(cases):
            assert send_call(proxy.variables, data, headers=headers) == (200, str(len(data)).encode())
            wait_until(lambda index=index: proxy.recorded.total() + proxy.dropped.total() > index)
    image_record, *oversized_records = read_stored_calls(data_directory)
    assert len(images) > 32 << 20
    assert bytes(image_record.request) == images
    assert [record.envelope.error for record in oversized_records] == [
        "the request body is over the limit of 64 MiB"
    ] * 2


@linux_only
def test_recording_recovers_after_a_full_disk(data_directory, start_server, create_proxy):
    with create_proxy(start_server()) as proxy:
        send_call(proxy.variables)
        wait_until(lambda: proxy.recorded)
        set_resource_limit(proxy.pid, "RLIMIT_FSIZE", 1)
        assert [send_call(proxy.variables, build_request_body(os.urandom(9000).hex())) for _ in range(3)] == [
            OK_RESPONSE
        ] * 3
        wait_until(lambda: proxy.dropped.total() == 3)
        set_resource_limit(proxy.pid, "RLIMIT_FSIZE", 1 << 40)
        send_call(proxy.variables, build_request_body("after"))
    assert all("free space" in reason for reason in proxy.dropped)
    assert [bytes(record.request) for record in read_stored_calls(data_directory)] == [
        build_request_body(),
        build_request_body("after"),
    ]


@pytest.mark.slow
def test_a_lock_longer_than_the_busy_timeout_loses_nothing(data_directory, start_server, create_proxy):
    with closing(schema.connect(data_directory)) as database, create_proxy(start_server()) as proxy:
        with schema.begin_transaction(database):
            assert [send_call(proxy.variables) for _ in range(3)] == [OK_RESPONSE] * 3
            threading.Event().wait(schema._BUSY_TIMEOUT_SECONDS + 0.5)
        wait_until(lambda: proxy.recorded.total() + proxy.dropped.total() == 3)
    assert len(read_stored_calls(data_directory)) == 3
    assert proxy.dropped == {}


@pytest.mark.slow
def test_a_lock_that_outlasts_the_run_is_reported(data_directory, start_server, create_proxy):
    with (
        closing(schema.connect(data_directory)) as database,
        schema.begin_transaction(database),
        create_proxy(start_server()) as proxy,
    ):
        assert send_call(proxy.variables) == OK_RESPONSE
    ((reason, call_count),) = proxy.dropped.items()
    assert call_count == 1
    assert "locked" in reason


def _write_corrupt_store(path):
    path.write_bytes(b"not a database, " * 100)


def _write_newer_store(path):
    with closing(schema.connect(path.parent)) as database:
        database.execute("PRAGMA user_version = 99")


def _write_foreign_store(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE recipes (name)")


@pytest.mark.parametrize(
    ("write_store", "expected_reason"),
    [
        (_write_corrupt_store, "Move or rename it"),
        (_write_newer_store, "newer ccproxy"),
        (_write_foreign_store, "another program"),
    ],
)
def test_an_unusable_store_is_left_untouched(
    data_directory, start_server, create_proxy, write_store, expected_reason
):
    data_directory.mkdir()
    path = data_directory / schema.FILE_NAME
    write_store(path)
    original_bytes = path.read_bytes()
    with create_proxy(start_server()) as proxy:
        assert [send_call(proxy.variables) for _ in range(2)] == [OK_RESPONSE] * 2
    ((reason, call_count),) = proxy.dropped.items()
    assert call_count == 2
    assert expected_reason in reason
    assert path.read_bytes() == original_bytes
    assert [file.name for file in data_directory.glob("captures*")] == [path.name]


def test_traffic_is_forwarded_with_an_unwritable_data_directory(data_directory, start_server, create_proxy):
    data_directory.write_text("a file, not a folder")
    with create_proxy(start_server()) as proxy:
        assert send_call(proxy.variables) == OK_RESPONSE
    assert proxy.dropped.total() == 1
    assert proxy.data_directory_error


def test_secret_in_any_position_is_not_stored(data_directory, start_server, create_proxy):
    locations = [
        "prefix",
        "query",
        "bare",
        "bearer",
        "key",
        "cookie",
        "custom",
        "amz",
        "basic",
        "set",
        "other",
    ]
    canary = {location: f"CANARY-{location}-0123456789" for location in locations}
    headers = {
        "authorization": f"Bearer {canary['bearer']}",
        "x-api-key": canary["key"],
        "cookie": f"a=b; session={canary['cookie']}",
        "x-gateway": canary["custom"],
        "x-amz-security-token": canary["amz"],
        "proxy-authorization": "Basic " + base64.b64encode(f"me:{canary['basic']}".encode()).decode(),
        "user-agent": f"agent {canary['key']}",
    }
    path = f"/{canary['prefix']}/v1/messages?key={canary['query']}&{canary['bare']}"
    statuses = iter([401, 200])

    def echo_request(handler):
        echo = json.dumps({"error": [handler.path, dict(handler.headers), canary["basic"]]}).encode()
        extra = {"set-cookie": f"id={canary['set']}", "x-trace": canary["other"], "request-id": canary["key"]}
        handler.send_reply(gzip.compress(echo), next(statuses), extra | {"content-encoding": "gzip"})

    events = []
    server = start_server(echo_request)
    with ProxyProcess(data_directory, build_proxy_config({}, server.url), on_event=events.append) as proxy:
        for _ in range(2):
            assert canary["key"].encode() in gzip.decompress(
                send_call(proxy.variables, None, path, headers)[1]
            )
    assert server.requests[0].path == path
    assert headers.items() <= server.requests[0].headers.items()
    records = read_stored_calls(data_directory)
    assert len(records) == 2
    assert b"[removed]" in records[0].response
    on_disk = b"".join(file.read_bytes() for file in data_directory.rglob("*") if file.is_file())
    assert "CANARY" not in repr((records, events, on_disk))
    assert headers["proxy-authorization"][6:] not in repr(records)

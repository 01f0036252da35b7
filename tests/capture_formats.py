"""Write synthetic calls in the capture formats of other tools."""

import gzip
import hashlib
import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

from msgspec import Struct

from ccproxy.harness.messages import encode_sse, generate_stream_events
from ccproxy.paths import get_data_directory
from ccproxy.store.capture_reader import CaptureReader
from tests.builders import (
    MODEL,
    SESSION_ID,
    START_TIME,
    TOOLS,
    make_assistant_turn,
    make_diff_text,
    make_reply,
    make_usage,
    make_user_turn,
    wrap_in_reminder,
)

CANARY = "canary-0123456789abcdef"
URL = f"https://me:{CANARY}@gateway.example/{CANARY}/v1/messages?key={CANARY}"
SECRET_HEADERS = dict.fromkeys(("Authorization", "x-api-key", "Cookie", "x-anything"), f"Bearer {CANARY}")


class SampleCall(Struct):
    started: float
    body: dict
    reply: dict
    status: int = 200

    @property
    def headers(self):
        # Every tool logs the encoding, even if it has decoded the body.
        return {"request-id": f"req_{self.reply['id']}", "Content-Encoding": "gzip", "set-cookie": CANARY}

    @property
    def response_json(self):
        return self.reply if self.status == 200 else {"error": {"message": f"{CANARY} is no key"}}

    @property
    def response_bytes(self):
        if self.status != 200:
            return json.dumps(self.response_json).encode()
        return b"".join(map(encode_sse, generate_stream_events(self.reply)))


def make_sample_calls(session_id=SESSION_ID):
    """Return the calls of two messages. The second has a file diff, and its first call fails with 401."""
    first_messages = [make_user_turn("修好 the totals")]
    second_messages = [
        *first_messages,
        make_assistant_turn(),
        make_user_turn(wrap_in_reminder(make_diff_text()), "thanks"),
    ]
    request = {
        "model": MODEL,
        "tools": TOOLS,
        "metadata": {"user_id": f"user_1_account__session_{session_id}"},
    }
    return [
        SampleCall(START_TIME, request | {"messages": first_messages}, make_reply(tokens=make_usage(100))),
        SampleCall(START_TIME + 10, request | {"messages": second_messages}, make_reply(), 401),
        SampleCall(
            START_TIME + 20,
            request | {"messages": second_messages},
            make_reply(tokens=make_usage(50, read=100)),
        ),
    ]


def _format_timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def _encode_jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def make_trace_record(call, url=URL):
    request = {
        "timestamp": call.started,
        "method": "POST",
        "url": url,
        "headers": SECRET_HEADERS,
        "body": call.body,
    }
    response = {"timestamp": call.started + 1, "status_code": call.status, "headers": call.headers}
    response |= {"body_raw": call.response_bytes.decode()}
    return {"request": request, "response": response, "logged_at": _format_timestamp(call.started + 2)}


def write_trace_log(path, calls):
    path.write_bytes(_encode_jsonl(map(make_trace_record, calls)))


def make_tap_record(call):
    request = {
        "method": "POST",
        "path": f"/v1/messages?key={CANARY}",
        "headers": SECRET_HEADERS,
        "body": call.body,
    }
    response = {"status": call.status, "headers": call.headers, "body": call.response_json}
    tap_fields = {
        "timestamp": _format_timestamp(call.started + 2),
        "request_id": "req_its_own",
        "duration_ms": 2000,
    }
    return tap_fields | {"request": request, "response": response}


def write_tap_log(path, calls):
    path.write_bytes(_encode_jsonl(map(make_tap_record, calls)))


def _compact_records(calls):
    blobs = {}

    def store_blob(value):
        key = "sha256:" + hashlib.sha256(json.dumps(value).encode()).hexdigest()
        blobs[key] = value
        return {"__claude_tap_blob_ref__": {"version": 1, "kind": "json", "hash": key}}

    records = [make_tap_record(call) for call in calls]
    for record in records[1:]:
        body = record["request"]["body"]
        messages = [*map(store_blob, body["messages"][:-1]), body["messages"][-1]]
        record["request"]["body"] = body | {"tools": store_blob(body["tools"]), "messages": messages}
    marker = {"__claude_tap_compact_record__": {"version": 1}}
    return records[:1] + [marker | {"record": record} for record in records[1:]], blobs


def write_tap_export(path, calls):
    records, blobs = _compact_records(calls)
    export = {"__claude_tap_compact_trace__": {"version": 1}, "records": records}
    path.write_text(json.dumps(export | {"blobs": {key: {"payload": blob} for key, blob in blobs.items()}}))


def write_tap_database(path, calls):
    records, blobs = _compact_records(calls)
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("CREATE TABLE records (session_id, payload_json)")
        db.execute("CREATE TABLE record_blobs (session_id, hash, payload_json)")
        db.executemany("INSERT INTO records VALUES ('own', ?)", [(json.dumps(record),) for record in records])
        rows = [(key, json.dumps(blob)) for key, blob in blobs.items()]
        db.executemany("INSERT INTO record_blobs VALUES ('own', ?, ?)", rows)


def write_flow_file(path, calls):
    from mitmproxy import http, io
    from mitmproxy.test import tflow

    with path.open("wb") as file:
        writer = io.FlowWriter(file)
        writer.add(tflow.ttcpflow())
        for call in calls:
            url = URL.replace(f"me:{CANARY}@", "")
            request = http.Request.make("POST", url, json.dumps(call.body), SECRET_HEADERS)
            request.timestamp_start = call.started
            response = http.Response.make(call.status, b"", call.headers)
            response.raw_content = gzip.compress(call.response_bytes)
            response.timestamp_start = response.timestamp_end = call.started + 1
            writer.add(tflow.tflow(req=request, resp=response))


WRITERS = (write_trace_log, write_tap_log, write_tap_export, write_tap_database, write_flow_file)


def read_data_directory_bytes():
    """Return the bytes of every file in the data directory, and of every decompressed exchange."""
    contents = [path.read_bytes() for path in get_data_directory().rglob("*") if path.is_file()]
    with closing(CaptureReader(get_data_directory())) as reader:
        for session in reader.list_sessions():
            for _, exchange in reader.read_exchanges(session.session_id):
                contents += [repr(exchange.envelope).encode(), bytes(exchange.request), exchange.response]
    return b"\n".join(contents)

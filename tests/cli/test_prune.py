import http.client
import json
import os
import sqlite3
import threading
import time
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ccproxy.harness.mock_api import MockApi
from ccproxy.models import Envelope, Exchange, RequestBody
from ccproxy.paths import get_data_directory
from ccproxy.proxy.config import build_proxy_config
from ccproxy.proxy.process import ProxyProcess
from ccproxy.sessions import pruning
from ccproxy.sessions.catalog import SessionCatalog
from ccproxy.store import schema
from ccproxy.store.capture_reader import CaptureReader
from ccproxy.store.capture_writer import CaptureWriter
from tests.builders import MODEL, SESSION_ID, SessionBuilder, make_user_turn, run_cli, run_cli_json
from tests.capture_formats import read_data_directory_bytes
from tests.make_example import EXAMPLE_PATH
from tests.proxy.helpers import build_proxy_auth_headers

SECONDS_PER_DAY = 86400


def make_exchange(session_id, *messages, tools=b"", age=0):
    envelope = Envelope(started=time.time() - age, request_headers={"x-claude-code-session-id": session_id})
    return Exchange(envelope, RequestBody((tools,), messages), b"")


def store_exchanges(*exchanges, data_directory=None):
    with closing(CaptureWriter(data_directory or get_data_directory())) as writer:
        writer.add(exchanges)


def read_stored_exchanges(data_directory=None):
    with closing(CaptureReader(data_directory or get_data_directory())) as reader:
        session_ids = [session.session_id for session in reader.list_sessions()]
        return {
            session_id: [call for _, call in reader.read_exchanges(session_id)] for session_id in session_ids
        }


def test_prune_frees_space_and_text_but_keeps_shared_chunks(capsys):
    # Random bytes do not compress, so the test can search the file for them.
    tools, shared_prefix, secret, bulk = (os.urandom(size) for size in (5000, 5000, 500, 2_000_000))
    retained_exchange = make_exchange("kept", shared_prefix, secret[:100] + b"new", tools=tools)
    with closing(CaptureWriter(get_data_directory())) as writer:
        writer.add([make_exchange("gone", shared_prefix, secret, bulk, tools=tools), retained_exchange])
        assert secret[200:300] in read_data_directory_bytes()
        assert run_cli_json(capsys, "prune", "gone")["freed_bytes"] > 2_000_000
        assert pruning.measure_disk_usage(get_data_directory()) < 100_000
        assert secret[200:300] not in read_data_directory_bytes()
        later_exchange = make_exchange("kept", shared_prefix, secret, tools=tools)
        writer.add([later_exchange])
    assert read_stored_exchanges() == {"kept": [retained_exchange, later_exchange]}


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(st.lists(st.tuples(st.sampled_from("ab"), st.lists(st.sampled_from("xyz"), max_size=4)), max_size=8))
def test_pruned_store_equals_store_without_the_session(tmp_path_factory, call_specs):
    pruned_directory = tmp_path_factory.mktemp("pruned")
    reference_directory = tmp_path_factory.mktemp("clean")
    calls = [
        (session_id, make_exchange(session_id, *(word.encode() * 300 for word in words)))
        for session_id, words in call_specs
    ]
    store_exchanges(make_exchange("a"), *(call for _, call in calls), data_directory=pruned_directory)
    store_exchanges(
        *(call for session_id, call in calls if session_id == "b"), data_directory=reference_directory
    )
    catalog = SessionCatalog(pruned_directory, [])
    pruning.prune_text(catalog, pruning.find_sessions_by_id(catalog, ["a"], deletes_metrics=False))
    assert read_stored_exchanges(pruned_directory) == read_stored_exchanges(reference_directory)

    def read_chunk_digests(data_directory):
        with closing(schema.connect(data_directory)) as db:
            return set(db.execute("SELECT digest FROM pieces"))

    assert read_chunk_digests(pruned_directory) == read_chunk_digests(reference_directory)


def test_older_than_selects_idle_sessions_and_lab_runs(capsys):
    store_exchanges(
        *(
            make_exchange(name, age=days * SECONDS_PER_DAY)
            for name, days in (("old", 40), ("long", 40), ("long", 1))
        )
    )
    old_run = "20260101-090000-old"
    new_run = "20260101-090000-new"
    for name, days in ((old_run, 40), (new_run, 1), ("not-ours", 40)):
        run_directory = get_data_directory() / "lab" / name
        run_directory.mkdir(parents=True)
        (run_directory / "capture").touch()
        for path, age in ((run_directory / "capture", days), (run_directory, 40)):
            os.utime(path, (time.time() - age * SECONDS_PER_DAY,) * 2)
    before = read_data_directory_bytes()
    plan = run_cli_json(capsys, "prune", "--older-than", "30d", "--dry-run")
    assert [(row["session_id"], row["calls"]) for row in plan["sessions"]] == [("old", 1)]
    assert plan["lab_runs"] == [old_run]
    assert read_data_directory_bytes() == before
    assert (
        "Removed the text of 1 session, and 1 lab run" in run_cli(capsys, "prune", "--older-than", "30d")[1]
    )
    assert {name: len(calls) for name, calls in read_stored_exchanges().items()} == {"long": 2}
    assert {run_directory.name for run_directory in (get_data_directory() / "lab").iterdir()} == {
        new_run,
        "not-ours",
    }


def test_imports_and_cached_prompts_are_removed(tmp_path, capsys):
    run_cli(capsys, "export", EXAMPLE_PATH, "-o", tmp_path / "redacted")
    run_cli(capsys, "import", EXAMPLE_PATH, tmp_path / "redacted")
    run_cli(capsys, "sessions")
    assert b"fix the totals" in b"".join(
        path.read_bytes() for path in (get_data_directory() / "cache").iterdir()
    )
    assert run_cli(capsys, "prune", "5ca1", "--delete-metrics")[0] == 0
    assert b"totals" not in read_data_directory_bytes()
    assert run_cli_json(capsys, "sessions")["sessions"] == []


def test_client_transcript_is_never_modified(capsys):
    session = SessionBuilder()
    session.log_user("hi")
    session.log_reply(session.call([make_user_turn("hi")]))
    before = session.path.read_bytes()
    assert run_cli(capsys, "prune", SESSION_ID[:8])[0] == 0
    exit_code, _, stderr = run_cli(capsys, "prune", SESSION_ID)
    assert exit_code == 1
    assert "does not change" in stderr
    assert run_cli(capsys, "prune", "--older-than", "0d")[0] == 0
    assert session.path.read_bytes() == before
    assert session.report().source == "transcript"


@pytest.mark.parametrize("arguments", [(), ("",), ("a",), ("a1", "nope"), ("a1", "--older-than", "1d")])
def test_invalid_selection_removes_nothing(arguments, capsys):
    store_exchanges(make_exchange("a1"), make_exchange("a2"))
    assert run_cli(capsys, "prune", *arguments)[0] == 1
    assert len(read_stored_exchanges()) == 2


def test_corrupt_session_can_be_removed(capsys):
    valid_exchange = make_exchange("good", b"x")
    store_exchanges(make_exchange("bad", b"x"), valid_exchange)
    with closing(sqlite3.connect(get_data_directory() / schema.FILE_NAME)) as db, db:
        db.execute("UPDATE calls SET frame = x'00' WHERE session_id = 'bad'")
    exit_code, _, stderr = run_cli(capsys, "prune", "bad")
    assert exit_code == 1
    assert "Session bad was not pruned" in stderr
    assert run_cli(capsys, "prune", "bad", "--delete-metrics")[0] == 0
    assert read_stored_exchanges() == {"good": [valid_exchange]}


def test_open_reader_that_blocks_text_removal_is_reported(capsys, monkeypatch):
    monkeypatch.setattr(schema, "_BUSY_TIMEOUT_SECONDS", 0.05)
    secret = os.urandom(300)
    store_exchanges(make_exchange("gone", secret))
    with (
        closing(CaptureReader(get_data_directory())) as reader,
        closing(reader.read_exchanges("gone")) as exchanges,
    ):
        next(exchanges)
        exit_code, _, stderr = run_cli(capsys, "prune", "gone")
    assert exit_code == 1
    assert "keeps their text" in stderr
    assert run_cli(capsys, "prune", "--older-than", "99w")[0] == 0
    assert secret[:99] not in read_data_directory_bytes()


@pytest.mark.slow
def test_running_proxy_loses_no_calls(capsys):
    sent_bodies = []
    stop_event = threading.Event()

    def send_requests(url, port, auth_headers):
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            while not stop_event.is_set() or len(sent_bodies) < 10:
                messages = [
                    make_user_turn(f"shared {number} " * 40) for number in range(len(sent_bodies) % 7 + 1)
                ]
                sent_bodies.append(json.dumps({"model": MODEL, "messages": messages}).encode())
                headers = {"x-claude-code-session-id": "live", "host": urlsplit(url).netloc} | auth_headers
                connection.request("POST", f"{url}/v1/messages", sent_bodies[-1], headers)
                connection.getresponse().read()

    with (
        MockApi() as api,
        ProxyProcess(get_data_directory(), build_proxy_config({"ANTHROPIC_BASE_URL": api.url})) as proxy,
    ):
        sender = threading.Thread(
            target=send_requests, args=(api.url, proxy.port, build_proxy_auth_headers(proxy.variables))
        )
        sender.start()
        try:
            for _ in range(15):
                store_exchanges(
                    make_exchange(
                        "gone", json.dumps(make_user_turn("shared 0 " * 40)).encode(), os.urandom(50_000)
                    )
                )
                assert run_cli(capsys, "prune", "gone")[0] == 0
        finally:
            stop_event.set()
            sender.join()
    assert not proxy.dropped
    assert {
        name: [bytes(call.request) for call in calls] for name, calls in read_stored_exchanges().items()
    } == {"live": sent_bodies}

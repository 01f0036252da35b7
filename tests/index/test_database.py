"""No state of the index's file changes a result, and the file retains no text of a deleted session."""

import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from ccproxy import api
from ccproxy.index import database
from ccproxy.index.database import STATE_BYTES, IndexDatabase, find_corrupt_indexes
from ccproxy.paths import get_data_directory
from ccproxy.sessions import analysis_cache, indexer, session_reader
from ccproxy.store import disk_cache
from ccproxy.store.transcript_archive import TranscriptArchive
from tests.history_builder import build_work_session

KEY = b"k" * STATE_BYTES


@pytest.fixture
def sessions():
    return [
        build_work_session(1, messages=3, pause=400),
        build_work_session(2, day=1, model="claude-haiku-4-5"),
    ]


def run_queries():
    since = "2026-12-01T09:05"
    return [
        api.stats(by="version", since=since, timezone="UTC"),
        api.profile(by="model"),
        api.profile(since=since, timezone="UTC"),
        api.advise(),
    ]


def get_index_path():
    (path,) = get_data_directory().glob("cache/index-*.db")
    return path


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE {rollups} SET model = 'other'",
        "UPDATE {rollups} SET first_time = first_time + 86400",
        "UPDATE {rollups} SET version = CAST(x'ff' AS TEXT)",
        "UPDATE {rollups} SET slots = NULL",
        "UPDATE {rollups} SET records = (SELECT max(records) FROM {rollups})",
        "DELETE FROM {rollups} WHERE rowid = 1",
        "DROP TABLE {rollups}; CREATE TABLE {rollups} (other)",
        "UPDATE sessions SET summary = 7",
        "UPDATE analyses SET analysis = 'x'",
        "UPDATE advice SET value = x'00'",
        "UPDATE states SET state = random()",
        "UPDATE results SET result = x'00'",
    ],
)
def test_changed_rows_are_rebuilt(sessions, statement):
    expected = run_queries()
    with closing(sqlite3.connect(get_index_path())) as connection:
        if "results" not in statement:
            # With a stored result, a query reads no other row.
            connection.executescript("DELETE FROM results")
        for table in ("calls", "cost_records"):
            connection.executescript(statement.format(rollups=table))
    assert run_queries() == expected
    assert run_queries() == expected
    assert find_corrupt_indexes(get_data_directory()) == []


def test_flipped_bits_change_no_result(sessions):
    expected = run_queries()
    path = get_index_path()
    intact = path.read_bytes()
    used_offsets = [offset for offset, value in enumerate(intact) if value]
    generator = random.Random(1)
    for _ in range(25):
        corrupt = bytearray(intact)
        for offset in generator.sample(used_offsets, 3):
            corrupt[offset] ^= 1 << generator.randrange(8)
        path.write_bytes(corrupt)
        assert run_queries() == expected


@pytest.mark.parametrize("lock", ["IMMEDIATE", "EXCLUSIVE"])
def test_a_locked_index_changes_no_result(sessions, monkeypatch, lock):
    monkeypatch.setattr(disk_cache, "_BUSY_TIMEOUT_SECONDS", 0)
    api.stats()
    with closing(sqlite3.connect(get_index_path())) as connection:
        connection.execute(f"BEGIN {lock}")
        while_locked = run_queries()
    assert get_index_path().exists()
    assert while_locked == run_queries()


def test_a_scan_returns_only_requested_and_intact_rows(tmp_path):
    index = IndexDatabase(tmp_path)
    expected_rows = {b"%016d" % number: [(number,), (b"second",)] for number in range(700)}
    for key, rows in expected_rows.items():
        index.write("sessions", key, rows)
    index.close()
    unrequested_key, corrupt_key, replaced_key, *_ = expected_rows
    expected_rows[replaced_key] = [(b"new",)]
    index.write("sessions", replaced_key, expected_rows[replaced_key])
    index.close()
    with closing(sqlite3.connect(next(tmp_path.glob("cache/index-*.db")))) as connection, connection:
        connection.execute("UPDATE sessions SET summary = 7 WHERE key = ? AND position = 1", [corrupt_key])
    del expected_rows[unrequested_key]
    keys = [KEY, *expected_rows]
    del expected_rows[corrupt_key]
    assert index.read("sessions", keys) == expected_rows


def test_rows_stay_in_memory_if_the_cache_directory_cannot_be_created(tmp_path):
    (tmp_path / "cache").write_text("a file")
    index = IndexDatabase(tmp_path)
    index.write("advice", KEY, [(b"value",)])
    index.close()
    assert index.read("advice", [KEY]) == {KEY: [(b"value",)]}


def test_a_full_disk_keeps_stored_rows_readable(tmp_path, monkeypatch):
    index = IndexDatabase(tmp_path)
    index.write("advice", KEY, [(b"stored",)])
    index.close()

    def connect_without_space(path, schema):
        connection = disk_cache.connect_cache(path, schema)
        connection.execute("PRAGMA max_page_count = 1")
        return connection

    monkeypatch.setattr(database, "connect_cache", connect_without_space)
    large_key = b"l" * STATE_BYTES
    rows = [(bytes(100_000),)]
    index.write("advice", large_key, rows)
    assert index.read("advice", [KEY, large_key]) == {KEY: [(b"stored",)], large_key: rows}
    assert IndexDatabase(tmp_path).list_keys("advice") == {KEY}


def test_concurrent_processes_agree(sessions):
    script = "from ccproxy import api; print(api.profile(by='hour'))"
    command = [sys.executable, "-c", script]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    outputs = {process.communicate()[0] for process in processes}
    assert outputs == {f"{api.profile(by='hour')}\n"}


def test_text_of_a_deleted_transcript_leaves_the_file():
    session = build_work_session(1, path="/shop/marzipan.py")
    run_queries()
    assert b"marzipan" in get_index_path().read_bytes()
    session.path.unlink()
    api.stats()
    content = get_index_path().read_bytes()
    assert b"marzipan" not in content
    assert b"fix the totals" not in content


def assert_profile_survives_deletion(sessions):
    expected = {node.name: node.cost_usd for node in api.profile().tree}
    for session in sessions:
        session.path.unlink()
    assert {node.name: node.cost_usd for node in api.profile().tree} == pytest.approx(expected)


def test_profiles_are_archived_after_an_interrupted_run(sessions, monkeypatch):
    def interrupt_after_first_job(work, jobs, *_):
        yield work(jobs[0][0])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(database, "_MAX_PENDING_BYTES", 0)
        patch.setattr(analysis_cache, "map_jobs", interrupt_after_first_job)
        with pytest.raises(KeyboardInterrupt):
            api.profile()
    assert_profile_survives_deletion(sessions)


@pytest.mark.parametrize("max_pending_archive_bytes", [0, 1 << 20])
def test_calls_are_archived_after_an_interrupted_run(sessions, monkeypatch, max_pending_archive_bytes):
    def interrupt_after_first_job(work, jobs, *_):
        yield work(jobs[0][0])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(database, "_MAX_PENDING_BYTES", 0)
        patch.setattr(indexer, "_MAX_PENDING_ARCHIVE_BYTES", max_pending_archive_bytes)
        patch.setattr(indexer, "map_jobs", interrupt_after_first_job)
        with pytest.raises(KeyboardInterrupt):
            api.stats()
    expected_totals = api.stats().totals
    for session in sessions:
        session.path.unlink()
    totals = api.stats().totals
    assert totals.calls == expected_totals.calls
    assert totals.cost_usd == pytest.approx(expected_totals.cost_usd)


def test_profiles_are_archived_after_a_failed_write(sessions, monkeypatch):
    def fail_write(*_):
        raise api.CcproxyError("history.db is locked.")

    with monkeypatch.context() as patch:
        patch.setattr(TranscriptArchive, "save_profiles", fail_write)
        assert api.profile().total_cost_usd == pytest.approx(api.stats().totals.cost_usd)
    assert_profile_survives_deletion(sessions)


def test_no_filter_group_or_time_zone_reads_a_session_again(sessions, monkeypatch):
    api.profile()
    monkeypatch.setattr(session_reader, "read_session", pytest.fail)
    monkeypatch.setattr(analysis_cache, "get_repository", None)
    for group_by in ("session", "version", "hour", "week"):
        options = {"by": group_by, "since": "2026-12-01T14:50", "timezone": "Asia/Kathmandu"}
        total = api.stats(injections=True, **options).totals.cost_usd
        assert api.profile(**options).total_cost_usd == pytest.approx(total)
    assert api.advise(timezone="Asia/Tokyo").sessions == 2


def test_stats_counts_no_tokens(sessions, monkeypatch):
    monkeypatch.setattr("ccproxy.tokens.counting._load_ctok", None)
    assert api.stats().totals.calls == 10


def test_a_profile_writes_the_token_counts_of_every_session(sessions):
    # A text that an earlier session has is counted from memory, and adds nothing to a row.
    for session in sessions:
        session.log_user(f"Only session {session.id} has this prompt.")
        session.log_reply()
    api.profile()
    token_cache = disk_cache.DiskCache(get_data_directory(), "tokens-ctok-1", library="ctok")
    rows = [token_cache.get(f"short {session.id}".encode()) for session in sessions]
    token_cache.save()
    assert None not in rows


def test_token_counts_are_discarded_with_the_tokenizer_version(tmp_path, monkeypatch):
    (tmp_path / "counter").mkdir()
    (tmp_path / "counter" / "__init__.py").touch()
    (tmp_path / "counter-1.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    counts = disk_cache.DiskCache(get_data_directory(), "tokens-counter", library="counter")
    counts.put(b"text", b"1")
    counts.save()
    assert (
        disk_cache.DiskCache(get_data_directory(), "tokens-counter", library="counter").get(b"text") == b"1"
    )
    (tmp_path / "counter-1.0.dist-info").rename(tmp_path / "counter-2.0.dist-info")
    disk_cache._get_library_fingerprint.cache_clear()
    assert (
        disk_cache.DiskCache(get_data_directory(), "tokens-counter", library="counter").get(b"text") is None
    )
    assert len(list(get_data_directory().glob("cache/tokens-counter-*.memo"))) == 1


def test_token_counts_survive_an_upgrade(sessions, monkeypatch):
    expected = api.profile()
    old_index = get_index_path()
    for module in (disk_cache, database):
        monkeypatch.setattr(module, "get_build_fingerprint", lambda: "upgraded")
    monkeypatch.setattr("ccproxy.tokens.counting._load_ctok", None)
    analysis_cache.get_repository.cache_clear()
    assert api.profile() == expected
    assert not old_index.exists()

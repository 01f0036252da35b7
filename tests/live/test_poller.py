import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from ccproxy.errors import CcproxyError
from ccproxy.live.alerts import find_alerts, get_cache_expiry
from ccproxy.live.poller import create_poller
from ccproxy.paths import get_data_directory
from ccproxy.sessions.catalog import SessionCatalog
from ccproxy.store.schema import FILE_NAME
from tests.builders import make_user_turn
from tests.views.sample_sessions import (
    backdate_transcript,
    build_numbered_session,
    build_repeated_diff_session,
    build_transcript_session,
    set_status,
)


@pytest.fixture
def poller():
    return create_poller(None, get_data_directory())


def poll_twice(poller, offset_seconds=0):
    """Poll twice, because one poll may defer other sessions to the next."""
    poller.poll(time.time() + offset_seconds)
    return poller.poll(time.time() + offset_seconds)


def poll_shown_id(poller, offset_seconds=0):
    return poll_twice(poller, offset_seconds).report.session_id


def poll_alerts(poller, *kinds):
    return [
        (alert.kind, alert.session_id)
        for alert in find_alerts(poll_twice(poller), time.time())
        if alert.kind in kinds
    ]


def test_poller_starts_empty_and_follows_each_new_session(poller):
    assert poll_twice(poller).report is None
    assert not get_data_directory().exists()
    assert build_transcript_session(1).id == poll_shown_id(poller)
    assert build_transcript_session(2, slug="-elsewhere").id == poll_shown_id(poller)
    captured = build_numbered_session(3)
    captured.time = time.time()
    captured.call([make_user_turn("hello")])
    assert poll_shown_id(poller) == captured.id


def test_a_session_with_only_metadata_is_followed_once_it_has_a_prompt(poller):
    first = build_transcript_session(1)
    second = build_numbered_session(2)
    poll_twice(poller)
    second.path.write_text('{"type":"queue-operation"}\n')
    assert poll_shown_id(poller) == first.id
    second.log_user("hello")
    assert poll_shown_id(poller) == second.id


def test_a_pinned_session_is_shown_until_unpinned(poller):
    first = build_transcript_session(1)
    backdate_transcript(first, 5)
    poller.pin_session(first.id)
    second = build_transcript_session(2)
    assert poll_shown_id(poller) == first.id
    poller.pin_session(None)
    assert poll_shown_id(poller) == second.id


def test_poller_switches_sessions_only_when_the_shown_one_is_idle(poller):
    other = build_transcript_session(1)
    busy = build_transcript_session(2)
    backdate_transcript(other, 5)
    set_status(busy, "busy")
    assert poll_shown_id(poller) == busy.id
    other.log_user("more")
    assert poll_shown_id(poller, 60) == busy.id
    set_status(busy, "idle")
    poll_twice(poller)
    backdate_transcript(other, -1)
    assert poll_shown_id(poller, 60) == other.id


def test_an_unknown_session_is_an_error():
    build_transcript_session()
    with pytest.raises(CcproxyError, match="No session or file matches nope"):
        create_poller("nope", get_data_directory())


def test_unchanged_sessions_are_not_listed_again_and_an_old_session_resume_is_detected(poller, monkeypatch):
    build_repeated_diff_session()
    sessions = [build_transcript_session(number) for number in range(2, 62)]
    for session in sessions:
        backdate_transcript(session, 86400)
    backdate_transcript(sessions[0], 2 * 86400)
    before = poll_twice(poller)
    with monkeypatch.context() as patch:
        patch.setattr(SessionCatalog, "list_sessions", None)
        assert poll_twice(poller).report is before.report
    sessions[0].log_user("back again")
    assert poll_twice(poller).report.messages[-1].prompt == "back again"


def test_a_new_subagent_is_detected(poller):
    session = build_transcript_session()
    poll_twice(poller)
    subagent_fields = {"path": session.get_agent_path("a1"), "isSidechain": True, "agentId": "a1"}
    session.log_user("look", **subagent_fields)
    session.log_reply(**subagent_fields)
    assert [agent.agent_id for agent in poll_twice(poller).report.agents] == ["a1"]


def test_another_session_still_alerts_after_its_transcript_moves():
    pinned = build_transcript_session(1)
    other = build_transcript_session(2)
    poller = create_poller(pinned.id, get_data_directory())
    assert poll_alerts(poller, "dead") == []
    worktree_directory = other.path.parent.with_name("-shop-worktree")
    worktree_directory.mkdir()
    other.path = other.path.rename(worktree_directory / other.path.name)
    other.log_error()
    assert poll_alerts(poller, "dead") == [("dead", other.id)]


def test_other_sessions_alert_only_while_dead_or_waiting():
    pinned = build_transcript_session(1)
    other = build_transcript_session(2)
    poller = create_poller(pinned.id[:8], get_data_directory())
    assert poll_alerts(poller, "dead", "waiting") == []
    other.log_error()
    assert poll_alerts(poller, "dead", "waiting") == [("dead", other.id)]
    other.log_reply()
    set_status(other, "waiting", waitingFor="permission prompt")
    assert poll_alerts(poller, "dead", "waiting") == [("waiting", other.id)]
    set_status(other, "idle")
    assert poll_alerts(poller, "dead", "waiting") == []


def test_repeated_diff_and_cache_expiry_raise_alerts(poller):
    build_repeated_diff_session()
    snapshot = poll_twice(poller)
    expiry = get_cache_expiry(snapshot.report)
    assert expiry == snapshot.report.get_latest_main_call().started + 300
    kinds = [[alert.kind for alert in find_alerts(snapshot, expiry + offset)] for offset in (-61, -59, 0)]
    assert kinds == [["repeat"], ["repeat", "expiring"], ["repeat", "cold"]]


@pytest.mark.parametrize("by_id", [False, True])
def test_a_corrupt_store_falls_back_to_transcripts_until_repaired(by_id):
    session = build_transcript_session()
    get_data_directory().mkdir()
    (get_data_directory() / FILE_NAME).write_bytes(b"not a database" * 100)
    poller = create_poller(session.id if by_id else None, get_data_directory())
    snapshot = poll_twice(poller)
    assert snapshot.report.session_id == session.id
    assert "Move or rename it" in snapshot.problem
    assert poll_twice(poller, 20).problem
    (get_data_directory() / FILE_NAME).unlink()
    assert poll_twice(poller, 60).problem is None


def test_a_locked_store_is_retried(poller, monkeypatch):
    monkeypatch.setattr("ccproxy.store.schema._BUSY_TIMEOUT_SECONDS", 0.01)
    session = build_repeated_diff_session()
    with closing(sqlite3.connect(get_data_directory() / FILE_NAME)) as other:
        other.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE;")
        assert "Close the program that has locked it" in poll_twice(poller).problem
    assert poll_shown_id(poller, 60) == session.id


def test_polling_continues_after_a_session_is_deleted(poller):
    first = build_transcript_session(1)
    poll_twice(poller)
    shutil.rmtree(first.path.parent)
    assert poll_twice(poller).report.totals.calls == 1
    assert build_transcript_session(2).id == poll_shown_id(poller)


def test_a_transcript_given_by_path_is_polled(tmp_path):
    session = build_numbered_session(1)
    session.path = tmp_path / "copy.jsonl"
    session.log_user("first")
    poller = create_poller(str(session.path), get_data_directory())
    session.log_error()
    assert poll_twice(poller).state.name == "dead"
    session.path.unlink()
    assert "copy.jsonl" in poll_twice(poller).problem


@pytest.mark.parametrize("named_by", ["nothing", "id", "path"])
def test_poller_follows_a_moved_transcript(named_by):
    session = build_transcript_session()
    poller = create_poller({"id": session.id, "path": str(session.path)}.get(named_by), get_data_directory())
    poll_twice(poller)
    moved = session.path.parent.with_name("-shop--claude-worktrees-side") / session.path.name
    moved.parent.mkdir()
    session.path = session.path.rename(moved)
    for call_count in (2, 3):
        session.log_user("in the worktree")
        session.log_reply()
        snapshot = poll_twice(poller)
        assert snapshot.report.message_count == call_count
        assert snapshot.report.totals.calls == call_count
        assert snapshot.problem is None

import gc
import time
import weakref

import pytest

from ccproxy.live import overview, session_follower, session_status
from ccproxy.live.overview import OverviewPoller
from ccproxy.paths import get_data_directory
from ccproxy.sessions import session as session_module
from ccproxy.sessions.session_repository import SessionRepository
from ccproxy.sessions.session_tail import SessionTail
from tests.web.running_sessions import start_running_session, write_status


@pytest.fixture
def poller(monkeypatch):
    monkeypatch.setattr(session_follower, "_OPEN_BUDGET_SECONDS", float("inf"))
    monkeypatch.setattr(session_status, "_READ_BUDGET_SECONDS", float("inf"))
    return OverviewPoller(get_data_directory())


def poll_sessions(poller, offset_seconds=0):
    sessions = poller.poll(time.time() + offset_seconds).sessions
    return {session.item.session_id: session for session in sessions}


def test_each_session_has_its_state_and_totals(poller):
    agents = [
        start_running_session("working"),
        start_running_session("waiting", "waiting", waitingFor="approve Bash"),
        start_running_session("dead", None),
        start_running_session("finished", None),
    ]
    agents[2].session.log_error()
    agents[3].reply("Done.")
    sessions = poll_sessions(poller)
    for agent in agents:
        session = sessions[agent.session.id]
        assert session.item.state.name == agent.session.id
        assert session.snapshot.report.totals == agent.session.report().totals


def test_new_calls_and_loop_warning_appear(poller):
    agent = start_running_session("one")
    assert poll_sessions(poller)["one"].snapshot.warnings == ()
    agent.new_tokens = 300_000
    for _ in range(30):
        agent.run_command("pytest", "failed", is_error=True)
    snapshot = poll_sessions(poller)["one"].snapshot
    assert snapshot.report.totals.calls == 31
    assert [warning.kind for warning in snapshot.warnings] == ["loop"]


def test_agent_runs_until_its_final_reply(poller):
    agent = start_running_session("one")
    poll_sessions(poller)
    subagent, _ = agent.spawn_agent("a1")
    subagent.run_command("ls")
    assert [row.agent_id for row in poll_sessions(poller)["one"].running_agents] == ["a1"]
    subagent.reply("Found it.")
    assert poll_sessions(poller)["one"].running_agents == ()


@pytest.mark.parametrize("has_error", [False, True])
def test_agent_of_exited_client_is_not_running(poller, has_error):
    agent = start_running_session("one")
    subagent, _ = agent.spawn_agent("a1")
    subagent.run_command("ls")
    if has_error:
        agent.session.log_error()
    write_status(agent, None)
    assert poll_sessions(poller)["one"].running_agents == ()


def test_old_session_is_listed_only_while_its_client_runs(poller):
    agent = start_running_session("one", "idle")
    assert list(poll_sessions(poller, 7200)) == ["one"]
    write_status(agent, None)
    assert poll_sessions(poller, 7200) == {}


def test_large_session_is_left_to_another_follower(poller, monkeypatch):
    small_agent = start_running_session("small")
    large_agent = start_running_session("large", prompt="word " * 50_000)
    monkeypatch.setattr(overview, "_MAX_SMALL_SESSION_BYTES", 200_000)
    large_sessions = poller.poll(time.time()).large_sessions
    assert [entry.session_id for entry, _ in large_sessions] == ["large"]
    follower = session_follower.SessionFollower(get_data_directory(), None)
    result = follower.poll(large_sessions, time.time())

    small_agent.run_command("pwd")
    write_status(large_agent, "waiting")
    merged = poller.poll(time.time()).merge_result(result)
    snapshots = {session.item.session_id: session.snapshot for session in merged.sessions}
    assert snapshots["small"].report.totals.calls == 2
    assert snapshots["large"].report.totals.calls == 1
    assert snapshots["large"].state.name == "waiting"


def test_other_follower_reports_a_fault_until_it_is_repaired(poller, monkeypatch):
    monkeypatch.setattr(overview, "_MAX_SMALL_SESSION_BYTES", 0)
    start_running_session("one")
    now = time.time()
    unmerged = poller.poll(now)
    store_path = get_data_directory() / "captures.db"
    store_path.parent.mkdir(exist_ok=True)
    store_path.write_text("not a database" * 100)
    follower = session_follower.SessionFollower(get_data_directory(), None)
    assert "captures.db" in unmerged.merge_result(follower.poll(unmerged.large_sessions, now)).problem
    store_path.unlink()
    assert follower.poll(unmerged.large_sessions, now + 60).problem is None


def test_rewritten_session_frees_its_previous_analysis(monkeypatch):
    monkeypatch.setattr(session_module, "_MIN_COLLECTED_CALL_COUNT", 1)
    path = start_running_session("one").session.path
    repository = SessionRepository(get_data_directory())
    session = repository.open(repository.catalog.find("one"), is_live=True)
    session.refresh()
    # An automatic collection is then unlikely to reach it.
    gc.collect()
    previous_analysis = weakref.ref(session.analysis)
    path.write_text(path.read_text().replace("Do the work", "Do other work"))
    session.refresh()
    assert previous_analysis() is None


def test_deleted_transcript_leaves_overview(poller):
    agent = start_running_session("one")
    poll_sessions(poller)
    agent.session.path.unlink()
    assert poll_sessions(poller) == {}


def test_unreadable_session_is_reported_and_retried(poller, monkeypatch):
    start_running_session("broken")
    start_running_session("intact")
    update = SessionTail.update

    def fail_for_broken_session(tail):
        if tail.session.session_id == "broken":
            raise PermissionError("denied")
        return update(tail)

    with monkeypatch.context() as patch:
        patch.setattr(SessionTail, "update", fail_for_broken_session)
        sessions = poll_sessions(poller)
    assert sessions["broken"].snapshot.problem == "denied"
    assert sessions["intact"].snapshot.report.totals.calls == 1
    assert poll_sessions(poller, 60)["broken"].snapshot.report.totals.calls == 1

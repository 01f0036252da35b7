from multiprocessing import Pipe
from types import SimpleNamespace

import pytest

from ccproxy.sessions import analysis_cache, process_pool, session_reader
from ccproxy.web import indexing
from ccproxy.web.indexing import IndexJob, IndexProgress
from tests.web.running_sessions import start_running_session


@pytest.fixture
def index_job(client, monkeypatch):
    """A job whose worker never ends."""
    connection, worker_connection = Pipe()
    worker = SimpleNamespace(connection=connection, wait_for_exit=lambda: None)
    monkeypatch.setattr(indexing, "Worker", lambda _: worker)
    monkeypatch.setattr(indexing, "_STARTUP_WAIT_SECONDS", 0)
    with worker_connection:
        yield IndexJob(client.application)


def test_history_shows_progress_while_session_opens(client, index_job):
    start_running_session("one")
    index_job.progress = IndexProgress(1, "Reading transcripts", 3_000_000, 12_000_000)
    response = client.get("/history")
    assert response.status_code == 202
    assert response.headers["Refresh"] == "1"
    assert "3 of 12 MB" in response.text
    assert client.get("/sessions").status_code == 202
    assert client.get("/session/one").status_code == 200


def test_sessions_and_quota_do_not_wait_for_analyses(client, index_job):
    start_running_session("one")
    index_job.progress = IndexProgress(3, "Counting tokens")
    assert client.get("/sessions").status_code == 200
    assert "5-hour" in client.get("/now/quota").text
    assert client.get("/sessions?part=baseline").status_code == 202
    assert client.get("/history").status_code == 202


def test_server_process_reads_no_session_after_worker(client, monkeypatch):
    start_running_session("one")
    monkeypatch.setattr(indexing, "_STARTUP_WAIT_SECONDS", 60)
    monkeypatch.setattr(session_reader, "read_session", lambda *_: pytest.fail("read again"))
    monkeypatch.setattr(analysis_cache, "_analyze_session", lambda *_, **__: pytest.fail("analyzed again"))
    job = IndexJob(client.application)
    assert "/session/one" in client.get("/history").text
    assert job.progress.is_last_step


@pytest.mark.parametrize(
    ("session_count", "max_remaining_seconds", "job_interval_seconds", "expected_status"),
    [(16, 600, 0, 202), (2, 0, 0, 202), (2, 600, 0, 200), (16, 0, 600, 200)],
    ids=["large change", "slow change", "quick change", "just after a job"],
)
def test_slow_later_change_shows_progress(
    client, monkeypatch, session_count, max_remaining_seconds, job_interval_seconds, expected_status
):
    worker_connections = []

    def create_worker(_):
        connection, worker_connection = Pipe()
        worker_connections.append(worker_connection)
        return SimpleNamespace(connection=connection, wait_for_exit=lambda: None)

    def finish_job():
        worker_connections[-1].close()
        assert job._finished.wait(60)

    monkeypatch.setattr(indexing, "Worker", create_worker)
    monkeypatch.setattr(indexing, "_STARTUP_WAIT_SECONDS", 0)
    monkeypatch.setattr(indexing, "_MAX_REMAINING_SECONDS", max_remaining_seconds)
    monkeypatch.setattr(indexing, "_MIN_JOB_INTERVAL_SECONDS", job_interval_seconds)
    monkeypatch.setattr(process_pool, "_BATCH_BYTES", 1)
    job = IndexJob(client.application)
    finish_job()
    assert client.get("/history").status_code == 200
    for index in range(session_count):
        start_running_session(f"session{index}")
    assert client.get("/now/quota").status_code == 200
    assert client.get("/history").status_code == expected_status

    monkeypatch.setattr(indexing, "_MIN_JOB_INTERVAL_SECONDS", 600)
    finish_job()
    assert f"{session_count} sessions" in client.get("/history").text

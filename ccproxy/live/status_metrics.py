"""Compute the metrics of the status line."""

import math
from pathlib import Path

from ccproxy.analysis.next_options import estimate_next
from ccproxy.analysis.session_analysis import SessionAnalysis
from ccproxy.live.daemon_client import NO_TRANSCRIPT, get_transcript_fingerprint
from ccproxy.live.session_warnings import find_active_runs
from ccproxy.live.status_file import StatusFile, StatusMetrics
from ccproxy.sessions.catalog import SessionFiles
from ccproxy.sessions.session import OpenSession
from ccproxy.sessions.session_repository import SessionRepository


def compute_metrics(analysis: SessionAnalysis) -> StatusMetrics:
    message = analysis.latest_message
    if not message:
        return {"injected_tokens": None}
    metrics: StatusMetrics = {
        "message": message.index,
        "injected_tokens": message.running_totals.injected_tokens,
        "estimated": message.running_totals.is_estimated,
        "context_tokens": None,
        "repeating_files": analysis.files.find_repeating_keys(),
        "loop_calls": sum(len(run.call_costs) for run in find_active_runs(analysis)),
    }
    if next_call := estimate_next(analysis, now=-math.inf):
        metrics["context_tokens"] = next_call.context_tokens
        metrics["is_context_estimated"] = next_call.is_context_estimated
        metrics["cache_expires_at"] = next_call.cache_expires_at
        metrics["warm_call_usd"] = next_call.get_option("continue").first_call_usd
        metrics["cold_call_usd"] = next_call.advance_to(math.inf).get_option("continue").first_call_usd
    return metrics


def open_live_session(repository: SessionRepository, session_id: str, transcript_path: str) -> OpenSession:
    if get_transcript_fingerprint(transcript_path) == NO_TRANSCRIPT:
        return repository.open(SessionFiles(session_id), is_live=True)
    return repository.open_transcript(Path(transcript_path), is_live=True)


def read_metrics(status_file: StatusFile) -> StatusMetrics:
    """Read the whole session in this process, for when no daemon can write `status_file`."""
    repository = SessionRepository(status_file.data_directory)
    session = open_live_session(repository, status_file.session_id, status_file.transcript_path)
    session.refresh()
    return compute_metrics(session.analysis)

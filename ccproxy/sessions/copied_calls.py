"""Find the calls of one session that other sessions own, without indexing the whole history."""

import time
from typing import TYPE_CHECKING

from msgspec import Struct

from ccproxy.sessions.catalog import SessionFiles
from ccproxy.sessions.deduplication import CallKeys, build_call_keys
from ccproxy.sessions.indexer import SessionIndexer

if TYPE_CHECKING:
    from ccproxy.analysis.session_analysis import SessionAnalysis

# Clocks, and the times of files that were moved between machines, can be off by this much.
_CLOCK_TOLERANCE_SECONDS = 86400


class SessionCalls(Struct):
    session_id: str
    call_keys: CallKeys
    # The start of the first call that was not captured. A captured call is never a copy.
    first_logged_time: float | None


def list_session_calls(session_id: str, analysis: "SessionAnalysis") -> SessionCalls:
    keyed_calls = analysis.timeline.iter_keyed_calls()
    start_times = (call.started for _, call, is_captured in keyed_calls if not is_captured)
    call_keys = build_call_keys(analysis.timeline, analysis.transcripts)
    return SessionCalls(session_id, call_keys, min(start_times, default=None))


def find_copied_calls(
    calls: SessionCalls, entries: list[SessionFiles], indexer: SessionIndexer
) -> dict[int, str]:
    """Return the owner's id by the key of each call that another session owns.

    Only a session that was modified after this one's first call can hold that call or a later one.
    """
    if calls.first_logged_time is None:
        return {}
    since = min(calls.first_logged_time, time.time()) - _CLOCK_TOLERANCE_SECONDS
    candidates = [
        entry for entry in entries if entry.session_id != calls.session_id and entry.last_active >= since
    ]
    return indexer.find_copied_calls(calls.session_id, calls.call_keys, candidates)

"""One row for each session: its project, first prompt, cost and state."""

import math
import time
from functools import partial

from msgspec import Struct

from ccproxy.errors import CcproxyError
from ccproxy.index.calls import sum_usage
from ccproxy.queries.filters import SessionFilter
from ccproxy.queries.grouping import Query, SelectedSession
from ccproxy.queries.history import IndexedHistory
from ccproxy.schemas.omissions import set_omissions
from ccproxy.schemas.stats import SessionRow
from ccproxy.sessions.client_status import read_client_statuses
from ccproxy.sessions.state import classify_session_state

SORT_KEYS = ("time", "cost")


class UnclassifiedRow(Struct, array_like=True, gc=False):
    """A row without its state, which depends on the clock and on the running clients."""

    row: SessionRow
    error: str | None
    turn_ended: bool


def list_sessions(
    history: IndexedHistory, session_filter: SessionFilter, sort: str = "time", search: str | None = None
) -> list[SessionRow]:
    """Return the selected sessions, the latest or the most expensive first."""
    if sort not in SORT_KEYS:
        raise CcproxyError(f"Sessions cannot be sorted by {sort!r}. Choose from: {', '.join(SORT_KEYS)}")
    if search and search.strip():
        unclassified_rows = _build_rows(history, session_filter, search)
    else:
        build_rows = partial(_build_rows, history, session_filter)
        unclassified_rows = history.load_result("sessions", session_filter, list[UnclassifiedRow], build_rows)
    rows = classify_rows(unclassified_rows)
    rows.sort(key=lambda row: -row.last_active)
    if sort == "cost":
        rows.sort(key=lambda row: (row.cost_usd is None, -(row.cost_usd or 0)))
    return rows


def classify_rows(unclassified_rows: list[UnclassifiedRow]) -> list[SessionRow]:
    """Return the rows with their sessions' present states."""
    statuses = read_client_statuses() if unclassified_rows else {}
    now = time.time()
    for unclassified in unclassified_rows:
        row = unclassified.row
        status = statuses.get(row.session_id)
        state = classify_session_state(
            unclassified.error, unclassified.turn_ended, row.client_version, now - row.last_active, status
        )
        row.state = state.name
        row.error = state.detail if state.name == "dead" else None
        row.state_detail = None if state.name == "dead" else state.detail
    return [unclassified.row for unclassified in unclassified_rows]


def _build_rows(
    history: IndexedHistory, session_filter: SessionFilter, search: str | None = None
) -> list[UnclassifiedRow]:
    selected = Query(session_filter).select_sessions(history.sessions)
    matches = {}
    if search:
        from ccproxy.queries.session_search import SessionSearch

        session_search = SessionSearch(history, search)
        session_ids = session_search.find_session_ids([session.indexed for session in selected])
        selected = [session for session in selected if session.indexed.entry.session_id in session_ids]
        matches = session_search.load_matches([session.indexed for session in selected])
    rows = [build_session_row(session, session_filter) for session in selected]
    for unclassified in rows:
        unclassified.row.match = matches.get(unclassified.row.session_id)
    return rows


def build_session_row(session: SelectedSession, session_filter: SessionFilter) -> UnclassifiedRow:
    """The counts and the cost are those of the filter's time range."""
    entry = session.indexed.entry
    summary = session.indexed.summary
    metadata = summary.metadata
    usage = sum_usage(session.calls)
    is_all_time = session_filter.time_range == (-math.inf, math.inf)
    row = SessionRow(
        session_id=entry.session_id,
        project=metadata.project,
        state="unknown",
        error=None,
        state_detail=None,
        first_prompt=next(filter(None, summary.prompts), None),
        messages=len(summary.prompts) if is_all_time else session.count_messages(),
        calls=usage.calls,
        cost_usd=usage.cost_usd,
        unpriced_calls=usage.unpriced_calls,
        client_version=metadata.client_version,
        last_active=metadata.last_time or entry.last_active,
        captured=entry.stored is not None,
        transcript_deleted=bool(entry.deleted_transcripts and not entry.transcripts),
    )
    set_omissions(row, row.cost_usd, [*session.list_omissions(), *entry.omissions])
    return UnclassifiedRow(row, metadata.error, metadata.turn_ended)

"""Build the template values of the Now view."""

from datetime import UTC, datetime

from ccproxy.live.alerts import get_cache_expiry
from ccproxy.live.overview import Overview
from ccproxy.live.session_follower import SessionOverview
from ccproxy.live.snapshot import Snapshot
from ccproxy.schemas.quota import Quota
from ccproxy.views.messages import now as now_messages
from ccproxy.views.messages import quota as quota_messages
from ccproxy.views.messages.alerts import format_alerts
from ccproxy.views.messages.cost_warnings import WARNING_PREFIX
from ccproxy.views.messages.omissions import summarize_omissions
from ccproxy.views.messages.quota_rows import build_quota_rows, compute_total_percent
from ccproxy.views.suggested_commands import is_example_active

_STATE_RANKS = {"waiting": 0, "dead": 1}


def build_session_values(overview: Overview | None, now: float) -> dict[str, object]:
    """`overview` is None until the first poll has ended."""
    sessions = overview.sessions if overview else ()
    unfinished = [session for session in sessions if _get_state_name(session) != "finished"]
    # Ordering by activity would swap two working sessions at each call.
    unfinished.sort(
        key=lambda session: (_STATE_RANKS.get(_get_state_name(session), 2), session.item.session_id)
    )
    shared_snapshot = (
        Snapshot(problem=overview.problem, warnings=overview.warnings) if overview else Snapshot()
    )
    return {
        "overview": overview,
        "is_example": is_example_active(),
        "now": now,
        "unfinished_sessions": unfinished,
        "finished_sessions": [session for session in sessions if _get_state_name(session) == "finished"],
        "summary": now_messages.summarize_states(map(_get_state_name, unfinished)),
        "shared_alerts": format_alerts(shared_snapshot, now),
        "format_alerts": format_alerts,
        "get_cache_expiry": get_cache_expiry,
        "get_state_name": _get_state_name,
        "now_messages": now_messages,
        "WARNING_PREFIX": WARNING_PREFIX,
    }


def build_quota_values(quota: Quota | None, now: float) -> dict[str, object]:
    """`quota` is None while the history is being read."""
    return {
        "quota": quota and quota_messages.add_quota_messages(quota),
        "now": now,
        "window_messages": quota_messages,
        "build_quota_rows": build_quota_rows,
        "compute_total_percent": compute_total_percent,
        "summarize_omissions": summarize_omissions,
        "format_iso_time": _format_iso_time,
    }


def _get_state_name(session: SessionOverview) -> str:
    return session.item.state.name if session.item.state else "unknown"


def _format_iso_time(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).astimezone().isoformat(timespec="minutes")

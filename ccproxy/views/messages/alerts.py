"""The text of the live view's alerts."""

from msgspec import Struct

from ccproxy.live.alerts import Alert, AlertKind, find_alerts
from ccproxy.live.snapshot import SessionListItem, Snapshot
from ccproxy.paths import get_basename
from ccproxy.views.formatting import format_number, to_single_line
from ccproxy.views.messages.cost_warnings import format_warning
from ccproxy.views.messages.labels import format_injection_name


class AlertMessage(Struct, frozen=True):
    """An item of `alerts` in `watch --json`. It stays equal for as long as its alert is active."""

    kind: AlertKind
    session_id: str | None
    text: str


def format_alerts(snapshot: Snapshot, now: float) -> list[AlertMessage]:
    return [
        AlertMessage(alert.kind, alert.session_id, _format_alert(alert, now))
        for alert in find_alerts(snapshot, now)
    ]


def format_session_name(session: SessionListItem) -> str:
    project = to_single_line(get_basename(session.project), 24)
    return f"{project} {to_single_line(session.session_id[:8])}".strip()


def _format_alert(alert: Alert, now: float) -> str:
    if alert.warning:
        return format_warning(alert.warning, now)
    session = f"Session {format_session_name(alert.other_session)}" if alert.other_session else "This session"
    match alert.kind:
        case "waiting":
            return f"{session} is waiting for you: {to_single_line(alert.detail or 'approval')}"
        case "dead":
            return f"{session} ended on an error: {to_single_line(alert.detail or 'an API error', 120)}"
        case "problem":
            return to_single_line(alert.detail or "", 600)
        case "repeat":
            assert alert.injection
            size = format_number(alert.injection.tokens, alert.injection.estimated)
            return (
                f"{format_injection_name(alert.injection)} was injected again unchanged: "
                f"{size} tokens. See: ccproxy files"
            )
        case "expiring":
            return (
                f"The cache of {format_number(alert.context_tokens)} tokens "
                "expires within a minute (inferred)."
            )
        case _:
            return (
                "The cache has expired (inferred): "
                f"the next call rewrites {format_number(alert.context_tokens)} tokens."
            )

"""Classify a session as working, waiting for approval, idle, finished or dead."""

from msgspec import Struct

from ccproxy.client.releases import has_status_file
from ccproxy.schemas.stats import StateName
from ccproxy.sessions.client_status import ClientStatus

NO_STATUS_FILE = "This client writes no status file, so this session may be waiting instead."
_RECENT_SECONDS = 30


class SessionState(Struct, frozen=True):
    name: StateName
    # The error of a dead session, what a waiting one waits for, or why the state is uncertain.
    detail: str | None = None


def classify_session_state(
    error: str | None,
    turn_ended: bool,
    client_version: str | None,
    quiet_seconds: float,
    client_status: ClientStatus | None,
) -> SessionState:
    if client_status and client_status.status == "waiting":
        return SessionState("waiting", client_status.waiting_for)
    if client_status and client_status.status == "busy":
        return SessionState("working")
    if error:
        return SessionState("dead", error)
    if client_status:
        return SessionState("idle" if client_status.status or turn_ended else "working")
    if has_status_file(client_version):
        return SessionState("finished", None if turn_ended else "The client ended in the middle of a turn.")
    if turn_ended:
        return SessionState("finished", NO_STATUS_FILE)
    return SessionState("working" if quiet_seconds < _RECENT_SECONDS else "unknown", NO_STATUS_FILE)

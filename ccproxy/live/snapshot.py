"""The result of one poll."""

from msgspec import Struct

from ccproxy.schemas.cost_warnings import CostWarning
from ccproxy.schemas.live import LiveUpdate
from ccproxy.sessions.state import SessionState


class SessionListItem(Struct, frozen=True):
    """A session in the list. One that has long been idle is not read, and has no `state`."""

    session_id: str
    project: str | None
    last_active: float
    state: SessionState | None

    @property
    def is_finished(self) -> bool:
        return self.state is not None and self.state.name == "finished"


class Snapshot(Struct, frozen=True):
    # The latest update. It is the same object until the session changes.
    report: LiveUpdate | None = None
    state: SessionState | None = None
    # Sorted by last activity, most recent first.
    sessions: tuple[SessionListItem, ...] = ()
    following: bool = True
    problem: str | None = None
    # The active warnings, each as it was last issued.
    warnings: tuple[CostWarning, ...] = ()

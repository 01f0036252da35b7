"""Keep the analyses of several sessions current, and summarize each for the Now view."""

import time
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ccproxy.analysis.session_analysis import SessionAnalysis
from ccproxy.analysis.timeline.agents import list_agents
from ccproxy.analysis.timeline.call_position import TimelineCall
from ccproxy.errors import CcproxyError
from ccproxy.live.account_warnings import AccountMonitor
from ccproxy.live.session_list import FAULT_RETRY_SECONDS, RECENT_SECONDS, describe_fault
from ccproxy.live.snapshot import SessionListItem, Snapshot
from ccproxy.live.warning_tracker import WarningTracker
from ccproxy.schemas.cost_warnings import CostWarning
from ccproxy.schemas.live import LiveUpdate
from ccproxy.schemas.session import Agent, Message
from ccproxy.sessions.catalog import SessionFiles
from ccproxy.sessions.session_repository import SessionRepository
from ccproxy.sessions.session_tail import SessionTail

# One poll opens sessions for about this long, and leaves the rest to the next.
_OPEN_BUDGET_SECONDS = 0.3
_RETAINED_UNDO_ENTRIES = 5000
_MAX_PROMPT_CHARACTERS = 400

type ListedSession = tuple[SessionFiles, SessionListItem]


class SessionOverview(Struct, frozen=True):
    item: SessionListItem
    # It has no report until the session is analyzed, and its report has no lists.
    snapshot: Snapshot
    latest_message: Message | None = None
    # Inferred: a reply or a tool result is pending.
    running_agents: tuple[Agent, ...] = ()


class FollowerResult(Struct, frozen=True):
    # By session id. A session that has not been opened yet is absent.
    sessions: dict[str, SessionOverview] = {}
    # The warnings that span sessions.
    warnings: tuple[CostWarning, ...] = ()
    problem: str | None = None


class _FollowedSession:
    def __init__(self, repository: SessionRepository, entry: SessionFiles) -> None:
        self.tail = SessionTail(repository, repository.open(entry, is_live=True))
        self._warning_tracker = WarningTracker()
        self._read_entry: SessionFiles | None = None
        self._update: LiveUpdate | None = None

    def read_changes(self, entry: SessionFiles) -> None:
        if entry == self._read_entry:
            self.tail.save_if_idle()
            return
        self._read_entry = entry
        if update := self.tail.update():
            self._update = replace(update, messages=[], agents=[], cache_misses=[], unused_cache=[])
            self.tail.session.trim_undo_log(_RETAINED_UNDO_ENTRIES)

    def build_overview(
        self, item: SessionListItem, now: float, warn_cost_usd: float | None
    ) -> SessionOverview:
        analysis = self.tail.session.analysis
        latest_message = None
        if analysis.message_count:
            latest_message = analysis.build_message_summary(analysis.message_count)
            latest_message.prompt = latest_message.prompt[:_MAX_PROMPT_CHARACTERS]
        if item.is_finished:
            return SessionOverview(item, Snapshot(self._update, item.state), latest_message)
        warnings = self._warning_tracker.update_display(
            self._warning_tracker.find_active(analysis, now, warn_cost_usd)
        )
        snapshot = Snapshot(self._update, item.state, warnings=warnings)
        is_dead = item.state is not None and item.state.name == "dead"
        running_agents = () if is_dead else _list_running_agents(analysis, now)
        return SessionOverview(item, snapshot, latest_message, running_agents)


class SessionFollower:
    def __init__(self, data_directory: Path, warn_cost_usd: float | None) -> None:
        self._data_directory = data_directory
        self._warn_cost_usd = warn_cost_usd
        # By session id: why it cannot be read.
        self._problems: dict[str, str] = {}
        self._retry_at = 0.0
        self._reset_readers()

    def is_following(self, session_id: str) -> bool:
        return session_id in self._followed

    def poll(self, listed_sessions: list[ListedSession], now: float) -> FollowerResult:
        """Follow exactly `listed_sessions`, of which the most recently active is first."""
        if now >= self._retry_at:
            self._retry_at = now + FAULT_RETRY_SECONDS
            self._problems.clear()
            if self._repository.catalog.faults.count:
                self._reset_readers()
        self._follow_sessions([entry for entry, _ in listed_sessions])
        sessions = {}
        latest_session = None
        for _, item in listed_sessions:
            if followed := self._followed.get(item.session_id):
                sessions[item.session_id] = followed.build_overview(item, now, self._warn_cost_usd)
                latest_session = latest_session or followed.tail.session
            elif problem := self._problems.get(item.session_id):
                sessions[item.session_id] = SessionOverview(item, Snapshot(state=item.state, problem=problem))
        warnings = self._monitor.find_warnings(now, latest_session) if latest_session else []
        return FollowerResult(sessions, tuple(warnings), describe_fault(self._repository.catalog))

    def _reset_readers(self) -> None:
        self._repository = SessionRepository(self._data_directory)
        self._monitor = AccountMonitor(self._repository)
        self._followed: dict[str, _FollowedSession] = {}

    def _follow_sessions(self, entries: list[SessionFiles]) -> None:
        for session_id in self._followed.keys() - {entry.session_id for entry in entries}:
            self._followed.pop(session_id).tail.save()
        deadline = time.monotonic() + _OPEN_BUDGET_SECONDS
        for entry in sorted(entries, key=lambda entry: entry.size):
            session_id = entry.session_id
            is_new = session_id not in self._followed
            if session_id in self._problems or (is_new and time.monotonic() > deadline):
                continue
            # One unreadable session must not hide the others.
            try:
                if is_new:
                    self._followed[session_id] = _FollowedSession(self._repository, entry)
                self._followed[session_id].read_changes(entry)
            except (CcproxyError, OSError) as error:
                self._followed.pop(session_id, None)
                self._problems[session_id] = str(error)


def _list_running_agents(analysis: SessionAnalysis, now: float) -> tuple[Agent, ...]:
    timeline = analysis.timeline
    agent_ids = [
        agent_id
        for agent_id, calls in timeline.calls_by_agent.items()
        if agent_id and calls and _is_unfinished(calls[-1], now)
    ]
    return tuple(list_agents(timeline, analysis.prices, agent_ids))


def _is_unfinished(latest_call: TimelineCall, now: float) -> bool:
    """An agent of a client that was killed never logs its end, so only a recent call counts."""
    if now - latest_call.call.started > RECENT_SECONDS:
        return False
    if latest_call.transcript:
        return latest_call.transcript.awaits_reply
    return latest_call.call.stop_reason == "tool_use"

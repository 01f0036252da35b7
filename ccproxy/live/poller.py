"""Poll the sessions on disk: one in full, and the state of the other recent ones."""

import os
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from ccproxy.client.session_variable import get_enclosing_session_id
from ccproxy.errors import CcproxyError
from ccproxy.live.account_warnings import AccountMonitor
from ccproxy.live.session_list import (
    FAULT_RETRY_SECONDS,
    MAX_LISTED_SESSIONS,
    RECENT_SECONDS,
    SessionList,
    describe_fault,
)
from ccproxy.live.session_status import get_session_status
from ccproxy.live.snapshot import SessionListItem, Snapshot
from ccproxy.live.warning_tracker import WarningTracker
from ccproxy.schemas.cost_warnings import CostWarning
from ccproxy.schemas.live import LiveUpdate, build_final_update
from ccproxy.schemas.session import Injection, Report
from ccproxy.sessions.catalog import SessionFiles
from ccproxy.sessions.client_status import ClientStatus, read_client_statuses
from ccproxy.sessions.report_loader import is_export, load_report, load_session
from ccproxy.sessions.session_repository import SessionRepository
from ccproxy.sessions.session_tail import SessionTail
from ccproxy.sessions.state import classify_session_state
from ccproxy.tokens.counting import Tokenizer

POLL_SECONDS = 0.25
# How long the shown session must be idle before another listed session with new activity replaces it.
_SWITCH_IDLE_SECONDS = 10
# The warnings that span sessions are checked for this long after a change, and while one is active.
_MONITOR_SECONDS = 120


class _BasePoller:
    """Holds the displayed session. A finished session has a report and no tail."""

    def __init__(self, warn_cost_usd: float | None) -> None:
        self._tail: SessionTail | None = None
        self._update: LiveUpdate | None = None
        self._warn_cost_usd = warn_cost_usd
        self._warning_tracker = WarningTracker()

    def price_injection(self, injection: Injection) -> Injection:
        tail = self._tail
        return tail.reprice_injection(injection) if tail else injection

    def get_report(self) -> Report | None:
        tail = self._tail
        return tail.build_report() if tail else self._update

    def _find_session_warnings(self, now: float) -> tuple[CostWarning, ...]:
        if not self._tail:
            return ()
        with self._tail.lock_session() as session:
            warnings = self._warning_tracker.find_active(session.analysis, now, self._warn_cost_usd)
        return self._warning_tracker.update_display(warnings)


class FilePoller(_BasePoller):
    """Polls one transcript or export that the user named, and no other session."""

    def __init__(
        self, path: Path, data_directory: Path, tokenizer: str, warn_cost_usd: float | None = None
    ) -> None:
        super().__init__(warn_cost_usd)
        # Only a transcript grows.
        self.is_final = is_export(path)
        if self.is_final:
            self._update = build_final_update(load_report(str(path), data_directory, tokenizer))
        else:
            repository = SessionRepository(data_directory, tokenizer)
            self._tail = SessionTail(repository, load_session(str(path), repository, is_live=True))
        self._modified_at = path.stat().st_mtime

    def pin_session(self, session_id: str | None) -> None:
        """Do nothing: there is no other session to pin."""

    def poll(self, now: float) -> Snapshot:
        try:
            if self._tail and (update := self._tail.update()):
                files = (file for file, _ in self._tail.session.sources.open_transcripts.values())
                self._update = update
                self._modified_at = max((file.modified for file in files), default=0)
        except (CcproxyError, OSError) as error:
            return Snapshot(self._update, following=False, problem=str(error))
        report = self._update
        assert report
        idle_seconds = float("inf") if self.is_final else now - self._modified_at
        state = classify_session_state(
            *get_session_status(report), idle_seconds, read_client_statuses().get(report.session_id)
        )
        list_item = SessionListItem(report.session_id, report.project, self._modified_at, state)
        return Snapshot(
            report, state, (list_item,), following=False, warnings=self._find_session_warnings(now)
        )


class SessionPoller(_BasePoller):
    """Polls all recent sessions. Call `poll` from one thread; `pin_session` may come from another."""

    is_final = False

    def __init__(
        self,
        session_ref: str | None,
        data_directory: Path,
        tokenizer: str,
        warn_cost_usd: float | None = None,
    ) -> None:
        super().__init__(warn_cost_usd)
        self._tokenizer = tokenizer
        self._last_snapshot = Snapshot(following=not session_ref)
        self._retry_at = 0.0
        self._monitor_until = 0.0
        self._account_tracker = WarningTracker()
        self._reset(SessionRepository(data_directory, tokenizer))
        if session_ref:
            session_ref = self._catalog.find(session_ref).session_id
        self._pinned_id = session_ref
        self._shown_id = session_ref

    def pin_session(self, session_id: str | None) -> None:
        """Show `session_id` from now on. With None, follow the active session again."""
        self._pinned_id = session_id

    def poll(self, now: float) -> Snapshot:
        try:
            self._retry_after_fault(now)
            self._last_snapshot = self._take_snapshot(now)
        except CcproxyError as error:
            self._reset(self._repository)
            return replace(self._last_snapshot, problem=str(error))
        except OSError as error:
            # An update may have been lost, so the next one must be complete.
            self._reset(self._repository)
            return replace(self._last_snapshot, problem=f"{error}. Check the path and its permissions.")
        return self._last_snapshot

    def _take_snapshot(self, now: float) -> Snapshot:
        client_statuses = read_client_statuses()
        pinned_id = self._pinned_id
        previous_pinned_id = None if self._last_snapshot.following else self._shown_id
        if self._list.has_changes() or pinned_id != previous_pinned_id:
            self._list_sessions(pinned_id, client_statuses, now)
            self._read_shown_session()
            self._monitor_until = now + _MONITOR_SECONDS
        else:
            context = self._update.context if self._update else None
            _load_vocabulary(self._tokenizer, context.model if context else None)
            if self._tail:
                self._tail.save_if_idle()
        other_entries = [
            entry
            for entry in self._get_recent_entries(client_statuses, now)
            if entry.session_id != self._shown_id
        ]
        statuses = self._list.read_statuses(other_entries)
        if self._update:
            statuses[self._update.session_id] = get_session_status(self._update)
        states = self._list.classify_states(statuses, client_statuses, now)
        list_items = tuple(replace(item, state=states.get(item.session_id)) for item in self._list.items)
        warnings = (*self._find_session_warnings(now), *self._find_account_warnings(now))
        state = states.get(self._shown_id or "")
        return Snapshot(
            self._update, state, list_items, not pinned_id, describe_fault(self._catalog), warnings
        )

    def _find_account_warnings(self, now: float) -> tuple[CostWarning, ...]:
        if now > self._monitor_until:
            return ()
        warnings = self._monitor.find_warnings(now, self._tail.session if self._tail else None)
        if warnings:
            self._monitor_until = now + _MONITOR_SECONDS
        return self._account_tracker.update_display(warnings)

    def _list_sessions(
        self, pinned_id: str | None, client_statuses: dict[str, ClientStatus], now: float
    ) -> None:
        retained_ids = (pinned_id, self._shown_id, get_enclosing_session_id(), *client_statuses)
        self._list.reload_entries(retained_ids, pinned_id)
        shown_id = pinned_id or self._select_active_session(now)
        if shown_id != self._shown_id:
            if self._tail:
                self._tail.save()
            self._shown_id = shown_id
            self._tail = None
            self._update = None
            self._warning_tracker = WarningTracker()
        self._list.track_changes(self._get_recent_entries(client_statuses, now))

    def _select_active_session(self, now: float) -> str | None:
        if not self._list.items:
            return self._shown_id
        latest = self._list.items[0]
        last_snapshot = self._last_snapshot
        if not self._shown_id:
            enclosing_id = get_enclosing_session_id()
            if enclosing_id in self._list.entries:
                return enclosing_id
            working_directory = os.path.realpath(os.curdir)
            return next(
                (item for item in self._list.items if item.project == working_directory), latest
            ).session_id
        if not last_snapshot.following:
            return latest.session_id
        last_active_by_id = {item.session_id: item.last_active for item in last_snapshot.sessions}
        for item in self._list.items[: MAX_LISTED_SESSIONS // 2]:
            if item.session_id not in last_active_by_id and now - item.last_active < RECENT_SECONDS:
                return item.session_id
        # Two sessions that work at once must not alternate on the screen.
        is_busy = last_snapshot.state and last_snapshot.state.name in ("working", "waiting")
        is_idle = now - last_active_by_id.get(self._shown_id, 0) > _SWITCH_IDLE_SECONDS
        has_new_activity = latest.last_active > last_active_by_id.get(latest.session_id, now)
        return latest.session_id if has_new_activity and is_idle and not is_busy else self._shown_id

    def _get_recent_entries(self, client_statuses: dict[str, ClientStatus], now: float) -> list[SessionFiles]:
        return self._list.select_recent_entries((self._shown_id, *client_statuses), now)

    def _read_shown_session(self) -> None:
        entry = self._list.entries.get(self._shown_id or "")
        if entry and entry.redacted:
            self._update = build_final_update(self._repository.load_report(entry).report)
        elif entry and not self._tail:
            self._tail = SessionTail(self._repository, self._repository.open(entry, is_live=True))
        if self._tail:
            self._update = self._tail.update() or self._update

    def _retry_after_fault(self, now: float) -> None:
        if now >= self._retry_at:
            self._retry_at = now + FAULT_RETRY_SECONDS
            if self._catalog.faults.count and self._last_snapshot.problem:
                self._reset(SessionRepository(self._catalog.data_directory, self._tokenizer))

    def _reset(self, repository: SessionRepository) -> None:
        self._repository = repository
        self._catalog = repository.catalog
        self._list = SessionList(repository)
        self._monitor = AccountMonitor(repository)
        self._tail = None


type Poller = FilePoller | SessionPoller


def create_poller(
    session_ref: str | None, data_directory: Path, tokenizer: str = "ctok", warn_cost_usd: float | None = None
) -> Poller:
    """Create a poller for `session_ref`: a session id, an id prefix or a path.

    With None, the poller follows the active session.
    """
    if tokenizer == "tiktoken":
        # Its download can fail, and that error should be printed before the TUI starts.
        _load_vocabulary(tokenizer, None)
    if session_ref and Path(session_ref).is_file():
        return FilePoller(Path(session_ref), data_directory, tokenizer, warn_cost_usd)
    return SessionPoller(session_ref, data_directory, tokenizer, warn_cost_usd)


@cache
def _load_vocabulary(tokenizer: str, model: str | None) -> None:
    """Preload the vocabulary, which would otherwise delay the first new text by up to a second."""
    Tokenizer(tokenizer).get_count_function(model)("a")

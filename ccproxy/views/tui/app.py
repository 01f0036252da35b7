"""The Textual app. A background thread polls the sessions, and the UI thread renders its snapshots."""

import threading
import time
from collections.abc import Callable

from rich.text import Text
from textual import message
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.widgets import Static

from ccproxy.live.poller import POLL_SECONDS, Poller
from ccproxy.live.snapshot import Snapshot
from ccproxy.schemas.session import Agent, Injection, Message
from ccproxy.views import call_formatting
from ccproxy.views.formatting import format_count, format_number, format_usd
from ccproxy.views.messages import labels
from ccproxy.views.messages.alerts import AlertMessage, format_alerts
from ccproxy.views.messages.reports import add_messages
from ccproxy.views.tui.header import render_header
from ccproxy.views.tui.line_list import LineList
from ccproxy.views.tui.row_model import RowModel
from ccproxy.views.tui.rows import COLUMN_HEADER, WatchRow, render_row
from ccproxy.views.tui.screens import SessionsScreen, TextScreen, render_key_help

_KEY_HINTS = ("enter open", "i/I injection", "s sessions", "f follow", "a alerts", "q quit")


class PollCompleted(message.Message):
    def __init__(self, outcome: Snapshot | Exception) -> None:
        super().__init__()
        self.outcome = outcome


class TextLoaded(message.Message):
    def __init__(self, heading: str, text: str) -> None:
        super().__init__()
        self.heading = heading
        self.text = text


class WatchApp(App[None]):
    ENABLE_COMMAND_PALETTE = False
    CSS = """
    .heading, #header { margin-bottom: 1; }
    TextArea { height: 1fr; scrollbar-size-vertical: 1; }
    #keys { height: 1; }
    """
    BINDINGS = [
        Binding("q,ctrl+c", "quit"),
        Binding("s", "sessions"),
        Binding("f", "follow"),
        Binding("a", "alerts"),
        Binding("i", "injection(-1)"),
        Binding("I", "injection(1)"),
    ]

    def __init__(self, poller: Poller, clock: Callable[[], float] = time.time) -> None:
        # The terminal's ANSI colours work on both light and dark backgrounds.
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"
        self.snapshot: Snapshot | None = None
        self._poller = poller
        self._clock = clock
        self._expanded_agent_ids: set[str] = set()
        self._row_model = RowModel(self._expanded_agent_ids)
        self._alerts: set[AlertMessage] | None = None
        self._header_lines: list[Text] = []
        self._stop_event = threading.Event()
        self._header = Static("Reading the sessions…", id="header")
        self._help_line = Static(render_key_help(*_KEY_HINTS), id="keys")
        self.line_list = LineList[WatchRow](render_row, lambda row: row.key, self._open_row, tail=True)

    def compose(self) -> ComposeResult:
        yield self._header
        yield Static(Text(COLUMN_HEADER, "dim"))
        yield self.line_list
        yield self._help_line

    def on_mount(self) -> None:
        # A daemon thread, so that quitting never waits for a long analysis or a locked store.
        threading.Thread(target=self._poll_until_stopped, daemon=True).start()
        self.set_interval(1, self._draw_header)

    def on_unmount(self) -> None:
        self._stop_event.set()

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw_header)

    def _poll_until_stopped(self) -> None:
        previous_snapshot = None
        try:
            while not self._stop_event.is_set():
                snapshot = self._poller.poll(self._clock())
                if snapshot != previous_snapshot:
                    self.post_message(PollCompleted(snapshot))
                previous_snapshot = snapshot
                self._stop_event.wait(POLL_SECONDS)
        except Exception as error:
            # Otherwise a failed poller would look like an idle session.
            self.post_message(PollCompleted(error))

    def on_poll_completed(self, event: PollCompleted) -> None:
        if isinstance(event.outcome, Exception):
            raise event.outcome
        snapshot = event.outcome
        previous_report = self.snapshot.report if self.snapshot else None
        self.snapshot = snapshot
        report = snapshot.report
        if report is not previous_report:
            if report:
                self._row_model.apply(report)
            self.line_list.set_items(list(self._row_model.rows) if report else [])
            if not (previous_report and report and previous_report.session_id == report.session_id):
                self.line_list.action_end(1)
        if isinstance(self.screen, SessionsScreen):
            self.screen.line_list.set_items(snapshot.sessions)
        mode = "  [following]" if snapshot.following else "  [pinned]"
        self._help_line.update(render_key_help(*_KEY_HINTS).append(mode, "cyan"), layout=False)
        self._draw_header()

    def _draw_header(self) -> None:
        if not self.snapshot:
            return
        now = self._clock()
        active_alerts = set(format_alerts(self.snapshot, now))
        if self._alerts is not None and any(alert.kind != "cold" for alert in active_alerts - self._alerts):
            self.bell()
        self._alerts = active_alerts
        lines = render_header(self.snapshot, now, self.size.width)
        if lines != self._header_lines:
            # A new layout for each second of the countdown would be most of the idle CPU time.
            needs_layout = [line.cell_len for line in lines] != [line.cell_len for line in self._header_lines]
            self._header.update(Text("\n").join(lines), layout=needs_layout)
            self._header_lines = lines

    def _open_row(self, row: WatchRow) -> None:
        item = row.item
        if isinstance(item, Agent):
            self._expanded_agent_ids ^= {item.agent_id}
            self.line_list.set_items(self._row_model.rebuild_rows(), tail=False)
        elif isinstance(item, Injection):
            self._show_when_ready(lambda: _format_injection_details(self._poller.price_injection(item)))
        elif isinstance(item, Message):
            quota_changes = [*map(labels.format_quota_change, item.quota)]
            self.push_screen(TextScreen(" · ".join([f"Message {item.index}", *quota_changes]), item.prompt))
        else:
            self.push_screen(
                TextScreen(COLUMN_HEADER if row.key[0] == "call" else "Cache miss", render_row(row).plain)
            )

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in ("sessions", "follow", "alerts", "injection") or len(self.screen_stack) == 1

    def action_injection(self, direction: int) -> None:
        rows = self.line_list.items
        cursor = self.line_list.cursor
        indexes = range(cursor + direction, len(rows) if direction > 0 else -1, direction)
        injection_indexes = (index for index in indexes if isinstance(rows[index].item, Injection))
        self.line_list.move_to(next(injection_indexes, cursor))

    def action_sessions(self) -> None:
        def pin_selected_session(session_id: str | None) -> None:
            if session_id:
                self._poller.pin_session(session_id)

        self.push_screen(
            SessionsScreen(self.snapshot.sessions if self.snapshot else (), self._clock), pin_selected_session
        )

    def action_follow(self) -> None:
        """Pin the displayed session, or unpin it."""
        snapshot = self.snapshot
        self._poller.pin_session(
            snapshot.report.session_id if snapshot and snapshot.report and snapshot.following else None
        )

    def _load_notes(self) -> list[str]:
        report = self._poller.get_report()
        return add_messages(report).notes if report else []

    def action_alerts(self) -> None:
        if snapshot := self.snapshot:
            paragraphs = [alert.text for alert in format_alerts(snapshot, self._clock())] or ["No alerts."]
            if snapshot.state and snapshot.state.name not in ("dead", "waiting") and snapshot.state.detail:
                paragraphs.append(snapshot.state.detail)
            self._show_when_ready(
                lambda: (
                    "Alerts and notes",
                    "\n\n".join([*paragraphs, *self._load_notes(), labels.API_EQUIVALENT]),
                )
            )

    def _show_when_ready(self, load_heading_and_text: Callable[[], tuple[str, str]]) -> None:
        """Load a text in a background thread and show it, so that a slow load does not block the UI."""
        threading.Thread(
            target=lambda: self.post_message(TextLoaded(*load_heading_and_text())), daemon=True
        ).start()

    def on_text_loaded(self, event: TextLoaded) -> None:
        self.push_screen(TextScreen(event.heading, event.text))


def _format_injection_details(injection: Injection) -> tuple[str, str]:
    heading_parts = [
        labels.format_injection_name(injection),
        f"{format_number(injection.tokens, injection.estimated)} tokens",
        "repeat" if injection.repeat else "new",
        labels.format_transcript_location(injection),
        f"{format_usd(injection.lifetime_cost_usd)} over {format_count(injection.paid_calls, 'call')}",
    ]
    return " · ".join(heading_parts), injection.text or call_formatting.describe_missing_text(injection)

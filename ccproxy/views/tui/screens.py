"""The screens that open over the live view: a text, and the list of sessions."""

from collections.abc import Callable, Sequence

from rich.cells import set_cell_size
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import Screen
from textual.widgets import Static, TextArea

from ccproxy.formats.escaping import escape_control_characters
from ccproxy.live.snapshot import SessionListItem
from ccproxy.views.formatting import format_duration, to_single_line
from ccproxy.views.messages.alerts import format_session_name
from ccproxy.views.tui.header import STATE_STYLES
from ccproxy.views.tui.line_list import LineList


def render_key_help(*hints: str) -> Text:
    """Render the help line. Each of `hints` is a key, a space and a description."""
    pairs = (hint.partition(" ") for hint in hints)
    return Text("  ").join(
        Text.assemble((key, "bold"), (f" {description}", "dim")) for key, _, description in pairs
    )


class TextScreen(Screen[None]):
    BINDINGS = [Binding("escape,q,enter", "dismiss", priority=True)]

    def __init__(self, heading: str, text: str) -> None:
        super().__init__()
        self._heading = heading
        self._text = escape_control_characters(text.replace("\r\n", "\n").strip("\n"))

    def compose(self) -> ComposeResult:
        yield Static(Text(self._heading, "bold"), classes="heading")
        yield TextArea(
            self._text, read_only=True, show_cursor=False, highlight_cursor_line=False, compact=True
        )
        yield Static(render_key_help("↑↓ scroll", "esc back"))


class SessionsScreen(Screen[str]):
    BINDINGS = [Binding("escape,q,s", "dismiss")]

    def __init__(self, sessions: Sequence[SessionListItem], clock: Callable[[], float]) -> None:
        super().__init__()
        self._clock = clock
        self.line_list = LineList[SessionListItem](
            self._render_session, lambda session: session.session_id, self._select_session, tail=False
        )
        self.line_list.set_items(sessions)

    def compose(self) -> ComposeResult:
        yield Static(Text("Sessions, the latest first", "bold"), classes="heading")
        yield self.line_list
        yield Static(render_key_help("↑↓ move", "enter watch", "esc back"))

    def _select_session(self, session: SessionListItem) -> None:
        self.dismiss(session.session_id)

    def _render_session(self, session: SessionListItem) -> Text:
        state = session.state.name if session.state else ""
        idle_duration = format_duration(max(0, self._clock() - session.last_active))
        return Text.assemble(
            f"{set_cell_size(format_session_name(session), 33)} {idle_duration:>7} ago  ",
            (f"{state:<9}", STATE_STYLES.get(state, "")),
            (to_single_line(session.state.detail or "") if session.state else "", "dim"),
        )

"""Print `ccproxy sessions` in the terminal."""

import time

from rich.console import Console

from ccproxy.schemas.stats import SessionRow
from ccproxy.sessions.state import NO_STATUS_FILE
from ccproxy.views.formatting import (
    format_cost,
    format_count,
    format_duration,
    get_unique_path_suffixes,
    to_single_line,
)
from ccproxy.views.messages import omissions
from ccproxy.views.messages.labels import API_EQUIVALENT
from ccproxy.views.terminal.layout import Cell, print_paragraph, print_table
from ccproxy.views.truncation import truncate_names

_STATE_STYLES = {"dead": "bold red", "waiting": "bold yellow", "working": "green"}


def print_sessions(console: Console, rows: list[SessionRow], limit: int) -> None:
    visible_rows = rows[: limit or None]
    now = time.time()
    project_names = get_unique_path_suffixes(row.project for row in visible_rows if row.project)
    projects = truncate_names(
        [to_single_line(project_names.get(row.project or "", "")) or "?" for row in visible_rows], 16
    )
    has_captures = any(row.captured for row in visible_rows)
    headers = ["session", "project", ">ago", "state", ">cost"]
    if has_captures:
        headers.append("captured")
    headers.append("first prompt")
    table_rows = []
    for row, project in zip(visible_rows, projects, strict=True):
        state = f"{row.state}*" if row.state_detail == NO_STATUS_FILE else row.state
        cells: list[Cell] = [
            to_single_line(row.session_id[:8]),
            project,
            format_duration(max(10, now - row.last_active)),
            (state, _STATE_STYLES.get(row.state, "")),
            format_cost(row.cost_usd, row.is_lower_bound),
        ]
        if has_captures:
            cells.append("yes" if row.captured else "")
        placeholder = "(transcript deleted)" if row.transcript_deleted else "(none logged)"
        cells.append(to_single_line(row.first_prompt or "") or (placeholder, "dim"))
        table_rows.append(cells)
    print_table(console, headers, table_rows)
    console.line()
    _print_matches(console, visible_rows)
    print_blocked_sessions(console, visible_rows)
    if any(row.state_detail == NO_STATUS_FILE for row in visible_rows):
        print_paragraph(console, f"* {NO_STATUS_FILE}", "dim")
    if any(row.is_lower_bound for row in visible_rows):
        print_paragraph(console, f"{omissions.LEGEND} `ccproxy report SESSION` says which.", "dim")
    print_paragraph(console, API_EQUIVALENT, "dim")
    if len(visible_rows) < len(rows):
        print_paragraph(
            console,
            f"{format_count(len(rows) - len(visible_rows), 'more session')} not shown: add --limit 0.",
            "dim",
        )


def _print_matches(console: Console, rows: list[SessionRow]) -> None:
    table_rows: list[list[Cell]] = [
        [to_single_line(row.session_id[:8]), str(match.message or ""), match.kind, to_single_line(match.text)]
        for row in rows
        if (match := row.match)
    ]
    if table_rows:
        print_table(console, ["session", ">message", "in", "first match"], table_rows)
        console.line()


def print_blocked_sessions(console: Console, rows: list[SessionRow]) -> None:
    """Print the reason for each session that is dead or waiting for the user."""
    for row in rows:
        if row.state in ("dead", "waiting"):
            status = "ended on an error" if row.state == "dead" else "is waiting for you"
            reason = to_single_line(row.error or row.state_detail or "an approval", 300)
            print_paragraph(
                console,
                f"{to_single_line(row.session_id[:8])} {status}: {reason}",
                _STATE_STYLES[row.state],
                hanging_indent=2,
            )

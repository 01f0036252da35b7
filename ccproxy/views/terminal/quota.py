"""Print `ccproxy quota` in the terminal."""

import shlex
import time

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from ccproxy.schemas.cost_records import UNEXPLAINED
from ccproxy.schemas.quota import Quota, QuotaWindow
from ccproxy.views.formatting import (
    UNKNOWN,
    format_usd,
    get_unique_path_suffixes,
    to_single_line,
)
from ccproxy.views.messages import quota as messages
from ccproxy.views.messages.omissions import summarize_omissions
from ccproxy.views.messages.profile import format_node_name
from ccproxy.views.messages.quota_rows import MIN_SHOWN_SHARE, build_quota_rows, compute_total_percent
from ccproxy.views.terminal.layout import print_command, print_paragraph, print_section, print_table

_MAX_PARTS = 4
# Less is within the rounding of the readings.
_MIN_UNATTRIBUTED_PERCENT = 1.0
_MAX_PROJECT_CHARACTERS = 12


def print_quota(console: Console, quota: Quota, includes_past: bool) -> None:
    if quota.billing == "api":
        print_paragraph(console, messages.NO_SUBSCRIPTION)
        return
    if quota.is_api_key_likely:
        print_paragraph(console, messages.LIKELY_API_KEY)
        console.line()
    if not quota.windows:
        print_paragraph(console, "No window is open.")
        _print_excluded_calls(console, quota)
        return
    now = time.time()
    if includes_past:
        detailed = _print_history(console, quota.windows, now)
    elif any(window.is_current for window in quota.windows):
        detailed = _print_current_windows(console, quota.windows, now)
    else:
        print_paragraph(console, "No window is open. These are the most recent:")
        console.line()
        detailed = _print_history(console, quota.windows, now)
    console.line()
    _print_excluded_calls(console, quota)
    notes = summarize_omissions(quota.omissions)
    if all(window.basis != "readings" for window in quota.windows):
        notes.append(messages.NO_READINGS)
    notes.append(messages.describe_weights(quota.weights))
    if any(window.cache_read != quota.weights.cache_read for window in quota.windows):
        notes[-1] += " Earlier windows use the weights that applied then."
    for note in notes:
        print_paragraph(console, note, "dim")
    for row in build_quota_rows(detailed)[:1]:
        if row.session_id:
            print_command(
                console, "Open the top session", f"ccproxy report {shlex.quote(row.session_id[:8])}"
            )
        else:
            print_command(console, "List the sessions", "ccproxy sessions")
    if not includes_past and not any(window.is_current for window in quota.windows):
        print_command(console, "List all windows", "ccproxy quota --history")


def _print_excluded_calls(console: Console, quota: Quota) -> None:
    for excluded in quota.excluded:
        print_paragraph(console, messages.describe_excluded_calls(excluded), "dim")


def _print_current_windows(console: Console, windows: list[QuotaWindow], now: float) -> QuotaWindow:
    """Return the first window whose use is broken down."""
    names = messages.format_window_names(windows)
    width = max(map(cell_len, names)) + 3
    for name, window in zip(names, windows, strict=True):
        _print_indented(console, set_cell_size(name, width), messages.describe_window_state(window, now))
    # The shortest window is always broken down, and another only if it is fuller or about to fill.
    first_percent = windows[0].used_percent or 0
    detailed = [
        (name, window)
        for name, window in zip(names, windows, strict=True)
        if window.kind == windows[0].kind
        or window.projected_full_at
        or (window.used_percent or 0) > first_percent
    ]
    for name, window in detailed:
        _print_breakdown(console, window, _format_title(name, window))
        if pace := messages.describe_pace(window, now):
            print_paragraph(console, pace, indent=2)
    return detailed[0][1]


def _print_history(console: Console, windows: list[QuotaWindow], now: float) -> QuotaWindow:
    """Print a row for each window. Break down and return the last that hit its limit, or else the last."""
    rows = []
    names = messages.format_window_names(windows)
    for name, window in zip(names, windows, strict=True):
        started = time.strftime("%Y-%m-%d %H:%M", time.localtime(window.started_at))
        used = UNKNOWN if window.used_percent is None else f"{window.used_percent:.0f}%"
        largest = window.sessions[0] if window.sessions else None
        rows.append(
            [
                name if window.resets_at else "7 days",
                f"~{started}" if window.basis == "inferred" else started,
                ("hit", "bold red") if window.limit_hit_at else used,
                messages.format_quota_percent(window.unattributed_percent),
                f"{window.calls:,}",
                format_usd(window.cost_usd),
                f"{to_single_line(largest.session_id[:8])} {_format_share(largest.share)}" if largest else "",
            ]
        )
    print_table(console, ["window", ">start", ">used", ">elsewhere", ">calls", ">cost", "top share"], rows)
    name, window = max(
        zip(names, windows, strict=True),
        key=lambda item: (item[1].limit_hit_at or 0, item[1].kind == windows[0].kind, item[1].started_at),
    )
    title = f"{_format_title(name, window)} from {messages.format_clock_time(window.started_at, now)}"
    _print_breakdown(console, window, title)
    if window.limit_hit_at:
        print_paragraph(
            console, f"The limit was hit at {messages.format_clock_time(window.limit_hit_at, now)}.", indent=2
        )
    return window


def _format_title(name: str, window: QuotaWindow) -> str:
    if window.basis == "rolling":
        return "the last 7 days"
    return f"the {name}" if "week" in name else f"the {name} window"


def _print_breakdown(console: Console, window: QuotaWindow, title: str) -> None:
    limit_percent = compute_total_percent(window)
    is_share = limit_percent is None
    total_percent = 100 if limit_percent is None else limit_percent
    print_section(console, f"Shares of this machine's use in {title}" if is_share else f"Usage in {title}")
    rows = build_quota_rows(window)
    project_names = get_unique_path_suffixes(row.project for row in rows if row.project)
    projects = [
        to_single_line(project_names.get(row.project or "", ""), _MAX_PROJECT_CHARACTERS) for row in rows
    ]
    project_width = max(map(cell_len, projects), default=0)
    for row, project in zip(rows, projects, strict=True):
        percent = messages.format_quota_percent(row.share * total_percent)
        session = set_cell_size(to_single_line(row.session_id[:8]), 8)
        _print_indented(
            console, f"{percent:>7}  {session}  {set_cell_size(project, project_width)}  ", row.reason
        )
    if (window.unattributed_percent or 0) >= _MIN_UNATTRIBUTED_PERCENT:
        percent = messages.format_quota_percent(window.unattributed_percent)
        _print_indented(console, f"{percent:>7}  ", messages.UNATTRIBUTED)
    elif not rows:
        print_paragraph(console, "This machine made no call.", indent=2)
    if parts := [part for part in window.parts[:_MAX_PARTS] if part.share >= MIN_SHOWN_SHARE]:
        texts = (
            f"{_format_part_name(part.name)} {messages.format_quota_percent(part.share * total_percent)}"
            for part in parts
        )
        print_paragraph(console, f"By part: {' · '.join(texts)}", indent=2, hanging_indent=2)


def _format_part_name(name: str) -> str:
    """Beside a window's use, "unexplained" alone would read as use elsewhere."""
    return "tokens of unknown origin" if name == UNEXPLAINED else format_node_name((name,))


def _print_indented(console: Console, prefix: str, text: str) -> None:
    """Print `text` after `prefix`, wrapped so that its later lines stay clear of the prefix."""
    width = cell_len(prefix)
    for index, line in enumerate(Text(text).wrap(console, max(20, console.width - width))):
        console.print(Text((" " * width if index else prefix) + line.plain.rstrip()), soft_wrap=True)


def _format_share(share: float) -> str:
    return messages.format_quota_percent(100 * share)

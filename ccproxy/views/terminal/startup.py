"""Print `ccproxy startup` in the terminal."""

import shlex
import sys
from collections.abc import Iterator

from rich.console import Console

from ccproxy.analysis.advice.usage_evidence import MIN_USAGE_DAYS, MIN_USAGE_SESSIONS
from ccproxy.schemas.cost_records import CategoryPath
from ccproxy.schemas.startup import (
    ClientStartEvent,
    CombinedOverrides,
    HistoryProgressEvent,
    InitialTokensEvent,
    OverrideReport,
    SettingsChange,
    SettingsFileChange,
    Startup,
    StartupEvent,
    UnmeasuredSources,
    UpgradeComparison,
)
from ccproxy.views.formatting import (
    UNKNOWN,
    format_count,
    format_number,
    format_percent,
    format_usd,
    print_notice,
    to_single_line,
)
from ccproxy.views.messages.profile import format_node_name, format_signed_usd
from ccproxy.views.progress import ScanProgress
from ccproxy.views.terminal.layout import (
    Cell,
    print_command,
    print_paragraph,
    print_section,
    print_table,
    print_verbatim,
)
from ccproxy.views.terminal.profile import print_tree

_MAX_DIFFERENCES = 15
_MAX_LISTED_NAMES = 6
_UNLIMITED_WIDTH = 10_000
_MODES = {"interactive": "an interactive session", "sdk": "an SDK session"}


def print_startup(console: Console, report: Startup, client_arguments: str = "") -> None:
    """Print `report`. `client_arguments` makes a suggested command start the same client."""
    print_paragraph(
        console, f"The first call of {_MODES[report.mode]} here is {report.tokens:,} tokens", "bold"
    )
    permission_mode = to_single_line(report.permission_mode)
    print_paragraph(
        console,
        f"{_format_client(report.client_version, report.model)}, in permission mode {permission_mode}",
        "dim",
    )
    if report.upgrade:
        _print_upgrade(console, report, report.upgrade)
    else:
        console.line()
        print_tree(console, report.tree)
    if report.levers:
        _print_overrides(console, report)
        _print_recommendation(console, report, client_arguments)
    if notes := list(_describe_exclusions(report.left_out)):
        print_section(console, "Not included")
        for note in notes:
            print_paragraph(console, note, indent=2, hanging_indent=2)


def _format_client(version: str | None, model: str | None) -> str:
    return to_single_line(f"Claude Code {version or UNKNOWN} on {model or UNKNOWN}")


def _print_upgrade(console: Console, report: Startup, upgrade: UpgradeComparison) -> None:
    added_tokens = upgrade.added_tokens
    name = _format_client(upgrade.client_version, upgrade.model)
    size = _format_size(added_tokens, report.tokens, upgrade.added_usd_per_month)
    print_section(console, f"{name} {'adds' if added_tokens >= 0 else 'removes'} {size}")
    if upgrade.model != report.model:
        print_paragraph(
            console,
            "The model differs too, and models count the same text differently. "
            "Give both the same one to measure only the client's effect: -- --model NAME",
        )
    if upgrade.permission_mode != report.permission_mode:
        print_paragraph(
            console,
            f"It starts in permission mode {to_single_line(upgrade.permission_mode)}, "
            "which changes the call too. "
            "Give both the same one: -- --permission-mode MODE",
        )
    console.line()
    largest_differences = upgrade.differences[:_MAX_DIFFERENCES]
    other_differences = upgrade.differences[_MAX_DIFFERENCES:]
    rows = [
        (_format_path(difference.path), difference.tokens_before, difference.tokens_after)
        for difference in largest_differences
    ]
    if other_differences:
        tokens_before = sum(difference.tokens_before for difference in other_differences)
        tokens_after = sum(difference.tokens_after for difference in other_differences)
        rows.append((format_count(len(other_differences), "smaller change"), tokens_before, tokens_after))
    rows.append(("The whole call", report.tokens, upgrade.tokens))
    headers = ["", f">{report.client_version}", f">{upgrade.client_version}", ">Change"]
    cells = [
        [to_single_line(name), format_number(before), format_number(after), f"{after - before:+,}"]
        for name, before, after in rows
    ]
    print_table(console, headers, cells, shrink=0)


def _format_path(path: CategoryPath) -> str:
    return " / ".join(format_node_name(path[:depth]) for depth in range(2, len(path) + 1))


def _print_overrides(console: Console, report: Startup) -> None:
    print_section(console, "Levers (setting changes), each measured separately")
    visible_overrides = [
        override
        for override in report.levers
        if override.saving_tokens is not None or override.error or override.recommended
    ]
    rows = [_format_override_row(override) for override in visible_overrides]
    # Users copy the ids, so they are never truncated.
    original_width = console.width
    console.width = _UNLIMITED_WIDTH
    print_table(console, ["", ">Saves", ">Per month", ">Used in", "Lever"], rows)
    console.width = original_width
    if unmeasured_count := len(report.levers) - len(visible_overrides):
        print_paragraph(
            console,
            f"{format_count(unmeasured_count, 'smaller lever')} not measured; --all measures them.",
            "dim",
            3,
        )
    console.line()
    if not report.sessions:
        print_paragraph(console, "There is no history yet, so usage and costs are unknown.")
    else:
        print_paragraph(
            console,
            f"“Used in” is out of {format_count(report.sessions, 'session')}; ? means unknown.",
        )
    if report.calls_per_month:
        print_paragraph(
            console,
            f"A month is {format_count(report.calls_per_month, 'call')}, your recent rate, at API prices. "
            "A lever for this project counts only its calls.",
        )
    print_paragraph(console, f"Savings are for permission mode {to_single_line(report.permission_mode)}.")
    print_command(console, "For another mode, add", "-- --permission-mode MODE")
    print_section(console, "What you lose")
    relevant_overrides = (
        override
        for override in visible_overrides
        if override.error or override.recommended or report.chosen or (override.saving_tokens or 0) > 0
    )
    _print_losses(
        console,
        {override.id: override.error or override.cost_of_losing for override in relevant_overrides},
        indent=2,
    )


def _print_losses(console: Console, losses_by_id: dict[str, str], indent: int = 0) -> None:
    """Print what each override disables. Overrides with the same loss share a line."""
    for loss in dict.fromkeys(losses_by_id.values()):
        ids = [override_id for override_id, override_loss in losses_by_id.items() if override_loss == loss]
        kinds = {override_id.partition(":")[0] for override_id in ids}
        subject = (
            f"Each {kinds.pop()}" if len(ids) > _MAX_LISTED_NAMES and len(kinds) == 1 else ", ".join(ids)
        )
        print_paragraph(console, to_single_line(f"{subject}: {loss}", 2000), indent=indent, hanging_indent=2)


def _format_override_row(override: OverrideReport) -> list[Cell]:
    saving = override.saving_tokens
    remarks = []
    if override.guards:
        remarks.append("can block unsafe actions")
    if override.error:
        remarks.append("failed")
    if override.acts_later:
        remarks.append("acts after the first call")
    elif saving is not None and saving <= 0:
        effect = "costs more" if saving else "saves nothing"
        remarks.append(f"{effect} alone" if override.recommended else effect)
    name = to_single_line(override.id, 4000) + "".join(f" ({remark})" for remark in remarks)
    monthly_amount = format_signed_usd(override.saving_usd_per_month, True)
    style = "green" if override.recommended else ""
    return [
        ("*" if override.recommended else "", style),
        format_number(saving),
        monthly_amount,
        format_number(override.used_in_sessions),
        (name, style),
    ]


def _print_recommendation(console: Console, report: Startup, client_arguments: str) -> None:
    if combination := report.chosen or report.recommended:
        subject = "Together, these" if report.chosen else "Together, the levers marked *"
        print_section(console, f"{subject} {_describe_effect(combination, report.tokens)}")
        ids = shlex.join(combination.ids) if report.chosen else "recommended"
        print_command(console, "To apply them", f"ccproxy startup --apply {ids}{client_arguments}")
        return
    print_section(console, "Nothing is recommended")
    if (report.sessions or 0) < MIN_USAGE_SESSIONS:
        print_paragraph(console, f"Finding unused items needs {MIN_USAGE_SESSIONS} sessions.")
    else:
        print_paragraph(console, "What would save tokens is in use, or history cannot show whether it is.")
    print_paragraph(console, f"A built-in tool or skill needs a history of {MIN_USAGE_DAYS} days.")
    print_command(console, "To measure your own choice", f"ccproxy startup --try ID…{client_arguments}")


def _describe_effect(combination: CombinedOverrides, tokens: int) -> str:
    saving = combination.saving_tokens
    if not saving and combination.saving_usd_per_month:
        return f"save ~{format_usd(combination.saving_usd_per_month)} a month, after the first call"
    return (
        f"{'save' if saving >= 0 else 'add'} {_format_size(saving, tokens, combination.saving_usd_per_month)}"
    )


def _format_size(tokens: int, total_tokens: int, usd_per_month: float | None) -> str:
    monthly_amount = "" if usd_per_month is None else f", ~{format_usd(abs(usd_per_month))} a month"
    return f"{abs(tokens):,} tokens ({format_percent(abs(tokens), total_tokens)}){monthly_amount}"


def _describe_exclusions(exclusions: UnmeasuredSources) -> Iterator[str]:
    if exclusions.untrusted_project:
        yield "This directory's hooks, MCP servers, plugins and git status: it is not trusted in Claude Code."
    if exclusions.failed_servers:
        servers = _format_names(exclusions.failed_servers)
        yield f"MCP servers that did not connect, or need your login: {servers}."
    if exclusions.unapproved_servers:
        yield f"MCP servers that you have not approved: {_format_names(exclusions.unapproved_servers)}."
    if exclusions.connectors:
        yield "Connectors of your claude.ai account: they need your login."
    if exclusions.plan:
        yield "Your plan's default model, which is unknown. Specify it: ccproxy startup -- --model NAME"
    if exclusions.browser:
        yield "The tools of Claude in Chrome."


def _format_names(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED_NAMES} more" if len(names) > _MAX_LISTED_NAMES else ""
    return to_single_line(", ".join(names[:_MAX_LISTED_NAMES]), 400) + more


def print_file_changes(console: Console, files: list[SettingsFileChange]) -> None:
    for file in files:
        print_command(console, file.action.capitalize(), file.path)
        print_verbatim(console, file.diff, is_diff=True)


def print_change(console: Console, change: SettingsChange) -> None:
    print_file_changes(console, change.files)
    if not change.files and not change.edited_since:
        print_paragraph(
            console, "No file changes, because a lever that was applied later sets the same values."
        )
    _print_losses(console, change.losses)
    if change.edited_since:
        print_paragraph(
            console,
            f"Not reverted, because you changed them later: {_format_names(change.edited_since)}",
        )
    if (saving := change.saving_tokens) is not None:
        if saving > 0:
            effect = f"saves {saving:,} tokens"
        elif saving < 0:
            effect = f"ADDS {-saving:,} tokens"
        else:
            effect = "saves nothing"
        permission_mode = to_single_line(change.permission_mode or UNKNOWN)
        sentence = f"Measured in permission mode {permission_mode}: this {effect} on each call."
        print_paragraph(console, sentence, "" if saving > 0 else "yellow")
    if change.in_use:
        print_paragraph(console, f"Your history shows these in use: {_format_names(change.in_use)}", "yellow")


class StartupProgress:
    """Report progress on stderr. A log or a pipe cannot redraw a line, so it gets fewer updates."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._line_length = 0
        self._scan_progress = ScanProgress("Reading your history")

    def __call__(self, event: StartupEvent) -> None:
        self.clear()
        if isinstance(event, ClientStartEvent):
            for line in _describe_start(event):
                print_notice(line)
        elif isinstance(event, InitialTokensEvent):
            qualifier = "" if event.is_final else ", before MCP servers and hooks have finished loading"
            tokens = format_number(event.tokens, estimated=not event.is_final)
            print_notice(f"{event.client_version} starts with {tokens} tokens{qualifier}.")
        elif isinstance(event, HistoryProgressEvent):
            self._scan_progress(event.done, event.total)
        elif self._is_terminal:
            line = f"ccproxy: {event.done} of {event.total} starts measured"
            self._line_length = len(line)
            print(line, end="\r", file=sys.stderr, flush=True)
        elif event.done % 5 == 0 or event.done == event.total:
            print_notice(f"{event.done} of {event.total} starts measured")

    def clear(self) -> None:
        if self._line_length:
            print(" " * self._line_length, end="\r", file=sys.stderr, flush=True)
            self._line_length = 0


def _describe_start(event: ClientStartEvent) -> Iterator[str]:
    yield "Starting your client. Its model calls do not leave this machine."
    if not event.is_trusted:
        yield "This directory is not trusted: its hooks and MCP servers will not run."
    programs = []
    if event.has_hooks:
        programs.append("your hooks")
    if event.servers:
        programs.append(f"the MCP servers {_format_names(event.servers)}")
    if event.plugins:
        programs.append(f"the hooks and servers of {_format_names(event.plugins)}")
    if programs:
        yield f"Each start will run {'; '.join(programs)}."

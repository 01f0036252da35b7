"""Print `ccproxy report` in the terminal."""

import shlex
import textwrap
import time

from rich.console import Console

from ccproxy.schemas.detail import find_messages_with_missing_calls
from ccproxy.schemas.session import Message, Report
from ccproxy.views import call_formatting
from ccproxy.views.formatting import (
    format_cost,
    format_count,
    format_labelled_value,
    format_number,
    format_percent,
    to_single_line,
)
from ccproxy.views.messages import labels
from ccproxy.views.messages.detail import format_call_count, format_peak_context
from ccproxy.views.messages.next_call import describe_next, is_next_relevant
from ccproxy.views.messages.quota_use import describe_injected_use
from ccproxy.views.messages.refusals import describe_refusal
from ccproxy.views.messages.triggers import describe_untyped_calls
from ccproxy.views.terminal.advise import print_findings
from ccproxy.views.terminal.agents import print_agent_tree
from ccproxy.views.terminal.layout import (
    COLUMN_GAP,
    Cell,
    print_command,
    print_paragraph,
    print_section,
    print_table,
)
from ccproxy.views.truncation import pack_lines, truncate_middle, truncate_names

_HEADERS = (">#", "You typed", ">calls", ">context", ">typed", ">injected")
_MAX_LISTED_NAMES = 3
_CATEGORY_NOTES = {
    "baseline": "system prompt and tools",
    "conversation": "your prompts, replies and tool results",
    "thinking": "the model's earlier thinking, sent again",
    "unexplained": "measured minus counted",
}
_LEGEND = (
    "context: tokens in the message's largest call. typed, injected: tokens added with it; the "
    "injections are listed below it. {injected_amount}: what its calls paid for injections, "
    "new and resent."
)


def print_report(console: Console, report: Report, session_ref: str) -> None:
    """Print `report`. `session_ref` identifies the session in suggested commands."""
    print_paragraph(console, labels.format_heading(report), "bold")
    print_paragraph(console, labels.format_summary(report))
    if use := report.totals.quota_use:
        print_paragraph(console, describe_injected_use(use, report.totals.injected_quota_use))
    if report.error:
        print_paragraph(console, f"The session ended on an error: {to_single_line(report.error, 300)}", "red")
    if report.messages:
        console.line()
        _print_messages(console, report)
        console.line()
        print_paragraph(console, _LEGEND.format(injected_amount=labels.get_amount_headers(report)[0]), "dim")
    _print_context(console, report)
    _print_next(console, report)
    _print_agents(console, report)
    _print_quota(console, report)
    print_findings(console, report.findings, session_ref)
    console.line()
    for note in (*report.notes, _describe_method(report)):
        print_paragraph(console, note, "dim")
    _print_detail_commands(console, report, session_ref)
    if not report.redacted and any(message.typed_tokens is not None for message in report.messages):
        most_injected_message = max(report.messages, key=lambda message: message.injected_tokens or 0)
        print_command(
            console, "See the text", f"ccproxy show {session_ref} --message {most_injected_message.index}"
        )


def _print_detail_commands(console: Console, report: Report, session_ref: str) -> None:
    if report.totals.calls:
        message = max(
            report.messages, key=lambda message: message.estimated_cost_usd or message.cost_usd or 0
        )
        print_command(
            console,
            "Open the most expensive message",
            f"ccproxy report {session_ref} --message {message.index}",
        )
    if report.agents:
        agent = max(report.agents, key=lambda agent: agent.estimated_cost_usd or agent.cost_usd or 0)
        print_command(
            console, "Open an agent", f"ccproxy report {session_ref} --agent {shlex.quote(agent.agent_id)}"
        )


def _describe_method(report: Report) -> str:
    is_exact = not report.totals.is_lower_bound
    totals = "Totals are measured by the API" if is_exact else "Totals include only logged usage"
    return f"{totals}; parts are counted with {report.tokenizer}. {labels.API_EQUIVALENT}"


def _print_messages(console: Console, report: Report) -> None:
    """Print the messages, with injections under each row because a column is too narrow for file names."""
    messages = report.messages
    files = labels.get_subject_file_names(report.injections())
    incomplete_indexes = find_messages_with_missing_calls(report)
    rows: list[list[Cell]] = [
        [
            str(message.index),
            to_single_line(message.prompt)
            or ("(not archived)" if message.typed_tokens is None else "(no prompt)"),
            format_call_count(len(message.calls), message.index in incomplete_indexes),
            format_peak_context(message.calls, message.index in incomplete_indexes),
            format_number(message.typed_tokens),
            format_number(message.injected_tokens, message.estimated),
            *labels.format_amount_cells(report, message, is_estimate),
        ]
        for message, is_estimate in zip(messages, call_formatting.get_estimate_flags(messages), strict=True)
    ]
    indent = len(str(len(messages))) + 2 * len(COLUMN_GAP)
    injection_lines = [
        _format_injection_lines(labels.summarize_injections(message.injections, files), indent, console.width)
        for message in messages
    ]
    for message, lines in zip(messages, injection_lines, strict=True):
        lines += _format_trigger_lines(message, indent, console.width)
        refusal_lines = textwrap.wrap(describe_refusal(message), max(1, console.width - indent))
        lines += [(" " * indent + line, "red") for line in refusal_lines]
    headers = (*_HEADERS, *(f">{name}" for name in labels.get_amount_headers(report)))
    print_table(console, headers, rows, shrink=1, detail_lines=injection_lines)


def _format_trigger_lines(message: Message, indent: int, width: int) -> list[Cell]:
    lines = (
        line
        for description in _limit_names(describe_untyped_calls(message.calls))
        for line in textwrap.wrap(f"not typed: {description}", max(3, width - indent), subsequent_indent="  ")
    )
    return [(" " * indent + line, "yellow") for line in lines]


def _limit_names(names: list[str]) -> list[str]:
    if len(names) <= _MAX_LISTED_NAMES + 1:
        return names
    return [*names[:_MAX_LISTED_NAMES], f"and {len(names) - _MAX_LISTED_NAMES} more"]


def _format_injection_lines(names: list[str], indent: int, width: int) -> list[Cell]:
    names = _limit_names(names)
    lines = pack_lines((truncate_middle(name, width - indent) for name in names), width - indent)
    return [(" " * indent + line, "yellow" if "(repeat)" in line else "dim") for line in lines]


def _print_context(console: Console, report: Report) -> None:
    call = report.get_latest_main_call()
    baseline = report.baseline
    if not call:
        return
    window = (
        f", {format_percent(call.context_tokens, call.context_window)} of the context window"
        if call.context_window
        else ""
    )
    print_section(console, f"Context of the last call: {format_number(call.context_tokens)} tokens{window}")
    if call_formatting.has_unreliable_split(call):
        excess = format_number(-(call.unexplained_tokens or 0))
        print_paragraph(
            console, f"The split is unreliable: the parts exceed this by {excess} tokens.", "yellow"
        )
        return
    sizes = call_formatting.get_context_sizes(call)
    formatted_sizes = call_formatting.format_context_sizes(
        call, report.totals.estimated, report.totals.thinking_estimated
    )
    entries: list[tuple[str, int | None, str]] = []
    if baseline and call.baseline_tokens == baseline.tokens:
        tools = (
            format_labelled_value(to_single_line(tool.name), format_number(tool.tokens))
            for tool in baseline.tools[:3]
        )
        largest_tools = "".join(pack_lines(tools, console.width - 36)[:1])
        entries += [
            ("system prompt", baseline.system_tokens, ""),
            ("tools", baseline.tool_tokens, largest_tools),
        ]
        names = truncate_names([to_single_line(server.name) for server in baseline.mcp_servers], 20)
        entries += [
            (f"MCP {name}", server.baseline_tokens, format_count(server.tools, "tool"))
            for name, server in zip(names, baseline.mcp_servers, strict=True)
            if server.baseline_tokens
        ]
        del sizes["baseline"]
    if not call.thinking_tokens:
        del sizes["thinking"]
    notes = dict(_CATEGORY_NOTES)
    if call.baseline_tokens is None:
        notes["unexplained"] = "includes the baseline"
    servers = sorted(baseline.mcp_servers if baseline else (), key=lambda server: -server.injected_tokens)
    deferred_servers = (
        format_labelled_value(f"MCP {to_single_line(server.name)}", format_number(server.injected_tokens))
        for server in servers
        if server.injected_tokens
    )
    notes["injected"] = "".join(pack_lines(deferred_servers, console.width - 36)[:1])
    entries += [(name, tokens, notes.get(name, "")) for name, tokens in sizes.items()]
    rows: list[list[Cell]] = [
        [
            name,
            formatted_sizes.get(name) or format_number(tokens),
            format_percent(tokens, call.context_tokens),
            (note, "dim"),
        ]
        for name, tokens, note in entries
    ]
    print_table(console, ("part", ">tokens", ">share", ""), rows)


def _print_next(console: Console, report: Report) -> None:
    call = report.get_latest_main_call()
    now = time.time()
    if not (call and report.next and is_next_relevant(report.next, now - call.started)):
        return
    heading, *option_lines = describe_next(report.next, now)
    print_section(console, heading)
    for line in option_lines:
        print_paragraph(console, line)


def _print_agents(console: Console, report: Report) -> None:
    if not report.agents:
        return
    costs = [agent.cost_usd for agent in report.agents if agent.cost_usd is not None]
    cost = format_cost(sum(costs), any(agent.is_lower_bound for agent in report.agents))
    share = f": {cost} · {format_percent(sum(costs), report.totals.cost_usd)} of the total" if costs else ""
    print_section(console, f"Subagents{share}")
    print_agent_tree(console, report.agents, lambda agent: agent.spawned_by_call)


def _print_quota(console: Console, report: Report) -> None:
    if not (quota_messages := [message for message in report.messages if message.quota]):
        return
    print_section(console, "Subscription quota")
    for message in quota_messages:
        prefix = f"message {message.index}: "
        for index, change in enumerate(message.quota):
            text = labels.format_quota_change(change)
            print_paragraph(console, text if index else prefix + text, indent=len(prefix) if index else 0)
    if not report.quota_scale:
        print_paragraph(console, labels.QUOTA_CAVEAT, "dim")

"""Print `ccproxy stats` in the terminal."""

import math
from collections import defaultdict
from collections.abc import Callable

from rich.console import Console

from ccproxy.schemas.stats import (
    CacheMissTotals,
    CallsPerTurn,
    InjectionStats,
    InjectionTotals,
    SessionAgent,
    Stats,
)
from ccproxy.views.formatting import (
    format_cost,
    format_count,
    format_number,
    format_percent,
    format_usd,
    get_unique_path_suffixes,
    to_single_line,
)
from ccproxy.views.messages import labels
from ccproxy.views.messages.omissions import describe_omissions
from ccproxy.views.terminal.agents import format_agent_lines, print_agent_tree
from ccproxy.views.terminal.layout import print_paragraph, print_section, print_table
from ccproxy.views.terminal.sessions import print_blocked_sessions

_BAR_WIDTH = 40
_MAX_USUAL_UNCACHED_SHARE = 0.25
_MAX_ROWS = 10


def print_stats(console: Console, stats: Stats) -> None:
    totals = stats.totals
    cost = labels.format_total_cost(totals)
    print_paragraph(
        console,
        f"{format_count(totals.sessions, 'session')} · {format_count(totals.calls, 'call')} · {cost}",
        "bold",
    )
    if totals.calls:
        _print_cost_breakdown(console, stats)
        _print_groups(console, stats)
        _print_calls_per_turn(console, stats.calls_per_turn)
        _print_subagents(console, stats)
        print_section(console, "Cache")
        _print_cache_misses(console, "Misses after the cache expired", stats.cold_rebuilds)
        _print_cache_misses(console, "All misses", stats.cache_misses)
        _print_uncached_share(console, stats)
    if stats.injections:
        _print_injections(console, stats.injections)
    if stats.dead_sessions:
        print_section(console, format_count(len(stats.dead_sessions), "failed session"))
        print_blocked_sessions(console, stats.dead_sessions[:_MAX_ROWS])
    console.line()
    for sentence in describe_omissions(totals.omissions):
        print_paragraph(console, sentence)
    method = (
        "Totals include only logged usage." if totals.is_lower_bound else "Tokens are measured by the API."
    )
    print_paragraph(console, f"{method} {labels.API_EQUIVALENT} Days are in {stats.timezone}.", "dim")
    if not stats.injections:
        print_paragraph(console, "See what was injected: ccproxy stats --injections")


def _print_cost_breakdown(console: Console, stats: Stats) -> None:
    totals = stats.totals
    line_sum = stats.line_sum
    categories = (
        ("cache read", totals.cache_read_tokens, totals.cache_read_cost_usd),
        ("cache write", totals.cache_write_tokens, totals.cache_write_cost_usd),
        ("uncached input", totals.input_tokens, totals.input_cost_usd),
        ("output", totals.output_tokens, totals.output_cost_usd),
    )
    console.line()
    rows = [
        [name, format_number(tokens), format_usd(cost), format_percent(cost, totals.cost_usd)]
        for name, tokens, cost in categories
    ]
    if any(omission.reason == "placeholder_output" for omission in totals.omissions):
        rows[-1][1:3] = [
            f"≥ {format_number(totals.output_tokens)}",
            format_cost(totals.output_cost_usd, True),
        ]
    cost = format_cost(totals.cost_usd, totals.is_lower_bound)
    total_tokens = sum(tokens for _, tokens, _ in categories)
    rows.append(["total", format_number(total_tokens), cost, ""])
    print_table(console, ("", ">tokens", ">cost", ">share of cost"), rows)
    if line_sum.lines and line_sum.tokens != total_tokens:
        line_sum_text = f"{format_number(line_sum.tokens)} tokens and {format_usd(line_sum.cost_usd)}"
        method = "Each answered call counts once, including calls that are only in a capture."
        print_paragraph(console, f"{method} Summing the transcript lines would give {line_sum_text}.", "dim")


def _print_groups(console: Console, stats: Stats) -> None:
    console.line()
    names = [group.name or "unknown" for group in stats.groups]
    short_names = get_unique_path_suffixes(names) if stats.grouped_by == "project" else {}
    if stats.grouped_by == "session":
        short_names = {name: name[:8] for name in names}
    rows = [
        [
            to_single_line(short_names.get(name, name)),
            format_number(group.calls),
            format_number(group.cache_read_tokens),
            format_number(group.cache_write_tokens),
            format_number(group.input_tokens),
            format_number(group.output_tokens),
            format_cost(group.cost_usd, group.is_lower_bound),
        ]
        for name, group in zip(names, stats.groups, strict=True)
    ]
    headers = (stats.grouped_by, ">calls", ">read", ">write", ">input", ">output", ">cost")
    agent_lines = [format_agent_lines(group.agents, console.width) for group in stats.groups]
    print_table(console, headers, rows, shrink=0, detail_lines=agent_lines)


def _print_calls_per_turn(console: Console, turns: CallsPerTurn) -> None:
    percentiles = f"90% within {turns.p90} · 99% within {turns.p99} · max {turns.max}"
    print_section(console, f"Calls per turn: median {turns.median:g} · {percentiles}")
    max_turn_count = max(bucket.turns for bucket in turns.histogram)
    histogram_rows = []
    for bucket in turns.histogram:
        if bucket.least > (turns.max or 0):
            continue
        if not bucket.most:
            label = f"{bucket.least}+"
        elif bucket.most > bucket.least:
            label = f"{bucket.least}–{bucket.most}"
        else:
            label = str(bucket.most)
        bar_width = math.ceil(bucket.turns * _BAR_WIDTH / max_turn_count)
        histogram_rows.append([label, format_number(bucket.turns), "█" * bar_width])
    print_table(console, (">calls", ">turns", ""), histogram_rows)
    console.line()
    turn_rows = [
        [
            format_number(turn.calls),
            format_cost(turn.cost_usd, turn.is_lower_bound),
            to_single_line(turn.session_id[:8]),
            str(turn.message),
            to_single_line(turn.prompt or ""),
        ]
        for turn in turns.heaviest
    ]
    print_table(console, (">calls", ">cost", "session", ">message", "turns with the most calls"), turn_rows)


def _print_subagents(console: Console, stats: Stats) -> None:
    subagents = stats.subagents
    if not subagents.count:
        return
    parts = []
    if subagents.calls:
        parts.append(format_count(subagents.calls, "call"))
        parts.append(format_cost(subagents.cost_usd, subagents.is_lower_bound))
        parts.append(f"{format_percent(subagents.share_of_cost, 1)} of the total")
    if missing_count := sum(agent.calls is None for agent in subagents.agents):
        parts.append(f"{missing_count:,} with no transcript")
    print_section(console, f"{format_count(subagents.count, 'subagent')}: {' · '.join(parts)}")
    by_session: defaultdict[str, list[SessionAgent]] = defaultdict(list)
    for agent in sorted(subagents.agents, key=_get_likely_cost, reverse=True)[:_MAX_ROWS]:
        by_session[agent.session_id].append(agent)
    for session_id, agents in by_session.items():
        sorted_agents = sorted(agents, key=lambda agent: (agent.message, agent.spawned_by_request or ""))
        print_agent_tree(
            console,
            sorted_agents,
            lambda agent: agent.spawned_by_request,
            f"session {to_single_line(session_id[:8])}, ",
        )
    if subagents.count > _MAX_ROWS:
        print_paragraph(
            console,
            f"These are the {_MAX_ROWS} most expensive. `ccproxy report` shows all of a session's.",
            "dim",
        )


def _get_likely_cost(agent: SessionAgent) -> float:
    return agent.estimated_cost_usd or agent.cost_usd or 0


def _print_cache_misses(console: Console, name: str, misses: CacheMissTotals) -> None:
    text = f"{name}: {format_count(misses.calls, 'call')}"
    if misses.calls:
        text += f" · {format_number(misses.tokens)} tokens · {format_usd(misses.extra_cost_usd)} extra"
    print_paragraph(console, text, hanging_indent=2)


def _print_uncached_share(console: Console, stats: Stats) -> None:
    """Print the share of plain input if it is large. A prefix that was never cached is in no miss."""
    totals = stats.totals
    prompt_tokens = totals.input_tokens + totals.cache_read_tokens + totals.cache_write_tokens
    if totals.input_tokens > _MAX_USUAL_UNCACHED_SHARE * prompt_tokens:
        share = format_percent(totals.input_tokens, prompt_tokens)
        text = f"Not cached: {share} of the input. `ccproxy advise` estimates the avoidable cost."
        print_paragraph(console, text, hanging_indent=2)


def _print_injections(console: Console, injections: InjectionStats) -> None:
    total = injections.total
    at_least = "at least " if injections.incomplete_sessions else ""
    cost = format_usd(total.cost_usd, total.estimated)
    print_section(
        console, f"Injected: {at_least}{format_number(total.tokens, total.estimated)} tokens, {cost}"
    )
    if at_least:
        sessions = format_count(injections.incomplete_sessions, "session")
        print_paragraph(
            console, f"For {sessions}, a transcript is deleted or does not show all that was injected."
        )
    _print_injection_table(console, "kind", injections.by_kind, labels.format_injection_kind)
    _print_injection_table(console, "file", injections.by_file[:_MAX_ROWS], str)
    _print_injection_table(console, "skill", injections.by_skill[:_MAX_ROWS], str)
    _print_injection_table(console, "top sessions", injections.worst_sessions[:_MAX_ROWS], str)
    print_paragraph(
        console,
        "tokens: counted once. cost: over every call that sent them. ~ marks an estimate, for clients that "
        "do not log the text; `ccproxy run` would show it.",
        "dim",
    )


def _print_injection_table(
    console: Console, title: str, rows: list[InjectionTotals], format_name: Callable[[str], str]
) -> None:
    cells = [
        [
            format_number(row.entries),
            format_number(row.tokens, row.estimated),
            format_number(row.repeat_tokens, row.estimated and bool(row.repeat_tokens)),
            format_usd(row.cost_usd, row.estimated),
            to_single_line(format_name(row.name)),
        ]
        for row in rows
    ]
    if cells:
        print_table(console, (">times", ">tokens", ">repeated", ">cost", title), cells)
        console.line()

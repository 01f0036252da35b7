"""Print `ccproxy report --message` and `ccproxy report --agent` in the terminal."""

import shlex
from collections.abc import Iterable

from rich.console import Console

from ccproxy.client.tools import EDIT_TOOLS, READ_TOOL
from ccproxy.schemas.detail import AgentDetail, Detail
from ccproxy.schemas.tool_groups import ToolGroup
from ccproxy.views.formatting import format_count, format_usd, get_unique_path_suffixes, to_single_line
from ccproxy.views.messages import detail as messages
from ccproxy.views.messages import labels
from ccproxy.views.messages.cache import describe_unused_reason, summarize_unused_cache
from ccproxy.views.messages.quota_use import describe_injected_use, describe_use
from ccproxy.views.messages.refusals import describe_refusal
from ccproxy.views.terminal.layout import print_command, print_paragraph, print_section
from ccproxy.views.truncation import pack_lines

_MAX_LISTED_AGENTS = 8
_MAX_LISTED_ITEMS = 10
_MAX_EXCERPT_CHARACTERS = 600


def print_detail(console: Console, detail: Detail, session_ref: str) -> None:
    """Print `detail`. `session_ref` identifies the session in suggested commands."""
    _print_packed(console, messages.list_heading_parts(detail), "bold")
    if detail.agent:
        _print_packed(console, messages.list_origin_parts(detail.agent), indent=2)
    _print_quota(console, detail)
    _print_parts(console, detail)
    for row, total in summarize_unused_cache(detail.unused_cache):
        print_paragraph(console, f"Of these, {total}. {describe_unused_reason(row)}", "yellow", indent=2)
    if detail.message and (refusal := describe_refusal(detail.message)):
        print_paragraph(console, refusal, "red", indent=2)
    if detail.agent:
        _print_excerpt(console, "Task", detail.agent.task)
    _print_list(console, "Triggered by", messages.list_triggers(detail))
    if detail.agent:
        _print_tools(console, detail)
    _print_agents(console, detail)
    _print_injections(console, detail)
    if detail.agent:
        _print_excerpt(console, messages.get_result_title(detail.agent), detail.agent.result)
    else:
        _print_tools(console, detail)
    console.line()
    for note in (*detail.notes, labels.API_EQUIVALENT):
        print_paragraph(console, note, "dim")
    _print_next_commands(console, detail, session_ref)


def _print_packed(console: Console, items: Iterable[str], style: str = "", indent: int = 0) -> None:
    for line in pack_lines(items, console.width - indent):
        print_paragraph(console, line, style, indent)


def _print_quota(console: Console, detail: Detail) -> None:
    if detail.agent and (agent_use := detail.agent.agent.quota_use):
        print_paragraph(console, f"It used {describe_use(agent_use)}.", indent=2)
    if not (message := detail.message):
        return
    if message.quota_use:
        text = describe_injected_use(message.quota_use, message.injected_quota_use)
        print_paragraph(console, text, indent=2)
    for change in message.quota:
        print_paragraph(console, labels.format_quota_change(change), "dim", indent=2)


def _print_parts(console: Console, detail: Detail) -> None:
    parts = messages.list_significant_parts(detail)
    costs = list(map(messages.format_part_cost, parts))
    width = max(map(len, costs), default=0)
    for cost, part in zip(costs, parts, strict=True):
        text = f"{cost}  {messages.describe_part(part)}"
        style = "yellow" if part.misses else ""
        print_paragraph(console, text, style, indent=2 + width - len(cost), hanging_indent=len(cost) + 2)


def _print_excerpt(console: Console, title: str, text: str | None) -> None:
    print_section(console, title)
    if text:
        print_paragraph(console, to_single_line(text, _MAX_EXCERPT_CHARACTERS), indent=2)
    else:
        print_paragraph(console, "not recorded", "dim", indent=2)


def _print_list(console: Console, title: str, lines: list[str]) -> None:
    if not lines:
        return
    print_section(console, title)
    for line in _limit_items(lines):
        print_paragraph(console, line, indent=2, hanging_indent=2)


def _limit_items(items: list[str]) -> list[str]:
    if len(items) <= _MAX_LISTED_ITEMS + 1:
        return items
    return [*items[:_MAX_LISTED_ITEMS], f"and {len(items) - _MAX_LISTED_ITEMS:,} more"]


def _print_injections(console: Console, detail: Detail) -> None:
    names = labels.summarize_injections(detail.injections, labels.get_subject_file_names(detail.injections))
    if detail.agent:
        names = [name.removeprefix("subagent's ") for name in names]
    lines = pack_lines(_limit_items(names), console.width - 4)
    if detail.message and detail.message.injected_cost_usd:
        cost = format_usd(detail.message.injected_cost_usd, detail.has_estimated_injections)
        lines.append(f"{cost} of the cost is for injections, new and resent")
    _print_list(console, "Injected tokens", lines)


def _get_file_names(groups: list[ToolGroup]) -> dict[str, str]:
    file_groups = [group for group in groups if group.name in (READ_TOOL, *EDIT_TOOLS)]
    return get_unique_path_suffixes(group.subject for group in file_groups if group.subject)


def _describe_tool_groups(groups: list[ToolGroup]) -> list[str]:
    file_names = _get_file_names(groups)
    ranked = messages.rank_tool_groups(groups)
    lines = [messages.describe_tool_group(group, file_names) for group in ranked[:_MAX_LISTED_ITEMS]]
    if unlisted := ranked[_MAX_LISTED_ITEMS:]:
        lines.append(messages.summarize_tool_groups(unlisted))
    return lines


def _print_tools(console: Console, detail: Detail) -> None:
    if detail.tool_groups is None:
        recorded_work = messages.describe_recorded_work(detail.agent) if detail.agent else []
        title = "Work, as its parent recorded it" if recorded_work else "Tool calls"
        _print_list(console, title, [" · ".join(recorded_work) or "not recorded"])
        return
    owner = " by the main agent" if detail.message and detail.agents else ""
    title = format_count(sum(group.count for group in detail.tool_groups), "tool call") + owner
    _print_list(console, title, _describe_tool_groups(detail.tool_groups))
    paths = detail.changed_files or []
    file_names = get_unique_path_suffixes(paths)
    names = _limit_items([to_single_line(file_names[path], 60) for path in paths])
    _print_list(console, f"{format_count(len(paths), 'file')} edited", pack_lines(names, console.width - 4))


def _group_agents_by_root(agents: list[AgentDetail]) -> list[list[AgentDetail]]:
    """Return each outermost agent followed by its nested agents, the most expensive subtree first."""
    subtrees = []
    subtree_by_id: dict[str | None, list[AgentDetail]] = {}
    for detail in agents:
        subtree = subtree_by_id.get(detail.agent.parent_id)
        if subtree is None:
            subtree = []
            subtrees.append(subtree)
        subtree.append(detail)
        subtree_by_id[detail.agent.agent_id] = subtree
    return sorted(
        subtrees,
        key=lambda subtree: -sum(item.cost_usd or item.agent.estimated_cost_usd or 0 for item in subtree),
    )


def _print_agents(console: Console, detail: Detail) -> None:
    if not detail.agents:
        return
    total = messages.format_agents_total(detail.agents, "nested agent" if detail.agent else "agent")
    has_cost = any(agent.cost_usd for agent in detail.agents)
    scope = ", not included above" if detail.agent else ", included above"
    print_section(console, total + scope if has_cost else total)
    subtrees = _group_agents_by_root(detail.agents)
    for root, *nested in subtrees[:_MAX_LISTED_AGENTS]:
        print_paragraph(console, messages.format_agent_line(root), indent=2, hanging_indent=4)
        summary = messages.summarize_agent_work(root, _get_file_names(root.tool_groups or []))
        _print_packed(console, summary, "dim", indent=4)
        if nested:
            print_paragraph(console, f"└ {messages.format_agents_total(nested, 'nested agent')}", indent=4)
    if unlisted := [agent for subtree in subtrees[_MAX_LISTED_AGENTS:] for agent in subtree]:
        print_paragraph(console, f"and {messages.format_agents_total(unlisted, 'more agent')}", indent=2)


def _print_next_commands(console: Console, detail: Detail, session_ref: str) -> None:
    if detail.agents:
        agent_id = shlex.quote(_group_agents_by_root(detail.agents)[0][0].agent.agent_id)
        print_command(console, "Open an agent", f"ccproxy report {session_ref} --agent {agent_id}")
    if detail.message:
        selector = f"--message {detail.message.index}"
        if detail.injections and not detail.redacted:
            print_command(console, "See the injected text", f"ccproxy show {session_ref} {selector}")
    else:
        assert detail.agent
        selector = f"--agent {shlex.quote(detail.agent.agent.agent_id)}"
    if detail.calls and detail.tool_groups is not None and not detail.redacted:
        print_command(console, "What filled the context", f"ccproxy profile {session_ref} {selector}")

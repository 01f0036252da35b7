"""Print subagents: as a tree under the calls that spawned them, or as a list under their type."""

from collections.abc import Callable, Sequence

from rich.console import Console
from rich.segment import Segment, Segments

from ccproxy.schemas.session import Agent
from ccproxy.schemas.stats import SessionAgent
from ccproxy.views import call_formatting
from ccproxy.views.formatting import format_cost, format_count, to_single_line
from ccproxy.views.messages import labels
from ccproxy.views.terminal.layout import Cell, wrap_paragraph
from ccproxy.views.truncation import truncate_end

_MAX_INDENT_DEPTH = 8
_MAX_LISTED_AGENTS = 5


def format_agent_lines(agents: Sequence[SessionAgent], width: int) -> list[Cell]:
    """Return indented lines of at most `width` columns for the most expensive of `agents`."""
    sorted_agents = sorted(agents, key=lambda agent: -(agent.cost_usd or 0))
    lines: list[Cell] = []
    for agent in sorted_agents[:_MAX_LISTED_AGENTS]:
        prefix = f"  {to_single_line(agent.agent_id, 20)} "
        cost = format_cost(agent.cost_usd, agent.is_lower_bound)
        suffix = f" · {format_count(agent.calls or 0, 'call')} · {cost}"
        task = to_single_line(agent.description or "(task unknown)")
        lines.append(prefix + truncate_end(task, max(8, width - len(prefix + suffix))) + suffix)
    if hidden_count := len(sorted_agents[_MAX_LISTED_AGENTS:]):
        lines.append((f"  and {hidden_count:,} more, which --json lists", "dim"))
    return lines


def print_agent_tree[A: Agent](
    console: Console,
    agents: Sequence[A],
    get_spawning_call: Callable[[A], int | str | None],
    prefix: str = "",
) -> None:
    children = call_formatting.group_agents_by_parent(agents)
    stack = [(agent, 0) for agent in reversed(children.get(None, []))]
    heading = ""
    paragraphs = []
    while stack:
        agent, depth = stack.pop()
        call_id = get_spawning_call(agent)
        noun = "call" if isinstance(call_id, int) else "request"
        call_label = f"{noun} {to_single_line(str(call_id), 30)}" if call_id else "no spawning call logged"
        root_heading = f"{prefix}message {agent.message}, {call_label}"
        if depth == 0 and heading != root_heading:
            heading = root_heading
            paragraphs.append(wrap_paragraph(console, heading))
        summary = labels.format_agent_summary(agent)
        if agent.agent_type or agent.description:
            summary += f" · {to_single_line(agent.agent_id, 40)}"
        indent = 2 + 2 * min(depth, _MAX_INDENT_DEPTH)
        paragraphs.append(wrap_paragraph(console, f"└ {summary}", indent, hanging_indent=2))
        stack += [(child, depth + 1) for child in reversed(children.pop(agent.agent_id, []))]
    # Rich renders a `Text` line by line, which is slow for hundreds of agents.
    console.print(Segments(Segment(f"{paragraph}\n") for paragraph in paragraphs), soft_wrap=True)

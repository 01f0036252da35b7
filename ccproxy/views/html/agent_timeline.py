"""Position agents on a time axis. A period in which none of them ran is shortened."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from ccproxy.schemas.session import Agent, CallReport
from ccproxy.views.call_formatting import group_agents_by_parent

# The longest gap, as a fraction of the time in which some agent ran.
_MAX_GAP_FRACTION = 0.03
_MIN_BAR_PERCENT = 0.6

# A start time and an end time.
type _Interval = tuple[float, float]


class AgentRow(Struct):
    agent: Agent
    depth: int


class AgentBar(Struct):
    started: float
    seconds: float
    # As percentages of the axis.
    left: float
    width: float


class AgentTimeline(Struct):
    # By agent id. An agent whose time is unknown has none.
    bars: dict[str, AgentBar]
    started: float
    ended: float
    # The position of each shortened gap, as a percentage of the axis.
    gap_positions: list[float]


def list_agent_rows(agents: Sequence[Agent]) -> list[AgentRow]:
    """Return `agents` in the order of their tree: each is followed by the agents that it started."""
    children = group_agents_by_parent(agents)
    pending = [AgentRow(agent, 0) for agent in reversed(children.get(None, []))]
    rows = []
    while pending:
        row = pending.pop()
        rows.append(row)
        pending += [
            AgentRow(child, row.depth + 1) for child in reversed(children.pop(row.agent.agent_id, []))
        ]
    return rows


def build_agent_timeline(rows: Sequence[AgentRow], calls: Iterable[CallReport]) -> AgentTimeline:
    """`calls` has the calls of the agents, and those that started them."""
    intervals = _find_intervals([row.agent for row in rows], calls)
    periods = _merge_intervals(intervals.values())
    if not periods:
        return AgentTimeline({}, 0.0, 0.0, [])
    max_gap = max(1.0, sum(end - start for start, end in periods)) * _MAX_GAP_FRACTION
    # The time that is subtracted from the current period's timestamps.
    shift = periods[0][0]
    previous_end = shift
    offsets = {}
    gap_offsets = []
    for agent_id, (start, end) in sorted(intervals.items(), key=lambda item: item[1]):
        if start - previous_end > max_gap:
            gap_offsets.append(previous_end - shift + max_gap / 2)
            shift += start - previous_end - max_gap
        offsets[agent_id] = start - shift
        previous_end = max(previous_end, end)
    scale = (100 - _MIN_BAR_PERCENT) / (previous_end - shift or 1)
    bars = {
        agent_id: AgentBar(
            start,
            end - start,
            round(offsets[agent_id] * scale, 2),
            round((end - start) * scale + _MIN_BAR_PERCENT, 2),
        )
        for agent_id, (start, end) in intervals.items()
    }
    gap_positions = [round(offset * scale + _MIN_BAR_PERCENT / 2, 2) for offset in gap_offsets]
    return AgentTimeline(bars, periods[0][0], previous_end, gap_positions)


def _find_intervals(agents: list[Agent], calls: Iterable[CallReport]) -> dict[str, _Interval]:
    """An agent without calls is assumed to start when the call that started it ends."""
    agent_ids = {agent.agent_id for agent in agents}
    end_times: dict[int | None, float] = {}
    intervals: dict[str, _Interval] = {}
    for call in calls:
        if not call.started:
            continue
        end_times[call.number] = call.started + (call.seconds or 0)
        if call.agent_id in agent_ids:
            start, end = intervals.get(call.agent_id, (call.started, call.started))
            intervals[call.agent_id] = (min(start, call.started), max(end, end_times[call.number]))
    for agent in agents:
        if agent.agent_id not in intervals and agent.spawned_by_call in end_times:
            start = end_times[agent.spawned_by_call]
            intervals[agent.agent_id] = (start, start + (agent.seconds or 0))
    return intervals


def _merge_intervals(intervals: Iterable[_Interval]) -> list[_Interval]:
    merged: list[_Interval] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged

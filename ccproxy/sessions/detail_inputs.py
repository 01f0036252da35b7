"""What the detail of a message or an agent needs from an analysis, in a form that can be stored."""

from collections import defaultdict
from typing import TYPE_CHECKING

from msgspec import Struct

from ccproxy.models import Call, Usage
from ccproxy.schemas.detail import AgentStatus
from ccproxy.schemas.omissions import Omission
from ccproxy.schemas.session import Agent
from ccproxy.tokens.usage_estimates import has_placeholder_output

# Reading a stored report does not need the analysis, so the functions import its modules on demand.
if TYPE_CHECKING:
    from ccproxy.analysis.session_analysis import SessionAnalysis


class CallUsage(Struct, array_like=True, gc=False):
    """What the cost parts of a call follow from."""

    model: str | None
    started: float
    usage: Usage | None
    has_placeholder_output: bool


class AgentRecord(Struct, array_like=True):
    """The fields of `AgentDetail` that a report does not have."""

    task: str | None
    status: AgentStatus
    result: str | None
    tool_stats: dict[str, int]


class DetailInputs(Struct):
    # In the order of the calls' numbers.
    call_usages: list[CallUsage]
    # Both are by agent id.
    agent_records: dict[str, AgentRecord]
    agent_omissions: dict[str, list[Omission]]


def get_call_usage(call: Call) -> CallUsage:
    return CallUsage(call.model, call.started, call.usage, has_placeholder_output(call))


def extract_detail_inputs(analysis: "SessionAnalysis", agents: list[Agent]) -> DetailInputs:
    return DetailInputs(
        [get_call_usage(attributed_call.call) for attributed_call in analysis.attributed_calls],
        extract_agent_records(analysis, agents),
        extract_agent_omissions(analysis) if agents else {},
    )


def extract_agent_records(analysis: "SessionAnalysis", agents: list[Agent]) -> dict[str, AgentRecord]:
    from ccproxy.analysis.agent_texts import AgentTextFinder

    if not agents:
        return {}
    finder = AgentTextFinder(analysis)
    records = {}
    for agent in agents:
        outcome = finder.find_outcome(agent)
        records[agent.agent_id] = AgentRecord(
            finder.find_task(agent), outcome.status, outcome.result, finder.get_tool_stats(agent)
        )
    return records


def extract_agent_omissions(analysis: "SessionAnalysis") -> dict[str, list[Omission]]:
    """Return by agent id the omissions of its own calls."""
    from ccproxy.analysis.timeline.omissions import find_omissions

    omissions: defaultdict[str, list[Omission]] = defaultdict(list)
    for timeline_call, omission in find_omissions(analysis.timeline, analysis.prices):
        agent_id = timeline_call.call.agent_id
        # A missing agent that is located at an agent's call is a nested one.
        if agent_id and omission.reason not in ("missing_subagents", "missing_workflows"):
            omissions[agent_id].append(omission)
    return dict(omissions)

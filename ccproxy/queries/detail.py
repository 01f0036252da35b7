"""Build the detail of one message or one agent."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from ccproxy.client.tools import EDIT_TOOLS
from ccproxy.pricing.cost_math import sum_known_costs
from ccproxy.queries.cost_parts import compute_cost_parts
from ccproxy.queries.selection import Selection
from ccproxy.schemas.detail import AgentDetail, Detail, compute_context_range
from ccproxy.schemas.omissions import set_omissions
from ccproxy.schemas.session import Agent, CallReport, Injection, Message, Report
from ccproxy.schemas.tool_groups import ToolGroup
from ccproxy.sessions.detail_inputs import DetailInputs, extract_agent_records
from ccproxy.sessions.session_repository import LoadedReport


def build_detail(loaded: LoadedReport, selection: Selection, inputs: DetailInputs | None = None) -> Detail:
    """`inputs` replace the analysis, which a stored report lacks and which is slow to search repeatedly."""
    report = loaded.report
    target = selection.target
    call_numbers = {call.number for call in selection.calls}
    detail = Detail(
        session_id=report.session_id,
        redacted=report.redacted,
        cost_usd=target.cost_usd,
        context=compute_context_range(selection.calls),
        parts=compute_cost_parts(loaded, selection.calls, inputs.call_usages if inputs else None),
        cache_misses=[miss for miss in report.cache_misses if miss.call in call_numbers],
        unused_cache=[row for row in report.unused_cache if row.call in call_numbers],
        tool_groups=None,
        changed_files=None,
        agents=[],
        calls=selection.calls,
        injections=[replace(injection, text="") for injection in list_injections(report, selection)],
        quota_scale=report.quota_scale,
        skipped=report.skipped,
    )
    set_omissions(detail, target.cost_usd, selection.omissions)
    detail.is_lower_bound |= target.is_lower_bound
    if isinstance(target, Message):
        detail.message = replace(target, calls=[], injections=[])
        detail.has_estimated_injections = any(
            message.estimated for message in report.messages if message.index <= target.index
        )
        detail.agents = _build_agent_details(
            loaded, _list_message_agents(report, target), target.calls, inputs
        )
        detail.tool_groups = _get_message_tool_groups(report, target)
    else:
        agents = [target, *_list_nested_agents(report, target)]
        detail.agent, *detail.agents = _build_agent_details(loaded, agents, list(report.calls()), inputs)
        detail.tool_groups = detail.agent.tool_groups
    detail.changed_files = _list_changed_files(detail.tool_groups)
    return detail


def list_injections(report: Report, selection: Selection) -> list[Injection]:
    return [
        injection
        for message in report.messages
        for injection in message.injections
        if selection.includes(message.index, injection.agent_id)
    ]


def _list_message_agents(report: Report, message: Message) -> list[Agent]:
    """Return the agents that `message` started, and earlier ones that made calls in it."""
    active_ids = {call.agent_id for call in message.calls}
    return [
        agent for agent in report.agents if agent.message == message.index or agent.agent_id in active_ids
    ]


def _list_nested_agents(report: Report, root: Agent) -> list[Agent]:
    # An agent has a later row than the one that spawned it.
    ancestor_ids = {root.agent_id}
    nested_agents = []
    for agent in report.agents:
        if agent.parent_id in ancestor_ids and agent is not root:
            ancestor_ids.add(agent.agent_id)
            nested_agents.append(agent)
    return nested_agents


def _build_agent_details(
    loaded: LoadedReport, agents: list[Agent], calls: list[CallReport], inputs: DetailInputs | None
) -> list[AgentDetail]:
    """Return the detail of each of `agents`, with the count and cost of its share of `calls`."""
    calls_by_agent: defaultdict[str | None, list[CallReport]] = defaultdict(list)
    for call in calls:
        calls_by_agent[call.agent_id].append(call)
    groups_by_agent: defaultdict[str | None, list[ToolGroup]] = defaultdict(list)
    for group in loaded.report.tool_groups:
        groups_by_agent[group.agent_id].append(group)
    if inputs:
        records = inputs.agent_records
    else:
        records = extract_agent_records(loaded.analysis, agents) if loaded.analysis else {}
    details = []
    for agent in agents:
        own_calls = calls_by_agent[agent.agent_id]
        detail = AgentDetail(agent=agent, calls=None, cost_usd=None)
        if agent.calls is not None:
            detail.calls = len(own_calls)
            detail.cost_usd = sum_known_costs(call.cost_usd for call in own_calls if call.is_billed)
        groups = groups_by_agent[agent.agent_id] or _count_tool_names(own_calls, agent.message)
        detail.tool_groups = None if agent.transcript_missing and not groups else groups
        detail.changed_files = _list_changed_files(detail.tool_groups)
        if record := records.get(agent.agent_id):
            detail.task = record.task
            detail.status = record.status
            detail.result = record.result
            detail.tool_stats = record.tool_stats
        details.append(detail)
    return details


def _get_message_tool_groups(report: Report, message: Message) -> list[ToolGroup] | None:
    groups = [group for group in report.tool_groups if group.message == message.index and not group.agent_id]
    groups = groups or _count_tool_names([call for call in message.calls if call.is_main], message.index)
    is_text_deleted = message.typed_tokens is None
    return None if is_text_deleted and not groups else groups


def _count_tool_names(calls: list[CallReport], message: int) -> list[ToolGroup]:
    """Group by tool alone, for an earlier release's export, which has only the tools' names."""
    counts = Counter((call.agent_id, name) for call in calls for name in call.tools_called)
    return [
        ToolGroup(message=message, agent_id=agent_id, name=name, count=count)
        for (agent_id, name), count in counts.most_common()
    ]


def _list_changed_files(groups: list[ToolGroup] | None) -> list[str] | None:
    """Return the files with an edit that did not fail, or None if the edited files are not known."""
    edits = [group for group in groups or () if group.name in EDIT_TOOLS and group.count != group.failures]
    paths = [group.subject for group in edits if group.subject]
    if groups is None or (edits and not paths):
        return None
    return list(dict.fromkeys(paths))

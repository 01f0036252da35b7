"""Build a row for each subagent: its model, context window, cost and parent call."""

from collections.abc import Iterable, Iterator

from ccproxy.analysis.timeline.call_position import TimelineCall
from ccproxy.analysis.timeline.missing_agents import MissingAgent, find_missing_agents
from ccproxy.analysis.timeline.omissions import estimate_missing_agent
from ccproxy.analysis.timeline.session_timeline import Timeline
from ccproxy.models import SubagentRun
from ccproxy.models.transcripts import PROMPT_PREVIEW_CHARACTERS
from ccproxy.pricing.cost_math import sum_known_costs
from ccproxy.pricing.prices import Prices
from ccproxy.schemas.session import Agent
from ccproxy.tokens.usage_estimates import has_placeholder_output


def get_agent_type(timeline: Timeline, timeline_call: TimelineCall) -> str | None:
    """Return the agent's type. The request header is last, as it names every user-defined agent "custom"."""
    spawn = timeline.messages.spawns.get(timeline_call.call.agent_id or "")
    logged_type = timeline_call.transcript.agent_type if timeline_call.transcript else None
    return logged_type or (spawn.delegation.agent_type if spawn else None) or timeline_call.call.agent_type


def list_agents(timeline: Timeline, prices: Prices, agent_ids: Iterable[str]) -> Iterator[Agent]:
    """Yield those of `agent_ids` that have calls."""
    for agent_id in agent_ids:
        if agent_calls := timeline.calls_by_agent.get(agent_id):
            yield _build_agent(agent_id, agent_calls, timeline, prices)


def list_all_agents(timeline: Timeline, prices: Prices) -> list[Agent]:
    """Return the agents that have calls, then those that only their parent's transcript records."""
    agents = {agent.agent_id: agent for agent in list_agents(timeline, prices, timeline.calls_by_agent)}
    for transcript in timeline.transcripts:
        for agent_id in transcript.subagent_runs.keys() & agents.keys():
            _copy_run(agents[agent_id], transcript.subagent_runs[agent_id])
    agents |= {agent.agent_id: agent for agent in list_missing_agents(timeline, prices)}
    return list(agents.values())


def list_missing_agents(timeline: Timeline, prices: Prices) -> Iterator[Agent]:
    """Yield the agents that have no transcript, and lack some or all of their calls."""
    for missing in find_missing_agents(timeline):
        if calls := missing.known_calls:
            agent = _build_agent(calls[0].call.agent_id or "", calls, timeline, prices)
        else:
            agent = _build_missing_agent(missing)
        agent.is_lower_bound = True
        _copy_run(agent, missing.run)
        estimate = estimate_missing_agent(missing, prices).estimated_cost_usd
        if estimate is not None:
            agent.estimated_cost_usd = (agent.cost_usd or 0.0) + estimate
        yield agent


def _copy_run(agent: Agent, run: SubagentRun) -> None:
    agent.final_tokens = run.final_tokens
    agent.tool_calls = run.tool_call_count
    agent.seconds = run.seconds
    agent.workflow_agents = run.agent_count


def _build_missing_agent(missing: MissingAgent) -> Agent:
    return Agent(
        agent_id=missing.run.agent_id or missing.run.tool_id,
        agent_type="workflow" if missing.run.is_workflow else missing.delegation.agent_type,
        description=missing.delegation.description,
        parent_id=missing.parent.call.agent_id,
        message=missing.parent.message,
        spawned_by_call=missing.parent.number,
        model=missing.model,
        calls=None,
        peak_context_tokens=None,
        context_window=None,
        cost_usd=None,
        transcript_missing=True,
    )


def _build_agent(agent_id: str, agent_calls: list[TimelineCall], timeline: Timeline, prices: Prices) -> Agent:
    spawn = timeline.messages.spawns.get(agent_id)
    transcript = agent_calls[0].transcript
    calls = [timeline_call.call for timeline_call in agent_calls]
    peak_call = max(calls, key=lambda call: call.usage.context if call.usage else 0)
    peak_tokens = peak_call.usage.context if peak_call.usage else None
    task = (
        transcript.prompts[0].text[:PROMPT_PREVIEW_CHARACTERS] if transcript and transcript.prompts else None
    )
    has_transcript = transcript is not None and not (transcript.is_deleted or transcript.is_from_progress)
    has_text = has_transcript or any(call.source == "wire" for call in calls)
    billed_calls = (call for call in calls if call.is_billed)
    costs = [
        prices.compute_cost(call.model, call.started, call.usage) if call.usage else None
        for call in billed_calls
    ]
    return Agent(
        agent_id=agent_id,
        agent_type=get_agent_type(timeline, agent_calls[0]),
        description=(spawn and spawn.delegation.description)
        or (transcript and transcript.description)
        or task
        or None,
        parent_id=spawn.parent_call.call.agent_id if spawn else None,
        message=agent_calls[0].message,
        spawned_by_call=spawn.parent_call.number if spawn else None,
        model=peak_call.model,
        calls=len(agent_calls),
        peak_context_tokens=peak_tokens,
        context_window=prices.get_context_window(
            peak_call.model,
            peak_call.started,
            peak_tokens or 0,
            peak_call.long_context,
            peak_call.client_version,
        ),
        cost_usd=sum_known_costs(costs),
        transcript_missing=not has_text,
        is_lower_bound=None in costs or any(map(has_placeholder_output, calls)),
    )

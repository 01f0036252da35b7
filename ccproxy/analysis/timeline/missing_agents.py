"""Find the subagents that a parent's transcript records, but whose calls are missing."""

from collections.abc import Iterator

from msgspec import Struct

from ccproxy.analysis.timeline.call_position import TimelineCall
from ccproxy.analysis.timeline.session_timeline import Timeline
from ccproxy.client.constants import FORK_AGENT
from ccproxy.models import Delegation, SubagentRun, Usage
from ccproxy.tokens.usage_estimates import estimate_subagent_usage


class MissingAgent(Struct, frozen=True):
    run: SubagentRun
    # The call that started it.
    parent: TimelineCall
    delegation: Delegation
    # Its calls that the parent's `progress` lines hold. If there are any, only later ones are missing.
    known_calls: list[TimelineCall]

    @property
    def model(self) -> str | None:
        if self.known_calls:
            return self.known_calls[-1].call.model
        return self.run.model

    def estimate_usage(self) -> Usage | None:
        """Estimate the usage of its missing calls, where the parent's lines give its size."""
        final_tokens = self.run.final_tokens
        if not final_tokens:
            return None
        if self.known_calls:
            return estimate_subagent_usage(final_tokens, 0, _get_context(self.known_calls[-1]))
        inherited_tokens = _get_context(self.parent) if self.delegation.agent_type == FORK_AGENT else 0
        return estimate_subagent_usage(final_tokens, self.run.tool_call_count or 0, inherited_tokens)


def find_missing_agents(timeline: Timeline) -> Iterator[MissingAgent]:
    runs = {key: run for transcript in timeline.transcripts for key, run in transcript.subagent_runs.items()}
    if not runs:
        return
    agents_with_files = {
        transcript.agent_id for transcript in timeline.transcripts if not transcript.is_from_progress
    }
    directory_names = {transcript.path.parent.name for transcript in timeline.transcripts}
    agent_by_tool_id = {
        spawn.delegation.tool_id: agent_id for agent_id, spawn in timeline.messages.spawns.items() if spawn
    }
    for run in runs.values():
        spawn = timeline.messages.get_spawn(run.tool_id)
        if not spawn or spawn.parent_call.call.copied:
            continue
        if run.is_workflow:
            # A capture has a workflow's calls, but does not name the workflow.
            is_captured = spawn.parent_call.call.source == "wire" or spawn.parent_call.call.is_archived
            if not is_captured and run.agent_count != 0 and run.agent_id not in directory_names:
                yield MissingAgent(run, spawn.parent_call, spawn.delegation, [])
            continue
        agent_id = (
            run.agent_id if run.agent_id in timeline.calls_by_agent else agent_by_tool_id.get(run.tool_id)
        )
        calls = timeline.calls_by_agent.get(agent_id or "", [])
        has_file = (agent_id or run.agent_id or "") in agents_with_files
        if not has_file and (not calls or _lacks_last_call(run, calls[-1])):
            yield MissingAgent(run, spawn.parent_call, spawn.delegation, calls)


def _lacks_last_call(run: SubagentRun, last_known: TimelineCall) -> bool:
    """Return whether the final call is missing. `progress` lines omit a reply with no tool call."""
    call = last_known.call
    if call.source == "wire" or call.is_archived or not (call.usage and run.final_tokens):
        return False
    return run.final_tokens > call.usage.context + call.usage.output


def _get_context(timeline_call: TimelineCall) -> int:
    return timeline_call.call.usage.context if timeline_call.call.usage else 0

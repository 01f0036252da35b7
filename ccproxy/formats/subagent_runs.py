"""Parse what a parent's transcript records of its subagents: tool results and task notifications."""

import re

from ccproxy.formats.json_utils import as_count, as_text
from ccproxy.formats.transcript_schema import ToolUseResult
from ccproxy.models import SubagentRun

_TEAMMATE_STATUS = "teammate_spawned"
_TASK_ID = re.compile(r"<task-id>([^<]{1,200})<")
_USAGE_FIELD = re.compile(r"<(subagent_tokens|total_tokens|tool_uses|duration_ms|agent_count)>(\d{1,14})<")


def is_subagent_result(tool_result: ToolUseResult) -> bool:
    """Return whether a subagent or a workflow produced the result.

    A teammate is excluded: its transcript has another id, and can be a session of its own.
    """
    return (
        bool(tool_result.agentId or tool_result.runId or tool_result.totalTokens)
        and tool_result.status != _TEAMMATE_STATUS
    )


def parse_subagent_run(tool_result: ToolUseResult, tool_id: str) -> SubagentRun:
    """Parse the result of a tool call that started a subagent or a workflow."""
    agent_id = as_text(tool_result.agentId)
    workflow_id = as_text(tool_result.runId)
    milliseconds = as_count(tool_result.totalDurationMs)
    return SubagentRun(
        tool_id=tool_id,
        agent_id=agent_id or workflow_id or None,
        is_workflow=bool(workflow_id and not agent_id),
        model=as_text(tool_result.resolvedModel).removesuffix("[1m]") or None,
        final_tokens=as_count(tool_result.totalTokens),
        tool_call_count=as_count(tool_result.totalToolUseCount),
        seconds=None if milliseconds is None else milliseconds / 1000,
    )


def apply_notification(text: str, runs: dict[str, SubagentRun]) -> None:
    """Complete the run of a background subagent from the notification of its end."""
    task_id = _TASK_ID.search(text)
    if not task_id or task_id[1] not in runs:
        return
    run = runs[task_id[1]]
    # The agent's own answer comes first, and can quote any tag.
    _, usage_tag, usage = text.rpartition("<usage>")
    if not usage_tag:
        return
    for name, digits in _USAGE_FIELD.findall(usage):
        if name == "tool_uses":
            run.tool_call_count = int(digits)
        elif name == "duration_ms":
            run.seconds = int(digits) / 1000
        elif name == "agent_count":
            run.agent_count = int(digits)
        else:
            run.final_tokens = int(digits)

"""The parsed contents of a transcript file."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from ccproxy.models.calls import Call, Prompt, TranscriptMarker
from ccproxy.models.content import Block, Usage
from ccproxy.models.quota import LimitHit
from ccproxy.models.turns import Turn

# The longest prompt prefix that any list of sessions or subagents displays.
PROMPT_PREVIEW_CHARACTERS = 200

# An MCP tool, a skill or an agent type that was used, with its name.
type Invocation = tuple[Literal["tool", "skill", "agent"], str]


class CostState(Struct, eq=False):
    """The client's running total, written when it exits. It includes calls that have no transcript line."""

    # The total restarts from 0 when this value changes.
    counted_since: float | None
    by_model: dict[str, Usage]
    # The line has no timestamp. Its time is between these two.
    previous_time: float
    next_time: float | None = None
    # The time of the latest compaction since the previous total.
    compaction_time: float | None = None
    # It is the first in a file that starts with another session's history, and includes that session.
    is_inherited: bool = False


class SubagentRun(Struct, array_like=True):
    """What a parent's transcript records of a subagent or a workflow. It holds no text."""

    # The tool call that started it.
    tool_id: str
    # Old clients give none. For a workflow it is the id of the run.
    agent_id: str | None = None
    is_workflow: bool = False
    model: str | None = None
    # The client's "total tokens", which is the context plus the output of the agent's last call only.
    final_tokens: int | None = None
    tool_call_count: int | None = None
    seconds: float | None = None
    # Of a workflow, whose `final_tokens` and `tool_call_count` are sums over its agents.
    agent_count: int | None = None


class Compaction(Struct, array_like=True):
    """A compaction's boundary line, which has no usage."""

    time: float
    # The size of the context that was summarized.
    context_tokens: int | None = None
    summary_characters: int = 0


class Conversation(Struct, eq=False):
    """One agent's part of a transcript."""

    agent_id: str | None
    path: Path
    prompts: list[Prompt] = []
    calls: list[Call] = []
    cost_states: list[CostState] = []
    # A call is appended once for each line that created or changed it, so a consumer can find updates.
    call_updates: list[Call] = []
    lines_read: int = 0
    # By agent id: the tool call that started that subagent.
    spawning_tool_ids: dict[str, str] = {}
    # By the id that its notification names, or else by that of the tool call.
    subagent_runs: dict[str, SubagentRun] = {}
    compactions: list[Compaction] = []
    invocations: set[Invocation] = set()
    # The calls that a limit refused, which have an error line and no `Call`.
    limit_hits: list[LimitHit] = []
    # Its calls come from the parent's `progress` lines, which repeat replies but not their prompts.
    is_from_progress: bool = False
    # A subagent's type and task, from the metadata file that the client writes next to its transcript.
    agent_type: str | None = None
    description: str | None = None
    task_fingerprint: int | None = None
    # The API error, while no real reply has followed it.
    error: str | None = None
    # A reply is pending: the last line is a prompt, a tool call, a tool result or a truncated reply.
    awaits_reply: bool = False
    # Its file was deleted, and these are its archived metrics. Its prompts have no text.
    is_deleted: bool = False

    # Only a full parse sets the fields below. `turns` has all non-assistant turns, in file order.
    turns: list[Turn] = []
    markers: list[TranscriptMarker] = []
    # By tool call id: the tool's own output, if the result contains a system-reminder tag.
    reminder_like_outputs: dict[str, str] = {}
    # By agent id: the tool calls and results of a subagent that `progress` lines repeat.
    progress_blocks: dict[str, list[Block]] = {}
    # By tool call id: the client's counts of what the subagent did.
    tool_stats: dict[str, dict[str, int]] = {}
    skill_names: set[str] = set()
    logs_attachments: bool = False


class TranscriptData(Struct, eq=False):
    """One transcript file."""

    path: Path
    conversations: list[Conversation] = []
    cwd: str | None = None
    # A fork's file may start with a line of its own, before the older ones that it copies.
    first_time: float | None = None
    last_time: float | None = None
    corrupt_lines: list[int] = []
    # From the lines before the first call, for a session that has none yet.
    client_version: str | None = None

    @property
    def is_deleted(self) -> bool:
        return any(conversation.is_deleted for conversation in self.conversations)

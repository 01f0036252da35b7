"""The fields of a transcript line that determine its calls and usage. Decoding skips all the others.

The common fields are in the order in which the client writes them, because msgspec looks for each key
starting at the field after the previous one.
"""

import msgspec
from msgspec import Raw, Struct

from ccproxy.formats.json_utils import as_text
from ccproxy.formats.usage import Count, RawUsage, convert_raw_usage, may_be_refused, waive_free_refusals
from ccproxy.models import Delegation, Json, Usage, compute_fingerprint

_EMPTY_OBJECT = Raw(b"{}")
_NULL = Raw(b"null")


class LineBlock(Struct, gc=False):
    type: str | None = None
    text: str | None = None
    id: str | None = None
    name: str | None = None
    tool_use_id: str | None = None
    input: Raw = _EMPTY_OBJECT
    thinking: Raw = _NULL
    trigger: object = None


class LineMessage(Struct, gc=False):
    model: str | None = None
    id: str | None = None
    content: list[LineBlock] | str | None = None
    stop_reason: str | None = None
    stop_details: object = None
    usage: RawUsage | None = None

    def parse_billed_usage(self) -> Usage | None:
        usage = convert_raw_usage(self.usage) if self.usage else None
        if not (usage and may_be_refused(usage, self.stop_reason)):
            return usage
        content = [{"type": block.type, "trigger": block.trigger} for block in self.blocks]
        stop_fields = {"stop_reason": self.stop_reason, "stop_details": self.stop_details}
        return waive_free_refusals(usage, stop_fields | {"content": content})

    @property
    def blocks(self) -> list[LineBlock]:
        content = self.content
        if isinstance(content, list):
            return content
        return [] if content is None else [LineBlock("text", content)]


class ToolUseResult(Struct, gc=False):
    """A line's `toolUseResult`. Its fields are untyped, since a tool can store any value under any key."""

    agentId: object = None
    resolvedModel: object = None
    totalTokens: object = None
    totalToolUseCount: object = None
    totalDurationMs: object = None
    runId: object = None
    taskId: object = None
    status: object = None
    id: object = None


class LineProgress(Struct, gc=False):
    """The `data` of a `progress` line. With an `agentId`, `message` is a line of that subagent."""

    agentId: object = None
    message: Raw = _NULL


class LineOrigin(Struct, gc=False):
    kind: object = None


class LineAttachment(Struct, gc=False):
    type: object = None
    source: object = None
    sent: object = None
    came: object = None
    identity: object = None
    commandMode: object = None
    origin: object = None
    isMeta: object = None
    hookEvent: object = None
    blockingError: object = None
    prompt: object = None


class _ModelTotal(Struct, gc=False):
    inputTokens: Count = None
    cacheReadInputTokens: Count = None
    cacheCreationInputTokens: Count = None
    outputTokens: Count = None


class TranscriptLine(Struct, gc=False):
    parentUuid: str | None = None
    isSidechain: bool | None = None
    agentId: str | None = None
    attachment: LineAttachment | None = None
    message: LineMessage | str | None = None
    requestId: str | None = None
    type: str | None = None
    subtype: object = None
    uuid: str | None = None
    timestamp: str | float | None = None
    toolUseResult: ToolUseResult | list[Raw] | str | int | float | bool | None = None
    cwd: str | None = None
    sessionId: str | None = None
    version: str | int | None = None
    # A fork rewrites `sessionId`, and leaves `session_id` unchanged.
    session_id: object = None
    isMeta: bool | None = None
    isCompactSummary: bool | None = None
    isApiErrorMessage: bool | None = None
    quotaLimits: object = None
    origin: LineOrigin | str | None = None
    data: LineProgress | list[Raw] | str | int | float | bool | None = None
    parentToolUseID: object = None
    compactMetadata: object = None
    # The position of a reply line's block in its response.
    apiBlockIndex: object = None
    forkedFrom: object = None
    # Of a user line that starts a turn.
    turnOrigin: object = None
    scheduledTaskId: object = None
    wakeupSource: object = None
    # Of a `scheduled_task_fire` line.
    taskId: object = None
    taskKind: object = None
    prompt: object = None
    # Of a `stop_hook_summary` line.
    hookInfos: object = None
    startTime: object = None
    totalDuration: object = None
    modelUsage: dict[str, _ModelTotal] | None = None

    @property
    def sender(self) -> object:
        return self.origin.kind if isinstance(self.origin, LineOrigin) else None

    def parse_totals_by_model(self) -> dict[str, Usage]:
        return {
            model: Usage(
                input=total.inputTokens or 0,
                cache_read=total.cacheReadInputTokens or 0,
                cache_write_5m=total.cacheCreationInputTokens or 0,
                output=total.outputTokens or 0,
            )
            for model, total in (self.modelUsage or {}).items()
        }


decode_line = msgspec.json.Decoder(TranscriptLine, strict=False).decode


def compute_task_fingerprint(task: str) -> int:
    return compute_fingerprint(task.strip())


def parse_delegation(tool_id: str | None, tool_input: Json) -> Delegation:
    agent_type = as_text(tool_input.get("subagent_type"))
    description = as_text(tool_input.get("description"))
    task = as_text(tool_input.get("prompt"))
    return Delegation(tool_id or "", agent_type or None, description or None, compute_task_fingerprint(task))

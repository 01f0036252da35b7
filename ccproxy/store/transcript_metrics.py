"""The stored form of a transcript's metrics, without its text.

The rows are lists. A field may only be appended, with a default, here and in `Usage` and `CostRecord`.
"""

from pathlib import Path

import msgspec
from msgspec import Struct

from ccproxy.formats.compression import zstd
from ccproxy.models import (
    Call,
    Compaction,
    Conversation,
    CostState,
    Delegation,
    Prompt,
    ReplySize,
    SubagentRun,
    TranscriptData,
    Usage,
)
from ccproxy.models.quota import LimitHit
from ccproxy.models.triggers import UNKNOWN_TRIGGER, Trigger

# The fields of a `CostState`, in order.
type _CostStateRow = tuple[float | None, dict[str, Usage], float, float | None, float | None, bool]


class _CallRow(Struct, array_like=True, gc=False):
    started: float
    ended: float | None
    request_id: str | None
    message_id: str | None
    uuid: str | None
    model: str | None
    client_version: str | None
    usage: Usage | None
    side: str | None
    line: int | None
    # An index into the conversation's `prompts`.
    prompt_index: int | None
    line_count: int
    summed_line_output_tokens: int
    is_marked_copied: bool
    long_context: bool
    # The tool call id, agent type and task fingerprint of each subagent that it starts.
    delegations: list[tuple[str, str | None, int | None]]
    reply_size: ReplySize | None = None
    # The default applies to a row that was stored before this field existed.
    trigger: Trigger | None = UNKNOWN_TRIGGER


class _ConversationRow(Struct, array_like=True):
    agent_id: str | None
    # The time, line number and uuid of each prompt.
    prompts: list[tuple[float, int | None, str | None]]
    calls: list[_CallRow]
    cost_states: list[_CostStateRow]
    spawned: dict[str, str]
    agent_type: str | None
    task_fingerprint: int | None
    ended_on_error: bool
    awaits_reply: bool
    # None in a row that was stored before this field existed.
    subagent_runs: dict[str, SubagentRun] | None = None
    compactions: list[Compaction] = []
    is_from_progress: bool = False
    limit_hits: list[LimitHit] = []


class _TranscriptRow(Struct, array_like=True):
    conversations: list[_ConversationRow]
    cwd: str | None
    first_time: float | None
    last_time: float | None


_decode_transcript_row = msgspec.msgpack.Decoder(_TranscriptRow).decode


def pack_transcript(transcript: TranscriptData) -> bytes:
    conversations = list(map(_build_conversation_row, transcript.conversations))
    return encode_and_compress(
        _TranscriptRow(conversations, transcript.cwd, transcript.first_time, transcript.last_time)
    )


def encode_and_compress(metrics: object) -> bytes:
    """Return `metrics` as msgpack, in one zstd frame with a checksum."""
    return zstd.compress(
        msgspec.msgpack.encode(metrics),
        options={zstd.CompressionParameter.compression_level: 1, zstd.CompressionParameter.checksum_flag: 1},
    )


def unpack_transcript(data: bytes, path: Path) -> TranscriptData:
    """Decode the metrics of the transcript at `path`. Raise ZstdError or DecodeError for corrupt `data`."""
    row = _decode_transcript_row(zstd.decompress(data))
    conversations = [_restore_conversation(conversation_row, path) for conversation_row in row.conversations]
    return TranscriptData(path, conversations, row.cwd, row.first_time, row.last_time)


def _build_conversation_row(conversation: Conversation) -> _ConversationRow:
    prompt_indexes: dict[Prompt | None, int] = {
        prompt: index for index, prompt in enumerate(conversation.prompts)
    }
    # Positional arguments: a call with more than 15 keywords builds a dict, and takes seven times as long.
    call_rows = [
        _CallRow(
            call.started,
            call.ended,
            call.request_id,
            call.message_id,
            call.uuid,
            call.model,
            call.client_version,
            call.usage,
            call.side,
            call.line,
            prompt_indexes.get(call.prompt),
            call.usage_line_count,
            call.summed_line_output_tokens,
            call.is_marked_copied,
            call.long_context,
            [(task.tool_id, task.agent_type, task.task_fingerprint) for task in call.delegations],
            call.reply_size,
            call.trigger and call.trigger.strip_text(),
        )
        for call in conversation.calls
    ]
    return _ConversationRow(
        agent_id=conversation.agent_id,
        prompts=[(prompt.time, prompt.line, prompt.uuid) for prompt in conversation.prompts],
        calls=call_rows,
        cost_states=list(map(_build_cost_state_row, conversation.cost_states)),
        spawned=conversation.spawning_tool_ids,
        agent_type=conversation.agent_type,
        task_fingerprint=conversation.task_fingerprint,
        ended_on_error=conversation.error is not None,
        awaits_reply=conversation.awaits_reply,
        subagent_runs=conversation.subagent_runs,
        compactions=conversation.compactions,
        limit_hits=conversation.limit_hits,
        is_from_progress=conversation.is_from_progress,
    )


def _build_cost_state_row(state: CostState) -> _CostStateRow:
    return (
        state.counted_since,
        state.by_model,
        state.previous_time,
        state.next_time,
        state.compaction_time,
        state.is_inherited,
    )


def _restore_conversation(stored: _ConversationRow, path: Path) -> Conversation:
    prompts = [Prompt("", timestamp, line, uuid) for timestamp, line, uuid in stored.prompts]
    calls = [
        Call(
            source="transcript",
            status=200,
            agent_id=None if row.side else stored.agent_id,
            started=row.started,
            ended=row.ended,
            request_id=row.request_id,
            message_id=row.message_id,
            uuid=row.uuid,
            model=row.model,
            client_version=row.client_version,
            usage=row.usage,
            side=row.side,
            line=row.line,
            prompt=None if row.prompt_index is None else prompts[row.prompt_index],
            usage_line_count=row.line_count,
            summed_line_output_tokens=row.summed_line_output_tokens,
            is_marked_copied=row.is_marked_copied,
            long_context=row.long_context,
            delegations=tuple(
                Delegation(tool_id, agent_type, None, task_fingerprint)
                for tool_id, agent_type, task_fingerprint in row.delegations
            ),
            reply_size=row.reply_size,
            trigger=row.trigger,
        )
        for row in stored.calls
    ]
    return Conversation(
        stored.agent_id,
        path,
        prompts,
        calls,
        _restore_cost_states(stored),
        call_updates=calls,
        spawning_tool_ids=stored.spawned,
        agent_type=stored.agent_type,
        task_fingerprint=stored.task_fingerprint,
        error="API error" if stored.ended_on_error else None,
        awaits_reply=stored.awaits_reply,
        is_deleted=True,
        subagent_runs=_restore_subagent_runs(stored),
        compactions=stored.compactions,
        limit_hits=stored.limit_hits,
        is_from_progress=stored.is_from_progress,
    )


def _restore_cost_states(stored: _ConversationRow) -> list[CostState]:
    states = [CostState(*fields) for fields in stored.cost_states]
    for state in states:
        # Older rows hold totals from the head of a file, which cover later lines and must not be billed.
        state.is_inherited = state.is_inherited or not state.previous_time
    return states


def _restore_subagent_runs(stored: _ConversationRow) -> dict[str, SubagentRun]:
    if stored.subagent_runs is not None:
        return stored.subagent_runs
    # A teammate's id is "NAME@TEAM", and names no transcript.
    spawned = stored.spawned.items()
    return {agent_id: SubagentRun(tool_id, agent_id) for agent_id, tool_id in spawned if "@" not in agent_id}

"""The stored form of a capture's metrics, which replaces its calls when `prune` removes their text.

The rows are lists. A field may only be appended, with a default.
"""

from pathlib import Path

import msgspec
from msgspec import Struct

from ccproxy.formats.compression import zstd
from ccproxy.models import Call, Delegation, Prompt, ReplySize, TranscriptData, Usage
from ccproxy.models.quota import QuotaStatus
from ccproxy.models.triggers import UNKNOWN_TRIGGER, Trigger
from ccproxy.store import transcript_metrics
from ccproxy.store.size_limit import check_unpacked_size


class CaptureMetrics(Struct):
    calls: list[Call]
    # The session's prompts, directory and final state, for when no transcript has them. It has no calls.
    transcript_data: TranscriptData


class _CallRow(Struct, array_like=True, gc=False):
    started: float
    first_byte: float | None
    ended: float | None
    request_id: str | None
    message_id: str | None
    model: str | None
    status: int | None
    usage: Usage | None
    miss_reason: str | None
    stop_reason: str | None
    reply_size: ReplySize | None
    agent_id: str | None
    agent_type: str | None
    side: str | None
    client_version: str | None
    entrypoint: str | None
    long_context: bool
    quota: dict[str, tuple[float, float | None]]
    has_error: bool
    # The time and uuid of its message's prompt.
    prompt: tuple[float, str | None] | None
    # The tool call id, agent type and task fingerprint of each subagent that it starts.
    delegations: list[tuple[str, str | None, int | None]]
    quota_status: QuotaStatus | None = None
    # The default applies to a row that was stored before this field existed.
    trigger: Trigger | None = UNKNOWN_TRIGGER


class _CaptureRow(Struct, array_like=True):
    calls: list[_CallRow]
    packed_transcript: bytes


def pack_capture_metrics(metrics: CaptureMetrics) -> bytes:
    call_rows = list(map(_build_row, metrics.calls))
    return transcript_metrics.encode_and_compress(
        _CaptureRow(call_rows, transcript_metrics.pack_transcript(metrics.transcript_data))
    )


def unpack_capture_metrics(data: bytes, path: Path) -> CaptureMetrics:
    """Decode a capture's metrics. Raise ZstdError or ValueError for corrupt `data`."""
    row = msgspec.msgpack.decode(zstd.decompress(data), type=_CaptureRow)
    check_unpacked_size(row.packed_transcript)
    return CaptureMetrics(
        list(map(_restore_call, row.calls)), transcript_metrics.unpack_transcript(row.packed_transcript, path)
    )


def _build_row(call: Call) -> _CallRow:
    return _CallRow(
        started=call.started,
        first_byte=call.first_byte,
        ended=call.ended,
        request_id=call.request_id,
        message_id=call.message_id,
        model=call.model,
        status=call.status,
        usage=call.usage,
        miss_reason=call.miss_reason,
        stop_reason=call.stop_reason,
        reply_size=call.reply_size,
        trigger=call.trigger and call.trigger.strip_text(),
        agent_id=call.agent_id,
        agent_type=call.agent_type,
        side=call.side,
        client_version=call.client_version,
        entrypoint=call.entrypoint,
        long_context=call.long_context,
        quota=dict(call.quota),
        quota_status=call.quota_status,
        has_error=call.error is not None,
        prompt=(call.prompt.time, call.prompt.uuid) if call.prompt else None,
        delegations=[(task.tool_id, task.agent_type, task.task_fingerprint) for task in call.delegations],
    )


def _restore_call(row: _CallRow) -> Call:
    return Call(
        started=row.started,
        first_byte=row.first_byte,
        ended=row.ended,
        request_id=row.request_id,
        message_id=row.message_id,
        model=row.model,
        status=row.status,
        usage=row.usage,
        miss_reason=row.miss_reason,
        stop_reason=row.stop_reason,
        reply_size=row.reply_size,
        trigger=row.trigger,
        agent_id=row.agent_id,
        agent_type=row.agent_type,
        side=row.side,
        client_version=row.client_version,
        entrypoint=row.entrypoint,
        long_context=row.long_context,
        quota=row.quota,
        quota_status=row.quota_status,
        source="wire",
        is_archived=True,
        error="API error" if row.has_error else None,
        prompt=Prompt("", row.prompt[0], uuid=row.prompt[1]) if row.prompt else None,
        delegations=tuple(
            Delegation(tool_id, agent_type, None, task_fingerprint)
            for tool_id, agent_type, task_fingerprint in row.delegations
        ),
    )

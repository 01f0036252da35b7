"""Decide which session owns a call that a fork or a resume has copied into another transcript."""

from array import array
from collections import Counter, defaultdict
from typing import TYPE_CHECKING

from msgspec import Struct

from ccproxy.models import TranscriptData
from ccproxy.schemas.session import Report

if TYPE_CHECKING:
    from ccproxy.analysis.timeline.session_timeline import Timeline

_CAPTURED_PRIORITY = 1 << 62
_EXPORT_PRIORITY = 1 << 61
_MAX_UNPARTITIONED_KEYS = 100_000


class CallKeys(Struct, frozen=True, array_like=True):
    """A session's calls as two arrays of 64-bit integers: their keys and ownership priorities."""

    keys: bytes = b""
    priorities: bytes = b""
    first_time: float = 0.0
    last_time: float = 0.0


def build_call_keys(timeline: "Timeline", transcripts: list[TranscriptData]) -> CallKeys:
    """Return the keys of the calls in `timeline`.

    A captured call has the highest priority, then the most output, then a line that names no other session.
    """
    keys = array("Q")
    priorities = array("Q")
    for key, call, is_captured in timeline.iter_keyed_calls():
        output_tokens = call.usage.output if call.usage else 0
        priority = output_tokens << 2 | (not call.is_marked_copied) << 1 | call.is_main
        if is_captured:
            priority |= _CAPTURED_PRIORITY
        keys.append(key)
        priorities.append(priority)
    main_transcripts = [
        transcript
        for transcript in transcripts
        if any(conversation.agent_id is None for conversation in transcript.conversations)
    ] or transcripts
    first_time = min((transcript.first_time or 0 for transcript in main_transcripts), default=0)
    last_time = max((transcript.last_time or 0 for transcript in main_transcripts), default=0)
    return CallKeys(keys.tobytes(), priorities.tobytes(), first_time, last_time)


def build_export_call_keys(report: Report) -> CallKeys:
    """Return the keys of the calls in a redacted export.

    It outranks a transcript, since removing a call from it makes its profile an estimate. Between exports,
    a captured call has the highest priority, then the most output.
    """
    keys = array("Q")
    priorities = array("Q")
    for call in report.calls():
        if call.fingerprint:
            output_tokens = (call.output_tokens or 0) % (1 << 60)
            keys.append(call.fingerprint)
            priorities.append(_EXPORT_PRIORITY | (call.source == "wire") << 60 | output_tokens)
    start_times = [call.started for call in report.calls()] or [0.0]
    return CallKeys(keys.tobytes(), priorities.tobytes(), min(start_times), max(start_times))


def find_duplicate_calls(sessions: dict[str, CallKeys]) -> defaultdict[str, dict[int, str]]:
    """Return by session id the key of each of its calls that another session owns, with the owner's id.

    With equal priorities the original wins, which is the session that began, or else ended, first.
    """
    duplicates: defaultdict[str, dict[int, str]] = defaultdict(dict)
    shared_keys = _find_repeated_keys(list(sessions.values()))
    if not shared_keys:
        return duplicates
    holders_by_key: defaultdict[int, list[tuple[int, float, float, str]]] = defaultdict(list)
    for session_id, call_keys in sessions.items():
        keys = array("Q", call_keys.keys)
        if shared_keys.isdisjoint(keys):
            continue
        for key, priority in zip(keys, array("Q", call_keys.priorities), strict=True):
            if key in shared_keys:
                holders_by_key[key].append((-priority, call_keys.first_time, call_keys.last_time, session_id))
    for key, holders in holders_by_key.items():
        owner_id = min(holders)[3]
        for negated_priority, _, _, session_id in holders:
            if session_id != owner_id and -negated_priority < _CAPTURED_PRIORITY:
                duplicates[session_id][key] = owner_id
    return duplicates


def _find_repeated_keys(sessions: list[CallKeys]) -> set[int]:
    """Return the keys that occur twice. Many keys are partitioned, since one set would dominate memory."""
    keys = array("Q", b"".join(call_keys.keys for call_keys in sessions))
    partitions = [keys]
    if len(keys) > _MAX_UNPARTITIONED_KEYS:
        partitions = [array("Q") for _ in range(256)]
        for key in keys:
            partitions[key & 255].append(key)
    with_repeats = (partition for partition in partitions if len(set(partition)) < len(partition))
    return {key for partition in with_repeats for key, count in Counter(partition).items() if count > 1}

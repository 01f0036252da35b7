"""Find the calls before which a conversation was resumed or compacted. No client logs a resume explicitly."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from typing import Literal

from ccproxy.analysis.attribution.attributed_call import AttributedCall, ConversationBoundary
from ccproxy.analysis.undo_log import UndoLog
from ccproxy.client.last_prompt import LAST_PROMPT
from ccproxy.models import TranscriptMarker

RESUME: Literal["resume"] = "resume"
COMPACTION: Literal["compaction"] = "compaction"

# No client exits and restarts faster than this.
_MIN_RESTART_SECONDS = 0.15
_RESUME_HOOK = "SessionStart:resume"
# A running client periodically logs its last prompt again, followed directly by these line types.
_REFRESH_LINE_TYPES = ("permission-mode", "atis-latch")
# Line types that can come between that last prompt and those lines.
_METADATA_LINE_TYPES = ("mode", "custom-title", "ai-title", "tag", "agent-name", "agent-color")


class BoundaryDetector:
    def __init__(self, undo_log: UndoLog) -> None:
        self._undo_log = undo_log
        # By agent: its latest call, and the last transcript line that its calls cover.
        self._latest_by_agent: dict[str | None, tuple[AttributedCall, int]] = {}

    def before(self, attributed_call: AttributedCall) -> list[ConversationBoundary]:
        """Return the boundaries between the agent's previous call and this one, in order."""
        call = attributed_call.call
        if call.side:
            return []
        previous_call, covered_line = self._latest_by_agent.get(call.agent_id, (None, 0))
        if not (previous_call and previous_call.transcript is attributed_call.transcript):
            covered_line = 0
        # A failed call has no transcript line, but its prompt has one.
        prompt_line = attributed_call.prompt.line if attributed_call.prompt else None
        line = call.line or prompt_line or 0
        self._undo_log.put(self._latest_by_agent, call.agent_id, (attributed_call, max(line, covered_line)))
        markers = get_markers(attributed_call, covered_line, line)
        resume = None
        if not call.agent_id:
            resume = next(_iter_resume_evidence(attributed_call, previous_call, markers), None)
        compaction = _find_compaction(attributed_call, markers)
        boundaries = [boundary for boundary in (resume, compaction) if boundary]
        if resume and resume.line:
            boundaries.sort(key=lambda boundary: boundary.line or 0)
        return boundaries


def get_markers(attributed_call: AttributedCall, start_line: int, end_line: int) -> list[TranscriptMarker]:
    """Return the markers of the call's transcript from `start_line` up to, but excluding, `end_line`."""
    markers = attributed_call.transcript.markers if attributed_call.transcript else []
    start = bisect_left(markers, start_line, key=lambda marker: marker.line)
    end = bisect_left(markers, end_line, key=lambda marker: marker.line)
    return markers[start:end]


def may_follow_boundary(attributed_call: AttributedCall, previous_call: AttributedCall | None) -> bool:
    """Return whether a line of an exit or a compaction lies between the calls. It needs no attribution."""
    if not (previous_call and previous_call.call.line and attributed_call.call.line):
        return False
    markers = get_markers(attributed_call, previous_call.call.line, attributed_call.call.line)
    return any(marker.type in (LAST_PROMPT, "compact_boundary") for marker in markers)


def _find_compaction(
    attributed_call: AttributedCall, markers: list[TranscriptMarker]
) -> ConversationBoundary | None:
    line = next((marker.line for marker in markers if marker.type == "compact_boundary"), None)
    if line or any(
        injection.fragment.kind == "compaction" and injection.fragment.subject == "summary"
        for injection in attributed_call.new_injections
    ):
        return ConversationBoundary(COMPACTION, line)
    return None


def _iter_resume_evidence(
    attributed_call: AttributedCall, previous_call: AttributedCall | None, markers: list[TranscriptMarker]
) -> Iterator[ConversationBoundary]:
    """Yield a boundary for each piece of evidence of a resume, the most reliable first."""
    prompt = attributed_call.prompt
    exit_line = _find_exit_line(markers, prompt.line if prompt else None)
    hook_names = [marker.hook for marker in markers]
    hook_names += [injection.fragment.subject for injection in attributed_call.new_injections]
    is_new_prompt = not previous_call or previous_call.prompt is not prompt
    if _RESUME_HOOK in hook_names and is_new_prompt:
        yield ConversationBoundary(RESUME, exit_line, "start_hook")
    if (
        not previous_call
        and attributed_call.typed_texts
        and attributed_call.last_node
        and attributed_call.last_node.reply_count
    ):
        yield ConversationBoundary(RESUME, None, "earlier_history")
    if not (previous_call and is_new_prompt):
        return
    for field in ("client_version", "entrypoint"):
        known_values = {getattr(previous_call.call, field), getattr(attributed_call.call, field)} - {None}
        if len(known_values) > 1:
            yield ConversationBoundary(RESUME, exit_line, "other_client")
    idle_seconds = prompt.time - (previous_call.call.ended or 0) if prompt else math.inf
    if exit_line and not 0 <= idle_seconds < _MIN_RESTART_SECONDS:
        yield ConversationBoundary(RESUME, exit_line, "exit_line")
    # After a resume, a client that does not log its skill listing has no record of it, and sends it again.
    repeats_skill_listing = any(
        injection.repeat and injection.fragment.kind == "skill_listing"
        for injection in attributed_call.new_injections
    )
    if (
        repeats_skill_listing
        and not _find_compaction(attributed_call, markers)
        and not (attributed_call.transcript and attributed_call.transcript.logs_attachments)
    ):
        yield ConversationBoundary(RESUME, None, "skills_again")


def _find_exit_line(markers: list[TranscriptMarker], prompt_line: int | None) -> int | None:
    """Return the line that a client wrote on exit, between the last reply and `prompt_line`."""
    markers = [marker for marker in markers if marker.line < (prompt_line or 0)]
    types_by_line = {marker.line: marker.type for marker in markers}
    last_prompt_lines: list[int] = []
    for marker in markers:
        if marker.type == "cost-state":
            return marker.line
        if marker.type == LAST_PROMPT:
            last_prompt_lines.append(marker.line)
        elif marker.type == "compact_boundary":
            # A compaction also logs a last-prompt line.
            del last_prompt_lines[-1:]
    # Once the next prompt is queued, its client is running.
    queue_line = next((marker.line for marker in markers if marker.type == "queue-operation"), math.inf)
    for line in last_prompt_lines:
        if line < queue_line and not _is_periodic_refresh(line, types_by_line):
            return line
    return None


def _is_periodic_refresh(last_prompt_line: int, types_by_line: dict[int, str]) -> bool:
    line = last_prompt_line + 1
    while types_by_line.get(line) in _METADATA_LINE_TYPES:
        line += 1
    return types_by_line.get(line) in _REFRESH_LINE_TYPES

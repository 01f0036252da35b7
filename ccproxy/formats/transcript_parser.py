"""Derive calls and prompts from a transcript's lines. Every command uses these rules."""

import math
import sys
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

from msgspec import Struct

from ccproxy.client.constants import INLINE_AGENT_PREFIX, SIDE_CALL_AGENTS, SPAWNING_TOOLS, SYNTHETIC_MODEL
from ccproxy.client.hook_inputs import NOTIFICATION_TAG, SCHEDULING_TOOLS
from ccproxy.client.prompts import (
    COMMAND_INPUT_TAGS,
    PromptFinder,
    is_awaiting_reply,
    is_client_generated,
)
from ccproxy.client.releases import logs_stop_reasons
from ccproxy.formats.cost_states import CostStateTracker
from ccproxy.formats.invocations import find_tool_invocations
from ccproxy.formats.json_utils import as_count, as_object, as_text, parse_object_or_empty, parse_time
from ccproxy.formats.jsonl import JsonlReader
from ccproxy.formats.reply_size import ReplyMeasurer
from ccproxy.formats.subagent_runs import (
    apply_notification,
    is_subagent_result,
    parse_subagent_run,
)
from ccproxy.formats.transcript_schema import (
    LineAttachment,
    LineBlock,
    LineMessage,
    LineProgress,
    ToolUseResult,
    TranscriptLine,
    compute_task_fingerprint,
    decode_line,
    parse_delegation,
)
from ccproxy.formats.transcript_triggers import TriggerTracker
from ccproxy.formats.usage import RawUsage, may_be_refused, parse_usage
from ccproxy.models import Call, Compaction, Conversation, Prompt, TranscriptData, Usage

# The lines that start a session can be logged slightly out of timestamp order.
_STARTUP_TOLERANCE_SECONDS = 60
_CLOCK_SKEW_TOLERANCE_SECONDS = 2 * 3600.0


class _Reply(Struct, gc=False):
    """A call, with the conversation's user line and prompt counts at its last line."""

    call: Call
    user_line_count: int
    prompt_count: int


class _ConversationState:
    """The parser's state for one conversation."""

    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self.prompt_finder = PromptFinder()
        self.triggers = TriggerTracker(conversation)
        self.last_timestamp: object = None
        self.command_line: tuple[int, TranscriptLine] | None = None
        self.user_line_count = 0
        # By message id and request id.
        self.latest_replies: dict[tuple[str | None, str | None], _Reply] = {}
        self.last_call_started = 0.0
        self.compaction_time = -math.inf
        self.side = SIDE_CALL_AGENTS.get((conversation.agent_id or "").partition("-")[0])
        self.side_model: str | None = None
        self.long_context = False
        # The latest reply line's logged and billed usage, cached because the next line often repeats it.
        self.logged_usage: RawUsage | None = None
        self.usage: Usage | None = None
        self.has_counts = False
        self.prompt_size = 0
        self.reply_measurer = ReplyMeasurer()
        # The tool calls of the latest reply without usage that have no result yet.
        self.pending_tool_ids: set[str | None] = set()
        # The tool calls that can start a subagent.
        self.spawning_tool_ids: set[str | None] = set()

    def parse_usage(self, message: LineMessage) -> Usage | None:
        """Return the billed usage of `message`, and cache it."""
        usage = message.parse_billed_usage()
        self.usage = usage
        self.has_counts = usage is not None and not usage.is_empty
        self.prompt_size = usage.size if usage else 0
        self.logged_usage = message.usage
        return usage


class TranscriptParser[L: TranscriptLine]:
    """An incremental transcript parser. `decode` may return a subclass of the line with more fields."""

    def __init__(
        self,
        path: Path,
        session_id: str | None,
        agent_id: str | None,
        decode: Callable[[bytes], L],
        prompt_characters: int | None = None,
    ) -> None:
        self._reader = JsonlReader(path, decode)
        self.transcript_data = TranscriptData(path, corrupt_lines=self._reader.skipped)
        self._session_id = session_id
        self._agent_id = agent_id
        self._prompt_characters = prompt_characters
        self._states: dict[str | None, _ConversationState] = {}
        self._states_by_uuid: dict[str | None, _ConversationState] = {}
        self._last_timestamp: object = None
        self._progress_states: dict[str, _ConversationState] = {}
        self._cost_states = CostStateTracker()
        self._starts_with_history = False

    def read(self) -> Iterator[tuple[int, L, Conversation, Call | None]]:
        """Apply each new line, then yield its number, the line, its conversation and its call, if a reply."""
        transcript = self.transcript_data
        states_by_uuid = self._states_by_uuid
        cost_states = self._cost_states
        file_agent_id = self._agent_id or None
        file_state = None
        for line_number, line in self._read_parents_first():
            uuid = line.uuid
            # A compaction logs the latest lines a second time.
            if uuid in states_by_uuid:
                continue
            if line.isSidechain and not file_agent_id:
                state = self._get_state(self._get_inline_agent_id(line, line_number))
            else:
                state = file_state = file_state or self._get_state(file_agent_id)
            if uuid:
                states_by_uuid[uuid] = state
            if transcript.first_time is None:
                transcript.first_time = parse_time(line.timestamp)
            if cost_states.open_state:
                cost_states.close_state(parse_time(line.timestamp))
            if not transcript.cwd:
                transcript.cwd = line.cwd
            state.conversation.lines_read += 1
            yield line_number, line, state.conversation, self._apply_line(state, line_number, line)
        transcript.last_time = parse_time(self._last_timestamp)
        for state in chain(self._states.values(), self._progress_states.values()):
            state.reply_measurer.flush()

    def _read_parents_first(self) -> Iterator[tuple[int, L]]:
        """Yield numbered lines, parents first. An old client can log a fast reply just before its prompt."""
        pending_replies: list[tuple[int, L]] = []
        for numbered_line in self._reader.read():
            line = numbered_line[1]
            if line.type == "assistant" and (
                pending_replies or (line.parentUuid and line.parentUuid not in self._states_by_uuid)
            ):
                pending_replies.append(numbered_line)
            elif not pending_replies:
                yield numbered_line
            else:
                if line.uuid == pending_replies[0][1].parentUuid:
                    pending_replies.insert(0, numbered_line)
                else:
                    pending_replies.append(numbered_line)
                yield from pending_replies
                pending_replies = []
        yield from pending_replies

    def _get_inline_agent_id(self, line: TranscriptLine, line_number: int) -> str:
        parent = self._states_by_uuid.get(line.parentUuid)
        return (
            line.agentId
            or (parent and parent.conversation.agent_id)
            or f"{INLINE_AGENT_PREFIX}-{line_number}"
        )

    def _get_state(self, agent_id: str | None) -> _ConversationState:
        if agent_id not in self._states:
            conversation = Conversation(agent_id, self.transcript_data.path)
            self.transcript_data.conversations.append(conversation)
            self._states[agent_id] = _ConversationState(conversation)
        return self._states[agent_id]

    def _apply_line(self, state: _ConversationState, line_number: int, line: TranscriptLine) -> Call | None:
        line_type = line.type
        message = line.message
        call = None
        if line_type == "assistant" and type(message) is LineMessage:
            call = self._apply_reply_line(state, line_number, line, message)
            if self._cost_states.latest_state and call and call.ended:
                self._cost_states.move_state_after(call.ended)
        elif line_type == "user" and type(message) is LineMessage:
            self._apply_user_line(state, line_number, line, message)
        elif line.attachment:
            state.triggers.add_attachment(line.attachment)
            if line.attachment.type == "model_call":
                _apply_side_call_line(state, line_number, line, line.attachment)
            elif line.attachment.type == "model":
                state.long_context = "[1m]" in as_text(as_object(line.attachment.identity).get("modelId"))
            elif as_text(line.attachment.prompt).startswith(NOTIFICATION_TAG):
                apply_notification(as_text(line.attachment.prompt), state.conversation.subagent_runs)
            # An attachment's timestamp can be its enqueue time. The client's timestamps sort as strings.
            if as_text(line.timestamp) < as_text(state.last_timestamp):
                return None
        elif line_type != "api-request":
            if line_type == "cost-state":
                self._cost_states.add_line(
                    line,
                    state.conversation.cost_states,
                    time=parse_time(self._last_timestamp),
                    compaction_time=state.compaction_time,
                    starts_with_history=self._starts_with_history,
                )
            elif line.subtype == "compact_boundary":
                state.compaction_time = parse_time(line.timestamp) or state.last_call_started
                self._starts_with_history |= not state.conversation.calls
                _add_compaction(state, line)
            elif line_type == "progress" and type(line.data) is LineProgress and line.data.agentId:
                self._apply_progress_line(line_number, line, line.data)
            elif line_type == "system":
                state.triggers.add_system_line(line)
            return None
        if line.timestamp:
            state.last_timestamp = line.timestamp
            self._last_timestamp = line.timestamp
        return call

    def _apply_user_line(
        self, state: _ConversationState, line_number: int, line: TranscriptLine, message: LineMessage
    ) -> None:
        conversation = state.conversation
        result = None
        texts = []
        state.user_line_count += 1
        for block in message.blocks:
            if block.type == "text":
                texts.append(block.text or "")
            elif block.type == "tool_result":
                result = result or block
                state.pending_tool_ids.discard(block.tool_use_id)
        prompt = None
        if result:
            state.triggers.add_tool_result()
            if type(line.toolUseResult) is ToolUseResult:
                if line.toolUseResult.id:
                    state.triggers.jobs.add_job_id(result.tool_use_id, as_text(line.toolUseResult.id))
                _add_subagent_run(state, line.toolUseResult, result.tool_use_id or "")
        elif state.triggers.add_user_text(line, texts[0] if texts else ""):
            # The next reply answers the event, and not an earlier command.
            state.command_line = None
        elif line.isCompactSummary:
            if conversation.compactions and not conversation.compactions[-1].summary_characters:
                conversation.compactions[-1].summary_characters = sum(map(len, texts))
        elif not is_client_generated(line.isMeta, line.isCompactSummary, line.sender):
            prompt = state.prompt_finder.extract_prompt(texts)
            if prompt is not None:
                self._add_prompt(state, prompt, line_number, line)
            elif any(text.startswith(COMMAND_INPUT_TAGS) for text in texts):
                state.command_line = (line_number, line)
        if texts and texts[0].startswith(NOTIFICATION_TAG):
            apply_notification(texts[0], conversation.subagent_runs)
        if not conversation.calls:
            self.transcript_data.client_version = as_text(line.version) or self.transcript_data.client_version
        conversation.awaits_reply = is_awaiting_reply(
            conversation.awaits_reply, bool(result or prompt), texts
        )

    def _apply_progress_line(self, line_number: int, line: TranscriptLine, progress: LineProgress) -> None:
        """Apply a subagent's reply line, which some clients repeat with its usage in the parent's file."""
        try:
            subagent_line = decode_line(progress.message)
        except (ValueError, RecursionError):
            return
        if subagent_line.type != "assistant" or type(subagent_line.message) is not LineMessage:
            return
        agent_id = as_text(progress.agentId)
        if agent_id not in self._progress_states:
            self.transcript_data.conversations.append(
                Conversation(agent_id, self.transcript_data.path, is_from_progress=True)
            )
            self._progress_states[agent_id] = _ConversationState(self.transcript_data.conversations[-1])
        state = self._progress_states[agent_id]
        state.conversation.lines_read += 1
        if tool_id := as_text(line.parentToolUseID):
            state.conversation.spawning_tool_ids.setdefault(agent_id, tool_id)
        # No user line separates the replies here, so only their ids and usage can distinguish them.
        state.user_line_count += 1
        subagent_line.timestamp = subagent_line.timestamp or line.timestamp
        state.last_timestamp = subagent_line.timestamp
        subagent_line.version = line.version
        subagent_line.sessionId = line.sessionId
        if call := self._apply_reply_line(state, line_number, subagent_line, subagent_line.message):
            call.is_marked_copied = call.is_marked_copied or bool(line.forkedFrom)
            call.usage_line_count = 0
            call.summed_line_output_tokens = 0

    def _add_prompt(
        self, state: _ConversationState, text: str, line_number: int, line: TranscriptLine
    ) -> None:
        conversation = state.conversation
        time = parse_time(line.timestamp or state.last_timestamp) or 0.0
        if not conversation.prompts:
            conversation.task_fingerprint = compute_task_fingerprint(text)
            self._starts_with_history |= bool(line.forkedFrom) or (
                0 < time < (self.transcript_data.first_time or 0) - _STARTUP_TOLERANCE_SECONDS
            )
        state.triggers.add_prompt(text)
        conversation.prompts.append(Prompt(text[: self._prompt_characters], time, line_number, line.uuid))

    def _apply_reply_line(
        self, state: _ConversationState, line_number: int, line: TranscriptLine, message: LineMessage
    ) -> Call | None:
        conversation = state.conversation
        blocks = message.blocks
        if state.command_line:
            if command := state.prompt_finder.pop_pending_command():
                command_line_number, command_line = state.command_line
                self._add_prompt(state, command, command_line_number, command_line)
            state.command_line = None
        if line.isApiErrorMessage or message.model == SYNTHETIC_MODEL:
            conversation.awaits_reply = False
            if line.isApiErrorMessage:
                conversation.error = " ".join(block.text or "" for block in blocks) or "API error"
                _add_limit_hit(state, line, conversation.error)
            return None
        usage = state.usage
        stop_reason = message.stop_reason
        if (
            not usage
            or message.usage != state.logged_usage
            or may_be_refused(usage, stop_reason)
            or usage.is_waived
        ):
            usage = state.parse_usage(message)
        time = parse_time(line.timestamp)
        # A fork copies the replies that a compaction retained, with their usage set to 0.
        if not state.has_counts and usage and time and time < state.compaction_time:
            return None
        reply_key = (message.id, line.requestId)
        reply = state.latest_replies.get(reply_key)
        if reply and message.id and reply.user_line_count == state.user_line_count:
            call = reply.call
        else:
            continued_call = reply and _find_continued_call(state, reply, line, message)
            call = continued_call or self._create_call(state, line_number, line, message, time)
            state.latest_replies[reply_key] = _Reply(call, state.user_line_count, len(conversation.prompts))
        # A reply is logged one block per line, and only the last line has the final output count.
        if usage and state.has_counts:
            call.usage_line_count += 1
            call.summed_line_output_tokens += usage.output
            if not call.usage or usage.output > call.usage.output:
                call.usage = usage
        if not state.prompt_size:
            state.pending_tool_ids.update(block.id for block in blocks if block.type == "tool_use")
        call.ended = time
        if stop_reason:
            call.stop_reason = sys.intern(stop_reason)
            if call.reply_size:
                call.reply_size = None
        elif not call.stop_reason:
            state.reply_measurer.add_blocks(call, blocks)
        conversation.call_updates.append(call)
        if conversation.error:
            conversation.error = None
        conversation.awaits_reply = _is_unfinished(call, blocks[-1].type if blocks else None)
        for block in blocks:
            if block.name:
                _add_tool_call(state, call, block.name, block)
        return call

    def _create_call(
        self,
        state: _ConversationState,
        line_number: int,
        line: TranscriptLine,
        message: LineMessage,
        reply_time: float | None,
    ) -> Call:
        conversation = state.conversation
        request_time = parse_time(state.last_timestamp) or reply_time or 0.0
        started = reply_time if reply_time and reply_time < request_time else request_time
        # A clock that was set back must not reorder the calls, nor one wrong date move all that follow.
        if not 0.0 < state.last_call_started - started < _CLOCK_SKEW_TOLERANCE_SECONDS and started:
            state.last_call_started = started
        own_session_ids = (None, self._session_id)
        source_uuid = as_text(as_object(line.forkedFrom).get("messageUuid")) if line.forkedFrom else None
        call = Call(
            source="transcript",
            started=state.last_call_started,
            request_id=line.requestId or None,
            message_id=message.id or None,
            model=sys.intern(message.model or "") or None,
            status=200,
            agent_id=None if state.side else conversation.agent_id,
            side=state.side,
            client_version=sys.intern(as_text(line.version)) or None,
            long_context=state.long_context,
            line=line_number,
            prompt=conversation.prompts[-1] if conversation.prompts else None,
            uuid=source_uuid or line.uuid,
            is_marked_copied=bool(
                line.forkedFrom
                or line.sessionId not in own_session_ids
                or line.session_id not in own_session_ids
            ),
        )
        conversation.calls.append(call)
        state.triggers.add_call(call)
        state.pending_tool_ids.clear()
        return call


def _add_tool_call(state: _ConversationState, call: Call, tool_name: str, block: LineBlock) -> None:
    if invocations := find_tool_invocations(tool_name, block.input):
        state.conversation.invocations.update(invocations)
    if tool_name in SPAWNING_TOOLS:
        call.delegations += (parse_delegation(block.id, parse_object_or_empty(bytes(block.input))),)
        state.spawning_tool_ids.add(block.id)
    elif tool_name in SCHEDULING_TOOLS:
        state.triggers.jobs.add_tool_call(tool_name, block.id, bytes(block.input))


def _add_limit_hit(state: _ConversationState, line: TranscriptLine, error_text: str) -> None:
    # Few transcripts have an error, and the others need not load its patterns and the time zones.
    from ccproxy.formats.limit_errors import parse_limit_error

    timestamp = parse_time(line.timestamp or state.last_timestamp)
    if timestamp and (hit := parse_limit_error(error_text, as_object(line.quotaLimits), timestamp)):
        state.conversation.limit_hits.append(hit)


def _add_compaction(state: _ConversationState, line: TranscriptLine) -> None:
    # A boundary before the first call ends another transcript's history, and was paid for there.
    if state.conversation.calls:
        context_tokens = as_count(as_object(line.compactMetadata).get("preTokens"))
        state.conversation.compactions.append(Compaction(state.compaction_time, context_tokens))


def _add_subagent_run(state: _ConversationState, tool_result: ToolUseResult, tool_id: str) -> None:
    conversation = state.conversation
    if tool_result.agentId:
        conversation.spawning_tool_ids.setdefault(as_text(tool_result.agentId), tool_id)
    # Other tools' results can have fields of the same names.
    if tool_id in state.spawning_tool_ids and is_subagent_result(tool_result):
        run = parse_subagent_run(tool_result, tool_id)
        conversation.subagent_runs[as_text(tool_result.taskId) or run.agent_id or tool_id] = run


def _find_continued_call(
    state: _ConversationState, reply: _Reply, line: TranscriptLine, message: LineMessage
) -> Call | None:
    """Return the call of `reply` if `line` continues it after a user line. A gateway may reuse its ids."""
    call = reply.call
    usage = state.usage
    if not message.id or (not line.requestId and reply.prompt_count < len(state.conversation.prompts)):
        return None
    if not (line.requestId or (usage and usage.size) or (call.usage and call.usage.size)):
        return None if _starts_reply_without_usage(state, line) else call
    is_other_prompt = usage and call.usage and usage.size not in (0, call.usage.size)
    return None if is_other_prompt and (call.stop_reason or not line.requestId) else call


def _starts_reply_without_usage(state: _ConversationState, line: TranscriptLine) -> bool:
    """Return whether a line after tool results starts a reply, given no request id or prompt size.

    A fast tool's result can be logged in the middle of a reply. Unique message ids reveal that case.
    """
    if line.apiBlockIndex is not None:
        return line.apiBlockIndex == 0
    has_unique_ids = len(state.latest_replies) > 1
    return not (has_unique_ids or state.pending_tool_ids)


def _is_unfinished(call: Call, last_block_type: str | None) -> bool:
    if call.stop_reason == "tool_use" or last_block_type == "tool_use":
        return True
    return not call.stop_reason and (last_block_type == "thinking" or logs_stop_reasons(call.client_version))


def _apply_side_call_line(
    state: _ConversationState, line_number: int, line: TranscriptLine, fields: LineAttachment
) -> None:
    """Record a side call, such as a compaction. Current clients log it as a `sent` and a `came` line."""
    state.side_model = as_text(as_object(fields.sent).get("model")) or state.side_model
    received = as_object(fields.came)
    if usage := parse_usage(received.get("usage")):
        purpose = as_text(fields.source)
        call = Call(
            source="transcript",
            started=parse_time(line.timestamp or state.last_timestamp) or 0.0,
            request_id=as_text(received.get("requestId")) or None,
            model=state.side_model,
            status=200,
            usage=usage,
            side="compaction" if purpose == "compact" else (purpose or "other"),
            client_version=as_text(line.version) or None,
            line=line_number,
            uuid=line.uuid,
        )
        state.conversation.calls.append(call)
        state.conversation.call_updates.append(call)

"""Replay a session through the `readFileState` model, and record each file's events.

Where the model's prediction and the recorded requests differ, the requests take precedence.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterable

from msgspec import Struct
from msgspec.structs import replace

from ccproxy.analysis.attribution.attributed_call import AttributedCall, ConversationBoundary
from ccproxy.analysis.attribution.boundaries import RESUME
from ccproxy.analysis.attribution.prompt_tree import InjectionItem
from ccproxy.analysis.files.diff_cause import (
    FileModification,
    LastFileEdit,
    ModificationAttributor,
    set_diff_cause,
)
from ccproxy.analysis.files.file_tool_calls import FileToolCall, FileToolCallExtractor, has_file_tool_calls
from ccproxy.analysis.files.path_keys import PathKeyResolver
from ccproxy.analysis.files.read_file_state import ReadFileState, find_pending_diffs
from ccproxy.analysis.files.tracked_file import TrackedEvent, TrackedFile, parse_normalized_lines
from ccproxy.analysis.files.unlogged_diffs import (
    UnloggedGrowth,
    divide_unlogged_growth,
    estimate_max_diff_tokens,
    find_unlogged_growth,
)
from ccproxy.analysis.undo_log import UndoLog
from ccproxy.client.read_file_state_rules import (
    HOOK_NOTE_PATTERN,
    INSTRUCTION_FILE_PATTERN,
    ClientMode,
    get_read_file_state_rules,
)
from ccproxy.models import Block
from ccproxy.paths import get_basename
from ccproxy.schemas.files import DiffTrigger, FileEvent, FileEventType


class _AgentState(Struct):
    read_state: ReadFileState
    previous_call: AttributedCall | None = None
    # The number of the last call before each replacement of the read state.
    calls_before_rebuilds: list[int] = []
    # The least unlogged growth of a prompt for which no diff was expected, such as a hook's output.
    background_tokens: int | None = None

    def find_last_unchanged_call(self, file: TrackedFile, occasion: DiffTrigger) -> int:
        """Return the number of the last call at which `file` is known to have been unchanged.

        A watched file was unchanged at every call that carried no diff of it.
        """
        if (
            self.previous_call
            and self.read_state.is_watched(file.key)
            and occasion in ("tool_result", "prompt")
        ):
            return self.previous_call.number
        rebuild_index = bisect_left(self.calls_before_rebuilds, file.last_synced_call)
        was_watched = file.last_edit and file.last_edit.attributed_call.number == file.last_synced_call
        if was_watched and rebuild_index < len(self.calls_before_rebuilds):
            return self.calls_before_rebuilds[rebuild_index]
        return file.last_synced_call


def detect_client_mode(attributed_call: AttributedCall) -> ClientMode:
    if attributed_call.call.entrypoint:
        return "interactive" if attributed_call.call.entrypoint == "cli" else "sdk"
    # Old transcripts name no entry point, but in SDK mode even the first prompt goes through a queue.
    if (
        attributed_call.transcript
        and attributed_call.transcript.markers
        and attributed_call.transcript.markers[0].type == "queue-operation"
    ):
        return "sdk"
    return "interactive"


def _create_event(
    attributed_call: AttributedCall, event_type: FileEventType, transcript_line: int | None = None
) -> FileEvent:
    return FileEvent(
        message=attributed_call.message,
        type=event_type,
        transcript_line=transcript_line,
        call=attributed_call.number,
        agent_id=attributed_call.call.agent_id,
    )


class FileStateReplay:
    """Each call is added once. All mutations use the undo log, so the latest calls can be undone."""

    def __init__(self, key_resolver: PathKeyResolver, undo_log: UndoLog) -> None:
        self.key_resolver = key_resolver
        self._undo_log = undo_log
        self.files: dict[str, TrackedFile] = {}
        # The main agent's resumes and compactions.
        self.boundary_events: list[TrackedEvent] = []
        # By occasion: the main agent's latest call on such an occasion whose diffs are visible.
        self.last_observable_calls: dict[DiffTrigger, int] = {}
        # By key: the number of the latest message that repeated its diff.
        self.last_repeat_messages: dict[str, int] = {}
        # The same for a diff that the client did not log, and that the prompt's growth confirms.
        self.last_inferred_messages: dict[str, int] = {}
        self.tool_call_extractor = FileToolCallExtractor()
        self._attributor = ModificationAttributor(undo_log)
        self._agents: dict[str | None, _AgentState] = {}
        # By agent: the call whose tool calls are waiting for their results.
        self._pending_calls: dict[str | None, AttributedCall] = {}
        # By basename: the key and lines of the latest diff that reported an external modification.
        self._external_diffs: dict[str, tuple[str, frozenset[str]]] = {}

    @property
    def main_read_state(self) -> ReadFileState | None:
        agent = self._agents.get(None)
        return agent.read_state if agent else None

    def add_call(self, attributed_call: AttributedCall, boundaries: list[ConversationBoundary]) -> None:
        agent = self._prepare_agent(attributed_call)
        self._index_transcript(attributed_call)
        self._apply_pending_tool_calls(attributed_call.call.agent_id, attributed_call.tool_results)
        if agent.previous_call:
            self._attributor.record_hooks(attributed_call, agent.previous_call)
        elif not attributed_call.call.agent_id:
            for tool_call in self.tool_call_extractor.extract_from_history(attributed_call):
                self._apply_tool_call(attributed_call, agent.read_state, tool_call, call_number=0)
        diffs_by_index = {
            index: injection
            for index, injection in enumerate(attributed_call.new_injections)
            if injection.fragment.kind == "file_change" and injection.fragment.subject
        }
        occasion = self._start_call(attributed_call, agent, boundaries, list(diffs_by_index.values()))
        for injection in attributed_call.new_injections:
            self._record_hook_notice(attributed_call, agent.read_state, injection)
        absent_diff_keys = dict(agent.read_state.pending_diffs)
        for injection_index in diffs_by_index:
            key = self._record_diff(attributed_call, agent, injection_index, occasion)
            absent_diff_keys.pop(key, None)
        growth_by_key = self._attribute_unlogged_growth(attributed_call, agent, absent_diff_keys, occasion)
        for key in absent_diff_keys:
            self._record_absent_diff(
                attributed_call, agent.read_state, self.files[key], occasion, growth_by_key.get(key)
            )
        for injection in attributed_call.new_injections:
            self._record_client_read(attributed_call, agent.read_state, injection)
        if has_file_tool_calls(attributed_call):
            self._undo_log.put(self._pending_calls, attributed_call.call.agent_id, attributed_call)
        self._undo_log.assign(agent, "previous_call", attributed_call)

    def flush_pending_tool_calls(self) -> None:
        """Apply the tool calls that no later request has answered, if a transcript has their results."""
        for agent_id, attributed_call in sorted(self._pending_calls.items(), key=lambda item: item[1].number):
            self._index_transcript(attributed_call)
            self._apply_pending_tool_calls(agent_id, ())

    def _prepare_agent(self, attributed_call: AttributedCall) -> _AgentState:
        """Return the state of the call's agent, created if necessary, with the rules of its release."""
        rules = get_read_file_state_rules(
            attributed_call.call.client_version, detect_client_mode(attributed_call)
        )
        agent_id = attributed_call.call.agent_id
        if agent_id not in self._agents:
            self._undo_log.put(self._agents, agent_id, _AgentState(ReadFileState(rules, self._undo_log)))
        agent = self._agents[agent_id]
        if attributed_call.call.client_version and rules != agent.read_state.rules:
            self._undo_log.assign(agent.read_state, "rules", rules)
        return agent

    def _index_transcript(self, attributed_call: AttributedCall) -> None:
        if attributed_call.transcript:
            self.tool_call_extractor.index_new_results(attributed_call.transcript)
            self._attributor.index_new_hooks(attributed_call.transcript)

    def _apply_pending_tool_calls(self, agent_id: str | None, results: Iterable[Block]) -> None:
        if attributed_call := self._pending_calls.get(agent_id):
            self._undo_log.remove(self._pending_calls, agent_id)
            for tool_call in self.tool_call_extractor.extract_from_reply(attributed_call.call.reply, results):
                self._apply_tool_call(
                    attributed_call, self._agents[agent_id].read_state, tool_call, attributed_call.number
                )

    def _get_or_create_file(self, path: str) -> TrackedFile:
        key = self.key_resolver.resolve_key(path)
        if key not in self.files:
            self._undo_log.put(self.files, key, TrackedFile(key, self._undo_log))
        return self.files[key]

    def _start_call(
        self,
        attributed_call: AttributedCall,
        agent: _AgentState,
        boundaries: list[ConversationBoundary],
        diffs: list[InjectionItem],
    ) -> DiffTrigger:
        """Apply the resumes, compactions and prompt that precede the call, and return its diff trigger."""
        read_state = agent.read_state
        previous_call = agent.previous_call
        is_prompt = not attributed_call.call.agent_id and (
            not previous_call or previous_call.message != attributed_call.message
        )
        if is_prompt and not boundaries and self._implies_resume(read_state, diffs):
            boundaries = [ConversationBoundary(RESUME, None, "diff_needs_it")]
        is_resumed = any(boundary.kind == RESUME for boundary in boundaries)
        if is_prompt and attributed_call.has_visible_injections:
            self._undo_log.put(self.last_observable_calls, "prompt", attributed_call.number)
            if is_resumed:
                self._undo_log.put(self.last_observable_calls, "resume", attributed_call.number)
        if previous_call and (boundaries or (is_prompt and read_state.rules.rebuilds_every_prompt)):
            self._undo_log.append(agent.calls_before_rebuilds, previous_call.number)
        for boundary in boundaries:
            if boundary.kind == RESUME:
                read_state.resume()
            else:
                read_state.compact()
            if not attributed_call.call.agent_id:
                event = _create_event(attributed_call, boundary.kind, boundary.line)
                event.evidence = boundary.evidence
                if boundary.evidence not in (None, "start_hook", "other_client"):
                    event.basis = "inferred"
                self._undo_log.append(self.boundary_events, TrackedEvent(event, attributed_call))
        if not is_prompt:
            return "tool_result"
        read_state.start_prompt()
        if read_state.rules.rebuilds_every_prompt:
            return "sdk_prompt"
        return "resume" if is_resumed else "prompt"

    def _implies_resume(self, read_state: ReadFileState, diffs: list[InjectionItem]) -> bool:
        """Return whether a rebuilt read state explains `diffs` and the live one does not."""
        keys = {self.key_resolver.resolve_key(diff.fragment.subject or "") for diff in diffs}
        if read_state.rules.rebuilds_every_prompt or all(read_state.is_watched(key) for key in keys):
            return False
        # This is checked first, because a rebuild takes time proportional to the number of files.
        if not all(map(read_state.is_watched_after_resume, keys)):
            return False
        return keys >= find_pending_diffs(read_state.compute_rebuilt_entries()).keys()

    def _record_diff(
        self, attributed_call: AttributedCall, agent: _AgentState, injection_index: int, occasion: DiffTrigger
    ) -> str:
        """Record the diff at `injection_index` of the call with its cause, and return the file's key."""
        injection = attributed_call.new_injections[injection_index]
        file = self._get_or_create_file(injection.fragment.subject or "")
        read_state = agent.read_state
        key = file.key
        content = injection.fragment.content()
        event = _create_event(attributed_call, "injection")
        event.tokens = injection.tokens
        event.repeat = injection.repeat
        event.entry = injection_index
        event.estimated = injection.estimated
        # Some transcripts do not log that instructions were loaded.
        if not file.tracked_events and INSTRUCTION_FILE_PATTERN.search(key):
            file.set_fields(is_instructions=True)
        is_always_tracked = file.is_instructions and not file.last_edit
        event.unexpected = not (
            read_state.is_watched(key) or (is_always_tracked and key not in read_state.live_entries)
        )
        is_known_modification = key in read_state.pending_diffs or (event.unexpected and injection.repeat)
        lines = parse_normalized_lines(content)
        is_attributed = is_known_modification and file.modification
        if not is_attributed or (not injection.repeat and file.has_unknown_lines(lines)):
            last_unchanged_call = agent.find_last_unchanged_call(file, occasion)
            modification = self._attributor.attribute_modification(
                get_basename(key), last_unchanged_call, agent.previous_call, file.last_edit
            )
            file.set_fields(modification=modification)
            self._undo_log.put(self._external_diffs, get_basename(key), (key, lines))
            read_state.mark_stale(key)
        _report_modification(event, file, occasion, is_always_tracked)
        read_state.send_diff(key)
        file.set_fields(last_synced_call=attributed_call.number)
        file.add_known_lines(lines)
        file.add_event(
            TrackedEvent(event, attributed_call, content, injection, previous_text=file.last_known_text)
        )
        if injection.repeat and not attributed_call.call.copied:
            self._undo_log.put(self.last_repeat_messages, key, attributed_call.message)
        return key

    def _attribute_unlogged_growth(
        self,
        attributed_call: AttributedCall,
        agent: _AgentState,
        expected_keys: Collection[str],
        occasion: DiffTrigger,
    ) -> dict[str, UnloggedGrowth]:
        """Return the part of the call's unlogged growth that is the diff of each of `expected_keys`."""
        if attributed_call.has_visible_injections or attributed_call.has_unknown_injections:
            return {}
        growth = find_unlogged_growth(attributed_call)
        is_prompt = occasion != "tool_result"
        if is_prompt and not expected_keys:
            tokens = growth.tokens if growth else 0
            if agent.background_tokens is None or tokens < agent.background_tokens:
                self._undo_log.assign(agent, "background_tokens", tokens)
        if not growth:
            return {}
        background_tokens = (agent.background_tokens or 0) if is_prompt else 0
        max_tokens_by_key = {key: self.files[key].max_diff_tokens for key in expected_keys}
        return divide_unlogged_growth(growth, background_tokens, max_tokens_by_key)

    def _record_absent_diff(
        self,
        attributed_call: AttributedCall,
        read_state: ReadFileState,
        file: TrackedFile,
        occasion: DiffTrigger,
        growth: UnloggedGrowth | None,
    ) -> None:
        """Record a diff that `read_state` predicts and `attributed_call` does not contain."""
        injection = None
        if not attributed_call.has_visible_injections:
            event = _create_event(attributed_call, "unlogged_injection")
            _report_modification(event, file, occasion, is_always_tracked=False)
            read_state.send_diff(file.key)
            if growth:
                injection = attributed_call.new_injections[growth.injection_index]
                event.entry = growth.injection_index
                event.tokens = growth.tokens
                event.estimated = True
                self._undo_log.put(self.last_inferred_messages, file.key, attributed_call.message)
        elif file.modification and file.modification.author == "subagent" and occasion == "tool_result":
            # The subagent runs concurrently, and may not have made its edit yet.
            return
        else:
            event = _create_event(attributed_call, "missing_injection")
            event.occasion = occasion
            read_state.remove_key(file.key)
        event.basis = "inferred"
        file.add_event(
            TrackedEvent(event, attributed_call, injection=injection, previous_text=file.last_known_text)
        )

    def _record_hook_notice(
        self, attributed_call: AttributedCall, read_state: ReadFileState, injection: InjectionItem
    ) -> None:
        """Record the modification, if `injection` is the client's notice that a hook modified a file."""
        if injection.fragment.kind != "hook":
            return
        if match := HOOK_NOTE_PATTERN.search(injection.fragment.text):
            file = self._get_or_create_file(match[1])
            file.set_fields(
                modification=FileModification("hook", "hook_reported", attributed_call.message), text=None
            )
            read_state.reload_after_hook(file.key)
            file.add_event(
                TrackedEvent(
                    _create_event(attributed_call, "reformatted"), attributed_call, injection=injection
                )
            )

    def _record_client_read(
        self, attributed_call: AttributedCall, read_state: ReadFileState, injection: InjectionItem
    ) -> None:
        """Record the read, if `injection` is a file that the client read without a tool call."""
        path = injection.fragment.subject
        if not path:
            return
        if injection.fragment.kind == "instructions":
            file = self._get_or_create_file(path)
            file.set_fields(is_instructions=True)
            read_state.load_instructions(file.key, at_start=not attributed_call.tool_results)
            file.add_event(
                TrackedEvent(_create_event(attributed_call, "loaded"), attributed_call, injection=injection)
            )
        elif injection.fragment.kind == "file_mention":
            file = self._get_or_create_file(path)
            read_state.attach_file(file.key)
            last_event = file.tracked_events[-1] if file.tracked_events else None
            if (
                not last_event
                or last_event.attributed_call is not attributed_call
                or last_event.event.type != "attached"
            ):
                file.add_event(
                    TrackedEvent(
                        _create_event(attributed_call, "attached"), attributed_call, injection=injection
                    )
                )

    def _apply_tool_call(
        self,
        attributed_call: AttributedCall,
        read_state: ReadFileState,
        tool_call: FileToolCall,
        call_number: int,
    ) -> None:
        if tool_call.type == "shell":
            self._attributor.record_command(attributed_call, tool_call)
            return
        file = self._get_or_create_file(tool_call.path)
        if tool_call.type == "read":
            self._apply_read(attributed_call, read_state, file, tool_call, call_number)
        else:
            event_type: FileEventType = "write" if tool_call.type == "write" else "edit"
            event = replace(_create_event(attributed_call, event_type), call=call_number)
            file.add_event(TrackedEvent(event, attributed_call, tool_id=tool_call.tool_id))
            self._apply_edit_or_write(attributed_call, read_state, file, tool_call)
        file.apply_tool_call(tool_call)
        if read_state is self.main_read_state and (tool_call.type != "read" or tool_call.extent == "whole"):
            file.set_fields(last_synced_call=attributed_call.number)

    def _apply_read(
        self,
        attributed_call: AttributedCall,
        read_state: ReadFileState,
        file: TrackedFile,
        tool_call: FileToolCall,
        call_number: int,
    ) -> None:
        read_state.read(file.key, tool_call.extent, tool_call.is_last_in_reply)
        diff_key, diff_lines = self._external_diffs.get(get_basename(file.key), (file.key, frozenset()))
        # If the files no longer exist, infer a link from the same basename and the lines of the latest diff.
        may_be_link = diff_key != file.key and not (file.last_edit or self.key_resolver.real_paths[file.key])
        if (
            may_be_link
            and len(diff_lines) > 1
            and diff_lines <= parse_normalized_lines(tool_call.result.text)
        ):
            self.key_resolver.link_keys(file.key, diff_key, "same_content")
        for key in (file.key, *self.key_resolver.get_linked_keys(file.key)):
            event = replace(_create_event(attributed_call, "read"), call=call_number, extent=tool_call.extent)
            event.other_key = None if key == file.key else file.key
            tracked_event = TrackedEvent(
                event, attributed_call, tool_call.result.text, tool_id=tool_call.tool_id
            )
            self._get_or_create_file(key).add_event(tracked_event)

    def _apply_edit_or_write(
        self,
        attributed_call: AttributedCall,
        read_state: ReadFileState,
        file: TrackedFile,
        tool_call: FileToolCall,
    ) -> None:
        if tool_call.type == "write":
            read_state.write(file.key, tool_call.is_last_in_reply)
        else:
            read_state.edit(file.key)
        if not attributed_call.has_visible_injections:
            added_tokens = estimate_max_diff_tokens(attributed_call, tool_call)
            file.set_fields(max_diff_tokens=file.max_diff_tokens + added_tokens)
        main_read_state = self.main_read_state
        modification = FileModification(
            "own_edit" if read_state is main_read_state else "subagent", "edit_call", attributed_call.message
        )
        file.set_fields(last_edit=LastFileEdit(attributed_call, tool_call.tool_id), modification=modification)
        if main_read_state and read_state is not main_read_state:
            main_read_state.mark_stale(file.key)
        for linked_key in self.key_resolver.get_linked_keys(file.key):
            linked_file = self._get_or_create_file(linked_key)
            linked_file.set_fields(modification=replace(modification, other_key=file.key), text=None)
            (main_read_state or read_state).mark_stale(linked_file.key)


def _report_modification(
    event: FileEvent, file: TrackedFile, occasion: DiffTrigger, is_always_tracked: bool
) -> None:
    """Set the cause of the diff `event` from the file's modification, and mark that as reported."""
    modification = file.modification
    assert modification
    set_diff_cause(event, modification, occasion, is_always_tracked)
    file.set_fields(modification=replace(modification, is_reported=True))

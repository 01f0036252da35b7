"""Assign each call to the prompt that caused it, and each subagent to the call that spawned it."""

from bisect import bisect_right
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from ccproxy.analysis.timeline.call_position import TimelineCall
from ccproxy.analysis.timeline.trigger_assignment import TriggerAssigner
from ccproxy.analysis.undo_log import UndoLog
from ccproxy.formats.transcript_schema import compute_task_fingerprint
from ccproxy.models import Call, Delegation, Prompt

# At most this many logged prompts may be unanswered before the one that a failed call sent.
_MAX_SKIPPED_PROMPTS = 8
_MAX_SEND_DELAY_SECONDS = 5.0


class AgentSpawn(Struct, frozen=True):
    parent_call: TimelineCall
    delegation: Delegation


class MessageAssigner:
    def __init__(self, undo_log: UndoLog) -> None:
        # By agent id. None if the agent's spawning call is unknown.
        self.spawns: dict[str, AgentSpawn | None] = {}
        # By agent id: the id of the tool call that spawned it, according to a transcript.
        self.spawning_tool_ids: dict[str, str] = {}
        self._undo_log = undo_log
        self._trigger_assigner = TriggerAssigner(undo_log)
        self._logged_prompts: list[Prompt] = []
        self._logged_positions: dict[object, int] = {}
        self._consumed_count = 0
        self._prompts: dict[int, Prompt] = {}
        self._number_by_identity: dict[object, int] = {}
        self._last_answered_number = 0
        self._max_number = 0
        self._first_time = 0.0
        self._spawn_by_tool_id: dict[str, AgentSpawn] = {}
        self._pending_spawns_by_task: dict[int | None, tuple[AgentSpawn, ...]] = {}

    def __len__(self) -> int:
        return max(self._max_number, len(self._prompts) + len(self._logged_prompts) - self._consumed_count)

    def get_prompt(self, number: int) -> Prompt:
        """Return the prompt of message `number`, or an empty prompt if no source shows it."""
        if number <= len(self._prompts):
            return self._prompts[number]
        position = self._consumed_count + number - len(self._prompts) - 1
        return (
            self._logged_prompts[position]
            if position < len(self._logged_prompts)
            else Prompt("", self._first_time)
        )

    def get_spawn(self, tool_id: str) -> AgentSpawn | None:
        return self._spawn_by_tool_id.get(tool_id)

    def add_transcript_prompt(self, prompt: Prompt) -> None:
        if _get_prompt_identity(prompt) not in self._logged_positions:
            self._logged_positions[_get_prompt_identity(prompt)] = len(self._logged_prompts)
            self._logged_prompts.append(prompt)

    def assign(
        self, timeline_call: TimelineCall, typed_texts: Sequence[str] = (), last_typed_text: str | None = None
    ) -> None:
        """Set the message, prompt and triggers of `timeline_call`.

        `typed_texts` is the user text that a captured call adds, and `last_typed_text` the latest in its
        history.
        """
        call = timeline_call.call
        undo_log = self._undo_log
        if timeline_call.number == 1:
            self._first_time = call.started
        # A capture shows a job's prompt as typed text, but only a prompt starts a message.
        if call.trigger and call.trigger.type not in ("prompt", None):
            typed_texts = ()
        parent_call = None
        if call.is_main:
            timeline_call.message = self._assign_main_call(
                timeline_call, "\n".join(typed_texts), last_typed_text
            )
            timeline_call.prompt = self._prompts.get(timeline_call.message)
            if timeline_call.message > self._last_answered_number:
                undo_log.assign(self, "_last_answered_number", timeline_call.message)
        elif call.agent_id and (spawn := self._resolve_spawn(call.agent_id, timeline_call, typed_texts)):
            parent_call = spawn.parent_call
            timeline_call.message = parent_call.message
        else:
            timeline_call.message = self._assign_by_time(timeline_call)
        if timeline_call.message > self._max_number:
            undo_log.assign(self, "_max_number", timeline_call.message)
        self._trigger_assigner.assign(timeline_call, parent_call, bool(typed_texts))
        for delegation in call.delegations:
            spawn = AgentSpawn(timeline_call, delegation)
            task = delegation.task_fingerprint
            undo_log.put(self._spawn_by_tool_id, delegation.tool_id, spawn)
            undo_log.put(
                self._pending_spawns_by_task, task, (*self._pending_spawns_by_task.get(task, ()), spawn)
            )

    def _assign_main_call(
        self, timeline_call: TimelineCall, typed_text: str, last_typed_text: str | None
    ) -> int:
        call = timeline_call.call
        if call.prompt and (identity := _get_prompt_identity(call.prompt)) in self._logged_positions:
            if identity not in self._number_by_identity:
                self._consume_logged_prompts(self._logged_positions[identity] + 1)
            number = self._number_by_identity[identity]
            if typed_text and not self._prompts[number].text:
                self._undo_log.put(self._prompts, number, Prompt(typed_text, call.prompt.time))
            return number
        if typed_text:
            self._match_typed_prompt(typed_text, call.started)
        elif self._precedes_first_prompt(call):
            earlier_text = None if call.trigger else last_typed_text
            self._add_prompt(Prompt(earlier_text or "", call.started))
        return max(1, len(self._prompts))

    def _precedes_first_prompt(self, call: Call) -> bool:
        """Return whether `call` continues earlier work, as after a compaction, before any prompt.

        Such calls form a separate message.
        """
        if self._prompts:
            return False
        return not self._logged_prompts or call.end_time < self._logged_prompts[0].time

    def _add_prompt(self, prompt: Prompt) -> None:
        self._undo_log.put(self._prompts, len(self._prompts) + 1, prompt)

    def _match_typed_prompt(self, text: str, timestamp: float) -> None:
        """Match `text` to a logged prompt, or add it. A failed call is not logged, but its prompt is."""
        last_number = len(self._prompts)
        if self._last_answered_number < last_number and _is_logged_as(
            self._prompts[last_number], text, timestamp
        ):
            last_prompt = self._prompts[last_number]
            self._undo_log.put(
                self._prompts, last_number, replace(last_prompt, text=last_prompt.text or text)
            )
            return
        for position in range(
            self._consumed_count, min(len(self._logged_prompts), self._consumed_count + _MAX_SKIPPED_PROMPTS)
        ):
            if _is_logged_as(self._logged_prompts[position], text, timestamp):
                self._consume_logged_prompts(position + 1)
                self._match_typed_prompt(text, timestamp)
                return
        self._add_prompt(Prompt(text, timestamp))

    def _consume_logged_prompts(self, count: int) -> None:
        if count > self._consumed_count:
            for prompt in self._logged_prompts[self._consumed_count : count]:
                self._add_prompt(prompt)
                self._undo_log.put(self._number_by_identity, _get_prompt_identity(prompt), len(self._prompts))
            self._undo_log.assign(self, "_consumed_count", count)

    def _assign_by_time(self, timeline_call: TimelineCall) -> int:
        started = timeline_call.call.started
        quoted_prompt = timeline_call.quoted_prompt
        self._consume_logged_prompts(bisect_right(self._logged_prompts, started, key=_get_prompt_time))
        number = bisect_right(
            range(1, len(self._prompts) + 1),
            started,
            key=lambda candidate_number: self._prompts[candidate_number].time,
        )
        is_for_next = quoted_prompt and not (
            number and self._prompts[number].text.strip().endswith(quoted_prompt)
        )
        return max(1, number + 1 if is_for_next else number)

    def _resolve_spawn(
        self, agent_id: str, timeline_call: TimelineCall, typed_texts: Sequence[str]
    ) -> AgentSpawn | None:
        """Return the agent's spawn. Clients log the tool call id in different fields; else match by task."""
        if agent_id not in self.spawns:
            spawn_by_id = self._spawn_by_tool_id.get(self.spawning_tool_ids.get(agent_id, agent_id))
            spawn = spawn_by_id or self._find_spawn_by_task(timeline_call, typed_texts)
            if spawn:
                task = spawn.delegation.task_fingerprint
                remaining_spawns = tuple(
                    other_spawn
                    for other_spawn in self._pending_spawns_by_task[task]
                    if other_spawn is not spawn
                )
                self._undo_log.put(self._pending_spawns_by_task, task, remaining_spawns)
            self._undo_log.put(self.spawns, agent_id, spawn)
        return self.spawns[agent_id]

    def _find_spawn_by_task(
        self, timeline_call: TimelineCall, typed_texts: Sequence[str]
    ) -> AgentSpawn | None:
        transcript = (
            timeline_call.transcript
            if timeline_call.transcript and timeline_call.transcript.agent_id == timeline_call.call.agent_id
            else None
        )
        tasks = (
            transcript.task_fingerprint if transcript else None,
            *map(compute_task_fingerprint, typed_texts),
        )
        assigned_tool_ids = set(self.spawning_tool_ids.values())
        pending_spawns = (spawn for task in tasks for spawn in self._pending_spawns_by_task.get(task, ()))
        return next(
            (spawn for spawn in pending_spawns if spawn.delegation.tool_id not in assigned_tool_ids), None
        )


def _is_logged_as(prompt: Prompt, text: str, sent_at: float) -> bool:
    """Return whether `prompt` is `text`. For a deleted transcript only the times can be compared."""
    return (
        prompt.text.strip() == text if prompt.text else 0 <= sent_at - prompt.time < _MAX_SEND_DELAY_SECONDS
    )


def _get_prompt_identity(prompt: Prompt) -> object:
    return prompt.uuid or prompt


def _get_prompt_time(prompt: Prompt) -> float:
    return prompt.time

"""Merge a session's captured and logged calls, deduplicated and sorted by start time."""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Container, Iterable, Iterator
from itertools import chain, count, takewhile

from msgspec import Struct
from msgspec.structs import replace

from ccproxy.analysis.timeline.agent_detection import AgentDetector, find_quoted_prompt, has_client_tools
from ccproxy.analysis.timeline.archived_calls import get_quoted_prompt, restore_archived_call
from ccproxy.analysis.timeline.call_matching import CallMatcher, merge_matched_calls
from ccproxy.analysis.timeline.call_position import TimelineCall
from ccproxy.analysis.timeline.message_assignment import MessageAssigner
from ccproxy.analysis.timeline.unlogged_calls import infer_unlogged_calls
from ccproxy.analysis.undo_log import UndoLimitError, UndoLog
from ccproxy.client.model_ids import normalize_model_id
from ccproxy.models import Call, Conversation, CostState, Prompt
from ccproxy.models.quota import LimitHit
from ccproxy.pricing import cache_miss_costs
from ccproxy.tokens.usage_estimates import has_placeholder_output

_TITLE_WINDOW_SECONDS = 5.0

# (time, agent id, line, serial, payload, transcript). The middle three make the order of equal times
# independent of the order of loading.
type _Event = tuple[float, str, int, int, Call | CostState, Conversation | None]
# The keys of the calls that another session made. An export may name them by request id.
type CopiedCallKeys = Container[int | str | None]


class _TranscriptCursor(Struct):
    """How much of a transcript the timeline has loaded."""

    lines: int = -1
    revisions: int = 0
    prompts: int = 0
    cost_states: int = 0
    limit_hits: int = 0


class Timeline:
    """A session's ordered calls. Call `update_sources` to load new data, then `advance`.

    New data can revise the latest calls. `update_sources` then rewinds the undo log to before the first of
    them, which also reverts whatever the caller of `advance` recorded in it.
    """

    def __init__(self, undo_log: UndoLog) -> None:
        self.calls: list[TimelineCall] = []
        # By agent id: each subagent's own calls.
        self.calls_by_agent: dict[str, list[TimelineCall]] = {}
        # The billed calls whose output count is not final, and the side calls that made a compaction.
        self.placeholder_calls: list[TimelineCall] = []
        self.compaction_calls: list[TimelineCall] = []
        # The billed calls for which a gateway reported output but no input.
        self.calls_without_input: list[TimelineCall] = []
        self.messages = MessageAssigner(undo_log)
        self.transcripts: list[Conversation] = []
        # The logged calls that also occur in another of the session's files.
        self.duplicates: set[Call] = set()
        self._undo_log = undo_log
        self._matcher = CallMatcher()
        self._agent_detector = AgentDetector(undo_log)
        self._events: list[_Event] = []
        self._checkpoints: list[int] = []
        self._serials = count()
        self._captured_calls: list[Call] = []
        self._cursors: dict[Conversation, _TranscriptCursor] = {}
        self._transcript_by_call: dict[Call, Conversation] = {}
        self._transcript_by_agent: dict[str | None, Conversation] = {}
        self._call_by_key: dict[int | None, Call] = {}
        self._state_times: dict[CostState, float] = {}
        # The refusals by a window's limit, in the order of time.
        self._limit_hits: list[LimitHit] = []
        self._changed_from = math.inf
        # The remaining state derives from the calls added so far, and is rewound with them.
        self._latest_answered: dict[str | None, TimelineCall] = {}
        self._first_started: dict[str | None, float] = {}
        self._unlogged_since: dict[str | None, float] = {}
        self._latest_state: tuple[CostState | None, int] = (None, 0)
        # The call numbers that each total covers, and the models for which it added a call.
        self.reconciliations: list[tuple[range, set[str]]] = []

    @property
    def main_transcript(self) -> Conversation | None:
        """The main agent's latest transcript. A session resumed in another directory has one in each."""
        return self._transcript_by_agent.get(None)

    def get_reconciled_models(self, timeline_call: TimelineCall) -> set[str]:
        """Return the models whose unlogged usage around `timeline_call` comes from the client's total."""
        index = bisect_right(
            self.reconciliations, timeline_call.number, key=lambda reconciliation: reconciliation[0].start
        )
        if not index:
            return set()
        numbers, models = self.reconciliations[index - 1]
        return models if timeline_call.number in numbers else set()

    def iter_keyed_calls(self) -> Iterator[tuple[int, Call, bool]]:
        """Yield (key, call, is_captured) for each call that another session may also contain."""
        matches = self._matcher.matches
        for key, call in self._call_by_key.items():
            if key is not None:
                yield key, call, call in matches
        for call in self._captured_calls:
            if call.is_billed and call not in matches and (key := call.key):
                yield key, call, True

    def update_sources(self, captured_calls: list[Call], transcripts: list[Conversation]) -> None:
        """Load the new calls and lines. Both lists, and each transcript, must be append-only."""
        transcripts = self._drop_redundant_transcripts(transcripts)
        self.transcripts = transcripts
        self._changed_from = math.inf
        events: list[_Event] = []
        prompts: list[list[Prompt]] = []
        for transcript in transcripts:
            cursor = self._cursors.setdefault(transcript, _TranscriptCursor())
            if cursor.lines != transcript.lines_read:
                if transcript.agent_id is None:
                    prompts.append(transcript.prompts[cursor.prompts :])
                events += self._load_transcript(transcript, cursor)
            self._load_spawns(transcript)
        new_prompts = (
            prompts[0] if len(prompts) == 1 else sorted(chain(*prompts), key=lambda prompt: prompt.time)
        )
        for prompt in new_prompts:
            self.messages.add_transcript_prompt(prompt)
            self._invalidate_from(prompt.time - _TITLE_WINDOW_SECONDS)
        events += self._load_captured_calls(captured_calls[len(self._captured_calls) :])
        position = bisect_left(self._events, (self._changed_from,))
        if position < len(self._checkpoints):
            self._undo_log.rewind(self._checkpoints[position])
            del self._checkpoints[position:]
        events += self._events[position:]
        # A cost state whose time has changed has a newer event.
        self._events[position:] = sorted(
            [
                event
                for event in events
                if type(event[4]) is not CostState or self._state_times[event[4]] == event[0]
            ]
        )

    def advance(self, copied: CopiedCallKeys = ()) -> Iterator[TimelineCall]:
        """Yield the calls not yet added. Pass each to `messages.assign` before requesting the next."""
        for position in range(len(self._checkpoints), len(self._events)):
            self._checkpoints.append(self._undo_log.get_checkpoint())
            _, _, _, _, payload, transcript = self._events[position]
            if not isinstance(payload, Call):
                previous_state, start = self._latest_state
                inferred_calls = list(infer_unlogged_calls(payload, previous_state, self.calls[start:]))
                if inferred_calls:
                    numbers = range(start + 1, len(self.calls) + 1)
                    models = {normalize_model_id(call.model or "") for call in inferred_calls}
                    self._undo_log.append(self.reconciliations, (numbers, models))
                for call in inferred_calls:
                    yield self._add_call(call, transcript)
                self._undo_log.assign(self, "_latest_state", (payload, len(self.calls)))
            elif payload.is_archived:
                yield self._add_archived_call(payload)
            elif payload.source == "wire":
                yield self._add_captured_call(payload, position)
            elif payload not in self._matcher.matches and payload not in self.duplicates:
                is_copy = copied and (payload.key in copied or payload.request_id in copied)
                yield self._add_call(replace(payload, copied=True) if is_copy else payload, transcript)

    def _drop_redundant_transcripts(self, transcripts: list[Conversation]) -> list[Conversation]:
        """Keep a subagent's `progress` lines only if it has no transcript of its own."""
        progress_transcripts = [transcript for transcript in transcripts if transcript.is_from_progress]
        if not progress_transcripts:
            return transcripts
        agents_with_files = {
            transcript.agent_id for transcript in transcripts if not transcript.is_from_progress
        }
        redundant = {
            transcript for transcript in progress_transcripts if transcript.agent_id in agents_with_files
        }
        if not redundant.isdisjoint(self._cursors):
            raise UndoLimitError
        return [transcript for transcript in transcripts if transcript not in redundant]

    def _invalidate_from(self, timestamp: float) -> None:
        if timestamp < self._changed_from:
            self._changed_from = timestamp

    def _load_transcript(self, transcript: Conversation, cursor: _TranscriptCursor) -> list[_Event]:
        current_transcript = self._transcript_by_agent.get(transcript.agent_id)
        if not current_transcript or _get_last_prompt_time(transcript) > _get_last_prompt_time(
            current_transcript
        ):
            self._transcript_by_agent[transcript.agent_id] = transcript
        # The new lines may confirm what a captured call sent.
        self._invalidate_from(self._unlogged_since.get(transcript.agent_id, math.inf))
        events: list[_Event] = []
        for call in dict.fromkeys(transcript.call_updates[cursor.revisions :]):
            self._invalidate_from(call.started)
            if call not in self._transcript_by_call:
                self._transcript_by_call[call] = transcript
                self._deduplicate_call(call)
                events.append(
                    (
                        call.started,
                        transcript.agent_id or "",
                        call.line or 0,
                        next(self._serials),
                        call,
                        transcript,
                    )
                )
            if self._captured_calls:
                self._match_call(call)
        # The latest cost state gets its time from the following line.
        for state in transcript.cost_states[max(0, cursor.cost_states - 1) :]:
            timestamp = state.next_time or math.inf
            known_time = self._state_times.get(state)
            if known_time != timestamp or timestamp == math.inf:
                self._invalidate_from(min(timestamp, known_time or timestamp, state.previous_time))
            if timestamp != known_time:
                self._state_times[state] = timestamp
                events.append((timestamp, "", -1, next(self._serials), state, transcript))
        self._load_limit_hits(transcript.limit_hits[cursor.limit_hits :])
        self._cursors[transcript] = _TranscriptCursor(
            transcript.lines_read,
            len(transcript.call_updates),
            len(transcript.prompts),
            len(transcript.cost_states),
            len(transcript.limit_hits),
        )
        return events

    def _load_limit_hits(self, hits: Iterable[LimitHit | None]) -> None:
        for hit in hits:
            if hit and not hit.is_spend_limit:
                insort(self._limit_hits, hit, key=_get_hit_time)
                self._invalidate_from(hit.time)

    def _find_limit_hit(self, start: float, end: float) -> LimitHit | None:
        index = bisect_right(self._limit_hits, start, key=_get_hit_time)
        return next((hit for hit in self._limit_hits[index : index + 1] if hit.time <= end), None)

    def _deduplicate_call(self, call: Call) -> None:
        """Deduplicate `call` by key. A forked subagent's file starts with a copy of its parent's calls."""
        key = call.key
        if key is None:
            return
        existing = self._call_by_key.setdefault(key, call)
        if existing is call:
            return
        if existing in self._matcher.matches:
            self.duplicates.add(call)
        else:
            preferred, duplicate = sorted((existing, call), key=_get_duplicate_sort_key)
            self._call_by_key[key] = preferred
            self.duplicates.add(duplicate)
        self._invalidate_from(existing.started)

    def _load_spawns(self, transcript: Conversation) -> None:
        if not transcript.spawning_tool_ids:
            return
        tool_ids = self.messages.spawning_tool_ids
        for agent_id in transcript.spawning_tool_ids.keys() - tool_ids.keys():
            tool_ids[agent_id] = transcript.spawning_tool_ids[agent_id]
            spawn = self.messages.spawns.get(agent_id)
            if not spawn or spawn.delegation.tool_id != tool_ids[agent_id]:
                self._invalidate_from(self._first_started.get(agent_id, math.inf))

    def _load_captured_calls(self, calls: list[Call]) -> list[_Event]:
        if calls and not self._captured_calls:
            for call in self._transcript_by_call:
                self._match_call(call)
        if not self._agent_detector.agents_have_tools and any(map(has_client_tools, calls)):
            self._agent_detector.agents_have_tools = True
            self._invalidate_from(-math.inf)
        for call in calls:
            self._invalidate_from(call.started - _TITLE_WINDOW_SECONDS)
            self._match_call(call)
        self._load_limit_hits(call.refusal for call in calls)
        self._captured_calls += calls
        return [(call.started, "", 0, next(self._serials), call, None) for call in calls]

    def _match_call(self, call: Call) -> None:
        if call not in self.duplicates and (matched_call := self._matcher.match_call(call)):
            self._invalidate_from(matched_call.started)

    def _add_captured_call(self, call: Call, position: int) -> TimelineCall:
        matched_call = self._matcher.matches.get(call)
        call = self._agent_detector.identify_call(
            merge_matched_calls(call, matched_call) if matched_call else call,
            bool(matched_call),
            self.transcripts,
        )
        timeline_call = self._add_call(
            call,
            self._transcript_by_call[matched_call]
            if matched_call
            else self._transcript_by_agent.get(call.agent_id),
        )
        if call.side:
            later_events = (self._events[index] for index in range(position + 1, len(self._events)))
            nearby_events = takewhile(
                lambda event: event[0] <= call.started + _TITLE_WINDOW_SECONDS, later_events
            )
            calls = (
                payload
                for *_, payload, _ in nearby_events
                if isinstance(payload, Call) and payload.source == "wire"
            )
            timeline_call.quoted_prompt = find_quoted_prompt(call, calls)
        elif not matched_call and call.agent_id not in self._unlogged_since:
            self._undo_log.put(self._unlogged_since, call.agent_id, call.started)
        return timeline_call

    def _add_archived_call(self, call: Call) -> TimelineCall:
        matched_call = self._matcher.matches.get(call)
        transcript = (
            self._transcript_by_call[matched_call]
            if matched_call
            else self._transcript_by_agent.get(call.agent_id)
        )
        timeline_call = self._add_call(restore_archived_call(call, matched_call), transcript)
        timeline_call.quoted_prompt = get_quoted_prompt(call)
        return timeline_call

    def _add_call(self, call: Call, transcript: Conversation | None) -> TimelineCall:
        undo_log = self._undo_log
        agent_id = call.agent_id
        usage = call.usage
        timeline_call = TimelineCall(len(self.calls) + 1, call, transcript)
        undo_log.append(self.calls, timeline_call)
        if agent_id and not call.copied:
            if agent_id not in self.calls_by_agent:
                undo_log.put(self.calls_by_agent, agent_id, [])
            undo_log.append(self.calls_by_agent[agent_id], timeline_call)
        if call.reply_size and not call.copied and has_placeholder_output(call):
            undo_log.append(self.placeholder_calls, timeline_call)
        if usage and not (usage.size or usage.extra or usage.is_waived or call.copied):
            undo_log.append(self.calls_without_input, timeline_call)
        if call.side:
            if call.side == "compaction" and call.is_billed:
                undo_log.append(self.compaction_calls, timeline_call)
            return timeline_call
        if agent_id not in self._first_started:
            undo_log.put(self._first_started, agent_id, call.started)
        if call.line and agent_id in self._unlogged_since:
            undo_log.remove(self._unlogged_since, agent_id)
        if usage and usage.context:
            previous = self._latest_answered.get(agent_id)
            timeline_call.previous = previous
            if previous and self._limit_hits:
                timeline_call.limit_hit = self._find_limit_hit(previous.call.started, call.started)
            timeline_call.cache_lifetime = cache_miss_costs.get_cache_ttl(
                usage, previous.cache_lifetime if previous else None
            )
            if previous and previous.call.usage and not call.copied:
                timeline_call.missed_tokens = cache_miss_costs.count_rewritten_tokens(
                    previous.call.usage, usage
                )
            undo_log.put(self._latest_answered, agent_id, timeline_call)
        return timeline_call


def _get_duplicate_sort_key(call: Call) -> tuple[int, bool]:
    return -(call.usage.output if call.usage else 0), not call.is_main


def _get_hit_time(hit: LimitHit) -> float:
    return hit.time


def _get_last_prompt_time(transcript: Conversation) -> float:
    return transcript.prompts[-1].time if transcript.prompts else 0

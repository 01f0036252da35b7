"""Analyze a session incrementally, call by call. Reports and live views read the same analysis."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain

from msgspec import Struct, field

from ccproxy.analysis import report_rows
from ccproxy.analysis.attribution.attributed_call import AttributedCall
from ccproxy.analysis.attribution.attributor import CostAttributor
from ccproxy.analysis.attribution.boundaries import BoundaryDetector
from ccproxy.analysis.attribution.prompt_tree import InjectionItem
from ccproxy.analysis.cache.miss_cause import explain_cache_miss
from ccproxy.analysis.cache.unused_cache import UnusedCacheDetector
from ccproxy.analysis.files.tracker import FileTracker
from ccproxy.analysis.retained_context import RetainedContext
from ccproxy.analysis.running_totals import RunningTotals
from ccproxy.analysis.timeline.agents import get_agent_type
from ccproxy.analysis.timeline.omissions import find_unlogged_calls
from ccproxy.analysis.timeline.running_omissions import RunningOmissions
from ccproxy.analysis.timeline.session_metadata import (
    SessionMetadata,
    build_session_metadata,
    find_working_directory,
)
from ccproxy.analysis.timeline.session_timeline import CopiedCallKeys, Timeline
from ccproxy.analysis.undo_log import UndoLog
from ccproxy.analysis.waste.detector import WasteDetector
from ccproxy.client.installed_extensions import InstalledExtensions
from ccproxy.client.tools import get_tool_subject
from ccproxy.formats.json_utils import parse_object_or_empty
from ccproxy.models import Call, TranscriptData
from ccproxy.pricing.prices import Prices
from ccproxy.schemas.omissions import Omission, build_unpriced_omission, set_omissions
from ccproxy.schemas.session import CacheMiss, CallReport, Injection, Message, Totals
from ccproxy.tokens.counting import Tokenizer


class MessageAnalysis(Struct):
    index: int
    readings: report_rows.QuotaReadings = {}
    attributed_calls: list[AttributedCall] = []
    running_totals: RunningTotals = field(default_factory=RunningTotals)
    # By path: the latest diff of each file that was injected again unchanged.
    repeated_diffs: dict[str | None, tuple[InjectionItem, AttributedCall]] = {}


class SessionAnalysis:
    """The running analysis of one session. Call `update_sources`, then `advance`.

    The time to process a new call does not depend on the number of earlier calls.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        prices: Prices,
        undo_log: UndoLog,
        installed: InstalledExtensions | None = None,
    ) -> None:
        self.tokenizer = tokenizer
        self.prices = prices
        self.timeline = Timeline(undo_log)
        self.files = FileTracker(undo_log)
        self.waste = WasteDetector(prices, undo_log)
        self.retained_context = RetainedContext(undo_log)
        self.transcripts: list[TranscriptData] = []
        # One per call of the timeline, including calls copied from another session.
        self.attributed_calls: list[AttributedCall] = []
        self.misses: list[CacheMiss] = []
        self.unused_cache = UnusedCacheDetector(undo_log)
        # The keys of the copied calls. A mapping also gives the session that owns each.
        self.copied_keys: CopiedCallKeys = ()
        # The main agent's latest successful call.
        self.latest_main_call: AttributedCall | None = None
        # The latest message that has a call, and the latest that has quota readings.
        self.latest_message: MessageAnalysis | None = None
        self.latest_quota_message: MessageAnalysis | None = None
        # The number of leading calls unchanged since a reader last set this to the call count.
        self.unchanged_call_count = 0
        self._undo_log = undo_log
        self._attributor = CostAttributor(tokenizer, prices, undo_log, installed or InstalledExtensions())
        self._boundary_detector = BoundaryDetector(undo_log)
        self.running_totals = RunningTotals()
        self._running_omissions = RunningOmissions(self.timeline, prices, undo_log)
        self._messages: dict[int, MessageAnalysis] = {}
        self._used_skills: dict[str, bool] = {}
        self._cwd: str | None = None

    def update_sources(self, captured_calls: list[Call], transcripts: list[TranscriptData]) -> None:
        """Load new captured calls and transcripts.

        Raise UndoLimitError if they revise more calls than the undo log can revert.
        """
        self.transcripts = transcripts
        conversations = [
            conversation for transcript in transcripts for conversation in transcript.conversations
        ]
        self.timeline.update_sources(captured_calls, conversations)
        self.unchanged_call_count = min(self.unchanged_call_count, len(self.attributed_calls))
        self._attributor.read(conversations)

    def advance(self, copied: CopiedCallKeys = ()) -> None:
        """Attribute the calls that are new since the previous `advance`."""
        self.copied_keys = copied
        for timeline_call in self.timeline.advance(copied):
            attributed_call = self._attributor.attribute_call(timeline_call)
            # A logged call takes its prompt from the transcript, as in a usage-only parse.
            if attributed_call.last_node and attributed_call.call.source == "wire":
                self.timeline.messages.assign(
                    timeline_call, attributed_call.typed_texts, attributed_call.last_node.last_typed_text
                )
            else:
                self.timeline.messages.assign(timeline_call)
            self._running_omissions.add_call(timeline_call)
            attributed_call.message = timeline_call.message
            attributed_call.prompt = timeline_call.prompt
            attributed_call.trigger = timeline_call.trigger
            attributed_call.own_trigger = timeline_call.own_trigger
            attributed_call.boundaries = self._boundary_detector.before(attributed_call)
            self._undo_log.append(self.attributed_calls, attributed_call)
            if not self._cwd and attributed_call.call.is_main:
                self._cwd = find_working_directory(self.timeline, self.transcripts)
            self.files.add(attributed_call, attributed_call.boundaries, self._cwd)
            self._record_used_skills(attributed_call)
            self.retained_context.add_call(attributed_call)
            if not attributed_call.call.copied:
                self._add_to_totals(attributed_call)
                spawn = self.timeline.messages.spawns.get(attributed_call.call.agent_id or "")
                self.waste.add_call(attributed_call, spawn)

    @property
    def message_count(self) -> int:
        return len(self.timeline.messages)

    def get_metadata(self) -> SessionMetadata:
        return build_session_metadata(self.timeline, self.transcripts)

    def compute_totals(self, messages: Iterable[Message] = ()) -> Totals:
        """Return the session's totals. Also set the omissions of `messages`, to search for them only once."""
        by_message: defaultdict[int, list[Omission]] = defaultdict(list)
        for timeline_call, omission in find_unlogged_calls(self.timeline, self.prices):
            by_message[timeline_call.message].append(omission)
        for message in messages:
            running_totals = (
                self._messages[message.index].running_totals
                if message.index in self._messages
                else RunningTotals()
            )
            unpriced = build_unpriced_omission(running_totals.unpriced_calls)
            call_omissions = self._running_omissions.get_sums(message.index)
            set_omissions(message, message.cost_usd, [*call_omissions, *by_message[message.index], unpriced])
        totals = report_rows.build_totals_row(self.running_totals)
        omissions = [*self._running_omissions.get_sums(), *chain.from_iterable(by_message.values())]
        omissions.append(build_unpriced_omission(totals.unpriced_calls))
        omissions.append(
            Omission("corrupt_lines", sum(len(transcript.corrupt_lines) for transcript in self.transcripts))
        )
        return set_omissions(totals, totals.cost_usd, omissions)

    def get_message_calls(self, index: int) -> list[AttributedCall]:
        """Return the calls of message `index`, which is 1-based."""
        return self._messages[index].attributed_calls if index in self._messages else []

    def get_message_totals(self, index: int) -> RunningTotals:
        return self._messages[index].running_totals

    def build_message_summary(self, index: int) -> Message:
        """Return the row of message `index` without its calls and injections."""
        message = self._messages.get(index) or MessageAnalysis(index)
        prompt = self.timeline.messages.get_prompt(index)
        first_call = self.attributed_calls[0] if self.attributed_calls else None
        prompt_call = next(
            (attributed_call for attributed_call in message.attributed_calls if attributed_call.prompt),
            first_call,
        )
        count_tokens = prompt_call.count if prompt_call else self._attributor.get_prompt_counter(None).count
        row = report_rows.build_message_row(index, prompt, count_tokens(prompt.text), message.running_totals)
        row.quota = report_rows.build_quota_changes(message.readings)
        return row

    def build_message(
        self,
        index: int,
        attributed_calls: list[AttributedCall] | None = None,
        call_rows: Mapping[int, CallReport] | None = None,
    ) -> Message:
        """Return the row of message `index` with `attributed_calls`, by default all of its calls.

        Lifetime costs are those of the latest `allocate_costs`. `call_rows` are reused, by call number.
        """
        row = self.build_message_summary(index)
        attributed_calls = self.get_message_calls(index) if attributed_calls is None else attributed_calls
        call_rows = call_rows or {}
        row.calls = [
            call_rows.get(attributed_call.number) or report_rows.build_call_row(attributed_call, self.prices)
            for attributed_call in attributed_calls
        ]
        row.injections = [
            self.build_injection(injection, attributed_call)
            for attributed_call in attributed_calls
            for injection in attributed_call.new_injections
        ]
        return row

    def build_injection(self, injection: InjectionItem, attributed_call: AttributedCall) -> Injection:
        return report_rows.build_injection_row(injection, attributed_call, self._used_skills)

    def _add_to_totals(self, attributed_call: AttributedCall) -> None:
        undo_log = self._undo_log
        call = attributed_call.call
        running_totals = RunningTotals.from_call(attributed_call)
        if attributed_call.message not in self._messages:
            undo_log.put(self._messages, attributed_call.message, MessageAnalysis(attributed_call.message))
        message = self._messages[attributed_call.message]
        undo_log.append(message.attributed_calls, attributed_call)
        undo_log.assign(message, "running_totals", message.running_totals + running_totals)
        undo_log.assign(self, "running_totals", self.running_totals + running_totals)
        if not self.latest_message or self.latest_message.index < message.index:
            undo_log.assign(self, "latest_message", message)
        for injection in attributed_call.new_injections:
            if injection.repeat and injection.fragment.kind == "file_change":
                undo_log.put(message.repeated_diffs, injection.fragment.subject, (injection, attributed_call))
        if call.quota:
            undo_log.assign(self, "latest_quota_message", message)
            undo_log.assign(message, "readings", {**message.readings, **call.quota})
        if attributed_call.missed_tokens:
            undo_log.append(
                self.misses, explain_cache_miss(attributed_call, self.attributed_calls, self.misses)
            )
        agent_type = get_agent_type(self.timeline, attributed_call) if call.agent_id else None
        self.unused_cache.add_call(attributed_call, self.attributed_calls, agent_type)
        if call.is_main and call.usage and call.usage.context:
            undo_log.assign(self, "latest_main_call", attributed_call)

    def _record_used_skills(self, attributed_call: AttributedCall) -> None:
        tool_inputs = (
            parse_object_or_empty(block.text.encode())
            for block in attributed_call.call.reply
            if block.name == "Skill"
        )
        names = [get_tool_subject("Skill", arguments) or "" for arguments in tool_inputs]
        if attributed_call.prompt and attributed_call.prompt.text.startswith("/"):
            names += attributed_call.prompt.text.split(maxsplit=1)[:1]
        if attributed_call.trigger.type == "scheduled" and attributed_call.trigger.text.startswith("/"):
            names += attributed_call.trigger.text.split(maxsplit=1)[:1]
        for name in {name.lstrip("/") for name in names} - self._used_skills.keys():
            self._undo_log.put(self._used_skills, name, True)

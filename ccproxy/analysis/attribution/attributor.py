"""Count and price the calls of a session incrementally."""

from msgspec.structs import astuple

from ccproxy.analysis.attribution.attributed_call import AttributedCall, DirectCharge
from ccproxy.analysis.attribution.baseline import BaselineTracker
from ccproxy.analysis.attribution.boundaries import may_follow_boundary
from ccproxy.analysis.attribution.call_pricing import price_call
from ccproxy.analysis.attribution.conversation_tracker import ConversationTracker, SharedSessionState
from ccproxy.analysis.attribution.input_items import InputItemBuilder
from ccproxy.analysis.attribution.prompt_tree import PromptItem, PromptNode, UsageAnchor
from ccproxy.analysis.attribution.replies import ReplyTracker
from ccproxy.analysis.injections.classifier import TurnClassifier
from ccproxy.analysis.injections.correlation import TranscriptCorrelator
from ccproxy.analysis.timeline.call_position import TimelineCall
from ccproxy.analysis.undo_log import UndoLog
from ccproxy.client.installed_extensions import InstalledExtensions
from ccproxy.models import Call, Conversation, iterate_newest_first
from ccproxy.pricing.prices import Prices
from ccproxy.schemas.cost_records import PROMPTS
from ccproxy.tokens.counting import Tokenizer
from ccproxy.tokens.prompt_counter import PromptCounter


class CostAttributor:
    def __init__(
        self, tokenizer: Tokenizer, prices: Prices, undo_log: UndoLog, installed: InstalledExtensions
    ) -> None:
        self._tokenizer = tokenizer
        self._prices = prices
        self._undo_log = undo_log
        classifier = TurnClassifier(installed)
        self._shared = SharedSessionState(
            undo_log, classifier, ReplyTracker(undo_log), InputItemBuilder(classifier.tool_names)
        )
        self._baselines = BaselineTracker(undo_log)
        self._prompt_counters: dict[str | None, PromptCounter] = {}
        self._trackers: dict[str | None, ConversationTracker] = {}
        self._correlators: dict[Conversation, TranscriptCorrelator] = {}
        # By agent: the injected tokens that were first sent by failed calls.
        self._unbilled_tokens: dict[str | None, int] = {}

    def get_prompt_counter(self, model: str | None) -> PromptCounter:
        if model not in self._prompt_counters:
            self._prompt_counters[model] = PromptCounter(model, self._tokenizer.get_count_function(model))
        return self._prompt_counters[model]

    def read(self, transcripts: list[Conversation]) -> None:
        """Index the new turns of `transcripts`. Call this before attributing their new calls."""
        classifier = self._shared.classifier
        for transcript in transcripts:
            classifier.index_new_turns(transcript)
            if transcript not in self._correlators:
                self._correlators[transcript] = TranscriptCorrelator(transcript, classifier, self._undo_log)

    def attribute_call(self, timeline_call: TimelineCall) -> AttributedCall:
        """Count and price the next call of the session."""
        call = timeline_call.call
        attributed_call = AttributedCall(
            *astuple(timeline_call), prompt_counter=self.get_prompt_counter(call.model)
        )
        if call.agent_id not in self._trackers:
            self._undo_log.put(self._trackers, call.agent_id, ConversationTracker(self._shared))
        tracker = self._trackers[call.agent_id]
        previous_call = tracker.previous_call
        if not call.history:
            attributed_call.has_unknown_injections = not attributed_call.has_visible_injections
        elif is_standalone(call):
            attributed_call.last_node = _count_standalone_prompt(attributed_call)
        else:
            transcript = attributed_call.transcript
            if not (transcript and transcript.agent_id == call.agent_id):
                transcript = previous_call.transcript if previous_call else None
            correlator = self._correlators[transcript] if transcript and not transcript.is_deleted else None
            tracker.add_call(attributed_call, correlator)
        anchor = _get_anchor(attributed_call, previous_call)
        attributed_call.anchor = anchor
        last_node = attributed_call.last_node
        if last_node:
            follows_boundary = may_follow_boundary(attributed_call, previous_call)
            self._baselines.assign_baseline(attributed_call, anchor, follows_boundary)
        self._shared.reply_tracker.record_output(attributed_call)
        self._shared.input_builder.register_tool_calls(call.reply)
        if call.usage and not call.copied:
            rates = self._prices.get_rates(call.model, call.started, call.usage)
            attributed_call.cost = self._prices.compute_cost(call.model, call.started, call.usage)
            # If any pass of a call has no price, the entire call has none.
            attributed_call.rates = None if attributed_call.cost is None else rates
            price_call(attributed_call, anchor, self._prices, previous_call)
        elif call.is_billed:
            attributed_call.injected_cost = None
            attributed_call.charges = [
                DirectCharge(item.path, item.tokens, 0.0, item.basis) for item in attributed_call.output_items
            ]
        if last_node and not call.side and attributed_call.unexplained_tokens is not None:
            new_anchor = UsageAnchor(last_node.tokens, attributed_call.unexplained_tokens)
            self._undo_log.assign(last_node, "anchor", new_anchor)
        self._set_carried_tokens(attributed_call)
        return attributed_call

    def _set_carried_tokens(self, attributed_call: AttributedCall) -> None:
        """Set how many injected tokens the call carries over from earlier calls.

        A failed call's injections are first billed to its retry, so they do not count as carried there.
        """
        call = attributed_call.call
        if not attributed_call.last_node or call.copied:
            return
        unbilled_tokens = self._unbilled_tokens.get(call.agent_id, 0)
        new_tokens = unbilled_tokens + sum(injection.tokens for injection in attributed_call.new_injections)
        if call.is_billed:
            attributed_call.carried_tokens = max(0, attributed_call.last_node.injected_tokens - new_tokens)
        if unbilled_tokens or not call.is_billed:
            self._undo_log.put(self._unbilled_tokens, call.agent_id, 0 if call.is_billed else new_tokens)


def _get_anchor(attributed_call: AttributedCall, previous_call: AttributedCall | None) -> UsageAnchor:
    """Return the call's anchor. A recounted chain loses its anchors, but keeps its unexplained tokens."""
    last_node = attributed_call.last_node
    if not last_node:
        return UsageAnchor()
    if (
        previous_call
        and previous_call.last_node
        and last_node.reply_count >= previous_call.last_node.reply_count > 0
    ):
        return UsageAnchor(last_node.anchor.position, previous_call.last_node.anchor.unexplained_tokens)
    return last_node.anchor


def is_standalone(call: Call) -> bool:
    """Return whether this is a side call with its own prompt, such as a title request, and not a branch."""
    return call.side in ("helper", "warm-up") or (
        call.side is not None and all(turn.role != "assistant" for turn in iterate_newest_first(call.history))
    )


def _count_standalone_prompt(attributed_call: AttributedCall) -> PromptNode:
    """Count the entire prompt as one new item of the call, and return a node that contains it."""
    prompt_counter = attributed_call.prompt_counter
    tokens = sum(
        prompt_counter.count_turn_overhead(turn, None)
        + sum(map(prompt_counter.count_prompt_tokens, turn.blocks))
        for turn in iterate_newest_first(attributed_call.call.history)
    )
    item = PromptItem((PROMPTS, "side calls", attributed_call.call.side or ""), tokens)
    attributed_call.new_items.append(item)
    node = PromptNode().create_child()
    node.add(item, tokens)
    return node

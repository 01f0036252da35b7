"""Track one agent's conversation call by call: which items are new, repeated, or only carried over."""

from collections import defaultdict, deque
from itertools import takewhile

from msgspec import Struct

from ccproxy.analysis.attribution.attributed_call import AttributedCall
from ccproxy.analysis.attribution.injection_items import (
    InjectionTracker,
    build_injection_items,
    has_new_summary,
)
from ccproxy.analysis.attribution.input_items import MESSAGE_FRAMING, InputItemBuilder, build_framing_items
from ccproxy.analysis.attribution.prompt_tree import InjectionItem, PromptItem, PromptNode
from ccproxy.analysis.attribution.replies import ReplyTracker
from ccproxy.analysis.attribution.unlogged_injections import estimate_unlogged_injection, has_lost_estimates
from ccproxy.analysis.injections.classifier import TurnClassifier
from ccproxy.analysis.injections.correlation import TranscriptCorrelator
from ccproxy.analysis.undo_log import UndoLog
from ccproxy.models import Block, Conversation, TranscriptLocation, Turn, TurnList
from ccproxy.tokens.counting import CountFunction


class SharedSessionState(Struct, frozen=True):
    """State shared by all agents of a session, because a forked subagent carries its parent's replies."""

    undo_log: UndoLog
    classifier: TurnClassifier
    reply_tracker: ReplyTracker
    input_builder: InputItemBuilder


class _ItemPool:
    """The items of the turns that a call has rewritten, for reuse where its own turns still contain them.

    The tail is the turns after the last reply.
    """

    def __init__(self, nodes: list[PromptNode], use_loose_identity: bool) -> None:
        self._use_loose_identity = use_loose_identity
        self._items: defaultdict[object, deque[tuple[PromptItem, bool]]] = defaultdict(deque)
        tail_nodes = set(takewhile(lambda node: not node.is_reply, reversed(nodes)))
        self.tail_typed_texts = [text for node in tail_nodes for text in node.typed_texts]
        for node in nodes:
            if node.is_reply:
                continue
            for item in (*(span.item for span in node.spans), *node.dropped_items):
                self._items[self._get_key(item)].append((item, node in tail_nodes))

    def pop_match(self, target: PromptItem, only_from_tail: bool) -> PromptItem | None:
        """Remove and return the oldest item with the same identity as `target`."""
        candidates = self._items.get(self._get_key(target)) if self._items else None
        while candidates:
            item, was_in_tail = candidates.popleft()
            if was_in_tail or not only_from_tail:
                return item
        return None

    def _get_key(self, item: PromptItem) -> object:
        return item.loose_identity if self._use_loose_identity else item.identity


class _ChainUpdate(Struct):
    """How one call's history differs from the chain. Indexes refer to its turns that the chain lacks."""

    attributed_call: AttributedCall
    correlator: TranscriptCorrelator | None
    pool: _ItemPool
    # The call replaces the previous one, because no reply came between them.
    is_retry: bool
    # The previous call included this history in full, so any item that it lacked is new.
    is_history_known: bool
    last_reply_index: int
    last_user_turn_index: int
    # The model has dropped the thinking before this index.
    thinking_start_index: int


class ConversationTracker:
    def __init__(self, shared: SharedSessionState) -> None:
        self._shared = shared
        self._root = PromptNode()
        self.last_node = self._root
        self.previous_call: AttributedCall | None = None
        self._injection_tracker = InjectionTracker(shared.undo_log)
        self._nodes: dict[TurnList, PromptNode] = {}
        # Each source and tokenizer has its own chain, which is updated when a call uses them again.
        self._inactive_nodes: dict[tuple[str, CountFunction], dict[TurnList, PromptNode]] = {}
        # By the line that each estimate follows: a `TurnList` is replaced when an earlier turn is edited.
        self._unlogged_estimates: dict[
            tuple[Conversation | None, TranscriptLocation | None], InjectionItem
        ] = {}
        self._previous_line = 0

    def add_call(self, attributed_call: AttributedCall, correlator: TranscriptCorrelator | None) -> None:
        """Set the call's last node. A side call branches off the conversation without advancing it."""
        undo_log = self._shared.undo_log
        previous_call = self.previous_call
        call = attributed_call.call
        previous_nodes = self._nodes
        changes_chain = previous_call is not None and (
            previous_call.call.source != call.source
            or (previous_call.count is not attributed_call.count and not call.side)
        )
        if previous_call and changes_chain:
            undo_log.put(self._inactive_nodes, (previous_call.call.source, previous_call.count), self._nodes)
            nodes = self._inactive_nodes.get((call.source, attributed_call.count), {})
            undo_log.assign(self, "_nodes", nodes)
        attributed_call.last_node = self._extend_chain(attributed_call, correlator)
        if not attributed_call.has_visible_injections:
            self._update_unlogged_estimates(attributed_call)
        if not call.side:
            undo_log.assign(self, "last_node", attributed_call.last_node)
            undo_log.assign(self, "previous_call", attributed_call)
            undo_log.assign(self, "_previous_line", call.line or self._previous_line)
        elif changes_chain:
            undo_log.assign(self, "_nodes", previous_nodes)

    def _extend_chain(
        self, attributed_call: AttributedCall, correlator: TranscriptCorrelator | None
    ) -> PromptNode:
        """Add a node for each of the call's uncounted turns, and return the last node of its chain."""
        call = attributed_call.call
        previous_call = self.previous_call
        keeps_thinking = attributed_call.prompt_counter.keeps_thinking(call)
        node, uncounted_histories = self._find_uncounted_turns(call.history, keeps_thinking)
        is_same_source = previous_call is not None and previous_call.call.source == call.source
        is_recounted = previous_call and previous_call.count is not attributed_call.count and not call.side
        if not is_same_source:
            aligned_node = _find_aligned_node(self.last_node, node)
            if not aligned_node.depth and node.depth:
                # The chains share no item there, so the whole history is counted again.
                self._shared.undo_log.assign(self, "_nodes", {})
                node, uncounted_histories = self._find_uncounted_turns(call.history, keeps_thinking)
            rewritten_nodes = self.last_node.get_nodes_deeper_than(aligned_node.depth)
        elif is_recounted:
            rewritten_nodes = self.last_node.get_nodes_deeper_than(node.depth)
        else:
            rewritten_nodes = self.last_node.get_nodes_not_in(node)
        turns = [history.turn for history in uncounted_histories]
        update = _ChainUpdate(
            attributed_call,
            correlator,
            _ItemPool(rewritten_nodes, use_loose_identity=not is_same_source),
            is_retry=bool(previous_call and previous_call.call.error)
            or self._ends_at_last_reply(node, turns),
            is_history_known=is_same_source and not call.partial,
            last_reply_index=_find_last_true([turn.role == "assistant" for turn in turns]),
            last_user_turn_index=_find_last_true([turn.role == "user" for turn in turns]),
            thinking_start_index=0 if keeps_thinking else _find_last_true(list(map(_is_prompt, turns))),
        )
        for index, history in enumerate(uncounted_histories):
            node = node.create_child()
            self._shared.undo_log.put(self._nodes, history, node)
            if history.turn.role == "assistant":
                self._add_reply(node, history, attributed_call, index >= update.thinking_start_index)
            else:
                self._add_input(node, history, index, update)
        return node

    def _find_uncounted_turns(
        self, history: TurnList | None, keeps_thinking: bool
    ) -> tuple[PromptNode, list[TurnList]]:
        """Return the last node that `history` shares with an earlier call, and the turns after it."""
        uncounted = []
        while history and history not in self._nodes:
            uncounted.append(history)
            history = history.before
        node = self._nodes[history] if history else self._root
        # A new turn can remove content from an earlier one, which is then recounted.
        drops_transients = node.has_transient and any(link.turn.role == "user" for link in uncounted)
        drops_thinking = not keeps_thinking and any(_is_prompt(link.turn) for link in uncounted)
        while (
            history
            and node.parent
            and ((drops_transients and node.has_transient) or (drops_thinking and node.has_thinking))
        ):
            uncounted.append(history)
            history = history.before
            node = node.parent
        return node, uncounted[::-1]

    def _ends_at_last_reply(self, start_node: PromptNode, turns: list[Turn]) -> bool:
        """Return whether `start_node` plus `turns` has the same last reply as the current chain."""
        # A compaction removes the replies, but it advances the conversation.
        if has_new_summary(turns, start_node, self.last_node, self._shared.classifier):
            return False
        replies = [turn.blocks for turn in turns if turn.role == "assistant"]
        last_reply = replies[-1] if replies else start_node.last_reply
        if start_node.reply_count + len(replies) != self.last_node.reply_count:
            return False
        return last_reply == self.last_node.last_reply

    def _add_reply(
        self, node: PromptNode, history: TurnList, attributed_call: AttributedCall, includes_thinking: bool
    ) -> None:
        turn = history.turn
        reply_tracker = self._shared.reply_tracker
        previous_block: Block | None
        if node.last_reply and history.before and history.before.turn.role == "assistant":
            previous_block = node.last_reply[-1]
        else:
            # A tool can finish before the reply does. Its result is then logged between the reply's blocks.
            previous_block = reply_tracker.get_preceding_block(turn.blocks)
        node.is_reply = True
        node.last_reply = turn.blocks
        node.reply_count += 1
        if not previous_block:
            for item in build_framing_items(attributed_call.prompt_counter, history):
                node.add(item, item.tokens)
        self._shared.input_builder.register_tool_calls(turn.blocks)
        for block in turn.blocks:
            if includes_thinking or not block.is_thinking:
                reply_tracker.add_to_prompt(node, block, previous_block, attributed_call)
            if includes_thinking and block.is_thinking:
                node.has_thinking = True
            previous_block = block

    def _add_input(self, node: PromptNode, history: TurnList, index: int, update: _ChainUpdate) -> None:
        turn = history.turn
        attributed_call = update.attributed_call
        is_in_tail = index > update.last_reply_index
        follows_tool_call = any(block.type == "tool_use" for block in node.last_reply)
        expects_prompt = index == update.last_user_turn_index and not (
            update.correlator or attributed_call.call.side or follows_tool_call
        )
        classified = self._shared.classifier.classify_turn(turn, expects_prompt)
        node.typed_texts = tuple(classified.typed_texts)
        node.last_typed_text = "\n".join(classified.typed_texts) or node.last_typed_text
        is_visible = not turn.transient or index > update.last_user_turn_index
        if is_visible and turn.transient:
            node.has_transient = True
        counted_items = build_framing_items(attributed_call.prompt_counter, history)
        counted_items += self._shared.input_builder.build_items(turn, classified, node, attributed_call)
        counted_items += build_injection_items(classified, turn, attributed_call.prompt_counter)
        may_reuse_items = update.is_retry or not is_in_tail
        for counted_item in counted_items:
            item = update.pool.pop_match(counted_item, is_in_tail) if may_reuse_items else None
            if not item:
                item = counted_item
                self._register_item(item, turn, is_in_tail, update)
            if not is_visible:
                node.dropped_items += (item,)
            elif isinstance(counted_item, InjectionItem):
                node.add(item, counted_item.tokens, counted_item.fragment.text)
            else:
                node.add(item, counted_item.tokens)
        if estimate := self._unlogged_estimates.get((attributed_call.transcript, turn.location)):
            _add_estimate(node, estimate)
        if is_in_tail and not attributed_call.call.side:
            attributed_call.tool_results += [block for block in turn.blocks if block.type == "tool_result"]
            resent_texts = update.pool.tail_typed_texts if update.is_retry else ()
            attributed_call.typed_texts += tuple(
                text for text in node.typed_texts if text not in resent_texts
            )

    def _register_item(self, item: PromptItem, turn: Turn, is_in_tail: bool, update: _ChainUpdate) -> None:
        """Record an item that the chain lacked, either as new in this call or as inherited."""
        attributed_call = update.attributed_call
        line = turn.location.line if turn.location else None
        if isinstance(item, InjectionItem):
            self._injection_tracker.register_injection(item, turn, attributed_call, update.correlator)
            line = item.line
        # Text in the history is new only if that history was observed without it.
        if (
            is_in_tail
            or update.is_history_known
            or (self.previous_call and (line or 0) > self._previous_line)
        ):
            attributed_call.new_items.append(item)
            if isinstance(item, InjectionItem):
                attributed_call.new_injections.append(item)
        elif isinstance(item, InjectionItem):
            attributed_call.inherited_tokens += item.tokens

    def _update_unlogged_estimates(self, attributed_call: AttributedCall) -> None:
        undo_log = self._shared.undo_log
        history = attributed_call.call.history
        is_inconclusive, estimate = estimate_unlogged_injection(self.previous_call, attributed_call)
        attributed_call.has_unknown_injections = is_inconclusive
        if estimate and history and attributed_call.last_node:
            undo_log.put(
                self._unlogged_estimates, (attributed_call.transcript, history.turn.location), estimate
            )
            _add_estimate(attributed_call.last_node, estimate)
            attributed_call.new_items.append(estimate)
            attributed_call.new_injections.append(estimate)
        elif has_lost_estimates(self.previous_call, attributed_call):
            # A resume has dropped the injected text.
            undo_log.assign(self, "_unlogged_estimates", {})
            attributed_call.last_node = self._remove_estimates(history)

    def _remove_estimates(self, history: TurnList | None) -> PromptNode:
        """Return the chain of `history` without its unlogged injections. Earlier calls keep their nodes."""
        histories = []
        while history and self._nodes[history].unlogged_tokens:
            histories.append(history)
            history = history.before
        node = self._nodes[history] if history else self._root
        for history in reversed(histories):
            node = self._nodes[history].copy_logged_turn(node)
            self._shared.undo_log.put(self._nodes, history, node)
        return node


def _find_aligned_node(last_node: PromptNode, target: PromptNode) -> PromptNode:
    """Return the node of the chain of `last_node` that has the last input before `target`, or the root.

    A capture and a transcript divide the same items into different turns, so their depths do not correspond.
    """
    while target.parent and target.is_reply:
        target = target.parent
    items: set[PromptItem] = set()
    while target.parent and not target.is_reply:
        # Framing has no identity of its own, so it can be matched to another turn's.
        items.update(span.item for span in target.spans if span.item.path != MESSAGE_FRAMING)
        target = target.parent
    node = last_node
    while node.parent and not any(span.item in items for span in node.spans):
        node = node.parent
    return node


def _add_estimate(node: PromptNode, estimate: InjectionItem) -> None:
    node.add(estimate, estimate.tokens)
    node.unlogged_tokens += estimate.tokens


def _is_prompt(turn: Turn) -> bool:
    if turn.location:
        return turn.location.origin == "typed"
    return turn.role == "user" and all(block.type != "tool_result" for block in turn.blocks)


def _find_last_true(flags: list[bool]) -> int:
    """Return the index of the last true flag, or -1."""
    return next((index for index in reversed(range(len(flags))) if flags[index]), -1)

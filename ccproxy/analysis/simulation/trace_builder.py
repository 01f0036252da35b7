"""Build a call trace from attributed calls, and edits to that trace from their prompt items."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from ccproxy.analysis.attribution.attributed_call import AttributedCall
from ccproxy.analysis.attribution.boundaries import COMPACTION, RESUME
from ccproxy.analysis.attribution.prompt_tree import PromptItem, PromptNode
from ccproxy.analysis.cache.miss_trigger import has_release_changed, is_subagent_wake
from ccproxy.analysis.simulation.call_trace import (
    CallTrace,
    InsertedCall,
    SimulatedRequest,
    SimulatedThread,
    Splice,
    TraceEdit,
)
from ccproxy.client import compaction
from ccproxy.client.known_faults import has_fault
from ccproxy.client.releases import get_release_behaviours, has_cache_stable_resume
from ccproxy.client.tools import EDIT_TOOLS, READ_TOOL
from ccproxy.models import Usage
from ccproxy.pricing import cache_miss_costs
from ccproxy.pricing.prices import FREE_RATES, Rates
from ccproxy.pricing.quota_weights import is_subscription_eligible
from ccproxy.schemas.cost_records import FEES, TOOL_RESULTS
from ccproxy.schemas.session import CacheMiss
from ccproxy.tokens.counting import CountFunction

_UNBOUNDED_END_CALL = 1 << 40


class _NodeInterval(Struct, gc=False):
    """Consecutive calls whose prompts contain a node. `position` is its base position in the first prompt.

    It applies only to the calls of its vocabulary, and calls of another one do not interrupt it.
    """

    first_call: int
    position: int
    vocabulary: int
    end_call: int = _UNBOUNDED_END_CALL


class _PromptChain(Struct):
    """A thread's prompt in one vocabulary. It stays open while another is in use, so a switch is O(1)."""

    baseline_node: PromptNode | None = None
    last_node: PromptNode | None = None
    intervals: dict[PromptNode, _NodeInterval] = {}
    # The call at which the thread switched to another vocabulary, unless it has switched back since.
    inactive_since: int | None = None


class _ThreadState(Struct):
    """The state of a thread after its latest call."""

    thread_index: int
    last_call: AttributedCall | None = None
    cached_tokens: int = 0
    cache_used_at: float = 0.0
    lifetime: int = cache_miss_costs.FIVE_MINUTES
    vocabulary: int = 0
    chains: dict[int, _PromptChain] = {}


class CallTraceBuilder:
    def __init__(self, attributed_calls: list[AttributedCall], misses: list[CacheMiss]) -> None:
        # One for each request of the trace.
        self.attributed_calls = [
            attributed_call
            for attributed_call in attributed_calls
            if attributed_call.call.usage and not attributed_call.call.copied
        ]
        self.trace = CallTrace(
            requests=[], threads=[], rates=[], summary_tokens=_estimate_summary_tokens(attributed_calls)
        )
        self._call_indexes = {
            attributed_call: call_index for call_index, attributed_call in enumerate(self.attributed_calls)
        }
        self._misses_by_call = {miss.call: miss for miss in misses}
        # By rates, model and agent, so that an edit can give one agent another model's rates.
        self._rates_indexes: dict[tuple[Rates, str | None, str | None], int] = {}
        self._thread_states: dict[str | None, _ThreadState] = {}
        self._vocabulary_indexes: dict[CountFunction, int] = {}
        # By item: each interval that contains it, its offset from that interval's position, and its tokens.
        self._occurrences: defaultdict[PromptItem, list[tuple[_NodeInterval, int, int]]] = defaultdict(list)
        # By path: the file's id, and the tokens of its largest tool result.
        self._files_by_path: dict[str, tuple[int, int]] = {}
        compacted_agent_ids: set[str | None] = set()
        for attributed_call in attributed_calls:
            # The first call after a compaction may have failed.
            if any(boundary.kind == COMPACTION for boundary in attributed_call.boundaries):
                compacted_agent_ids.add(attributed_call.call.agent_id)
            if attributed_call.call.usage and attributed_call in self._call_indexes:
                request = self._build_request(attributed_call, attributed_call.call.usage)
                self.trace.requests.append(request)
                if not attributed_call.call.side and attributed_call.call.agent_id in compacted_agent_ids:
                    request.follows_compaction = True
                    compacted_agent_ids.remove(attributed_call.call.agent_id)
        self._close_inactive_chains()

    def get_call_indexes(self, attributed_calls: Iterable[AttributedCall]) -> list[int]:
        """Return the call indexes of those `attributed_calls` that are in the trace."""
        return [
            self._call_indexes[attributed_call]
            for attributed_call in attributed_calls
            if attributed_call in self._call_indexes
        ]

    def is_in_prompt(self, item: PromptItem, attributed_call: AttributedCall) -> bool:
        """Return whether the prompt of `attributed_call` contains `item`."""
        call_index = self._call_indexes[attributed_call]
        vocabulary = self.trace.requests[call_index].vocabulary
        return any(
            interval.vocabulary == vocabulary and interval.first_call <= call_index < interval.end_call
            for interval, _, _ in reversed(self._occurrences.get(item, ()))
        )

    def build_removal_edit(self, items: Iterable[PromptItem], fraction: float = 1.0) -> TraceEdit:
        """Return an edit that removes `fraction` of each of `items` from every prompt."""
        return TraceEdit(
            [splice for item in items for splice in self.build_removal_splices(item, 0, fraction)]
        )

    def build_removal_splices(
        self, item: PromptItem, start_fraction: float, end_fraction: float
    ) -> Iterator[Splice]:
        """Yield the splices that remove the part of `item` between two fractions of its length."""
        for interval, offset, tokens in self._occurrences.get(item, ()):
            start = round(tokens * start_fraction)
            length = round(tokens * end_fraction) - start
            position = interval.position + offset + start
            yield Splice(
                interval.first_call, interval.end_call, position, length, -length, interval.vocabulary
            )

    def build_call_removal_edit(
        self, attributed_calls: Iterable[AttributedCall], keeps_duration: bool = False
    ) -> TraceEdit:
        """Return an edit that removes `attributed_calls`, and what they added to later prompts.

        With `keeps_duration`, their time still passes, so the cache can expire before the next call.
        """
        removed_indexes = set(self.get_call_indexes(attributed_calls))
        removed_items: list[PromptItem] = []
        removed_tool_ids: set[str] = set()
        seconds_by_thread = defaultdict[int, float](float)
        added_idle_seconds = {}
        for call_index in range(min(removed_indexes, default=0), len(self.attributed_calls)):
            attributed_call = self.attributed_calls[call_index]
            request = self.trace.requests[call_index]
            # A tool's result goes with the call that asked for it, and not with the one that sent it.
            removed_items += (item for item in attributed_call.new_items if item.tool_id in removed_tool_ids)
            if call_index in removed_indexes:
                removed_items += attributed_call.output_items
                removed_tool_ids.update(item.tool_id for item in attributed_call.output_items if item.tool_id)
                if not attributed_call.boundaries:
                    removed_items += (item for item in attributed_call.new_items if not item.tool_id)
                if keeps_duration:
                    seconds_by_thread[request.thread_index] += attributed_call.gap_seconds
            elif request.thread_index in seconds_by_thread and not request.is_side:
                added_idle_seconds[call_index] = seconds_by_thread.pop(request.thread_index)
        return TraceEdit(
            self.build_removal_edit(removed_items).splices,
            removed_calls=sorted(removed_indexes),
            added_idle_seconds=added_idle_seconds,
        )

    def build_inserted_call_edit(
        self, preceding_call: AttributedCall, reply_tokens: int, result_tokens: int
    ) -> TraceEdit:
        """Return an edit that inserts a tool call and its result after `preceding_call`."""
        inserted_calls = [
            InsertedCall(call_index, reply_tokens, result_tokens)
            for call_index in self.get_call_indexes([preceding_call])
        ]
        return TraceEdit(inserted_calls=inserted_calls)

    def build_miss_fix_edit(self, attributed_calls: Iterable[AttributedCall]) -> TraceEdit:
        """Return an edit in which each of `attributed_calls` only appends to the previous prompt.

        The cache can still expire.
        """
        return TraceEdit(fixed_miss_calls=self.get_call_indexes(attributed_calls))

    def _build_request(self, attributed_call: AttributedCall, usage: Usage) -> SimulatedRequest:
        prompt = usage.prompt
        thread = self._get_or_create_thread(attributed_call, usage)
        lifetime = (
            attributed_call.cache_lifetime
            or cache_miss_costs.get_cache_ttl(usage, thread.lifetime)
            or thread.lifetime
        )
        if prompt.cache_write:
            one_hour_fraction = prompt.cache_write_1h / prompt.cache_write
        else:
            one_hour_fraction = lifetime // cache_miss_costs.ONE_HOUR
        fees = [charge for charge in attributed_call.charges if charge.path[0] == FEES]
        behaviours = get_release_behaviours(attributed_call.call.client_version)
        request = SimulatedRequest(
            thread_index=thread.thread_index,
            message=attributed_call.message,
            time=attributed_call.call.started,
            rates_index=self._register_rates(attributed_call),
            context_tokens=prompt.size,
            output_tokens=usage.output,
            fees_usd=sum(fee.cost for fee in fees),
            uncached_tokens=prompt.input,
            lifetime=lifetime,
            one_hour_fraction=one_hour_fraction,
            idle_seconds=attributed_call.call.started - thread.cache_used_at,
            is_side=bool(attributed_call.call.side),
            is_compaction=attributed_call.call.side == "compaction",
            retains_latest_turn=behaviours.compaction_keeps_latest_turn,
            compaction_reads_cache=behaviours.compaction_reads_cache,
            compaction_restores_files=behaviours.compaction_restores_files,
        )
        if fees:
            request.fee_units = (sum(fee.fresh_units for fee in fees), sum(fee.read_units for fee in fees))
        self._infer_cache_state(request, attributed_call, prompt.cache_read, thread)
        if not attributed_call.call.side:
            self._update_intervals(attributed_call, thread, prompt.size)
            request.file_accesses = tuple(self._register_file_accesses(attributed_call))
            thread.last_call = attributed_call
            thread.cached_tokens = prompt.size - prompt.input
            thread.lifetime = lifetime
        request.vocabulary = thread.vocabulary
        if not attributed_call.call.side or prompt.cache_read >= thread.cached_tokens:
            thread.cache_used_at = attributed_call.call.started
        return request

    def _infer_cache_state(
        self,
        request: SimulatedRequest,
        attributed_call: AttributedCall,
        read_tokens: int,
        thread: _ThreadState,
    ) -> None:
        """Set the shared prefix and divergence position of `request`, which only `read_tokens` shows."""
        miss = self._misses_by_call.get(attributed_call.number)
        is_expired = request.idle_seconds > thread.lifetime
        if (
            not thread.last_call
            or read_tokens > thread.cached_tokens + cache_miss_costs.MIN_MISS_TOKENS
            or (is_expired and (miss or request.is_side))
        ):
            request.shared_prefix_tokens = read_tokens
        if not (miss or request.is_side):
            # Calls that are not in the transcript can refresh a cache entry.
            request.idle_seconds = min(request.idle_seconds, thread.lifetime)
            if read_tokens + request.uncached_tokens == request.context_tokens > thread.cached_tokens:
                # A call that writes nothing does not show how much of the previous prompt it shares.
                request.divergence_position = read_tokens
        elif not (miss and is_expired and _is_expiry_only_cause(miss, attributed_call)):
            request.divergence_position = read_tokens

    def _get_or_create_thread(self, attributed_call: AttributedCall, usage: Usage) -> _ThreadState:
        agent_thread = self._thread_states.get(attributed_call.call.agent_id)
        if agent_thread and (
            not attributed_call.call.side
            or (attributed_call.last_node and attributed_call.last_node.reply_count)
        ):
            return agent_thread
        thread = _ThreadState(len(self.trace.threads))
        baseline_tokens = (
            attributed_call.baseline_node.tokens if attributed_call.baseline_node else usage.prompt.size
        )
        initial_prompt_tokens = min(
            usage.prompt.size, baseline_tokens + _count_tokens_before_reply(attributed_call.last_node)
        )
        self.trace.threads.append(
            SimulatedThread(
                is_subagent=bool(attributed_call.call.agent_id),
                baseline_tokens=min(baseline_tokens, initial_prompt_tokens),
                initial_prompt_tokens=initial_prompt_tokens,
            )
        )
        if not attributed_call.call.side:
            self._thread_states[attributed_call.call.agent_id] = thread
        return thread

    def _register_rates(self, attributed_call: AttributedCall) -> int:
        """Return the index of the call's rates in the trace, and add them if they are new."""
        rates = attributed_call.rates or FREE_RATES
        key = (rates, attributed_call.call.model, attributed_call.call.agent_id)
        if key not in self._rates_indexes:
            self._rates_indexes[key] = len(self.trace.rates)
            self.trace.rates.append(rates)
            call = attributed_call.call
            self.trace.quota_models.append(call.model if is_subscription_eligible(call) else None)
        return self._rates_indexes[key]

    def _update_intervals(
        self, attributed_call: AttributedCall, thread: _ThreadState, prompt_tokens: int
    ) -> None:
        """Close the intervals of the nodes that left the prompt, and open those of the nodes that entered."""
        call_index = self._call_indexes[attributed_call]
        vocabulary = self._vocabulary_indexes.setdefault(attributed_call.count, len(self._vocabulary_indexes))
        if thread.last_call and thread.vocabulary != vocabulary:
            thread.chains[thread.vocabulary].inactive_since = call_index
        thread.vocabulary = vocabulary
        chain = thread.chains.setdefault(vocabulary, _PromptChain())
        removed_nodes = _find_exclusive_nodes(chain.baseline_node, attributed_call.baseline_node)
        removed_nodes += _find_exclusive_nodes(chain.last_node, attributed_call.last_node)
        for node in removed_nodes:
            chain.intervals.pop(node).end_call = chain.inactive_since or call_index
        added_baseline_nodes = _find_exclusive_nodes(attributed_call.baseline_node, chain.baseline_node)
        added_turn_nodes = _find_exclusive_nodes(attributed_call.last_node, chain.last_node)
        chain.baseline_node = attributed_call.baseline_node
        chain.last_node = attributed_call.last_node
        chain.inactive_since = None
        # Turns are positioned from the prompt's end, so that counting errors before them do not accumulate.
        turns_position = prompt_tokens - attributed_call.last_node.tokens if attributed_call.last_node else 0
        for position, nodes in ((0, added_baseline_nodes), (turns_position, added_turn_nodes)):
            for node in nodes:
                interval = _NodeInterval(call_index, position, vocabulary)
                chain.intervals[node] = interval
                for span in node.spans:
                    self._occurrences[span.item].append((interval, span.end - span.tokens, span.tokens))

    def _close_inactive_chains(self) -> None:
        for thread in self._thread_states.values():
            for chain in thread.chains.values():
                for interval in chain.intervals.values():
                    interval.end_call = chain.inactive_since or _UNBOUNDED_END_CALL

    def _register_file_accesses(self, attributed_call: AttributedCall) -> Iterator[tuple[int, int, bool]]:
        """Yield (file id, tokens, is edit) for each read or edit whose result enters the call's prompt."""
        for item in attributed_call.new_items:
            if item.path[0] != TOOL_RESULTS or len(item.path) <= 2:
                continue
            tool_name = item.path[1]
            file_path = item.path[2]
            is_edit = tool_name in EDIT_TOOLS
            if is_edit or tool_name == READ_TOOL:
                file_id, tokens = self._files_by_path.get(file_path, (len(self._files_by_path), 0))
                tokens = max(tokens, item.tokens)
                self._files_by_path[file_path] = (file_id, tokens)
                yield file_id, tokens, is_edit


def _is_expiry_only_cause(miss: CacheMiss, attributed_call: AttributedCall) -> bool:
    is_resumed = miss.after_resume or any(boundary.kind == RESUME for boundary in attributed_call.boundaries)
    call = attributed_call.call
    may_have_changed = (
        (is_resumed and not has_cache_stable_resume(call.client_version))
        or (is_subagent_wake(attributed_call) and has_fault(call.client_version, "unstable_wake"))
        or (attributed_call.previous and has_release_changed(attributed_call.previous.call, call))
    )
    if call.source != "wire" and may_have_changed:
        return False
    return miss.cause == "expiry" and not miss.first_difference


def _find_exclusive_nodes(node: PromptNode | None, other_node: PromptNode | None) -> list[PromptNode]:
    """Return `node` and its ancestors, except those in the chain of `other_node`. The roots may differ."""
    nodes = []
    while node and node.depth and node is not other_node:
        if other_node and other_node.depth > node.depth:
            other_node = other_node.parent
        else:
            nodes.append(node)
            node = node.parent
    return nodes


def _count_tokens_before_reply(node: PromptNode | None) -> int:
    """Return the tokens of the turns that precede the first reply in the chain of `node`."""
    while node and node.reply_count:
        node = node.parent
    return node.tokens if node else 0


def _estimate_summary_tokens(attributed_calls: list[AttributedCall]) -> int:
    """Return the mean size of the session's compaction summaries, or a default if it has none."""
    sizes = [
        injection.tokens
        for attributed_call in attributed_calls
        for injection in attributed_call.new_injections
        if injection.fragment.kind == "compaction" and injection.fragment.subject == "summary"
    ]
    return sum(sizes) // len(sizes) if sizes else compaction.SUMMARY_TOKENS

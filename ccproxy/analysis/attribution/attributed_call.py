"""A call with its token counts and costs attributed. This is the input of every later analysis."""

from typing import Literal

from msgspec import Struct

from ccproxy.analysis.attribution.prompt_tree import InjectionItem, PromptItem, PromptNode, UsageAnchor
from ccproxy.analysis.timeline.call_position import TimelineCall
from ccproxy.client.releases import get_release_behaviours
from ccproxy.models import Block
from ccproxy.pricing.prices import Rates
from ccproxy.schemas.cost_records import Basis, CategoryPath
from ccproxy.schemas.files import CauseEvidence
from ccproxy.schemas.overcount import is_overcounted
from ccproxy.tokens.counting import CountFunction
from ccproxy.tokens.prompt_counter import PromptCounter


class ConversationBoundary(Struct, frozen=True):
    kind: Literal["resume", "compaction"]
    line: int | None = None
    evidence: CauseEvidence | None = None


class RateBoundary(Struct, frozen=True, gc=False):
    """A position in `node`'s turn: each token before it cost the call `rate` more than a token after it."""

    node: PromptNode
    position: int
    rate: float
    # The part of `rate` that a cache miss added.
    miss_rate: float
    # The same in quota units: without cache reads, of cache reads, and the missed part of the first.
    fresh_rate: float = 0.0
    read_rate: float = 0.0
    missed_rate: float = 0.0


class DirectCharge(Struct, frozen=True, gc=False):
    """A cost that is attributed directly instead of by prompt position, such as output or a fee."""

    path: CategoryPath
    tokens: int
    cost: float
    basis: Basis = "measured"
    miss_cost: float = 0.0
    fresh_units: float = 0.0
    read_units: float = 0.0
    missed_units: float = 0.0


class AttributedCall(TimelineCall, kw_only=True):
    prompt_counter: PromptCounter
    rates: Rates | None = None
    cost: float | None = None
    # The prompt is the baseline node, followed by the chain of turns that ends in the last node.
    baseline_node: PromptNode | None = None
    last_node: PromptNode | None = None
    is_baseline_estimated: bool = False
    # Of the latest earlier call that ended on this call's chain.
    anchor: UsageAnchor = UsageAnchor()
    # The items that this call sent for the first time, the injections among them, and its output.
    new_items: list[PromptItem] = []
    new_injections: list[InjectionItem] = []
    output_items: list[PromptItem] = []
    typed_texts: tuple[str, ...] = ()
    # The results of the tools that the agent's previous reply called.
    tool_results: list[Block] = []
    boundaries: list[ConversationBoundary] = []
    # Injections that were in the history before ccproxy first saw it.
    inherited_tokens: int = 0
    # The client logs no injections, and they could not be estimated from the growth of the prompt.
    has_unknown_injections: bool = False
    carried_tokens: int = 0
    injected_cost: float | None = 0.0
    # The total cost: the rate boundaries price the counted prompt, and the charges cover the rest.
    rate_boundaries: list[RateBoundary] = []
    charges: list[DirectCharge] = []

    @property
    def count(self) -> CountFunction:
        return self.prompt_counter.count

    @property
    def has_visible_injections(self) -> bool:
        """Whether this call's source includes its injections. A session can span several releases."""
        call = self.call
        if call.source == "wire" or call.side:
            return True
        if not call.history:
            return False
        if not call.client_version:
            return bool(self.transcript and self.transcript.logs_attachments)
        return get_release_behaviours(call.client_version).logs_injections

    @property
    def counted_tokens(self) -> int:
        return (self.baseline_node.tokens if self.baseline_node else 0) + (
            self.last_node.tokens if self.last_node else 0
        )

    @property
    def unexplained_tokens(self) -> int | None:
        usage = self.call.usage
        return usage.context - self.counted_tokens if usage and usage.context else None

    @property
    def is_overcounted(self) -> bool:
        return is_overcounted(self.call.usage.context if self.call.usage else None, self.unexplained_tokens)

"""Prompts as a tree of counted turns, shared between the calls that send them.

A chain is the path from the root to one node, and represents one prompt.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from ccproxy.analysis.injections.splitter import InjectionFragment
from ccproxy.client.injection_prefixes import UNLOGGED
from ccproxy.models import Block
from ccproxy.schemas.cost_records import BASELINE, INJECTIONS, THINKING, Basis, CategoryPath


@lru_cache(maxsize=4096)
def intern_path(*names: str) -> CategoryPath:
    """Return one tuple for equal paths, since a long session has several for each call."""
    return names


class EntryCounts(Protocol):
    """The counts of a cost record."""

    times: int
    tokens: int
    injections: int
    repeat_tokens: int


class PromptItem(Struct, eq=False, gc=False):
    """One part of a prompt, from the first call that sends it. Cost allocation sets its accumulated cost."""

    path: CategoryPath
    tokens: int
    basis: Basis = "counted"
    # The id of the tool call that this item is, is the result of, or was appended to the result of.
    tool_id: str | None = None
    calls: int = 0
    has_priced_call: bool = False
    cost: float = 0.0

    @property
    def identity(self) -> object:
        """The key that identifies the item when a call resends it at another position."""
        return self.path, self.tool_id

    @property
    def loose_identity(self) -> object:
        """A key that is equal in a capture and a transcript, whose texts may differ."""
        return self.identity

    @property
    def lifetime_cost(self) -> float | None:
        return max(0.0, self.cost) if self.has_priced_call or not self.calls else None

    def get_path_fractions(self) -> Iterable[tuple[CategoryPath, float]]:
        """Return the paths among which the item's cost is divided, each with its fraction."""
        return ((self.path, 1.0),)

    def count_entry(self, get_counts: Callable[[CategoryPath], EntryCounts]) -> None:
        """Add the item's entry into a context to the counts of each of its paths."""
        counts = get_counts(self.path)
        counts.times += 1
        counts.tokens += self.tokens


class InjectionItem(PromptItem, kw_only=True):
    """A prompt item that the client injected."""

    fragment: InjectionFragment
    repeat: bool = False
    in_transcript: bool | None = None
    line: int | None = None
    # For a listing, whose cost is attributed to its subjects: the path and token count of each.
    subject_tokens: list[tuple[CategoryPath, int]] = []

    @property
    def identity(self) -> object:
        return self.fragment.family, self.fragment.subject, self.fragment.content()

    @property
    def loose_identity(self) -> object:
        return self.fragment.family, self.fragment.subject

    @property
    def estimated(self) -> bool:
        return self.basis == "estimated"

    def get_path_fractions(self) -> Iterable[tuple[CategoryPath, float]]:
        if not (self.subject_tokens and self.tokens):
            return ((self.path, 1.0),)
        return [(path, tokens / self.tokens) for path, tokens in self.subject_tokens]

    def count_entry(self, get_counts: Callable[[CategoryPath], EntryCounts]) -> None:
        is_listing = self.subject_tokens and self.tokens
        path_tokens = self.subject_tokens if is_listing else [(self.path, self.tokens)]
        for index, (path, tokens) in enumerate(path_tokens):
            counts = get_counts(path)
            counts.times += 1
            counts.tokens += tokens
            if index == 0:
                counts.injections += 1
            if self.repeat:
                counts.repeat_tokens += tokens


class TokenSpan(Struct, frozen=True, gc=False):
    """An item's position in a chain. `end` is a token offset from the start of the chain."""

    item: PromptItem
    tokens: int
    end: int
    # The text of an injection in this turn. If it was resent, `item` may have another wrapper.
    injected_text: str = ""


class UsageAnchor(Struct, frozen=True, gc=False):
    """The position in a chain where a call ended, and its measured size minus its counted size."""

    position: int = 0
    unexplained_tokens: int = 0


class PromptNode(Struct, eq=False):
    """A chain up to and including one turn. The counts are running totals."""

    parent: "PromptNode | None" = None
    # A jump pointer: an ancestor chosen so that any ancestor is a logarithmic number of hops away.
    jump: "PromptNode | None" = None
    depth: int = 0
    tokens: int = 0
    injected_tokens: int = 0
    thinking_tokens: int = 0
    # Tool definitions that a tool search loaded. They are part of the chain, but count as baseline.
    loaded_tool_tokens: int = 0
    # Injected text that is inferred only from the growth of the prompt.
    unlogged_tokens: int = 0
    # Blocks whose size is unknown.
    opaque_block_count: int = 0
    reply_count: int = 0
    last_reply: tuple[Block, ...] = ()
    last_typed_text: str | None = None
    # Whether the chain contains content that a later turn can remove from the prompt.
    has_transient: bool = False
    has_thinking: bool = False
    anchor: UsageAnchor = UsageAnchor()
    # The remaining fields describe this turn only.
    is_reply: bool = False
    spans: list[TokenSpan] = []
    # The turn's items that the model no longer receives.
    dropped_items: tuple[PromptItem, ...] = ()
    typed_texts: tuple[str, ...] = ()

    def create_child(self) -> "PromptNode":
        """Return a node for the next turn, which starts with this node's running totals."""
        jump = self.jump
        has_equal_jumps = jump and jump.jump and self.depth - jump.depth == jump.depth - jump.jump.depth
        return PromptNode(
            self,
            jump.jump if jump and has_equal_jumps else self,
            self.depth + 1,
            self.tokens,
            self.injected_tokens,
            self.thinking_tokens,
            self.loaded_tool_tokens,
            self.unlogged_tokens,
            self.opaque_block_count,
            self.reply_count,
            self.last_reply,
            self.last_typed_text,
            self.has_transient,
            self.has_thinking,
            self.anchor,
        )

    def copy_logged_turn(self, parent: "PromptNode") -> "PromptNode":
        """Return this turn without its unlogged injections, as a child of `parent`."""
        node = parent.create_child()
        for span in self.spans:
            if not (isinstance(span.item, InjectionItem) and span.item.fragment.kind == UNLOGGED):
                node.add(span.item, span.tokens, span.injected_text)
        return replace(
            self,
            parent=parent,
            jump=node.jump,
            tokens=node.tokens,
            injected_tokens=node.injected_tokens,
            unlogged_tokens=node.unlogged_tokens,
            anchor=node.anchor,
            spans=node.spans,
        )

    def add(self, item: PromptItem, tokens: int, injected_text: str = "") -> None:
        self.tokens += tokens
        self.spans.append(TokenSpan(item, tokens, self.tokens, injected_text))
        category = item.path[0]
        if category == INJECTIONS:
            self.injected_tokens += tokens
        elif category == THINKING:
            self.thinking_tokens += tokens
        elif category == BASELINE:
            self.loaded_tool_tokens += tokens

    def find_node_at(self, position: int) -> "PromptNode":
        """Return the earliest node of this chain that ends at or after the token offset `position`."""
        node = self
        while node.parent and node.parent.tokens >= position:
            node = node.jump if node.jump and node.jump.tokens >= position else node.parent
        return node

    def iterate_items_after(self, position: int) -> Iterator[tuple[PromptItem, int]]:
        """Yield each item of this turn that has tokens after the offset `position`, with their number."""
        for span in self.spans:
            token_count = min(span.tokens, span.end - position)
            if token_count > 0:
                yield span.item, token_count

    def count_injected_before(self, position: int) -> int:
        """Return the number of injected tokens before `position`, which must be within this turn."""
        later_spans = (span for span in self.spans if span.end > position and span.item.path[0] == INJECTIONS)
        return self.injected_tokens - sum(min(span.tokens, span.end - position) for span in later_spans)

    def get_nodes_deeper_than(self, depth: int) -> list["PromptNode"]:
        """Return the nodes of this chain whose depth exceeds `depth`, oldest first."""
        node = self
        nodes = []
        while node.parent and node.depth > depth:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]

    def get_nodes_not_in(self, other: "PromptNode") -> list["PromptNode"]:
        """Return the nodes of this chain that are not in the chain of `other`, oldest first."""
        node = self
        nodes = []
        while node is not other:
            if node.depth >= other.depth and node.parent:
                nodes.append(node)
                node = node.parent
            elif other.parent:
                other = other.parent
        return nodes[::-1]

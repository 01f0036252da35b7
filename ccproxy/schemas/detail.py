"""What `report --message` and `report --agent` show: why one message or one agent cost what it did."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from ccproxy.schemas.cache import UnusedCache
from ccproxy.schemas.cost_records import Basis
from ccproxy.schemas.omissions import Omission, OmissionReason
from ccproxy.schemas.quota_use import QuotaScale
from ccproxy.schemas.session import (
    SCHEMA,
    Agent,
    CacheMiss,
    CallReport,
    Injection,
    Message,
    Report,
    SkippedLines,
)
from ccproxy.schemas.tool_groups import ToolGroup

type CostPartKind = Literal[
    # The already cached part of each prompt, at the price of a cache read.
    "context",
    # What cache misses added to that price. There is one part for each cause and trigger.
    "cache_miss",
    # The remaining input, written to the cache or not.
    "cache_write",
    "uncached_input",
    "output",
    # Web searches and the API's additional passes.
    "fees",
    "side_calls",
    # Calls of a redacted export whose tokens do not give their cost at list price, as in fast mode.
    "not_itemized",
]
type AgentStatus = Literal["completed", "failed", "stopped", "unknown"]

# These leave out whole calls. The other reasons leave out only tokens or prices of known calls.
_MISSING_CALL_REASONS: tuple[OmissionReason, ...] = (
    "missing_subagents",
    "missing_workflows",
    "unlogged_compactions",
)


class ContextRange(Struct, frozen=True):
    min_tokens: int
    max_tokens: int


class CostPart(Struct, kw_only=True):
    """A part of the cost, priced from its own tokens. The parts are disjoint, and sum to the known cost."""

    kind: CostPartKind
    cost_usd: float = 0.0
    tokens: int = 0
    calls: int = 0
    basis: Basis = "measured"
    is_lower_bound: bool = False
    # Of a `cache_miss` part: the misses that have its cause and trigger, the largest first.
    misses: list[CacheMiss] = []


class AgentDetail(Struct, kw_only=True):
    agent: Agent
    # Its own calls in the selected message, or else all. None if only its parent's transcript records it.
    calls: int | None
    cost_usd: float | None
    # The prompt that it was given, and its final reply. None if the text was deleted, redacted or not logged.
    task: str | None = None
    result: str | None = None
    status: AgentStatus = "unknown"
    # None if no source shows its tool calls.
    tool_groups: list[ToolGroup] | None = None
    # The files that an editing tool changed. Changes by shell commands are not known.
    changed_files: list[str] | None = None
    # The client's own counts, from the parent's transcript.
    tool_stats: dict[str, int] = {}


class Detail(Struct, kw_only=True):
    """One of `message` and `agent` is set. A message includes its agents; an agent excludes nested ones."""

    schema: int = SCHEMA
    session_id: str
    redacted: bool = False
    # Without its calls and injections, which are below.
    message: Message | None = None
    agent: AgentDetail | None = None
    cost_usd: float | None
    is_lower_bound: bool = False
    omissions: list[Omission] = []
    estimated_cost_usd: float | None = None
    context: ContextRange | None
    # By descending cost.
    parts: list[CostPart]
    cache_misses: list[CacheMiss]
    unused_cache: list[UnusedCache]
    # The main agent's for a message. For an agent they are those of `agent`.
    tool_groups: list[ToolGroup] | None
    changed_files: list[str] | None
    # A message's agents at every depth, or an agent's nested ones. A parent precedes its children.
    agents: list[AgentDetail]
    calls: list[CallReport]
    # Without their text.
    injections: list[Injection]
    # These calls paid for an injection whose size is an estimate.
    has_estimated_injections: bool = False
    # Set with the unit "quota". The message or the agent has the amounts.
    quota_scale: QuotaScale | None = None
    notes: list[str] = []
    skipped: list[SkippedLines] = []


def compute_context_range(calls: Iterable[CallReport]) -> ContextRange | None:
    """Return the range of the known context sizes. A side call, such as a title's, cannot be the minimum."""
    sized_calls = [(call.context_tokens, call.side) for call in calls if call.context_tokens]
    if not sized_calls:
        return None
    sizes = [tokens for tokens, _ in sized_calls]
    conversation_sizes = [tokens for tokens, side in sized_calls if not side]
    return ContextRange(min(conversation_sizes or sizes), max(sizes))


def has_missing_calls(omissions: Iterable[Omission], agents: Iterable[Agent]) -> bool:
    """The client's total can cover the cost of a missing agent, so `omissions` alone may not show one."""
    return any(omission.reason in _MISSING_CALL_REASONS for omission in omissions) or any(
        agent.calls is None or agent.estimated_cost_usd is not None for agent in agents
    )


def find_messages_with_missing_calls(report: Report) -> set[int]:
    """Return the indexes of the messages whose call count and largest context are lower bounds."""
    indexes = {agent.message for agent in report.agents if has_missing_calls((), [agent])}
    return indexes | {
        message.index for message in report.messages if has_missing_calls(message.omissions, ())
    }

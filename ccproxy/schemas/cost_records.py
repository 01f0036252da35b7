"""Cost records: the smallest named parts of the cost. Profiles, rows and `stats --injections` sum them."""

from typing import Literal

from msgspec import Struct

# From the API's usage, from a tokenizer, or from a rule for content that cannot be seen.
type Basis = Literal["measured", "counted", "estimated"]
# From a top-level category down to a file, a command or a skill.
type CategoryPath = tuple[str, ...]

BASELINE = "baseline"
INJECTIONS = "injections"
TOOL_RESULTS = "tool_results"
THINKING = "thinking"
REPLIES = "replies"
PROMPTS = "prompts"
FEES = "fees"
UNEXPLAINED = "unexplained"
# An injection's path is INJECTIONS, its kind, who added it, and its subject if it has one.
UNKNOWN_SOURCE = "unknown"
# The type of a subagent whose type is unknown.
SUBAGENT = "subagent"
# After a transcript is deleted, the first replaces the names that it contained. The second is under
# UNEXPLAINED, for calls that were never profiled.
NAME_NOT_ARCHIVED = "(name not kept)"
DELETED = "transcript deleted"
WITHOUT_TEXT = (UNEXPLAINED, "calls without their text")
# The negative remainder of calls whose parts far exceed their context. Its `times` counts those calls.
OVERCOUNTED = (UNEXPLAINED, "overcounted context")

_WEAKEST_FIRST: tuple[Basis, ...] = ("estimated", "counted", "measured")


def get_weakest_basis(*bases: Basis) -> Basis:
    return min(bases, key=_WEAKEST_FIRST.index)


class QuotaUnits(Struct, frozen=True, array_like=True, gc=False):
    """Usage in the quota's published units, before any fitted weight."""

    fresh: float = 0.0
    read: float = 0.0
    # The part of `fresh` that cache misses caused.
    missed: float = 0.0

    def __mul__(self, factor: float) -> "QuotaUnits":
        return QuotaUnits(self.fresh * factor, self.read * factor, self.missed * factor)


class CostRecord(Struct, array_like=True, gc=False):
    """The cost of one category in the calls of one agent type to one model on one day."""

    path: CategoryPath
    day: str | None
    model: str | None
    # The agent's type, or None for the main agent.
    agent: str | None
    basis: Basis
    # The number of times it was added to a context, and the total tokens added.
    times: int = 0
    tokens: int = 0
    # None where the model has no price.
    cost_usd: float | None = None
    miss_cost_usd: float | None = None
    # A skill listing is one injection with many records. Only its first record counts it here.
    injections: int = 0
    repeat_tokens: int = 0
    # Only the index's records have it.
    quota_units: QuotaUnits | None = None

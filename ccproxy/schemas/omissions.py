"""What a total is known to leave out, which makes it a lower bound."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, Protocol, get_args

from msgspec import Struct

type OmissionReason = Literal[
    # The model has no price, or the call has no usage.
    "unpriced_calls",
    # The parent's transcript records a subagent whose file is absent, or a workflow of unknown size.
    "missing_subagents",
    "missing_workflows",
    # A reply has no stop reason, and an output count that is too small for its content.
    "placeholder_output",
    # A gateway reported a call's output, and 0 for its input.
    "unreported_input",
    "unlogged_compactions",
    # A transcript line, or a row or file in the data directory, cannot be read.
    "corrupt_lines",
    "corrupt_records",
]

_REASONS: tuple[OmissionReason, ...] = get_args(OmissionReason.__value__)


class Omission(Struct, frozen=True, gc=False):
    reason: OmissionReason
    # The number of calls, agents, workflows, compactions, lines, or stored rows and files.
    count: int = 1
    # How many of those the two estimates cover. Both are None where there is no evidence.
    estimated_count: int = 0
    estimated_tokens: int | None = None
    estimated_cost_usd: float | None = None


class BoundedTotal(Protocol):
    """A total that says whether it is exact."""

    # Usage or prices are known to be missing from the cost. `omissions` gives the reasons.
    is_lower_bound: bool
    omissions: list[Omission]
    # The measured cost plus the omissions' estimates. None if there is no estimate.
    estimated_cost_usd: float | None


def build_unpriced_omission(call_count: int) -> Omission:
    """Return the omission of billed calls that have no price or no usage. It never has an estimate."""
    return Omission("unpriced_calls", call_count)


def merge_omissions(omissions: Iterable[Omission]) -> list[Omission]:
    """Return one omission for each reason that occurs."""
    by_reason: defaultdict[OmissionReason, list[Omission]] = defaultdict(list)
    for omission in omissions:
        if omission.count:
            by_reason[omission.reason].append(omission)
    return [_sum_omissions(reason, by_reason[reason]) for reason in _REASONS if reason in by_reason]


def set_omissions[T: BoundedTotal](total: T, cost_usd: float | None, omissions: Iterable[Omission]) -> T:
    """Fill in and return `total`, whose measured cost is `cost_usd`."""
    total.omissions = merge_omissions(omissions)
    total.is_lower_bound = bool(total.omissions)
    estimates = [omission.estimated_cost_usd for omission in total.omissions if omission.estimated_cost_usd]
    total.estimated_cost_usd = (cost_usd or 0.0) + sum(estimates) if estimates else None
    return total


def _sum_omissions(reason: OmissionReason, omissions: list[Omission]) -> Omission:
    count = sum(omission.count for omission in omissions)
    estimated_count = sum(omission.estimated_count for omission in omissions)
    if not estimated_count:
        return Omission(reason, count)
    return Omission(
        reason,
        count,
        estimated_count,
        sum(omission.estimated_tokens or 0 for omission in omissions),
        sum(omission.estimated_cost_usd or 0.0 for omission in omissions),
    )

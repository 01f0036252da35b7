"""Compute the difference of two profiles, and test it against the variation between sessions."""

import math
from collections.abc import Sequence

from msgspec.structs import astuple, replace

from ccproxy.schemas.compare import (
    MIN_SESSIONS_PER_SIDE,
    CategoryChange,
    CategoryMetrics,
    ComparisonVerdict,
    MetricComparison,
)
from ccproxy.schemas.cost_records import UNEXPLAINED, get_weakest_basis
from ccproxy.schemas.profile import OTHER, Profile, ProfileNode

# A session's numerator and denominator, such as its cost and its call count.
type Ratio = tuple[float, float]

# A relative change below this is floating-point error.
_RELATIVE_EPSILON = 1e-9


def compare_ratios(before: Sequence[Ratio], after: Sequence[Ratio]) -> MetricComparison:
    """Compare the pooled ratios. Sessions are the samples, since a session's calls are correlated."""
    before = [ratio for ratio in before if ratio[1]]
    after = [ratio for ratio in after if ratio[1]]
    old = _pool_ratios(before)
    new = _pool_ratios(after)
    if old is None or new is None:
        return MetricComparison(before=old, after=new, change=None, verdict="unknown")
    if min(len(before), len(after)) < MIN_SESSIONS_PER_SIDE:
        return MetricComparison(before=old, after=new, change=new - old, verdict="too_few_sessions")
    degrees_of_freedom = max(2.0, min(_compute_effective_count(before), _compute_effective_count(after)) - 1)
    margin = _compute_t_quantile(degrees_of_freedom) * math.sqrt(
        _compute_variance(before) + _compute_variance(after)
    )
    is_significant = abs(new - old) > max(margin, _RELATIVE_EPSILON * abs(old))
    verdict: ComparisonVerdict = "unclear"
    if is_significant:
        verdict = "lower" if new < old else "higher"
    return MetricComparison(before=old, after=new, change=new - old, margin=margin, verdict=verdict)


def qualify_verdict(measured: MetricComparison, unlogged_change: float) -> MetricComparison:
    """Withdraw a verdict that would not hold if the estimate `unlogged_change` were added to the change."""
    if measured.verdict not in ("lower", "higher") or measured.change is None:
        return measured
    direction = math.copysign(1, measured.change)
    if direction * (measured.change + unlogged_change) > (measured.margin or 0.0):
        return measured
    return replace(measured, verdict="unclear")


def _pool_ratios(sessions: Sequence[Ratio]) -> float | None:
    if not sessions:
        return None
    return sum(amount for amount, _ in sessions) / sum(units for _, units in sessions)


def _compute_variance(sessions: Sequence[Ratio]) -> float:
    """Return the jackknife variance, which is large when one long session determines the ratio."""
    total_amount = sum(amount for amount, _ in sessions)
    total_units = sum(units for _, units in sessions)
    count = len(sessions)
    estimates = [(total_amount - amount) / (total_units - units) for amount, units in sessions]
    mean = sum(estimates) / count
    return (count - 1) / count * sum((estimate - mean) ** 2 for estimate in estimates)


def _compute_effective_count(sessions: Sequence[Ratio]) -> float:
    """Return the number of sessions of equal length that would give the same precision."""
    return sum(units for _, units in sessions) ** 2 / sum(units**2 for _, units in sessions)


def _compute_t_quantile(degrees_of_freedom: float) -> float:
    """Return the 97.5th percentile of Student's t, within 3% from two degrees of freedom on."""
    return 1.96 + 2.372 / degrees_of_freedom + 2.823 / degrees_of_freedom**2 + 2.556 / degrees_of_freedom**3


def diff_profiles(before: Profile, after: Profile) -> list[CategoryChange]:
    """Return the changes by category: the largest first, and the unexplained category last."""

    def diff_level(old: list[ProfileNode], new: list[ProfileNode]) -> list[CategoryChange]:
        old_nodes = {node.name: node for node in old}
        new_nodes = {node.name: node for node in new}
        changes = [
            diff_node(name, old_nodes.get(name), new_nodes.get(name)) for name in old_nodes | new_nodes
        ]
        return sorted(
            changes,
            key=lambda category: (
                category.name == UNEXPLAINED,
                -abs(category.change.cost_usd_per_call or 0),
                -abs(category.change.tokens_per_call or 0),
                category.name,
            ),
        )

    def diff_node(name: str, old: ProfileNode | None, new: ProfileNode | None) -> CategoryChange:
        old_metrics = _compute_metrics(old, before)
        new_metrics = _compute_metrics(new, after)
        pairs = zip(astuple(old_metrics), astuple(new_metrics), strict=True)
        deltas = (
            None if old_value is None or new_value is None else new_value - old_value
            for old_value, new_value in pairs
        )
        has_children = any(node and node.children for node in (old, new))
        return CategoryChange(
            name=name,
            before=old_metrics,
            after=new_metrics,
            change=CategoryMetrics(**dict(zip(CategoryMetrics.__struct_fields__, deltas, strict=True))),  # type: ignore[arg-type]
            basis=get_weakest_basis(*(node.basis for node in (old, new) if node)),
            children=diff_level(_get_children(old), _get_children(new)) if has_children else [],
        )

    return diff_level(before.tree, after.tree)


def _get_children(node: ProfileNode | None) -> list[ProfileNode]:
    """Return the children of `node`, or one placeholder for a leaf, so that both sides add up."""
    return (node.children or [replace(node, name=OTHER)]) if node else []


def _compute_metrics(node: ProfileNode | None, profile: Profile) -> CategoryMetrics:
    tokens = node.tokens if node else 0
    absent_cost = None if profile.total_cost_usd is None else 0.0
    cost = node.cost_usd if node else absent_cost
    return CategoryMetrics(
        tokens=tokens,
        cost_usd=cost,
        tokens_per_call=_divide_or_none(tokens, profile.calls),
        cost_usd_per_call=_divide_or_none(cost, profile.calls - profile.unpriced_calls),
        tokens_per_message=_divide_or_none(tokens, profile.messages),
        cost_usd_per_message=_divide_or_none(cost, profile.messages),
    )


def _divide_or_none(amount: float | None, units: int) -> float | None:
    return amount / units if amount is not None and units else None

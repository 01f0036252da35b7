"""Arithmetic on costs, in which an unknown cost is None and never 0."""

from collections.abc import Iterable


def sum_known_costs(costs: Iterable[float | None]) -> float | None:
    """Return the sum of the known `costs`, or None if there are costs and all are unknown."""
    costs = list(costs)
    known_costs = [cost for cost in costs if cost is not None]
    return sum(known_costs, 0.0) if known_costs or not costs else None

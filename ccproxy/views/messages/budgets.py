"""Describe a budget that a message exceeds, or that cannot be judged."""

from ccproxy.queries.budgets import BudgetMetric, Measurement
from ccproxy.views.formatting import format_count, format_usd

_UNKNOWN_REASONS: dict[BudgetMetric, str] = {
    "cost": "calls, output or prices are missing",
    "context": "calls or their sizes are missing",
    "calls": "calls are missing",
}


def describe_exceeded_budget(metric: BudgetMetric, limit: float, exceeding: list[Measurement]) -> str:
    largest = exceeding[0]
    suffix = f" (as are {len(exceeding) - 1} more)" if len(exceeding) > 1 else ""
    value = _format_value(metric, largest)
    return f"Message {largest.message} is over --max-{metric} {limit:.15g} with {value}{suffix}."


def describe_undecided_budget(metric: BudgetMetric, undecided: list[Measurement]) -> str:
    reason = _UNKNOWN_REASONS.get(metric, "the transcript does not show the injections")
    largest = max(undecided, key=lambda measurement: measurement.value)
    lower_bound = f" Message {largest.message} has {_format_value(metric, largest)}." if largest.value else ""
    return (
        f"--max-{metric} cannot be checked: the value is unknown for "
        f"{format_count(len(undecided), 'message')}, as {reason}.{lower_bound} "
        "Capture the session with: ccproxy run"
    )


def _format_value(metric: BudgetMetric, measurement: Measurement) -> str:
    prefix = "at least " if measurement.is_lower_bound else ""
    if metric == "cost":
        return prefix + format_usd(measurement.value)
    return prefix + format_count(int(measurement.value), "call" if metric == "calls" else "token")

"""Describe why a total is a lower bound, and the estimated cost of what is missing."""

from ccproxy.schemas.omissions import BoundedTotal, Omission, OmissionReason
from ccproxy.views.formatting import format_cost, format_count, format_number, format_usd

LEGEND = "≥ marks a lower bound: calls, output or prices are missing."

# By reason: the noun in the singular and the plural, and its qualifier.
_DESCRIPTIONS: dict[OmissionReason, tuple[str, str, str]] = {
    "unpriced_calls": ("call", "calls", "with no known price or no usage"),
    "missing_subagents": ("subagent", "subagents", "with no transcript"),
    "missing_workflows": ("workflow", "workflows", "with no transcript"),
    "placeholder_output": ("reply", "replies", "logged without the final output count"),
    "unreported_input": ("call", "calls", "with no input count"),
    "unlogged_compactions": ("compaction", "compactions", "logged without usage"),
    "corrupt_lines": ("corrupt line", "corrupt lines", "that may contain calls"),
    "corrupt_records": ("unreadable record", "unreadable records", "that may contain calls"),
}
_SHORT_NAMES: dict[OmissionReason, tuple[str, str]] = {
    "unpriced_calls": ("call with no known price", "calls with no known price"),
    "missing_subagents": ("subagent", "subagents"),
    "missing_workflows": ("workflow", "workflows"),
    "placeholder_output": ("reply's output", "replies' output"),
    "unreported_input": ("call's input", "calls' input"),
    "unlogged_compactions": ("compaction", "compactions"),
    "corrupt_lines": ("corrupt line", "corrupt lines"),
    "corrupt_records": ("unreadable record", "unreadable records"),
}


def format_total(cost_usd: float | None, total: BoundedTotal) -> str:
    """Format a total with its estimate, such as "≥ $0.26 (~$0.64 estimated)"."""
    text = format_cost(cost_usd, total.is_lower_bound)
    estimate = total.estimated_cost_usd
    if estimate is None or format_usd(estimate) == format_usd(cost_usd):
        return text
    return f"{text} ({format_usd(estimate, estimated=True)} estimated)"


def describe_omissions(omissions: list[Omission]) -> list[str]:
    """Return one sentence on `omissions`, or none if there are none."""
    if not omissions:
        return []
    return [f"The total is a lower bound because of {'; '.join(map(_describe_omission, omissions))}."]


def summarize_omissions(omissions: list[Omission]) -> list[str]:
    """Return a one-line summary of `omissions`, for the views that must fit a screen."""
    if not omissions:
        return []
    missing = ", ".join(
        format_count(omission.count, *_SHORT_NAMES[omission.reason]) for omission in omissions
    )
    estimate = sum(omission.estimated_cost_usd or 0.0 for omission in omissions)
    suffix = f" ({format_usd(estimate, estimated=True)})" if estimate else ""
    return [f"Not in the total: {missing}{suffix}."]


def _describe_omission(omission: Omission) -> str:
    singular, plural, description = _DESCRIPTIONS[omission.reason]
    text = f"{format_count(omission.count, singular, plural)} {description}"
    if omission.estimated_cost_usd is None:
        return text
    estimate = format_usd(omission.estimated_cost_usd, estimated=True)
    if omission.reason == "placeholder_output":
        return f"{text} ({format_number(omission.estimated_tokens, estimated=True)} more tokens, {estimate})"
    if omission.estimated_count < omission.count:
        return f"{text} ({estimate} for {omission.estimated_count:,} of them)"
    return f"{text} ({estimate})"

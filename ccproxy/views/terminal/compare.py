"""Print `ccproxy compare` in the terminal."""

from collections.abc import Container

from rich.console import Console

from ccproxy.schemas.compare import CategoryChange, CategoryMetrics, Comparison
from ccproxy.schemas.profile import Profile, walk_tree
from ccproxy.views.formatting import UNKNOWN
from ccproxy.views.messages import compare as compare_messages
from ccproxy.views.messages.profile import format_heading, is_estimate
from ccproxy.views.terminal.layout import print_paragraph, print_table
from ccproxy.views.terminal.tree import print_tree_rows, select_tree_rows

DEFAULT_LINE_COUNT = 14
_MISSING_TOKENS = ("placeholder_output", "unreported_input")
_MISSING_CALLS = (
    "missing_subagents",
    "missing_workflows",
    "unlogged_compactions",
    "corrupt_lines",
    "corrupt_records",
)
_MISSING_COST = (*_MISSING_TOKENS, *_MISSING_CALLS, "unpriced_calls")


def print_comparison(
    console: Console, comparison: Comparison, unit: str = "call", max_lines: int = DEFAULT_LINE_COUNT
) -> None:
    print_paragraph(console, compare_messages.format_title(comparison), "bold")
    for name, side in (("Before", comparison.before), ("After ", comparison.after)):
        print_paragraph(
            console, f"{name}  {format_heading(side) if side.sessions else 'no session'}", hanging_indent=8
        )
    console.line()
    if comparison.before.sessions and comparison.after.sessions:
        _print_measures(console, comparison)
        console.line()
        _print_difference_tree(console, comparison, unit, max_lines)
        console.line()
    print_paragraph(console, compare_messages.describe_conclusion(comparison, unit), "bold")
    for caveat in compare_messages.get_caveats(comparison):
        print_paragraph(console, caveat)


def _print_measures(console: Console, comparison: Comparison) -> None:
    # The label, the measure, its format, and the omission reasons that make it a lower bound.
    measures = (
        ("cost per call", comparison.cost_usd_per_call, "${:,.4f}", _MISSING_TOKENS),
        ("cost per message", comparison.cost_usd_per_message, "${:,.4f}", _MISSING_COST),
        ("calls per message", comparison.calls_per_message, "{:,.1f}", _MISSING_CALLS),
        ("tokens in a first call", comparison.first_call_tokens, "{:,.0f}", ()),
    )
    rows = [
        [
            name,
            _format_value(measure.before, template, comparison.before, reasons),
            _format_value(measure.after, template, comparison.after, reasons),
            compare_messages.format_relative_change(measure),
            compare_messages.describe_verdict(measure),
        ]
        for name, measure, template, reasons in measures
    ]
    print_table(console, ("", ">before", ">after", ">change", ""), rows, shrink=0)


def _format_value(value: float | None, template: str, side: Profile, reasons: Container[str]) -> str:
    if value is None:
        return UNKNOWN
    is_lower_bound = any(omission.reason in reasons for omission in side.omissions)
    return ("≥ " if is_lower_bound else "") + template.format(value)


def _print_difference_tree(console: Console, comparison: Comparison, unit: str, max_lines: int) -> None:
    sides = comparison.before, comparison.after
    is_priced = all(side.total_cost_usd is not None for side in sides)
    field = f"{'cost_usd' if is_priced else 'tokens'}_per_{unit}"
    estimated_paths = [{path for path, node in walk_tree(side.tree) if is_estimate(node)} for side in sides]

    def get_size(node: CategoryChange) -> float:
        return round(abs(getattr(node.change, field) or 0.0), 9)

    def format_metric(metrics: CategoryMetrics, is_estimated: bool, plus_sign: str = "") -> str:
        if (value := getattr(metrics, field)) is None:
            return UNKNOWN
        value = round(value, 4 if is_priced else 0)
        prefix = "~" if is_estimated else ""
        if value < 0:
            prefix += "-"
        elif value:
            prefix += plus_sign
        return prefix + (f"${abs(value):,.4f}" if is_priced else f"{abs(value):,.0f}")

    rows = select_tree_rows(comparison.difference, max_lines, get_size)
    cells = []
    for row in rows:
        node = row.node
        is_before_estimated, is_after_estimated = (row.path in paths for paths in estimated_paths)
        verdict = (
            compare_messages.VERDICT_LABELS.get(node.verdict, "") if is_priced and unit == "call" else ""
        )
        cells.append(
            [
                format_metric(node.before, is_before_estimated),
                format_metric(node.after, is_after_estimated),
                format_metric(node.change, is_before_estimated or is_after_estimated, "+"),
                verdict,
            ]
        )
    title = f"{'cost' if is_priced else 'tokens'} per {unit}"
    print_tree_rows(console, (">before", ">after", ">change", ""), rows, cells, title)

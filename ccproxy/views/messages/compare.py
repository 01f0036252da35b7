"""Messages on the result of a comparison, and on its limitations."""

from ccproxy.schemas.compare import MIN_SESSIONS_PER_SIDE, Comparison, ComparisonVerdict, MetricComparison
from ccproxy.schemas.cost_records import BASELINE
from ccproxy.schemas.profile import Profile
from ccproxy.views.formatting import UNKNOWN, format_count, format_percent, to_single_line
from ccproxy.views.messages import profile

_MAX_LISTED_OVERRIDES = 3
VERDICT_LABELS: dict[ComparisonVerdict | None, str] = {
    "lower": "lower",
    "higher": "higher",
    "unclear": "within noise",
}


def format_title(comparison: Comparison) -> str:
    if override := comparison.lever:
        return f"Before and after {_format_overrides(override.ids)}, applied {comparison.at_text}"
    if comparison.version:
        return f"Before and since Claude Code {to_single_line(comparison.version, 20)}"
    return f"Before and since {comparison.at_text}" if comparison.at_text else "Two sessions"


def format_relative_change(measure: MetricComparison) -> str:
    if measure.change is None or not measure.before:
        return UNKNOWN
    share = measure.change / measure.before
    if abs(share) < 0.0005:
        return "0%"
    precision = 1 if abs(share) < 0.1 else 0
    return f"{share:+.{precision}%}"


def describe_verdict(measure: MetricComparison) -> str:
    if measure.verdict == "unclear" and _is_unlogged_usage_decisive(measure):
        return "usage is missing"
    return VERDICT_LABELS.get(measure.verdict, "")


def _is_unlogged_usage_decisive(measure: MetricComparison) -> bool:
    """Return whether an unclear change exceeds its margin, so that only missing usage can explain it."""
    change = abs(measure.change or 0.0)
    return change > (measure.margin or 0.0) and format_relative_change(measure) != "0%"


def describe_conclusion(comparison: Comparison, unit: str = "call") -> str:
    """Judge the cost per `unit`, or per message if the number of calls in a message has changed.

    Removing cheap calls, as the end of a loop does, lowers the total but raises the cost per call.
    """
    if comparison.calls_per_message.verdict in ("lower", "higher"):
        unit = "message"
    before = comparison.before
    after = comparison.after
    cost = comparison.cost_usd_per_call if unit == "call" else comparison.cost_usd_per_message
    if comparison.kind == "sessions":
        return (
            "Two sessions cannot show whether a change worked, because their tasks may differ too. "
            "This shows where they differ."
        )
    if comparison.too_few_sessions or cost.verdict == "too_few_sessions":
        return (
            f"Too few sessions to tell: {before.sessions:,} before and {after.sessions:,} after. "
            f"At least {MIN_SESSIONS_PER_SIDE} are needed on each side."
        )
    if cost.verdict == "unknown":
        return "Dollars cannot be compared, as one side has no known price."
    margin = format_percent(cost.margin, cost.before)
    if cost.verdict == "unclear" and _is_unlogged_usage_decisive(cost):
        return (
            f"No clear change in the cost of a {unit}: "
            f"usage that was not logged could explain the {format_relative_change(cost)}."
        )
    if cost.verdict == "unclear":
        return (
            f"No clear change in the cost of a {unit}: {format_relative_change(cost)}, ±{margin} "
            "from variation between sessions."
        )
    size = format_percent(abs(cost.change or 0), cost.before)
    direction = "less" if cost.verdict == "lower" else "more"
    return f"A {unit} costs {size} {direction}, ±{margin}. Your work may have changed as well."


def get_caveats(comparison: Comparison) -> list[str]:
    """Return a message for each other difference between the two sides."""
    messages = []
    before_mix = comparison.before_mix
    after_mix = comparison.after_mix
    override = comparison.lever
    if override and override.promised_tokens is not None:
        first_call = comparison.first_call_tokens
        observation = ""
        if first_call.verdict == "lower":
            observation = f"A first call is {-(first_call.change or 0):,.0f} tokens smaller. "
        messages.append(
            f"{observation}When it was applied, "
            f"`startup` measured a saving of {override.promised_tokens:,} tokens."
        )
    if comparison.model_changed:
        messages.append(
            f"The model changed too, from {_format_mix(before_mix.models)} "
            f"to {_format_mix(after_mix.models)}. "
            "Models differ in price, and in how they tokenize text."
        )
    if comparison.client_changed and comparison.kind != "upgrade":
        messages.append(
            f"Claude Code changed too, from {_format_mix(before_mix.client_versions)} "
            f"to {_format_mix(after_mix.client_versions)}."
        )
    if comparison.cache_ttl_changed:
        messages.append(
            f"The cache TTL changed: sessions wrote {_format_ttl_mix(before_mix.cache_ttls)} before, "
            f"and {_format_ttl_mix(after_mix.cache_ttls)} after."
        )
    if comparison.other_levers:
        messages.append(
            f"Also applied or undone in this period: {_format_overrides(comparison.other_levers)}."
        )
    if override and override.undone:
        messages.append("It was undone later. Sessions since then are excluded.")
    if comparison.left_out_sessions:
        messages.append(
            f"Excluded: {format_count(comparison.left_out_sessions, 'session')} that ran on both sides."
        )
    sides = comparison.before, comparison.after
    if (
        all(side.sessions for side in sides)
        and abs(_get_unlogged_baseline_share(sides[0]) - _get_unlogged_baseline_share(sides[1])) > 0.5
    ):
        messages.append(
            "Only one side has the text of its baseline. On the other, the baseline is an estimate "
            "that also includes the first injections that were not logged."
        )
    for name, side in (("Before", comparison.before), ("After", comparison.after)):
        messages += [f"{name}: {caveat}" for caveat in profile.get_caveats(side)]
    return messages


def _format_overrides(ids: list[str]) -> str:
    return (
        to_single_line(", ".join(ids))
        if len(ids) <= _MAX_LISTED_OVERRIDES
        else format_count(len(ids), "lever")
    )


def _format_mix(shares: dict[str, float]) -> str:
    top_shares = [(to_single_line(name, 40), share) for name, share in list(shares.items())[:2]]
    if top_shares[0][1] > 0.95:
        return top_shares[0][0]
    return " and ".join(f"{name} ({share:.0%} of calls)" for name, share in top_shares)


def _format_ttl_mix(shares: dict[str, float]) -> str:
    ttl, share = next(iter(shares.items()))
    cache = "the 1-hour cache" if ttl == "1h" else "the 5-minute cache"
    return cache if share > 0.95 else f"{share:.0%} of their tokens to {cache}"


def _get_unlogged_baseline_share(side: Profile) -> float:
    baseline = next((node for node in side.tree if node.name == BASELINE and node.tokens), None)
    return baseline.estimated_tokens / baseline.tokens if baseline else 0.0

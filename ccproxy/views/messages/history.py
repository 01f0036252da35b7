"""The sentences of the History and Sessions views."""

from ccproxy.queries.parts import is_subject_part
from ccproxy.schemas.profile import Profile, ProfileNode
from ccproxy.schemas.profile_page import FocusTotals, SessionTableTotals
from ccproxy.views.formatting import format_cost, format_count, format_percent, to_single_line
from ccproxy.views.messages.profile import format_node_name, format_signed_usd, is_estimate
from ccproxy.views.messages.quota_use import describe_use

# No branch has more names above its last, which can be a path and contain slashes.
_MAX_PARENT_COUNTS = {"injections": 3, "replies": 3}


def format_focus(focus: FocusTotals) -> str:
    """Format the group and the labels of the part's path."""
    names = [focus.group] if focus.group else []
    part = focus.part or ""
    if is_subject_part(part):
        names.append(part.replace(":", " ", 1))
    elif part:
        path = tuple(part.split("/", _MAX_PARENT_COUNTS.get(part.partition("/")[0], 2)))
        names += (format_node_name(path[: depth + 1]) for depth in range(len(path)))
    return to_single_line(" › ".join(names), 300)


def describe_history(profile: Profile, categories: list[ProfileNode]) -> str:
    """Give the total of `profile`, and its largest top-level category."""
    sessions = format_count(profile.sessions, "session")
    use = profile.total_quota_use
    if use and use.percent is not None:
        text = f"{sessions} took {describe_use(use)}."
    elif profile.total_cost_usd is None:
        return f"The cost of {sessions} is unknown: no model has a price."
    else:
        text = f"{sessions} cost {format_cost(profile.total_cost_usd, profile.is_lower_bound)}."
    largest = max(categories, key=lambda category: category.amount or 0, default=None)
    if not (largest and largest.amount):
        return text
    if largest.quota_use:
        share = f"{format_percent(largest.quota_use.share, 1, True)} of the quota used"
    else:
        percent = format_percent(largest.cost_usd, profile.total_cost_usd, is_estimate(largest))
        share = f"{percent} of the cost"
    return f"{text} The largest part is {format_node_name((largest.name,))}, with {share}."


def describe_focus(focus: FocusTotals, profile: Profile) -> str:
    name = format_focus(focus)
    if not focus.sessions:
        return f"“{name}” occurs in none of these sessions."
    sessions = f"in {focus.sessions:,} of {format_count(profile.sessions, 'session')}"
    if profile.total_quota_use and profile.quota_scale:
        use = profile.quota_scale.build_use(focus.quota_units, profile.total_quota_use.units)
        return f"“{name}” took {describe_use(use)}, {sessions}."
    if focus.cost_usd is None:
        return f"“{name}” occurs {sessions}, and has no known price."
    share = format_percent(focus.cost_usd, profile.total_cost_usd, focus.is_estimate)
    cost = format_signed_usd(focus.cost_usd, focus.is_estimate)
    return f"“{name}” cost {cost} {sessions}: {share} of the cost."


def describe_session_table(totals: SessionTableTotals, is_search: bool) -> str:
    sessions = format_count(totals.sessions, "matching session" if is_search else "session")
    if totals.cost_usd is None:
        text = f"The cost of {sessions} is unknown."
    else:
        text = f"{sessions} cost {format_cost(totals.cost_usd, totals.is_lower_bound)}."
    focus = totals.focus
    if focus and focus.cost_usd is not None:
        text += f" Of that, this part cost {format_signed_usd(focus.cost_usd, focus.is_estimate)}."
    if totals.quota_use and totals.quota_use.percent is not None:
        text += f" That is {describe_use(totals.quota_use)}."
    return text

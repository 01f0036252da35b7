"""Reduce a window's contributors to the few rows that are shown."""

from collections import defaultdict
from typing import NamedTuple

from ccproxy.schemas.quota import QuotaContributor, QuotaWindow
from ccproxy.views.formatting import format_count

_MAX_CONTRIBUTORS = 6
_MAX_SESSIONS = 4
_MAX_PROJECTS = 2
# A smaller share has no row of its own.
MIN_SHOWN_SHARE = 0.03


class QuotaRow(NamedTuple):
    share: float
    # Empty for several sessions.
    session_id: str
    project: str | None
    reason: str
    # Set if the row is one message.
    message: int | None = None


def compute_total_percent(window: QuotaWindow) -> float | None:
    """Return the percent of the limit that all rows add up to, or None if the limit's size is unknown."""
    percents = [session.percent for session in window.sessions if session.percent is not None]
    return sum(percents) if len(percents) == len(window.sessions) else None


def build_quota_rows(window: QuotaWindow) -> list[QuotaRow]:
    """Return the largest contributors, then the rest by session, and then the rest of those by project."""
    shown = [row for row in window.contributors[:_MAX_CONTRIBUTORS] if row.share >= MIN_SHOWN_SHARE]
    projects = {session.session_id: session.project for session in window.sessions}
    rows = [
        QuotaRow(row.share, row.session_id, projects[row.session_id], row.reason, row.message)
        for row in shown
    ]
    remaining: defaultdict[str, list[QuotaContributor]] = defaultdict(list)
    for contributor in window.contributors[len(shown) :]:
        remaining[contributor.session_id].append(contributor)
    shown_ids = {row.session_id for row in shown}
    session_rows = [
        QuotaRow(
            sum(row.share for row in rest),
            session_id,
            projects[session_id],
            _describe_rest(rest, session_id in shown_ids),
        )
        for session_id, rest in remaining.items()
    ]
    session_rows.sort(key=lambda row: -row.share)
    is_foldable = len(session_rows) > _MAX_SESSIONS
    unfolded = [
        row for row in session_rows[:_MAX_SESSIONS] if row.share >= MIN_SHOWN_SHARE or not is_foldable
    ]
    rows += unfolded + _fold_by_project(session_rows[len(unfolded) :])
    return sorted(rows, key=lambda row: -row.share)


def _describe_rest(contributors: list[QuotaContributor], has_other_rows: bool) -> str:
    if len(contributors) == 1:
        return contributors[0].reason
    message_count = sum(contributor.message is not None for contributor in contributors)
    unprompted_count = sum(contributor.calls for contributor in contributors if contributor.message is None)
    texts = []
    if message_count:
        texts.append(format_count(message_count, "other message" if has_other_rows else "message"))
    if unprompted_count:
        texts.append(f"{format_count(unprompted_count, 'call')} with no prompt")
    return ", ".join(texts)


def _fold_by_project(session_rows: list[QuotaRow]) -> list[QuotaRow]:
    groups: defaultdict[str | None, list[QuotaRow]] = defaultdict(list)
    for row in session_rows:
        groups[row.project].append(row)
    ranked = sorted(groups.values(), key=lambda group: -sum(row.share for row in group))
    rest = [row for group in ranked[_MAX_PROJECTS:] for row in group]
    return [_merge_rows(group) for group in (*ranked[:_MAX_PROJECTS], rest) if group]


def _merge_rows(rows: list[QuotaRow]) -> QuotaRow:
    if len(rows) == 1:
        return rows[0]
    project = rows[0].project if len({row.project for row in rows}) == 1 else None
    return QuotaRow(sum(row.share for row in rows), "", project, f"smaller amounts in {len(rows):,} sessions")

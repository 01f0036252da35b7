"""Render the Sessions view."""

from ccproxy.queries.session_search import split_excerpt
from ccproxy.schemas.profile_page import SessionTableRow, SessionTableTotals
from ccproxy.views.html.document import render_page
from ccproxy.views.html.history_links import HistoryLinks
from ccproxy.views.html.pagination import Page
from ccproxy.views.messages import history as history_messages


def render_session_table[Item](
    totals: SessionTableTotals,
    rows: list[SessionTableRow],
    page: Page[Item],
    sort: str,
    history_links: HistoryLinks,
    outdated_since: float | None,
) -> str:
    """`outdated_since` is the time of the quota's scale, if a session has changed since."""
    return render_page(
        "sessions.html",
        ("page.css", "history.css", "shared.js"),
        history_links.links,
        title="Sessions",
        totals=totals,
        rows=rows,
        page=page,
        sort=sort,
        outdated_since=outdated_since,
        history_links=history_links,
        history_messages=history_messages,
        split_excerpt=split_excerpt,
        projects=history_links.get_project_names(),
    )

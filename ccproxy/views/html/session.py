"""Render a session: the Session view, and the page of `ccproxy report --html`."""

import shlex
import time
from collections.abc import Sequence

from ccproxy.schemas.detail import Detail
from ccproxy.schemas.session import Report
from ccproxy.views.html.agent_timeline import build_agent_timeline, list_agent_rows
from ccproxy.views.html.context_chart import MAX_SERVED_BAR_COUNT, build_context_chart
from ccproxy.views.html.extensions import build_extension_rows
from ccproxy.views.html.links import OFFLINE_LINKS, Links
from ccproxy.views.html.message_sorting import SORT_KEYS, list_sort_values, sort_messages
from ccproxy.views.html.session_view import SessionView
from ccproxy.views.html.view_options import DEFAULT_OPTIONS, ViewOptions
from ccproxy.views.messages import labels
from ccproxy.views.messages.next_call import describe_next, is_next_relevant
from ccproxy.views.messages.reports import add_messages


def render_session_page(
    report: Report,
    session_ref: str | None = None,
    details: Sequence[Detail] = (),
    links: Links = OFFLINE_LINKS,
    options: ViewOptions = DEFAULT_OPTIONS,
    findings_call_count: int | None = None,
) -> str:
    """Render the page. `session_ref` identifies the session in suggested commands, in place of its id.

    `details` are those of the messages and agents whose cost the page explains.
    `findings_call_count` is set if the findings cover only that many calls.
    """
    view = SessionView(add_messages(report), links, options)
    max_bar_count = MAX_SERVED_BAR_COUNT if links.is_served else None
    agent_page = view.paginate(list_agent_rows(report.agents), "agent_page")
    files = sorted(report.files, key=lambda file: not file.injections)
    return view.render_page(
        "session.html",
        labels.format_heading(report),
        breadcrumbs=view.list_breadcrumbs()[:1],
        session_ref=session_ref or shlex.quote(report.session_id[:8]),
        findings_call_count=findings_call_count,
        next_lines=_describe_next_call(report) if links.is_served else [],
        chart=build_context_chart(report, None, max_bar_count, options.first_call, options.last_call),
        message_page=view.paginate(
            sort_messages(report.messages, options.sort, options.is_descending), "page"
        ),
        sort_columns=list(SORT_KEYS),
        list_sort_values=list_sort_values,
        most_expensive_index=_find_largest_message(report, "cost"),
        most_injected_index=_find_largest_message(report, "injected"),
        message_details={detail.message.index: detail for detail in details if detail.message},
        agent_details={detail.agent.agent.agent_id: detail for detail in details if detail.agent},
        agent_page=agent_page,
        agent_parts={},
        timeline=build_agent_timeline(agent_page.items, report.calls()),
        extensions=build_extension_rows(report),
        file_page=view.paginate(files, "file_page"),
        miss_page=view.paginate(
            report.cache_misses, "miss_page", lambda miss: miss.call == options.target_call
        ),
        unused_cache=report.unused_cache,
    )


def _describe_next_call(report: Report) -> list[str]:
    call = report.get_latest_main_call()
    now = time.time()
    if call and report.next and is_next_relevant(report.next, now - call.started):
        return describe_next(report.next, now)
    return []


def _find_largest_message(report: Report, column: str) -> int | None:
    """Return the index of the message that is largest in `column`, if there is another to compare."""
    values = {message.index: SORT_KEYS[column](message) or 0 for message in report.messages}
    return max(values, key=values.__getitem__) if len(values) > 1 and any(values.values()) else None

"""Render the Message and Agent views."""

from ccproxy.schemas.detail import Detail
from ccproxy.schemas.session import Injection, Report
from ccproxy.views.formatting import to_single_line
from ccproxy.views.html.agent_timeline import build_agent_timeline, list_agent_rows
from ccproxy.views.html.context_chart import MAX_SERVED_BAR_COUNT, build_context_chart
from ccproxy.views.html.links import Links
from ccproxy.views.html.session_view import SessionView
from ccproxy.views.html.view_options import ViewOptions
from ccproxy.views.messages.reports import add_detail_messages


def render_detail_page(
    report: Report, detail: Detail, injections: list[Injection], links: Links, options: ViewOptions
) -> str:
    """`injections` are those of `detail`, with their text."""
    view = SessionView(report, links, options)
    breadcrumbs = view.list_breadcrumbs()
    if detail.agent:
        agent = detail.agent.agent
        title = f"Agent {to_single_line(agent.description or agent.agent_type or agent.agent_id, 80)}"
        breadcrumbs.append((f"Message {agent.message}", view.get_message_url(agent.message)))
        agent_ids = list(view.agents)
        position = agent_ids.index(agent.agent_id)
        previous_url = view.get_agent_url(agent_ids[position - 1]) if position else None
        next_url = view.get_agent_url(agent_ids[position + 1]) if position + 1 < len(agent_ids) else None
        calls = list(report.calls())
    else:
        assert detail.message
        title = f"Message {detail.message.index}"
        previous_url = view.get_message_url(detail.message.index - 1)
        next_url = view.get_message_url(detail.message.index + 1)
        calls = detail.calls
    agent_page = view.paginate(list_agent_rows([row.agent for row in detail.agents]), "agent_page")
    target = (options.target_call, options.target_entry or 0)
    return view.render_page(
        "detail.html",
        title,
        breadcrumbs=[(name, url) for name, url in breadcrumbs if url],
        previous_url=previous_url,
        next_url=next_url,
        detail=add_detail_messages(detail, report),
        chart=build_context_chart(
            report, detail.calls, MAX_SERVED_BAR_COUNT, options.first_call, options.last_call
        ),
        agent_page=agent_page,
        agent_parts={row.agent.agent_id: row for row in detail.agents},
        timeline=build_agent_timeline(agent_page.items, calls),
        call_page=view.paginate(detail.calls, "call_page", lambda call: call.number == options.target_call),
        injection_page=view.paginate(
            view.list_entries(injections), "injection_page", lambda item: (item[1].call, item[0]) == target
        ),
        miss_page=view.paginate(
            detail.cache_misses, "miss_page", lambda miss: miss.call == options.target_call
        ),
        unused_cache=detail.unused_cache,
    )

"""The Session view."""

from flask import Blueprint, Response

from ccproxy.queries.session_page import build_most_expensive_details
from ccproxy.views.html.session import render_session_page
from ccproxy.web.rendering import create_page_response, get_links
from ccproxy.web.session_access import open_session
from ccproxy.web.session_parameters import parse_view_options

blueprint = Blueprint("session", __name__)


@blueprint.get("/session/<session_id>")
def show_session(session_id: str) -> Response:
    options = parse_view_options(session_id)
    with open_session(session_id) as session:
        loaded = session.load_report_with_findings(options.unit)
        page = render_session_page(
            loaded.report,
            details=build_most_expensive_details(loaded, message_count=1, agent_count=0),
            links=get_links(),
            options=options,
            findings_call_count=session.findings_call_count,
        )
    return create_page_response(page)

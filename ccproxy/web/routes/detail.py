"""The Message and Agent views."""

from flask import Blueprint, Response, abort

from ccproxy.errors import CcproxyError
from ccproxy.queries.detail import build_detail, list_injections
from ccproxy.queries.selection import select_calls
from ccproxy.views.html.detail import render_detail_page
from ccproxy.web.rendering import create_page_response, get_links
from ccproxy.web.session_access import open_session
from ccproxy.web.session_parameters import parse_view_options

blueprint = Blueprint("detail", __name__)


@blueprint.get("/session/<session_id>/message/<int:message_index>")
@blueprint.get("/session/<session_id>/agent/<path:agent_ref>")
def show_detail(session_id: str, message_index: int | None = None, agent_ref: str | None = None) -> Response:
    options = parse_view_options(session_id)
    with open_session(session_id) as session:
        loaded = session.load_report_with_tool_groups(options.unit)
        try:
            selection = select_calls(loaded, message_index, agent_ref)
        except CcproxyError as error:
            abort(404, str(error))
        injections = list_injections(loaded.report, selection)
        page = render_detail_page(
            loaded.report, build_detail(loaded, selection), injections, get_links(), options
        )
    return create_page_response(page)

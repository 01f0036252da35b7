"""The File view."""

from flask import Blueprint, Response, abort, request

from ccproxy.queries.session_page import find_tracked_file
from ccproxy.views.html.tracked_file import render_file_page
from ccproxy.web.rendering import create_page_response, get_links
from ccproxy.web.session_access import open_session
from ccproxy.web.session_parameters import parse_view_options

blueprint = Blueprint("tracked_file", __name__)


@blueprint.get("/session/<session_id>/file")
def show_file(session_id: str) -> Response:
    options = parse_view_options(session_id)
    # A key can start or end with a space, so `path` is not stripped.
    if not (path := request.args.get("path")):
        abort(400, "`path` must name one of the session's files.")
    with open_session(session_id) as session:
        # The advice rules estimate what a Read saves.
        report = session.load_report_with_findings(options.unit).report
        if not (file := find_tracked_file(report, path)):
            abort(404, f"This session has no tracked file with the path {path!r}.")
        page = render_file_page(report, file, get_links(), options)
    return create_page_response(page)

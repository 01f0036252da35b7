"""The Now view, and the two parts of it that the page refreshes."""

import time

from flask import Blueprint, Response, current_app

from ccproxy.errors import CcproxyError
from ccproxy.live.overview import Overview
from ccproxy.queries.quota import compute_quota
from ccproxy.views.html.document import render_fragment
from ccproxy.views.html.now import build_quota_values, build_session_values
from ccproxy.web.history_access import is_history_locked, open_history
from ccproxy.web.indexing import IndexPendingError
from ccproxy.web.live_monitor import get_live_monitor
from ccproxy.web.rendering import create_page_response, get_links, render_view

# The first request also waits for the worker to start.
_PAGE_TIMEOUT_SECONDS = 3
_REFRESH_TIMEOUT_SECONDS = 1

blueprint = Blueprint("now", __name__)


@blueprint.get("/")
def show_now() -> Response:
    values = _load_session_values(_PAGE_TIMEOUT_SECONDS)
    # Behind a slow query of the history, the page's first refresh adds the quota.
    values |= build_quota_values(None, time.time()) if is_history_locked() else _load_quota_values()
    return render_view("now.html", ("now.css", "now.js", "refresh.js"), title="Now", **values)


@blueprint.get("/now/sessions")
def show_sessions_fragment() -> Response:
    values = _load_session_values(_REFRESH_TIMEOUT_SECONDS)
    return create_page_response(render_fragment("now_sessions.html", get_links(), **values))


@blueprint.get("/now/quota")
def show_quota_fragment() -> Response:
    return create_page_response(render_fragment("now_quota.html", get_links(), **_load_quota_values()))


def _load_session_values(timeout_seconds: float) -> dict[str, object]:
    try:
        overview = get_live_monitor(current_app).get_overview(timeout_seconds)
    except CcproxyError as error:
        overview = Overview(problem=str(error))
    return build_session_values(overview, time.time())


def _load_quota_values() -> dict[str, object]:
    try:
        with open_history(needs_analyses=False) as history:
            return build_quota_values(compute_quota(history, includes_parts=False), time.time())
    except IndexPendingError:
        return build_quota_values(None, time.time())

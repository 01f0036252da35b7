"""The History and Sessions views, which take the same filters."""

from contextlib import suppress

from flask import Blueprint, Flask, Response

from ccproxy.errors import CcproxyError
from ccproxy.queries.cost_selection import Focus
from ccproxy.queries.filters import SessionFilter
from ccproxy.queries.grouping import GROUPINGS
from ccproxy.queries.history_extras import is_small_history
from ccproxy.queries.history_page import build_history_page
from ccproxy.queries.session_table import SORT_KEYS, SessionTable, list_projects
from ccproxy.views.html.history_links import HistoryLinks
from ccproxy.views.html.pagination import paginate_items
from ccproxy.views.html.profile import render_profile_page
from ccproxy.views.html.session_table import render_session_table
from ccproxy.web.history_access import get_extras_cache, get_history_cache, open_history
from ccproxy.web.parameters import get_text, is_quota_requested, parse_choice, parse_filter, parse_integer
from ccproxy.web.rendering import create_page_response, get_links

blueprint = Blueprint("history", __name__)

_SESSIONS_PER_PAGE = 50
_WINDOWS_PER_PAGE = 8
# Each group repeats the whole tree, and more groups would be too narrow to see.
_MAX_GROUP_COUNT = 20
_PRELOADED_GROUPINGS = (None, "project")


@blueprint.get("/history")
def show_history() -> Response:
    session_filter = parse_filter()
    focus = _parse_focus()
    window_page_number = parse_integer("window_page", 1)
    is_complete = bool(get_text("complete"))
    extras_cache = get_extras_cache()
    with open_history() as history:
        if is_complete:
            extras_cache.discard_outdated_results(history)
        unit = extras_cache.load_unit(history, session_filter) if is_quota_requested() else None
        page_data = build_history_page(get_history_cache(), history, session_filter, focus, unit)
    extras = extras_cache.find_extras(history, session_filter, unit)
    if not extras and (is_complete or is_small_history(history)):
        extras = extras_cache.load_extras(history, session_filter, unit)
    page_data.advice = extras.advice if extras else None
    page_data.outdated_since = extras_cache.find_outdated_time(history, session_filter, unit)
    windows = paginate_items(extras.windows if extras else [], window_page_number, _WINDOWS_PER_PAGE)
    links = HistoryLinks(get_links(), session_filter.timezone, list_projects(history))
    return create_page_response(render_profile_page(page_data, history_links=links, windows=windows))


@blueprint.get("/sessions")
def show_sessions() -> Response:
    session_filter = parse_filter()
    focus = _parse_focus()
    is_quota = is_quota_requested()
    default_sort = "part" if focus.is_set else "time"
    sort = parse_choice("sort", SORT_KEYS, "quota" if is_quota else default_sort)
    page_number = parse_integer("page", 1)
    extras_cache = get_extras_cache()
    with open_history(needs_analyses=focus.is_set or is_quota) as history:
        if get_text("complete"):
            extras_cache.discard_outdated_results(history)
        unit = extras_cache.load_unit(history, session_filter) if is_quota else None
        outdated_since = extras_cache.find_outdated_unit_time(history, session_filter) if unit else None
        table = SessionTable(get_history_cache(), history, session_filter, focus, unit, get_text("q"))
        page = paginate_items(table.sort_sessions(sort), page_number, _SESSIONS_PER_PAGE)
        rows = table.build_rows(page.items)
    links = HistoryLinks(get_links(), session_filter.timezone, list_projects(history))
    totals = table.compute_totals()
    return create_page_response(render_session_table(totals, rows, page, sort, links, outdated_since))


def preload_history(app: Flask) -> None:
    """Fill the caches of a large history, which takes seconds, before the first request needs them."""
    # That request meets the same error, and shows it.
    with app.app_context(), suppress(CcproxyError, OSError):
        for group_by in _PRELOADED_GROUPINGS:
            with open_history() as history:
                if is_small_history(history):
                    return
                focus = Focus(group_by, max_group_count=_MAX_GROUP_COUNT)
                page_data = build_history_page(get_history_cache(), history, SessionFilter(), focus)
            # This compiles the templates.
            render_profile_page(page_data)


def _parse_focus() -> Focus:
    group_by = parse_choice("by", GROUPINGS, None)
    return Focus(group_by, get_text("group") if group_by else None, get_text("part"), _MAX_GROUP_COUNT)

"""Parse the query parameters that a session's views share."""

from flask import abort

from ccproxy.views.html.message_sorting import SORT_KEYS
from ccproxy.views.html.view_options import PAGE_SIZES, ViewOptions
from ccproxy.web.indexing import require_index
from ccproxy.web.parameters import get_text, is_quota_requested, parse_choice, parse_integer
from ccproxy.web.session_access import require_changed_session


def parse_view_options(session_id: str) -> ViewOptions:
    """This ends the request if the client has the current page, or if its unit needs the unfinished index."""
    sort = parse_choice("sort", list(SORT_KEYS), "index")
    order = parse_choice(
        "order", ("ascending", "descending"), "ascending" if sort == "index" else "descending"
    )
    first_call = parse_integer("from", None)
    last_call = parse_integer("to", None)
    if first_call is not None and last_call is not None and first_call > last_call:
        abort(400, f"`from` ({first_call}) must not exceed `to` ({last_call}).")
    page_numbers = {name: parse_integer(name, None) for name in PAGE_SIZES}
    is_in_quota = is_quota_requested()
    if is_in_quota:
        require_index(needs_analyses=False)
    return ViewOptions(
        session_version=require_changed_session(session_id),
        unit="quota" if is_in_quota else "usd",
        sort=sort,
        is_descending=order == "descending",
        first_call=first_call,
        last_call=last_call,
        page_numbers={name: number for name, number in page_numbers.items() if number is not None},
        target_call=parse_integer("call", None),
        target_entry=parse_integer("entry", None),
        full_text_id=get_text("full"),
    )

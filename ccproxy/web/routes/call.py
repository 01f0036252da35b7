"""The Call view: a whole request, its difference from the one before, and the full text of a block."""

from collections.abc import Iterator
from contextlib import contextmanager

from flask import Blueprint, Response, abort

from ccproxy.errors import CcproxyError
from ccproxy.queries.call_detail import build_call_detail, find_block
from ccproxy.schemas.call import CallDetail
from ccproxy.views.html import call as call_view
from ccproxy.views.html.pagination import paginate_items
from ccproxy.views.messages import call as call_messages
from ccproxy.views.messages import call_diff as diff_messages
from ccproxy.web.parameters import parse_choice, parse_integer
from ccproxy.web.rendering import get_links, render_view
from ccproxy.web.session_access import open_session

blueprint = Blueprint("call", __name__)

_BLOCKS_PER_PAGE = 100
_CHANGES_PER_PAGE = 50
_CHARACTERS_PER_PAGE = 100_000
_LINES_PER_PAGE = 1000


@blueprint.get("/session/<session_id>/call/<int:number>")
def show_call(session_id: str, number: int) -> Response:
    detail = _load_detail(session_id, number)
    title = f"Call {number:,} of {detail.call_count:,}"
    if detail.diff:
        difference = detail.diff.first_difference
        page_number = parse_integer(
            "page", difference.change_index // _CHANGES_PER_PAGE + 1 if difference else 1
        )
        changes = paginate_items(detail.diff.changes, page_number, _CHANGES_PER_PAGE)
        return _render_call("call_diff.html", detail, title=title, page=changes)
    page_number = parse_integer("page", (parse_integer("block", 1) - 1) // _BLOCKS_PER_PAGE + 1)
    blocks = paginate_items(detail.blocks, page_number, _BLOCKS_PER_PAGE)
    return _render_call("call_request.html", detail, title=title, page=blocks)


@blueprint.get("/session/<session_id>/call/<int:number>/block/<int:index>")
def show_block(session_id: str, number: int, index: int) -> Response:
    detail = _load_detail(session_id, number)
    with _translate_lookup_error():
        block = find_block(detail, index)
    change = detail.diff.get_change(index) if detail.diff else None
    lines = change.lines if change else []
    page_size = _LINES_PER_PAGE if lines else _CHARACTERS_PER_PAGE
    page = paginate_items(lines or block.text, parse_integer("page", 1), page_size)
    title = f"Block {index:,} of call {number:,}"
    return _render_call("call_block.html", detail, title=title, block=block, is_diff=bool(lines), page=page)


@contextmanager
def _translate_lookup_error() -> Iterator[None]:
    try:
        yield
    except CcproxyError as error:
        abort(404, str(error))


def _load_detail(session_id: str, number: int) -> CallDetail:
    includes_diff = parse_choice("diff", ("0", "1"), "0") == "1"
    with open_session(session_id) as session:
        loaded = session.load_report()
        with _translate_lookup_error():
            return call_messages.add_call_messages(build_call_detail(loaded, number, includes_diff))


def _render_call(template: str, detail: CallDetail, **values: object) -> Response:
    links = get_links()
    session_id = detail.session_id
    breadcrumbs = [(f"Session {session_id[:8]}", links.get_session_url(session_id))]
    if detail.message:
        message_url = links.get_message_url(session_id, detail.message, call=detail.call.number)
        breadcrumbs.append((f"Message {detail.message}", f"{message_url}#call-{detail.call.number}"))
    if agent_id := detail.call.agent_id:
        breadcrumbs.append((f"Agent {agent_id[:20]}", links.get_agent_url(session_id, agent_id)))
    return render_view(
        template,
        ("call.css",),
        detail=detail,
        breadcrumbs=breadcrumbs,
        call_view=call_view,
        call_messages=call_messages,
        diff_messages=diff_messages,
        **values,
    )

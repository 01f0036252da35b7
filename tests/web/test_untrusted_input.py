"""Every route, with markup in each captured field and with malformed ids and parameters."""

import html
import re
from urllib.parse import quote, urldefrag, urlsplit

import pytest

from ccproxy.views.html.view_options import PAGE_SIZES
from tests.builders import (
    SessionBuilder,
    make_assistant_turn,
    make_diff_text,
    make_reply,
    make_text_block,
    make_tool_result,
    make_tool_use,
    make_usage,
    make_user_turn,
    run_cli,
    wrap_in_reminder,
)
from tests.logged_session_builder import LoggedAgent
from tests.make_example import EXAMPLE_PATH

# It is also a valid file name, as a session's or an agent's id must be.
_MARKUP = "\"'><x-y {{7*7}} &#?%\x1b\u202e"
_PARAMETER_NAMES = [
    "project",
    "since",
    "until",
    "timezone",
    "by",
    "group",
    "part",
    "unit",
    "q",
    "sort",
    "order",
    "page",
    "window_page",
    "complete",
    "weight",
    "from",
    "to",
    "call",
    "entry",
    "full",
    "path",
    "diff",
    "block",
]
_MALFORMED_VALUES = [
    _MARKUP,
    "\0",
    "-1",
    "0",
    "9" * 18,
    "²",
    "9" * 30 + "d",
    "0001-01-01",
    "../..",
    "[*" * 300,
]


def build_session_with_markup():
    agent = LoggedAgent(SessionBuilder(_MARKUP, "2.1.358", f"/{_MARKUP}"))
    session = agent.session
    path = f"/{_MARKUP}/{_MARKUP}"
    agent.log_user(_MARKUP, gitBranch=_MARKUP)
    agent.call_tool("Read", _MARKUP, file_path=path)
    agent.run_command(_MARKUP, _MARKUP, is_error=True)
    session.log_attachment("edited_text_file", filename=path, snippet=f"1\t{_MARKUP}")
    session.log_attachment(_MARKUP, content=_MARKUP)
    subagent, _ = agent.spawn_agent(_MARKUP)
    subagent.call_tool(f"mcp__{_MARKUP}__{_MARKUP}", _MARKUP)
    agent.notify(_MARKUP, _MARKUP)
    tool_use = make_tool_use(_MARKUP, **{_MARKUP: _MARKUP})
    turns = [make_user_turn(wrap_in_reminder(_MARKUP), _MARKUP), make_assistant_turn(tool_use)]
    turns.append(make_user_turn(make_tool_result(tool_use, _MARKUP), make_diff_text(path, [_MARKUP])))
    for turn_count in (1, 3):
        reply = make_reply([_MARKUP], make_usage(write=9000), model=_MARKUP, stop_reason=_MARKUP)
        session.call(
            turns[:turn_count],
            reply,
            model=_MARKUP,
            system=[make_text_block(_MARKUP * turn_count)],
            tools=[{"name": _MARKUP, "description": _MARKUP * turn_count}],
            **{_MARKUP: turn_count},
        )
        session.log_reply(reply)
    session.log_error(_MARKUP)


def assert_no_markup(response):
    # JSON in a script element needs no escaped quotes.
    text = re.sub('<script type="application/json"[^<]*', "", response.text)
    assert "<x-y" not in text, response.request.url
    assert "\"'>" not in text, response.request.url
    # A form's value must retain its control characters.
    assert "\x1b" not in re.sub(' value="[^"]*"', "", text), response.request.url


def test_captured_markup_stays_text_on_every_linked_page(client):
    build_session_with_markup()
    pending = ["/history", "/sessions", "/sessions?q=x-y", "/now/quota"]
    visited = set()
    while pending:
        url = urlsplit(pending.pop())
        # One page for each combination of parameter names is enough.
        key = (url.path, frozenset(re.findall(r"(\w+)=", url.query)))
        if key in visited:
            continue
        visited.add(key)
        response = client.get(url.geturl())
        assert response.status_code == 200, url
        assert_no_markup(response)
        if len(key[1]) < 2:
            links = re.findall(r'href="(/[^"]+)"', response.text)
            pending += [urldefrag(html.unescape(link)).url for link in links]
    for route in ("/message/", "/agent/", "/call/", "/file"):
        assert any(route in path for path, _ in visited), route


@pytest.mark.parametrize("path", ["/history", "/sessions", "{}", "{}/message/1", "{}/call/5"])
def test_malformed_parameter_is_no_server_error(client, path):
    build_session_with_markup()
    url = path.format(f"/session/{quote(_MARKUP, safe='')}")
    for name in (*_PARAMETER_NAMES, *PAGE_SIZES):
        for value in _MALFORMED_VALUES:
            response = client.get(url, query_string={name: value})
            assert response.status_code in (200, 400, 404), (name, value)
            assert_no_markup(response)


def test_malformed_id_is_not_found(client, capsys):
    run_cli(capsys, "import", EXAMPLE_PATH)
    (session_path,) = set(re.findall(r"/session/[\w-]+", client.get("/sessions").text))
    for value in (_MARKUP, "\0", "0" * 50, "9" * 5000, "*", "..", "-1", str(EXAMPLE_PATH)):
        for prefix in (
            "/session",
            *(f"{session_path}/{name}" for name in ("message", "agent", "call", "call/1/block")),
        ):
            response = client.get(f"{prefix}/{quote(value, safe='')}", follow_redirects=True)
            assert response.status_code == 404, (prefix, value)
            assert_no_markup(response)

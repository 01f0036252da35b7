"""The views of a session update by themselves."""

import re
import time

from playwright.sync_api import expect

from ccproxy.paths import get_data_directory
from ccproxy.queries.session_cache import SessionCache
from ccproxy.queries.session_version import SessionVersionReader
from tests.builders import make_reply, make_tool_result, make_tool_use, make_usage
from tests.quota.test_command import log_message
from tests.views.sample_sessions import build_numbered_session, build_transcript_session

TIMEOUT_MS = 30_000


def test_an_unchanged_session_is_not_opened(client, monkeypatch):
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    session = build_transcript_session()
    url = f"/session/{session.id[:8]}"
    headers = {"If-None-Match": re.search('data-version=("[^"]*")', client.get(url).text)[1]}
    with monkeypatch.context() as patch:
        patch.delattr(SessionCache, "open")
        assert client.get(url, headers=headers).status_code == 304
    session.log_user("again")
    assert client.get(url, headers=headers).status_code == 200


def test_a_version_depends_on_the_time_only_while_the_session_is_recent():
    reader = SessionVersionReader(get_data_directory(), build_transcript_session().id)
    now = time.time()
    assert reader.read_version(now) != reader.read_version(now + 60)
    assert reader.read_version(now + 7200) == reader.read_version(now + 7260)


def test_a_captured_call_changes_the_version():
    session = build_numbered_session(1)
    log_message(session, 0, make_usage(1000), percent=1)
    reader = SessionVersionReader(get_data_directory(), session.id)
    now = time.time()
    version = reader.read_version(now)
    log_message(session, 60, make_usage(1000), percent=2)
    assert reader.read_version(now) != version


def test_a_refresh_adds_calls_and_keeps_the_open_row_and_the_focus(open_url):
    session = build_numbered_session(1)
    session.log_user("start")

    def log_call(call_number):
        tool_use = make_tool_use("Bash", command="ls")
        session.log_attachment("edited_text_file", filename="/shop/cart.py", snippet="1\ttotal = 7")
        session.log_reply(make_reply([tool_use], make_usage(read=4000 * call_number, write=100)))
        session.log_user(make_tool_result(tool_use, "ok"))

    log_call(1)
    page = open_url(f"/session/{session.id}/message/1")
    log_call(2)
    expect(page.locator("#readout")).to_contain_text("call 2", timeout=TIMEOUT_MS)
    page.locator("#injection-2-0 summary").press("Enter")
    log_call(3)
    expect(page.locator("#readout")).to_contain_text("call 3", timeout=TIMEOUT_MS)
    expect(page.locator("#injection-2-0[open] .captured")).to_contain_text("total = 7")
    expect(page.locator("#injection-2-0 summary")).to_be_focused()
    expect(page.locator("#connection-status")).to_be_hidden()
    page.locator("#plot").press("Enter")
    page.wait_for_url("**/call/3")

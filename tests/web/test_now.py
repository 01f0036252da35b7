import re
import time
from contextlib import suppress

import psutil
from playwright.sync_api import expect

from tests.builders import make_reply, make_usage, make_user_turn
from tests.quota.evidence import make_quota_headers
from tests.web.running_sessions import start_running_session, write_status

HOSTILE_TEXT = '"><img src=x onerror=alert(1)>'

expect.set_options(timeout=30_000)


def test_empty_state_says_what_to_do(open_url):
    page = open_url("/")
    expect(page.locator(".empty")).to_contain_text("ccproxy run -- claude")


def test_page_updates_in_place_and_reports_stopped_server(server, open_url):
    agents = [start_running_session(f"session{index}") for index in range(4)]
    page = open_url("/", viewport={"width": 375, "height": 500})
    # A card grows when its session is analyzed, and the browser then scrolls to keep the view still.
    expect(page.locator(".session-card .figures")).to_have_count(len(agents))
    card = page.locator("#session-session3")
    call_link = card.get_by_role("link", name=re.compile("^call "))
    call_link.focus()
    scroll_offset = page.evaluate("scrollY")
    agents[3].run_command("pwd")
    expect(call_link).to_have_text("call 2")
    expect(call_link).to_be_focused()
    assert scroll_offset > 0
    assert page.evaluate("scrollY") == scroll_offset

    write_status(agents[3], "waiting", waitingFor="approve Bash")
    expect(page.locator(".session-card").first).to_contain_text("approve Bash")
    expect(call_link).to_be_focused()
    expect(page).to_have_title(re.compile("^1 waiting"))

    server.process.terminate()
    expect(page.get_by_role("alert")).to_contain_text("The server has stopped")


def test_captured_text_stays_text_after_update(open_url):
    page = open_url("/", viewport={"width": 375, "height": 800})
    agent = start_running_session("one", None, HOSTILE_TEXT * 20, f"/{HOSTILE_TEXT}")
    agent.session.log_error(HOSTILE_TEXT)
    expect(page.locator(".session-card.dead .notice")).to_contain_text(HOSTILE_TEXT)
    expect(page.locator(".latest-message")).to_contain_text(HOSTILE_TEXT)
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_pending_index_is_not_reported_as_an_error(open_url):
    page = open_url("/")
    page.route("**/now/sessions", lambda route: route.fulfill(status=202))
    expect(page.get_by_role("alert")).to_contain_text("being indexed")
    page.unroute("**/now/sessions")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_killed_worker_is_reported_and_restarted(server, open_url):
    start_running_session("one")
    page = open_url("/")
    expect(page.locator(".figures")).to_be_visible()
    for child in psutil.Process(server.process.pid).children():
        with suppress(psutil.NoSuchProcess):
            if "--multiprocessing-fork" in child.cmdline():
                child.kill()
    expect(page.locator("#live-sessions .notice")).to_contain_text("has exited")
    expect(page.locator(".figures")).to_be_visible()


def test_quota_has_forecast_and_links_to_message(client):
    session = start_running_session("one").session
    now = time.time()
    for index in range(12):
        session.time = now - 3000 + 240 * index
        reply = make_reply(tokens=make_usage(32_000))
        headers = make_quota_headers({"5h-utilization": 0.05 * (index + 1), "5h-reset": int(now) + 4 * 3600})
        session.log_user("Go on.")
        session.call([make_user_turn("Go on.")], reply, response_headers=headers)
        session.log_reply(reply)
    text = client.get("/now/quota").text
    assert "60% used" in text
    assert "full at" in text
    assert "/session/one/message/" in text

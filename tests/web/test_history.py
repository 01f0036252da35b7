"""The History and Sessions views."""

import html
import operator
import re
import time

import pytest
from playwright.sync_api import expect

from ccproxy import api
from ccproxy.queries import history_extras
from ccproxy.queries.grouping import Query
from ccproxy.views.formatting import format_usd
from ccproxy.views.html import flame_graph
from ccproxy.web import history_access
from ccproxy.web.routes import history as history_routes
from tests.history_builder import build_work_session
from tests.quota.test_command import NOW, write_metered_sessions
from tests.views.sample_sessions import HOSTILE_TEXT


@pytest.fixture
def sessions():
    return [
        build_work_session(1, messages=3),
        build_work_session(2, day=2, path="/blog/post.py", project="/blog"),
        build_work_session(3, day=4, messages=1, tool="Edit"),
    ]


def get_page(client, url, **query):
    response = client.get(url, query_string=query or None)
    assert response.status_code == 200, response.text
    return response.text


def find_link(page, text):
    return html.unescape(re.search(rf'<a [^>]*href="([^"]*)"[^>]*>{text}', page)[1])


def find_element(page, tag, element_id):
    return re.search(rf'<{tag} [^>]*id="{element_id}".*?</{tag}>', page, re.DOTALL)[0]


def list_session_numbers(page):
    return [int(number) for number in re.findall(r'href="/session/(\d{8})-[^"/]*"', page)]


@pytest.mark.parametrize("path", ["/history", "/sessions"])
def test_empty_states_say_what_to_do(client, path):
    page = get_page(client, path)
    assert "ccproxy run -- claude" in page
    assert "<form" not in page
    build_work_session(1)
    assert "remove all filters" in get_page(client, path, project="other")


@pytest.mark.parametrize(
    "url", ["/history?by=x", "/history?since=x", "/history?unit=x", "/sessions?sort=x", "/sessions?page=x"]
)
def test_malformed_filter_is_named(client, url):
    response = client.get(url)
    assert response.status_code == 400
    assert "&#39;x&#39;" in response.text


def test_a_day_leads_to_its_hours_and_its_sessions(client, sessions):
    day_page = get_page(client, find_link(get_page(client, "/history?timezone=UTC"), "2026-12-03"))
    assert "Cost by hour" in day_page
    assert list_session_numbers(day_page) == [2]
    assert list_session_numbers(get_page(client, find_link(day_page, "List the sessions"))) == [2]
    assert list_session_numbers(get_page(client, find_link(day_page, r"2026-12-03 \d\d:00"))) == [2]


@pytest.mark.parametrize(("by", "label"), [("week", "week of 2026-11-30"), ("month", "2026-12<")])
def test_a_longer_period_leads_to_its_days(client, sessions, by, label):
    page = get_page(client, find_link(get_page(client, "/history", by=by), label))
    assert "Cost by day" in page
    assert list_session_numbers(page) == [1, 2, 3]


def test_a_file_leads_to_its_cost_in_each_session(client, sessions):
    file_page = get_page(client, find_link(get_page(client, "/history"), "cart.py"))
    assert "in 2 of 3 sessions" in file_page
    assert list_session_numbers(get_page(client, find_link(file_page, "List the sessions"))) == [1, 3]
    tool_results = next(node for node in api.profile(sessions[2].id).tree if node.name == "tool_results")
    page = get_page(client, "/sessions", part="tool_results/Edit")
    assert list_session_numbers(page) == [3]
    assert f"{format_usd(tool_results.children[0].cost_usd)}</b>" in page


def test_unknown_part_is_explained(client, sessions):
    assert "occurs in none of these sessions" in get_page(client, "/history", part="tool_results/None")


def test_sessions_are_sorted_paginated_and_searched(client, sessions, monkeypatch):
    monkeypatch.setattr(history_routes, "_SESSIONS_PER_PAGE", 2)
    assert list_session_numbers(get_page(client, "/sessions")) == [3, 2]
    page = get_page(client, "/sessions", sort="cost")
    assert list_session_numbers(page) == [1, 2]
    assert list_session_numbers(get_page(client, find_link(page, "Next"))) == [3]
    sessions[0].log_user("a late prompt")
    page = get_page(client, "/sessions", q="LATE")
    assert list_session_numbers(page) == [1]
    assert "a <mark>late</mark> prompt" in page
    assert find_link(page, "prompt in message 4") == f"/session/{sessions[0].id}/message/4"


def test_a_quota_window_filters_the_page(client, sessions):
    write_metered_sessions()
    build_work_session(9, day=30)
    page = get_page(client, "/history")
    assert '<meter class="desktop-only" max="100" value="88' in page
    window_page = get_page(client, find_link(page, "5-hour from <time>2026"))
    assert "Quota by hour" in window_page
    assert "%</title>" in find_element(window_page, "section", "most-expensive")
    assert "of a 5-hour limit" in window_page
    assert '<tr aria-current="true">' in window_page
    sessions_page = get_page(client, find_link(window_page, "List the sessions"))
    assert list_session_numbers(sessions_page) == [1]
    assert sessions_page.count('class="session-title"') == 3


@pytest.mark.parametrize("unit", ["usd", "quota"])
def test_a_large_history_defers_its_advice(client, sessions, monkeypatch, unit):
    monkeypatch.setattr(history_extras, "MAX_SMALL_HISTORY_BYTES", 0)
    build_work_session(4, messages=9, baseline=150_000, pause=600)
    write_metered_sessions()
    page = get_page(client, "/history", unit=unit)
    assert 'class="findings"' not in page
    assert 'class="findings"' in get_page(client, find_link(page, "Show them").partition("#")[0])
    assert "5-hour from" in get_page(client, "/history", unit=unit)


@pytest.mark.parametrize("unit", ["usd", "quota"])
def test_outdated_advice_is_labelled_and_can_be_updated(client, sessions, monkeypatch, unit):
    monkeypatch.setattr(history_extras, "MAX_SMALL_HISTORY_BYTES", 0)
    monkeypatch.setattr(history_access, "call_in_worker", operator.call)
    get_page(client, "/history", unit=unit, complete=1)
    assert 'id="outdated"' not in get_page(client, "/history", unit=unit)
    build_work_session(4, messages=9, baseline=150_000, pause=600)
    outdated_page = get_page(client, "/history", unit=unit)
    assert "leave out later changes" in outdated_page
    updated_page = get_page(client, find_link(outdated_page, "Update them"))
    assert 'id="outdated"' not in updated_page
    assert find_element(updated_page, "section", "findings") != find_element(
        outdated_page, "section", "findings"
    )


def test_outdated_quota_scale_of_sessions_is_labelled_and_can_be_updated(client, sessions, monkeypatch):
    monkeypatch.setattr(history_extras, "MAX_SMALL_HISTORY_BYTES", 0)
    assert 'id="outdated"' not in get_page(client, "/sessions", unit="quota")
    build_work_session(4, messages=9, baseline=150_000, pause=600)
    assert 'id="outdated"' not in get_page(client, "/sessions")
    outdated_page = get_page(client, "/sessions", unit="quota")
    assert "The quota's scale is as of" in outdated_page
    assert 'id="outdated"' not in get_page(client, find_link(outdated_page, "Update it"))


def test_a_large_history_is_decoded_before_its_first_request(client, sessions, monkeypatch):
    monkeypatch.setattr(history_extras, "MAX_SMALL_HISTORY_BYTES", 0)
    history_routes.preload_history(client.application)
    monkeypatch.delattr(Query, "select_costs")
    assert "3 sessions cost" in get_page(client, "/history")


def test_the_last_five_hours_are_measured_in_the_five_hour_limit(client, monkeypatch):
    write_metered_sessions()
    monkeypatch.setattr(time, "time", lambda: NOW)
    assert "of a 5-hour limit" in get_page(client, "/history", since="5h", unit="quota")


def test_recent_calls_without_a_weekly_reading_list_only_five_hour_windows(client, monkeypatch):
    write_metered_sessions()
    monkeypatch.setattr(time, "time", lambda: NOW)
    windows = find_element(get_page(client, "/history"), "section", "windows")
    assert re.findall(r">(\S+) from ", windows) == ["5-hour"]


def test_the_answer_links_to_the_most_expensive_day(client, sessions):
    summary = find_element(get_page(client, "/history", timezone="UTC"), "div", "summary")
    assert "The most expensive day is" in summary
    assert list_session_numbers(get_page(client, find_link(summary, "2026-12-01"))) == [1]


def test_a_part_filters_the_tiles_and_the_advice(client, sessions):
    build_work_session(4, messages=9, baseline=150_000, pause=600)
    nodes = {node.name: node for node in api.profile().tree}
    page = get_page(client, "/history", part="baseline")
    totals = find_element(page, "dl", "totals")
    assert f"{format_usd(nodes['baseline'].cost_usd)}</dd>" in totals
    assert f"{format_usd(nodes['baseline'].miss_cost_usd)}</dd>" in totals
    assert "The advice saves" not in totals
    assert "<td>$" not in find_element(page, "table", "periods").replace("<td>$0.00", "")
    findings = find_element(get_page(client, "/history", part="prompts"), "section", "findings")
    visible_text, _, collapsed_text = findings.partition("about other parts or whole calls")
    assert "No finding is about this part" in visible_text
    assert "<h3>" not in visible_text
    assert "<h3>" in collapsed_text


def test_the_chosen_part_has_all_its_children(client, sessions, monkeypatch):
    monkeypatch.setattr(flame_graph, "MAX_NODE_COUNT", 2)
    frame = '["/blog/post.py",'
    assert frame not in get_page(client, "/history")
    assert frame in get_page(client, "/history", part="tool_results/Read")


def test_zoom_and_search_survive_back_reload_and_a_link(sessions, open_url):
    page = open_url("/history?timezone=UTC")
    page.locator(".frame").first.wait_for()
    page.keyboard.type("/blog\\*.py")
    page.locator("#node-rows button", has_text="Read").press("Enter")
    expect(page.locator(".answer")).to_contain_text("in 1 of 3 sessions")
    expect(page.locator("#most-expensive tbody tr")).to_have_count(1)
    expect(page.locator(".frame:focus")).to_contain_text("post.py")
    page.reload()
    expect(page.locator("#node-heading")).to_have_text("in /blog/post.py")
    page.go_back()
    expect(page.locator("#most-expensive tbody tr")).to_have_count(3)
    page.locator("#plot").press("End")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("1 session, 2026-12-05")
    expect(page.locator("#search")).to_have_value("blog\\*.py")


def test_captured_text_stays_text_and_the_answer_fits_a_phone(open_url):
    build_work_session(1, path=f"/{HOSTILE_TEXT}/a.py", project=f"/{HOSTILE_TEXT}").log_user(HOSTILE_TEXT)
    page = open_url("/history", viewport={"width": 375, "height": 740})
    page.click("#subjects a")
    expect(page.locator(".answer")).to_contain_text("in 1 of 1 session")
    expect(page.locator("#clear-part")).to_contain_text("<img src=x")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.click("text=List the sessions")
    page.fill("[name=q]", "onerror")
    page.keyboard.press("Enter")
    expect(page.locator(".search-match")).to_contain_text("<img src=x")
    assert page.locator("img").count() == 0
    cell = page.locator("#sessions tbody b").bounding_box()
    assert cell["x"] + cell["width"] <= 375


def test_the_browser_adds_the_deferred_advice(open_url):
    session = build_work_session(1, messages=9, baseline=150_000, pause=600)
    session.log_line("padding", text="x" * history_extras.MAX_SMALL_HISTORY_BYTES)
    page = open_url("/history")
    page.locator("#findings > .findings").wait_for()
    expect(page.locator("#totals")).to_contain_text("The advice saves")
    expect(page.locator("[data-deferred]")).to_have_count(0)
    assert "complete" not in page.url
    page.locator("#node-rows button", has_text="prompts").click()
    expect(page.locator("#totals")).to_contain_text("Cost of this part")
    expect(page.locator("#findings")).to_contain_text("No finding is about this part")

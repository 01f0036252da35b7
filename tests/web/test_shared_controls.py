"""The controls that the app shares with the offline pages."""

import pytest
from playwright.sync_api import expect

from ccproxy.schemas.advice import AdviceAction, Finding, FindingDetails, Subject
from ccproxy.views.html.links import Links
from ccproxy.views.html.pagination import paginate_items
from ccproxy.views.html.session import render_session_page
from ccproxy.views.messages.actions import get_pasteable_text
from ccproxy.views.messages.glossary import DEFINITIONS
from tests.logged_session_builder import start_session
from tests.web.servers import start_server

SKILL_NAMES = [f"skill-{index}" for index in range(6)]


@pytest.fixture
def offline_page(browser, tmp_path):
    agent = start_session()
    agent.reply("Done.")
    report = agent.session.report()
    action = AdviceAction(type="setting", code="cap_output", value=9000, settings={"env": {"LIMIT": "9000"}})
    details = FindingDetails(subjects=[Subject("skill", name) for name in SKILL_NAMES])
    report.findings = [
        Finding(kind="unused_skills", tokens=1, cost_usd=1, actions=[action], facts=details),
        Finding(
            title="The baseline includes baseline.py and `a baseline b`", tokens=1, cost_usd=1, remedy=""
        ),
    ]
    path = tmp_path / "report.html"
    path.write_text(render_session_page(report), "utf-8")
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.goto(path.as_uri())
        yield page


def test_keyboard_copies_apply_command(offline_page):
    button = offline_page.locator("#findings").get_by_role("button", name="Copy the command").first
    button.press("Enter")
    expect(button).to_have_text("Copied")
    assert (
        offline_page.evaluate("navigator.clipboard.readText()") == "ccproxy startup --apply output-limit:9000"
    )


def test_finding_lists_all_subjects(offline_page):
    offline_page.get_by_text("All 6 names").press("Enter")
    assert offline_page.locator(".subjects code").all_inner_texts() == SKILL_NAMES


def test_focused_term_shows_definition(offline_page):
    # The locator is strict, so it fails if the file name or the code is marked too.
    offline_page.locator("#findings h3", has_text="baseline.py").locator("dfn").focus()
    assert offline_page.get_by_role("tooltip").inner_text() == DEFINITIONS["baseline"]
    offline_page.keyboard.press("Escape")
    assert offline_page.get_by_role("tooltip").count() == 0


def test_offline_theme_survives_reload(offline_page):
    offline_page.press("#theme", "Enter")
    offline_page.reload()
    assert offline_page.get_attribute("html", "data-theme") == "dark"


def test_theme_applies_on_another_port(open_url):
    page = open_url("/unknown")
    page.click("#theme")
    with start_server() as other_server:
        other_page = page.context.new_page()
        other_page.goto(other_server.origin)
        assert other_page.get_attribute("html", "data-theme") == "dark"


def test_instruction_for_claude_md_is_pasteable():
    assert get_pasteable_text(AdviceAction(type="edit", code="read_once")).startswith("Do not read")
    assert get_pasteable_text(AdviceAction(type="habit", code="lower_effort")) is None


@pytest.mark.parametrize(("number", "expected_items"), [(0, [0, 1]), (2, [2, 3]), (99, [4])])
def test_page_number_is_clamped(number, expected_items):
    assert list(paginate_items(range(5), number, 2).items) == expected_items


def test_links_quote_captured_text_and_reset_page():
    links = Links("/sessions", {"q": "a&b", "page": "3"})
    assert links.get_current_url(sort="cost") == "/sessions?q=a%26b&sort=cost"
    assert links.get_agent_url("a?b", "c#d") == "/session/a%3Fb/agent/c%23d"
    assert Links().get_session_url("a") is None

"""The scripts and the content security policy also work in a browser other than Chromium."""

import pytest

from tests.builders import run_cli
from tests.firefox import launch_firefox
from tests.make_example import EXAMPLE_PATH
from tests.web.running_sessions import start_running_session

_ENTER_KEY = "\ue007"


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    with launch_firefox(tmp_path_factory.mktemp("firefox")) as session:
        yield session


def test_served_app_updates_and_leads_to_a_call(firefox, server):
    prompt = "<img src=x onerror=alert(1)>"
    agent = start_running_session("one", prompt=prompt)
    firefox.run_command("Navigate", url=server.login_url)
    firefox.wait_for_element('.figures a[href$="/call/1"]')
    assert firefox.run_command("GetCurrentURL") == f"{server.origin}/"
    assert firefox.evaluate_expression("document.querySelector('.latest-message bdi').textContent") == prompt

    agent.run_command("pwd")
    firefox.click_element('.figures a[href$="/call/2"]')
    assert "Call 2 of 2" in firefox.run_command("GetTitle")
    firefox.run_command("Back")
    firefox.click_element('nav a[href="/history"]')
    firefox.wait_for_element("#flame > *")


def test_offline_profile_retains_search_and_theme_after_reload(firefox, capsys, tmp_path):
    path = tmp_path / "profile.html"
    run_cli(capsys, "profile", EXAMPLE_PATH, "--html", path)
    firefox.run_command("Navigate", url=path.as_uri())
    firefox.click_element("#theme")
    theme = firefox.evaluate_expression("document.documentElement.dataset.theme")
    firefox.type_text("#search", f"Bash{_ENTER_KEY}")
    firefox.wait_for_element("#matches:not(:empty)")
    assert "q=Bash" in firefox.run_command("GetCurrentURL")

    firefox.run_command("Refresh")
    firefox.wait_for_element("#matches:not(:empty)")
    firefox.wait_for_element(f"html[data-theme={theme}] #flame > *")


def test_offline_report_expands_and_focuses_a_bookmarked_message(firefox, capsys, tmp_path):
    path = tmp_path / "report.html"
    run_cli(capsys, "report", EXAMPLE_PATH, "--html", path)
    firefox.run_command("Navigate", url=f"{path.as_uri()}#message-4")
    firefox.wait_for_element("#message-4[open]")
    assert firefox.evaluate_expression("document.activeElement.parentElement.id") == "message-4"
    assert (
        firefox.evaluate_expression("getComputedStyle(document.querySelector('.top-bar')).display") == "flex"
    )

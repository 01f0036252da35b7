"""The live views of the web app, on a running client."""

import json

from playwright.sync_api import expect

from ccproxy.harness.messages import build_tool_call
from ccproxy.harness.pty_driver import PtyDriver
from ccproxy.harness.sandbox import Sandbox
from tests.browser import launch_chromium
from tests.clients import get_client_command
from tests.web.servers import start_server

TIMEOUT_MS = 30_000


def test_now_view_follows_running_client(api, tmp_path, monkeypatch):
    sandbox = Sandbox(tmp_path / "sandbox", get_client_command("2.1.361"), {"ANTHROPIC_BASE_URL": api.url})
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(sandbox.config_dir))
    command_call = build_tool_call("Bash", command="touch approved.txt")
    agent_call = build_tool_call(
        "Agent",
        description="Create the file",
        prompt=api.script_prompt("create it", command_call),
        subagent_type="general-purpose",
    )
    with start_server() as server, launch_chromium() as browser:
        page = browser.new_page()
        page.goto(server.login_url)
        card = page.locator(".session-card")
        driver = PtyDriver(sandbox, ["--settings", json.dumps({"permissions": {"ask": ["Bash"]}})])
        try:
            driver.send(api.script_prompt("hello"))
            expect(card.locator(".badge")).to_have_text("idle", timeout=TIMEOUT_MS)
            expect(card).to_contain_text("warm", timeout=TIMEOUT_MS)
            driver.submit(api.script_prompt("delegate", agent_call), lambda: not driver.is_idle())
            driver.wait_until(lambda: card.locator(".badge").inner_text() == "waiting")
            expect(card.locator("table")).to_contain_text("Create the file", timeout=TIMEOUT_MS)
        finally:
            driver.close()
        expect(page.locator("#finished-sessions")).to_contain_text("delegate", timeout=TIMEOUT_MS)


def test_session_view_follows_running_client(api, tmp_path, monkeypatch):
    sandbox = Sandbox(tmp_path / "sandbox", get_client_command("2.1.361"), {"ANTHROPIC_BASE_URL": api.url})
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(sandbox.config_dir))
    with start_server() as server, launch_chromium() as browser:
        page = browser.new_page()
        page.goto(server.login_url)
        driver = PtyDriver(sandbox, [])
        try:
            driver.send(api.script_prompt("hello"))
            page.locator(".session-card h2 a").click()
            expect(page.locator(".metrics")).to_contain_text("1 message, 1 call", timeout=TIMEOUT_MS)
            driver.send(api.script_prompt("list the files", build_tool_call("Bash", command="ls")))
            expect(page.locator("#message-2")).to_contain_text("list the files", timeout=TIMEOUT_MS)
            expect(page.locator("#readout")).to_contain_text("call 3", timeout=TIMEOUT_MS)
        finally:
            driver.close()

"""The source of each injection on real clients, with the capture and from the transcript alone."""

import json
import uuid
from pathlib import Path

import pytest

from ccproxy.client.attachments import ATTACHMENT_RULES
from ccproxy.harness.messages import build_tool_call
from ccproxy.harness.sdk_driver import SdkDriver
from ccproxy.paths import get_data_directory
from ccproxy.sessions.report_loader import load_report
from tests.integration import mcp_server

DEFINITION_TEMPLATE = "---\nname: {0}\ndescription: Does {0}.\n---\nDo it now.\n"


def load_both_reports(sandbox, tmp_path):
    reports = [
        load_report(sandbox.session_id, data_directory)
        for data_directory in (get_data_directory(), tmp_path / "no-capture")
    ]
    assert [report.source for report in reports] == ["wire", "transcript"]
    return reports


def set_hooks(sandbox, **events):
    hooks = {
        event: [
            {"matcher": matcher, "hooks": [{"type": "command", "command": command} for command in commands]}
        ]
        for event, (matcher, *commands) in events.items()
    }
    sandbox.write(".claude/settings.json", json.dumps({"hooks": hooks}))


def filter_injections(report, kind):
    return [injection for injection in report.injections() if injection.kind == kind]


@pytest.mark.parametrize(("version", "event"), [("2.1.361", "PreToolUse"), ("2.1.150", "SessionStart")])
def test_two_hooks_on_one_event_are_attributed_separately(
    api, create_proxied_sandbox, tmp_path, version, event
):
    sandbox = create_proxied_sandbox(version)
    set_hooks(sandbox, **{event: ("", "cat a.json", "head b.json")})
    for number in range(3):
        for name, context in (("a", "Mind the house rules. " * 200), ("b", f"Build number {number}")):
            output = {"hookEventName": event, "additionalContext": context}
            sandbox.write(f"{name}.json", json.dumps({"hookSpecificOutput": output}))
        with SdkDriver(sandbox) as driver:
            driver.send(api.script_prompt(f"prompt {number}", build_tool_call("Bash", command="true")))
    for report in load_both_reports(sandbox, tmp_path):
        hooks = filter_injections(report, "hook")
        assert [hook.repeat for hook in hooks if hook.added_by == "hook:cat"] == [False, True, True]
        assert [hook.repeat for hook in hooks if hook.added_by == "hook:head"] == [False] * 3
        assert len(hooks) == 6
        assert "hook_repeat" in {finding.kind for finding in report.findings}


@pytest.mark.parametrize("version", ["2.1.150", "2.1.250", "2.1.361"])
def test_each_injection_has_its_transcript_line_and_its_source(
    api, create_proxied_sandbox, tmp_path, version
):
    sandbox = create_proxied_sandbox(version)
    set_hooks(sandbox, PostToolUse=("Write", "echo bad >&2; exit 2"))
    sandbox.write("cart.py", "".join(f"item_{index} = {7 * index}\n" for index in range(80)))
    sandbox.write("pkg/a.py", "a = 1\n")
    sandbox.write("CLAUDE.md", "Use tabs.\n")
    sandbox.write("../home/.claude/CLAUDE.md", "Be kind.\n")
    sandbox.write(".claude/skills/ship/SKILL.md", DEFINITION_TEMPLATE.format("ship"))
    sandbox.write("../home/.claude/skills/mine/SKILL.md", DEFINITION_TEMPLATE.format("mine"))
    sandbox.write("../kit/skills/lint/SKILL.md", DEFINITION_TEMPLATE.format("lint"))
    sandbox.write("../kit/.claude-plugin/plugin.json", '{"name": "kit"}')
    write = build_tool_call("Write", file_path=str(sandbox.project / "new.py"), content="x")
    wait = build_tool_call("Bash", command="touch go; until [ -e done ]; do sleep 0.1; done; sleep 2")
    background = build_tool_call(
        "Bash", command="until [ -e go ]; do sleep 0.1; done; touch done", run_in_background=True
    )
    with SdkDriver(sandbox, ["--plugin-dir", str(sandbox.root / "kit")]) as driver:
        driver.send(
            api.script_prompt(
                "write",
                write,
                build_tool_call("Skill", skill="kit:lint"),
                build_tool_call("Skill", skill="mine"),
            )
        )
        driver.send(api.script_prompt("wait", background, wait))
        driver.send("see @cart.py")
        driver.send("see @pkg")
    capture_report, transcript_report = load_both_reports(sandbox, tmp_path)

    for kind in ("hook", "notification", "file_mention"):
        sent_injections = filter_injections(capture_report, kind)
        transcript_injections = filter_injections(transcript_report, kind)
        sent_lines = {injection.transcript_line for injection in sent_injections}
        assert sent_lines
        assert sent_lines == {injection.transcript_line for injection in transcript_injections}
        assert sum(injection.tokens for injection in transcript_injections) == pytest.approx(
            sum(injection.tokens for injection in sent_injections), rel=0.1, abs=20
        )
    assert {
        Path(injection.subject).name: injection.added_by
        for injection in filter_injections(capture_report, "instructions")
        if "shop" in injection.subject
    } == {"CLAUDE.md": "project"}
    assert [injection.added_by for injection in filter_injections(capture_report, "instructions")] == [
        "user",
        "project",
    ]
    for report in (capture_report, transcript_report):
        assert [injection.added_by for injection in filter_injections(report, "hook")] == ["hook:echo"]
        assert [injection.added_by for injection in filter_injections(report, "skill_body")] == [
            "plugin:kit",
            "user",
        ]
        assert len(filter_injections(report, "notification")) == 1
        assert filter_injections(report, "other") == []
        skill_sources = {
            skill.name: skill.added_by for skill in filter_injections(report, "skill_listing")[0].skills
        }
        assert [skill_sources.pop(name) for name in ("mine", "ship", "kit:lint")] == [
            "user",
            "project",
            "plugin:kit",
        ]
        assert set(skill_sources.values()) == {"client"}
    records = map(json.loads, sandbox.find_transcript().read_text().splitlines())
    types = {record["attachment"]["type"] for record in records if record["type"] == "attachment"}
    assert types <= {row.type for row in ATTACHMENT_RULES}


def test_a_custom_subagent_keeps_its_name(api, create_proxied_sandbox, tmp_path):
    sandbox = create_proxied_sandbox("2.1.361")
    sandbox.write(".claude/agents/ledger-checker.md", DEFINITION_TEMPLATE.format("ledger-checker"))
    task = {"description": "check", "prompt": "check it", "run_in_background": False}
    with SdkDriver(sandbox) as driver:
        driver.send(
            api.script_prompt("delegate", build_tool_call("Agent", subagent_type="ledger-checker", **task))
        )
    for report in load_both_reports(sandbox, tmp_path):
        assert [agent.agent_type for agent in report.agents] == ["ledger-checker"]
        assert {record.agent for record in report.leaves} == {None, "ledger-checker"}


@pytest.mark.parametrize("deferred", [True, False])
def test_a_servers_cost_is_attributed_even_after_it_is_removed(
    api, create_proxied_sandbox, tmp_path, deferred
):
    sandbox = create_proxied_sandbox("2.1.361")
    sandbox.variables["ENABLE_TOOL_SEARCH"] = str(deferred).lower()
    with SdkDriver(sandbox) as driver:
        driver.send(api.script_prompt("without"))
    (call_without_server,) = load_report(sandbox.session_id, get_data_directory()).calls()
    sandbox.session_id = str(uuid.uuid4())
    with SdkDriver(sandbox, mcp_server.build_client_arguments("big", 100)) as driver:
        driver.send(api.script_prompt("one"))
        driver.send(api.script_prompt("two"))
    with SdkDriver(sandbox) as driver:
        driver.send(api.script_prompt("three"))
    for report in load_both_reports(sandbox, tmp_path):
        (server,) = report.baseline.mcp_servers
        assert server.name == "big"
        assert server.tools == 100
        assert server.used is False
        assert server.cost_usd > 0
        added_tokens = next(report.calls()).context_tokens - call_without_server.context_tokens
        assert (
            server.baseline_tokens
            == report.baseline.tokens - report.baseline.system_tokens - report.baseline.tool_tokens
        )
        assert report.baseline.mcp_tokens == server.tokens == pytest.approx(added_tokens, rel=0.02)


def test_the_lists_that_follow_a_compaction_are_repeats_after_one_prompt_too(
    api, create_proxied_sandbox, tmp_path
):
    sandbox = create_proxied_sandbox("2.1.361")
    with SdkDriver(sandbox) as driver:
        for prompt in (api.script_prompt("one"), "/compact", api.script_prompt("two")):
            driver.send(prompt)
    for report in load_both_reports(sandbox, tmp_path):
        first_message, last_message = report.messages
        assert {"skill_listing", "agent_listing", "deferred_tools"} <= {
            injection.kind for injection in last_message.injections if injection.repeat
        }
        assert last_message.repeat_tokens > 0.85 * first_message.injected_tokens

"""`report`, `advise` and the pages get their findings and savings from one calculation."""

import os
from pathlib import Path

import pytest

from ccproxy import api
from ccproxy.sessions import advice_environment
from ccproxy.views.formatting import format_usd
from tests.builders import SessionBuilder, make_reply, make_tool_use, make_usage, run_cli, run_cli_json
from tests.cached_session_builder import (
    FILLER_TEXT,
    CachedSessionBuilder,
    make_hook_output,
    make_mcp_tool,
    make_read_step,
    make_skill_listing,
)
from tests.clients import require_public_data

OTHER_SESSION_ID = "ffffffff-0000-4000-8000-000000000001"


def assert_commands_agree(capsys, session_id):
    report = run_cli_json(capsys, "report", session_id)
    advice = run_cli_json(capsys, "advise", session_id)
    for finding in advice["findings"]:
        assert finding.pop("top_session_id") == report["session_id"]
        del finding["sessions"]
        del finding["saving_usd_per_month"]
        del finding["saving_quota_use_per_week"]
        assert (finding["saving_usd"] or 0) <= finding["cost_usd"]
    assert report["findings"] == advice["findings"]
    assert advice["total_saving_usd"] < advice["total_cost_usd"]
    return advice


def build_paused_session(minutes, injected=()):
    builder = CachedSessionBuilder().send_prompt(make_read_step(count=1000), injected=injected)
    for _ in range(3):
        builder.pause(minutes).send_prompt(injected=injected)
    return builder


def build_session_with_extensions():
    listing = make_skill_listing("ship", "kit:bake", size=200)
    return CachedSessionBuilder(tools=[make_mcp_tool("mail")], day=30).send_prompt(injected=[listing])


def test_report_and_advise_agree_on_overlapping_findings(capsys):
    builder = build_paused_session(20, [make_hook_output(FILLER_TEXT * 300)])
    assert len(assert_commands_agree(capsys, builder.session.id)["findings"]) == 3


def test_report_and_advise_agree_on_real_sessions(capsys, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(require_public_data("sessions")))
    for session_id in ("f82fa48e", "5ed1d306", "1262c0a7"):
        assert_commands_agree(capsys, session_id)


def test_both_commands_say_that_a_setting_has_fixed_a_finding(capsys):
    session_id = build_paused_session(20).session.id
    config_directory = Path(os.environ["CLAUDE_CONFIG_DIR"])
    config_directory.mkdir(exist_ok=True)
    (config_directory / "settings.json").write_text('{"promptCacheTtl": "1h"}')
    for command in ("report", "advise"):
        stdout = run_cli(capsys, command, session_id)[1]
        assert "already fix 1 of the findings" in stdout
        assert "No known change" not in stdout


def test_advise_names_a_cause_that_has_no_step(capsys):
    build_paused_session(90)
    stdout = run_cli(capsys, "advise")[1]
    assert "1. The cache expired in a pause" in stdout
    assert "No known change" not in stdout


def test_a_saving_beyond_its_findings_cost_goes_to_the_finding_that_it_fixes():
    session = SessionBuilder(version="2.1.358")
    usages = [make_usage(0, 0, 20_000), make_usage(0, 20_000, 130_000), make_usage(0, 0, 150_000)]
    for index, usage in enumerate([*usages, *[make_usage(0, 150_000, 0)] * 100]):
        session.time += 9000 * (index == 2)
        session.log_user("go on")
        session.log_reply(make_reply(tokens=usage))
    findings = {finding.kind: finding for finding in session.report().findings}
    assert findings["cache_expiry"].actions[0].code == "compact_first"
    assert findings["cache_expiry"].saving_usd == findings["cache_expiry"].cost_usd
    assert findings["long_context"].saving_usd > 4 * findings["cache_expiry"].saving_usd


@pytest.mark.parametrize(
    ("tool_use", "used_kind"),
    [
        (make_tool_use("Skill", skill="ship"), "unused_skills"),
        (make_tool_use("Read", file_path="/home/me/.claude/skills/ship/SKILL.md"), "unused_skills"),
        (make_tool_use("Read", file_path="C:\\me\\skills\\ship\\SKILL.md"), "unused_skills"),
        (make_tool_use("Bash", command="cat skills/bake/SKILL.md"), "unused_plugins"),
        (make_tool_use("Agent", subagent_type="kit:checker"), "unused_plugins"),
        (make_tool_use("mcp__mail__ask"), "unused_mcp"),
        (make_tool_use("Read", file_path="/shop/ship/README.md"), None),
    ],
)
def test_use_in_another_session_counts_in_every_command(tool_use, used_kind):
    other_session = SessionBuilder(OTHER_SESSION_ID)
    other_session.log_user("go")
    other_session.log_reply(make_reply([tool_use]))
    session_id = build_session_with_extensions().session.id
    expected_kinds = {"unused_skills", "unused_plugins", "unused_mcp"} - {used_kind}
    for result in (api.report(session_id), api.advise(session_id), api.advise(since="2026-12-20")):
        assert {finding.kind for finding in result.findings} == expected_kinds


def test_a_report_reads_the_history_only_if_an_extension_is_unused(monkeypatch):
    monkeypatch.setattr(
        advice_environment, "load_session_summaries", lambda _: pytest.fail("history was read")
    )
    builder = build_paused_session(20, [make_skill_listing("dataviz")])
    assert builder.get_finding("cache_expiry")


def test_the_step_covers_every_unused_server():
    tools = [make_mcp_tool("large", 900), *(make_mcp_tool(f"small{index}", 5) for index in range(5))]
    finding = CachedSessionBuilder(tools=tools).send_prompt().get_finding("unused_mcp")
    assert finding.title.startswith("6 MCP servers")
    assert len(finding.actions[0].settings["deniedMcpServers"]) == 6


@pytest.mark.parametrize(
    ("value", "expected"),
    [(0.575, "$0.58"), (0.575 - 1e-15, "$0.58"), (0.125, "$0.13"), (0.0125, "$0.013"), (0.5749, "$0.57")],
)
def test_an_exact_half_rounds_up_whatever_the_float_error(value, expected):
    assert format_usd(value) == expected

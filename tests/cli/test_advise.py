import json
import math
import os
import uuid
from pathlib import Path

import msgspec
import pytest

from ccproxy import api
from ccproxy.client import cost_settings
from ccproxy.client.releases import get_release_behaviours
from ccproxy.export.pseudonyms import Pseudonymizer
from ccproxy.export.redaction import redact_advice
from ccproxy.sessions import analysis_cache
from ccproxy.views.messages.reports import add_advice_messages
from tests.builders import make_tool_use, run_cli, run_cli_json, wrap_in_reminder
from tests.cached_session_builder import (
    FILLER_TEXT,
    CachedSessionBuilder,
    find_action,
    make_hook_output,
    make_mcp_tool,
    make_read_step,
    make_shell_step,
    make_skill_listing,
)
from tests.clients import require_public_data
from tests.logged_session_builder import start_session

RELEASED_EXPORT = Path(__file__).with_name("redacted-1.json")


def build_paused_session(minutes, count=1000, injected=(), **options):
    builder = CachedSessionBuilder(**options).send_prompt(make_read_step(count=count), injected=injected)
    for _ in range(3):
        builder.pause(minutes).send_prompt(injected=injected)
    return builder


def find_advised_finding(kind, **filters):
    return next((finding for finding in api.advise(**filters).findings if finding.kind == kind), None)


def test_empty_history_prints_notice(capsys):
    exit_code, stdout, stderr = run_cli(capsys, "advise")
    assert exit_code == 0
    assert stdout == ""
    assert stderr
    assert run_cli_json(capsys, "advise")["findings"] == []


def test_findings_are_merged_and_monthly_saving_is_extrapolated(capsys):
    builders = [build_paused_session(0, injected=[make_hook_output()], day=day) for day in (0, 15)]
    advice = run_cli_json(capsys, "advise")
    finding = next(finding for finding in advice["findings"] if finding["kind"] == "hook_repeat")
    assert finding["sessions"] == 2
    assert "(6×)" in finding["title"]
    assert finding["actions"][0]["text"]
    assert finding["saving_usd"] == pytest.approx(
        sum(builder.get_finding("hook_repeat").saving_usd for builder in builders)
    )
    assert finding["saving_usd_per_month"] == pytest.approx(2 * finding["saving_usd"], rel=0.001)
    assert advice == json.loads(msgspec.json.encode(api.advise()))


@pytest.mark.parametrize(("last_day", "shows_month"), [(0, False), (5, False), (6, True)])
def test_total_is_extrapolated_only_from_a_week_of_history(capsys, last_day, shows_month):
    for day in {0, last_day}:
        build_paused_session(20, day=day)
    _, total_line, *step_lines = run_cli(capsys, "advise")[1].splitlines()
    assert ("a month" in total_line) == shows_month
    assert "a month" not in " ".join(step_lines)


def test_step_that_startup_can_write_has_a_command(capsys):
    build_paused_session(20, tools=[make_mcp_tool("mail")])
    assert (
        "Apply 1 and 2, with other reductions: ccproxy startup --apply recommended"
        in run_cli(capsys, "advise")[1]
    )
    filtered_stdout = run_cli(capsys, "advise", "--since", "2020-01-01")[1]
    assert "Apply 1: ccproxy startup --apply cache:1h\n" in filtered_stdout
    assert "Measure and apply 2: ccproxy startup\n" in filtered_stdout
    assert "Measure and apply it: ccproxy startup\n" in run_cli(capsys, "advise", "--all")[1]


def test_setting_is_evaluated_on_net_saving_across_sessions():
    saving = find_action(build_paused_session(20).get_finding("cache_expiry"), "hour_cache").saving_usd
    build_paused_session(0, count=500, day=1)
    assert 0 < find_action(find_advised_finding("cache_expiry"), "hour_cache").saving_usd < saving
    build_paused_session(0, count=6000, day=2)
    assert find_advised_finding("cache_expiry").actions == []


def test_overlapping_savings_are_counted_once():
    builder = build_paused_session(20, injected=[make_hook_output(FILLER_TEXT * 300)])
    advice = api.advise()
    assert {finding.actions[0].code for finding in advice.findings} == {"hour_cache", "hook_once", "halve"}
    optimized = CachedSessionBuilder(ttl="1h").send_prompt(
        make_read_step(count=1000), injected=[make_hook_output(FILLER_TEXT * 150)]
    )
    for _ in range(3):
        optimized.pause(20).send_prompt()
    assert advice.total_saving_usd == pytest.approx(
        builder.total_cost_usd - optimized.total_cost_usd, rel=0.01
    )
    assert advice.total_saving_usd == pytest.approx(sum(finding.saving_usd for finding in advice.findings))
    assert sum(finding.saving_usd for finding in builder.report().findings) == advice.total_saving_usd


def test_used_or_removed_extensions_are_not_reported():
    CachedSessionBuilder(tools=[make_mcp_tool("gone"), make_mcp_tool("mail")]).send_prompt(
        injected=[make_skill_listing("ship", "lint", size=200)]
    )
    CachedSessionBuilder(tools=[make_mcp_tool("mail")], day=1).send_prompt(
        (make_tool_use("Skill", skill="ship"), "Done."), injected=[make_skill_listing("ship", "lint")]
    )
    assert find_advised_finding("unused_skills").title == "1 skill never used: lint"
    assert find_advised_finding("unused_mcp").title == "1 MCP server never used: mail"


def test_actions_target_the_latest_release():
    build_paused_session(20, version="2.1.150")
    build_paused_session(20, version="2.1.358", day=1)
    assert find_advised_finding("cache_expiry").actions[0].settings == {"promptCacheTtl": "1h"}


def test_applied_setting_is_not_advised_again():
    build_paused_session(20)
    assert find_advised_finding("cache_expiry")
    config_directory = Path(os.environ["CLAUDE_CONFIG_DIR"])
    config_directory.mkdir(exist_ok=True)
    (config_directory / "settings.json").write_text('{"promptCacheTtl": "1h"}')
    assert not find_advised_finding("cache_expiry")


def test_filters_select_projects_and_days(capsys):
    builder = build_paused_session(0, injected=[make_hook_output()])
    first_day_saving = find_advised_finding("hook_repeat").saving_usd
    builder.pause(24 * 60).send_prompt(injected=[make_hook_output()])
    assert find_advised_finding(
        "hook_repeat", until="2026-12-01", timezone="UTC"
    ).saving_usd == pytest.approx(first_day_saving)
    assert find_advised_finding("hook_repeat").saving_usd > first_day_saving
    assert api.advise(project="elsewhere").sessions == 0
    assert "No session matches" in run_cli(capsys, "advise", "--since", "2030-01-01")[1]
    with pytest.raises(api.CcproxyError):
        api.advise(since="soon")


def test_cheaper_model_is_a_trade_off_excluded_from_total():
    builder = CachedSessionBuilder(model="claude-opus-4-8").send_prompt(make_read_step()).send_prompt()
    advice = api.advise()
    (model,) = advice.trade_offs
    # Sonnet 5.6 costs 0.4 times as much, and its cache reads a further $0.10 a million tokens less.
    expected_saving = 0.6 * builder.total_cost_usd + 0.1e-6 * builder.report().totals.cache_read_tokens
    assert model.saving_usd == pytest.approx(expected_saving)
    assert model.actions[0].is_upper_bound
    assert advice.total_saving_usd == 0
    assert not builder.report().findings


def test_unpriced_model_has_no_saving(capsys):
    finding = build_paused_session(
        0, injected=[make_hook_output(FILLER_TEXT * 400)], model="house-model"
    ).get_finding("hook_repeat")
    assert finding.saving_usd is None
    assert finding.actions == []
    assert "no price" in finding.remedy
    assert "no price known" in run_cli(capsys, "advise")[1]


def test_second_run_uses_cached_analysis(capsys, monkeypatch):
    build_paused_session(20)
    first = run_cli_json(capsys, "advise")
    monkeypatch.setattr(analysis_cache, "get_repository", None)
    assert run_cli_json(capsys, "advise") == first


def build_session_with_private_names():
    injections = [
        make_skill_listing("marzipan", "marzipan-kit:bake", size=200),
        wrap_in_reminder(f"Contents of /marzipan/a.md:\n\n{FILLER_TEXT * 400}"),
    ]
    steps = [
        make_read_step("/marzipan/b.py"),
        make_read_step("/marzipan/b.py"),
        make_shell_step("marzipan", FILLER_TEXT * 400),
    ]
    return (
        CachedSessionBuilder(tools=[make_mcp_tool("marzipan")])
        .send_prompt(*steps, injected=injections)
        .pause(20)
        .send_prompt()
    )


def test_redacted_export_keeps_messages_and_savings_but_no_names(capsys, tmp_path):
    report = build_session_with_private_names().report()
    assert len(report.findings) >= 6
    path = tmp_path / "shared.json"
    run_cli(capsys, "export", report.session_id, "-o", path)
    redacted = json.loads(path.read_text())["report"]
    assert "marzipan" not in path.read_text()
    assert "redacted export" in redacted["notes"][-1]
    assert [(finding["kind"], finding["saving_usd"]) for finding in redacted["findings"]] == [
        (finding.kind, finding.saving_usd) for finding in report.findings
    ]
    for finding in redacted["findings"]:
        assert finding["title"]
        assert finding["remedy"]
        assert finding["actions"][0]["text"]
    assert run_cli_json(capsys, "report", path)["findings"] == redacted["findings"]


def test_redacted_advice_has_no_name():
    build_session_with_private_names()
    advice = api.advise()
    redacted = add_advice_messages(redact_advice(advice, Pseudonymizer()))
    assert b"marzipan" in msgspec.json.encode(advice)
    assert b"marzipan" not in msgspec.json.encode(redacted)
    assert [finding.saving_usd for finding in redacted.findings] == [
        finding.saving_usd for finding in advice.findings
    ]


def test_legacy_export_keeps_its_messages_and_is_excluded_from_advice(capsys):
    stored = json.loads(RELEASED_EXPORT.read_text())["report"]
    reexported = json.loads(run_cli(capsys, "export", RELEASED_EXPORT, "-o", "-")[1])["report"]
    for report in (run_cli_json(capsys, "report", RELEASED_EXPORT), reexported):
        assert report["notes"] == stored["notes"]
        assert stored["findings"]
        assert all(
            old.items() <= new.items()
            for old, new in zip(stored["findings"], report["findings"], strict=True)
        )
    run_cli(capsys, "import", RELEASED_EXPORT)
    assert "Excluded: 1 redacted export" in run_cli(capsys, "advise")[1]


def test_control_characters_and_markup_in_names_are_escaped(capsys):
    CachedSessionBuilder().send_prompt(
        injected=[wrap_in_reminder(f"Contents of /shop/\x1b[2J[red]{{x}}.md:\n\n{FILLER_TEXT * 900}")]
    )
    for arguments in (["advise"], ["advise", "--all"]):
        stdout = run_cli(capsys, *arguments)[1]
        assert "[red]{x}.md" in stdout
        assert "\x1b" not in stdout


def test_top_five_findings_of_real_sessions_fit_one_screen(capsys, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(require_public_data("sessions")))
    lines = run_cli(capsys, "advise")[1].splitlines()
    assert sum(math.ceil(len(line) / 80) for line in lines) <= 24
    assert any(line.startswith("5. ") for line in lines)
    advice = api.advise()
    savings = [finding.saving_usd for finding in advice.findings]
    assert savings == sorted(savings, reverse=True)
    assert advice.findings[0].kind == "long_context"
    assert all(finding.saving_usd <= finding.cost_usd for finding in advice.findings)
    assert {finding.kind for finding in advice.trade_offs} == {"model", "effort"}


def test_single_session_advice_matches_history_advice_without_monthly_saving(capsys):
    session_id = build_paused_session(20).report().session_id
    single_session_advice = api.advise()
    build_paused_session(0, injected=[make_hook_output()], day=1)
    advice = api.advise(session_id)
    assert advice.total_cost_usd == pytest.approx(single_session_advice.total_cost_usd)
    assert [(finding.kind, finding.saving_usd) for finding in advice.findings] == [
        (finding.kind, finding.saving_usd) for finding in single_session_advice.findings
    ]
    stdout = run_cli(capsys, "advise", session_id)[1]
    assert "a month" not in stdout
    assert f"ccproxy advise {session_id} --all" in stdout
    assert "No session matches" in run_cli(capsys, "advise", session_id, "--since", "2030-01-01")[1]
    assert "cannot be simulated" in run_cli(capsys, "advise", RELEASED_EXPORT)[2]


def test_monthly_saving_of_a_selected_month_is_not_scaled():
    for day in (0, 10, 11, 50):
        build_paused_session(0, injected=[make_hook_output()], day=day)
    finding = find_advised_finding("hook_repeat", since="2026-12-05", until="2027-01-03", timezone="UTC")
    assert finding.sessions == 2
    assert finding.saving_usd_per_month == pytest.approx(finding.saving_usd)
    wide_range_finding = find_advised_finding("hook_repeat", since="2020-01-01", until="2030-01-01")
    assert wide_range_finding.saving_usd_per_month == find_advised_finding("hook_repeat").saving_usd_per_month


def test_disabled_skill_or_plugin_is_not_reported():
    CachedSessionBuilder().send_prompt(injected=[make_skill_listing("ship", "lint", "kit:bake", size=200)])
    assert find_advised_finding("unused_plugins")
    assert find_advised_finding("unused_skills").title.startswith("2 skills")
    config_directory = Path(os.environ["CLAUDE_CONFIG_DIR"])
    config_directory.mkdir(exist_ok=True)
    settings = {"skillOverrides": {"ship": "off"}, "enabledPlugins": {"kit@bazaar": False}}
    (config_directory / "settings.json").write_text(json.dumps(settings))
    assert not find_advised_finding("unused_plugins")
    assert find_advised_finding("unused_skills").title == "1 skill never used: lint"


def test_suggested_override_writes_the_advised_setting(capsys):
    build_paused_session(20)
    CachedSessionBuilder(day=1).send_prompt(
        make_shell_step("make", FILLER_TEXT * 900)
    ).send_prompt().send_prompt()
    advice = api.advise()
    override_ids = [
        line.split()[-1] for line in run_cli(capsys, "advise", "--all")[1].splitlines() if "--apply" in line
    ]
    written_settings = [
        cost_settings.parse_override(override_id, get_release_behaviours(advice.client_version)).settings
        for override_id in override_ids
    ]
    assert len(written_settings) >= 2
    assert written_settings == [
        advised.settings for finding in advice.findings for advised in finding.actions if advised.settings
    ]
    assert "ccproxy startup --apply " + override_ids[0] in run_cli(capsys, "advise")[1]


def build_retry_session(retry_count, agent_id=None):
    main_agent = start_session(session_id=str(uuid.UUID(int=retry_count << 120)))
    agent = main_agent.spawn_agent(agent_id)[0] if agent_id else main_agent
    for _ in range(retry_count):
        agent.run_command("sh ci/test.sh --token secret", "Failed", is_error=True)
    agent.reply()
    return main_agent.session


@pytest.mark.parametrize("flags", [[], ["--all"], ["--unit", "quota"]])
@pytest.mark.parametrize(("agent_id", "selection"), [("a1", "--agent a1"), (None, "--message 1")])
def test_loop_finding_opens_its_most_expensive_run(capsys, flags, agent_id, selection):
    build_retry_session(6, "a0")
    session = build_retry_session(30, agent_id)
    build_retry_session(7, "a2")
    command = f"report {session.id[:8]} {selection}"
    stdout = run_cli(capsys, "advise", *flags)[1]
    assert "`sh test.sh` was retried" in stdout
    assert "secret" not in stdout
    assert f"See: ccproxy {command}\n" in stdout
    assert "ccproxy compare --at CHANGE_DATE --per message" in stdout
    assert f"See: ccproxy {command}\n" in run_cli(capsys, "report", session.id[:8])[1]
    assert "30× Bash `sh test.sh`" in run_cli(capsys, *command.split())[1]


def test_redacted_loop_finding_has_no_session_or_agent_id():
    session = build_retry_session(30, "a1b2c3d4")
    encoded = msgspec.json.encode(redact_advice(api.advise(), Pseudonymizer())).decode()
    assert "repeated_tool_call" in encoded
    assert session.id not in encoded
    assert "a1b2c3d4" not in encoded
    assert "test.sh" not in encoded

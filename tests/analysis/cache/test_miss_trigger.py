import json

import msgspec
import pytest

from ccproxy.export.redaction import redact_report
from ccproxy.schemas.cache import MissTrigger
from tests.builders import (
    SessionBuilder,
    make_assistant_turn,
    make_reply,
    make_tool_result,
    make_tool_use,
    make_usage,
    make_user_turn,
    run_cli,
    run_cli_json,
)
from tests.cached_session_builder import find_action

CONTEXT_TOKENS = 120_000
SKILL_BODY = "Base directory for this skill: /shop/.claude/skills/marzipan\n\nDo it."


def log_call(session, *blocks, read=0, reason=None, model="claude-sonnet-4-6", **fields):
    diagnostics = {"diagnostics": {"cache_miss_reason": {"type": reason}}} if reason else {}
    usage = make_usage(0, read, CONTEXT_TOKENS - read)
    session.log_reply(make_reply(blocks, usage, model, **diagnostics), **fields)


def start_session(*blocks, version="2.1.250", **fields):
    session = SessionBuilder(version=version)
    session.log_user("go")
    log_call(session, *blocks, **fields)
    return session


def get_triggers(session):
    return [miss.trigger for miss in session.report().cache_misses]


def get_cache_finding(session):
    (finding,) = [finding for finding in session.report().findings if finding.kind.startswith("cache_")]
    return finding


@pytest.mark.parametrize(
    ("first_seconds", "second_seconds", "expected_subject"),
    [(2, 2400, "Agent"), (2400, 0, "TaskUpdate"), (250, 250, "TaskUpdate, Agent")],
)
def test_a_tool_wait_names_only_the_slow_tools(first_seconds, second_seconds, expected_subject):
    tool_uses = [make_tool_use("TaskUpdate"), make_tool_use("Agent")]
    session = start_session(*tool_uses)
    for tool_use, seconds in zip(tool_uses, (first_seconds, second_seconds), strict=True):
        session.time += seconds
        session.log_user(make_tool_result(tool_use, "ok"))
    log_call(session)
    assert get_triggers(session) == [MissTrigger(type="tool_wait", subject=expected_subject)]
    assert f"for {expected_subject.replace(',', ' and')} (1×)" in get_cache_finding(session).title


def test_a_capture_alone_excludes_the_task_tools_from_a_wait():
    tool_uses = [make_tool_use("TaskUpdate"), make_tool_use("Bash")]
    session = SessionBuilder()
    session.call([make_user_turn("go")], make_reply(tool_uses, make_usage(0, write=20_000)))
    session.time += 600
    results = make_user_turn(*(make_tool_result(tool_use, "ok") for tool_use in tool_uses))
    session.call(
        [make_user_turn("go"), make_assistant_turn(*tool_uses), results],
        make_reply(tokens=make_usage(0, write=20_100)),
    )
    assert get_triggers(session) == [MissTrigger(type="tool_wait", subject="Bash")]


def test_a_slow_reply_is_not_attributed_to_its_tool():
    session = SessionBuilder()
    tool_use = make_tool_use("Read")
    session.log_user("go")
    session.time += 400
    log_call(session, tool_use)
    session.log_user(make_tool_result(tool_use, "ok"))
    log_call(session)
    assert get_triggers(session) == [None]
    assert "pause" not in get_cache_finding(session).title


@pytest.mark.parametrize(("seconds_before_hit", "expected_type"), [(5, "usage_limit"), (900, "pause")])
def test_a_limit_is_the_trigger_only_if_the_cache_was_alive_when_it_was_hit(
    seconds_before_hit, expected_type
):
    session = start_session()
    session.time += seconds_before_hit
    session.log_user("next")
    session.log_limit_hit(
        quotaLimits={"status": "rejected", "resetsAt": session.time + 10_000, "rateLimitType": "five_hour"}
    )
    session.time += 10_800
    session.log_user("next")
    log_call(session)
    assert [trigger.type for trigger in get_triggers(session)] == [expected_type]
    finding = get_cache_finding(session)
    assert ("usage limit" in finding.title) == (expected_type == "usage_limit")
    assert ("pause" in finding.title) == (expected_type == "pause")


@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "claude-haiku-4-5"])
def test_a_limit_is_the_trigger_of_a_change_of_account_or_model(model):
    session = start_session()
    session.log_user("next")
    session.log_limit_hit()
    session.time += 60
    session.log_user("next")
    session.log_reply(make_reply(tokens=make_usage(0, write=90_000), model=model))
    assert [trigger.type for trigger in get_triggers(session)] == ["usage_limit"]
    finding = get_cache_finding(session)
    assert finding.title.startswith("The cache missed after a usage limit")
    assert finding.actions == []


@pytest.mark.parametrize("reason", ["system_changed", None])
def test_two_installs_that_share_a_session_are_named(reason):
    session = start_session(version="2.1.232", entrypoint="claude-vscode")
    for version, entrypoint in [("2.1.150", "sdk-cli"), ("2.1.232", "claude-vscode")]:
        session.version = version
        session.log_user("next")
        log_call(session, read=15_000, reason=reason, entrypoint=entrypoint)
    assert get_triggers(session)[0] == MissTrigger(
        type="release_change", subject="2.1.232 (claude-vscode), 2.1.150 (sdk-cli)"
    )
    finding = get_cache_finding(session)
    assert "2.1.150 (sdk-cli) and 2.1.232 (claude-vscode)" in finding.title
    assert [action.code for action in finding.actions] == ["separate_sessions"]


def test_a_single_upgrade_has_no_action():
    session = start_session(version="2.1.232")
    session.version = "2.1.233"
    session.log_user("next")
    log_call(session, read=15_000)
    finding = get_cache_finding(session)
    assert finding.kind == "cache_release_change"
    assert finding.actions == []


def build_woken_subagent(version, idle_seconds=10, reason=None):
    session = start_session(make_tool_use("Agent", subagent_type="Explore", prompt="look"), version=version)
    fields = {"path": session.get_agent_path("a1"), "isSidechain": True, "agentId": "a1"}
    session.log_user("look", **fields)
    fields["path"].with_suffix(".meta.json").write_text(json.dumps({"agentType": "Explore"}))
    log_call(session, **fields)
    session.time += idle_seconds
    session.log_user("Look again.", isMeta=True, origin={"kind": "coordinator"}, **fields)
    log_call(session, read=12_000, reason=reason, **fields)
    return session


@pytest.mark.parametrize(
    ("version", "reason", "expected_cause", "expected_upgrades"),
    [
        ("2.1.233", "messages_changed", "history", ["2.1.265"]),
        ("2.1.263", None, "history", ["2.1.265"]),
        ("2.1.330", None, "unknown", []),
    ],
)
def test_a_wake_is_fixed_by_an_upgrade_only_on_a_faulty_release(
    version, reason, expected_cause, expected_upgrades
):
    session = build_woken_subagent(version, reason=reason)
    (miss,) = session.report().cache_misses
    assert miss.cause == expected_cause
    assert miss.trigger == MissTrigger(type="subagent_wake")
    finding = get_cache_finding(session)
    assert finding.title.startswith("A message woke subagent Explore")
    assert [action.version for action in finding.actions] == expected_upgrades


@pytest.mark.parametrize(("version", "is_advised"), [("2.1.250", False), ("2.1.330", True)])
def test_a_longer_lifetime_does_not_fix_a_late_wake_on_a_faulty_release(version, is_advised):
    finding = get_cache_finding(build_woken_subagent(version, idle_seconds=600))
    assert finding.kind == "cache_expiry"
    assert bool(find_action(finding, "subagent_hour_cache")) == is_advised


def build_skill_session(is_typed=False, **skill_fields):
    """Build a session whose second message runs a skill, with a miss at its start and after its end."""
    session = start_session(effort="high")
    if is_typed:
        session.log_user(
            "<command-message>marzipan</command-message>\n<command-name>/marzipan</command-name>"
        )
    else:
        skill_use = make_tool_use("Skill", skill="marzipan")
        session.log_user("ship it")
        log_call(session, skill_use, read=CONTEXT_TOKENS, effort="high")
        session.log_user(make_tool_result(skill_use, "Launching"))
    session.log_user(SKILL_BODY, isMeta=True)
    shell_use = make_tool_use("Bash", command="true")
    log_call(session, shell_use, read=10_000, **skill_fields)
    session.log_user(make_tool_result(shell_use, "ok"))
    log_call(session, read=CONTEXT_TOKENS, **skill_fields)
    session.log_user("next")
    log_call(session, read=10_000, effort="high")
    return session


@pytest.mark.parametrize("is_typed", [False, True])
@pytest.mark.parametrize("skill_fields", [{"effort": "low"}, {"effort": "high", "model": "claude-opus-4-6"}])
def test_a_skill_is_the_trigger_at_its_start_and_its_end(is_typed, skill_fields):
    session = build_skill_session(is_typed, **skill_fields)
    assert get_triggers(session) == [MissTrigger(type="skill", subject="marzipan")] * 2
    finding = get_cache_finding(session)
    assert finding.kind == "cache_skill"
    assert "SKILL.md of marzipan" in find_action(finding, "skill_settings").text


def test_an_effort_that_the_user_set_is_not_attributed_to_a_skill():
    session = start_session(effort="high")
    session.log_user("<command-name>/effort</command-name>\n<command-args>low</command-args>")
    session.log_user("<local-command-stdout>Set.</local-command-stdout>")
    session.log_user("<command-message>marzipan</command-message>\n<command-name>/marzipan</command-name>")
    session.log_user(SKILL_BODY, isMeta=True)
    log_call(session, read=10_000, effort="low")
    session.log_user("next")
    log_call(session, read=10_000, effort="high")
    assert get_triggers(session) == [None, None]
    assert get_cache_finding(session).kind == "cache_effort"


def test_a_tool_search_has_the_same_cause_in_cache_and_report(capsys):
    search = make_tool_use("ToolSearch", query="select:WebFetch")
    session = start_session(search)
    session.log_user(make_tool_result(search, [{"type": "tool_reference", "tool_name": "WebFetch"}]))
    log_call(session)
    (miss,) = run_cli_json(capsys, "cache", session.id)["misses"]
    assert (miss["cause"], miss["basis"]) == ("tools", "inferred")
    assert miss["trigger"] == {"type": "tool_search", "subject": "WebFetch"}
    assert "loaded WebFetch" in " ".join(run_cli(capsys, "cache", session.id)[1].split())
    assert get_cache_finding(session).kind == "cache_tool_search"


def test_a_compaction_is_a_context_edit():
    session = start_session()
    session.log_line("system", subtype="compact_boundary")
    session.log_user("next")
    log_call(session, read=10_000)
    assert get_triggers(session) == [MissTrigger(type="context_edit")]


def test_a_redacted_export_keeps_triggers_without_names():
    session = build_skill_session(effort="low")
    session.version = "2.1.150-marzipan"
    session.log_user("next")
    log_call(session, read=10_000, entrypoint="marzipan", effort="high")
    redacted = redact_report(session.report())
    assert [miss.trigger.type for miss in redacted.cache_misses] == ["skill", "skill", "release_change"]
    assert redacted.cache_misses[-1].trigger.subject == "2.1.250, 2.1.150"
    assert b"marzipan" not in msgspec.json.encode(redacted)

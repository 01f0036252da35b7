import json

import pytest

from tests.builders import (
    TOOLS,
    SessionBuilder,
    make_assistant_turn,
    make_reply,
    make_text_block,
    make_tool_result,
    make_tool_use,
    make_turn,
    make_usage,
    make_user_turn,
    wrap_in_reminder,
)
from tests.cached_session_builder import find_action, make_mcp_tool

FIRST_USAGE = make_usage(0, write=20_000)
MISS_USAGE = make_usage(0, write=20_100)
HOOK_CONTEXT = "Mind the style guide."


def get_only_cache_finding(session):
    (finding,) = [finding for finding in session.report().findings if finding.kind.startswith("cache_")]
    return finding


def test_a_subagents_expiry_names_it_and_its_tool():
    session = SessionBuilder()
    spawn = make_tool_use("Agent", subagent_type="Explore", prompt="look")
    bash = make_tool_use("Bash", command="make")
    session.log_user("go")
    session.log_reply(make_reply([spawn]))
    agent_fields = {"path": session.get_agent_path("a1"), "isSidechain": True, "agentId": "a1"}
    session.log_user("look", **agent_fields)
    agent_fields["path"].with_suffix(".meta.json").write_text(json.dumps({"agentType": "Explore"}))
    session.log_reply(make_reply([bash], FIRST_USAGE), **agent_fields)
    session.time += 420
    session.log_user(make_tool_result(bash, "ok"), **agent_fields)
    session.log_reply(make_reply(tokens=MISS_USAGE), **agent_fields)
    finding = get_only_cache_finding(session)
    assert finding.title == "The cache of subagent Explore expired waiting 7 min for Bash (1×)"
    assert find_action(finding, "subagent_hour_cache").settings == {"subagentPromptCacheTtl": "1h"}
    assert not find_action(finding, "hour_cache")
    assert "/compact" not in finding.remedy


def test_a_miss_after_a_tool_search_names_the_tool_and_no_server():
    session = SessionBuilder()
    search = make_tool_use("ToolSearch", query="select:WebFetch")
    session.log_user("go")
    session.log_reply(make_reply([search], FIRST_USAGE))
    session.log_user(make_tool_result(search, [{"type": "tool_reference", "tool_name": "WebFetch"}]))
    session.log_reply(
        make_reply(tokens=MISS_USAGE, diagnostics={"cache_miss_reason": {"type": "tools_changed"}})
    )
    finding = get_only_cache_finding(session)
    assert finding.title.startswith("ToolSearch loaded WebFetch")
    assert "MCP" not in finding.title + finding.remedy


@pytest.mark.parametrize(
    ("added_tool", "is_named"), [(make_mcp_tool("mail", 1), True), (TOOLS[0] | {"name": "Grep"}, False)]
)
def test_a_server_is_named_only_if_its_tools_changed(added_tool, is_named):
    session = SessionBuilder()
    session.call([make_user_turn("one")], make_reply(tokens=FIRST_USAGE))
    session.call(
        [make_user_turn("one"), make_assistant_turn(), make_user_turn("two")],
        make_reply(tokens=MISS_USAGE),
        tools=[*TOOLS, added_tool],
    )
    finding = get_only_cache_finding(session)
    assert ("MCP server mail" in finding.title) == is_named
    assert bool(finding.actions) == is_named


def test_changed_history_is_not_attributed_to_a_rewind_or_a_resume():
    session = SessionBuilder()
    session.call([make_user_turn("one")], make_reply(tokens=FIRST_USAGE))
    session.call(
        [make_user_turn("uno"), make_assistant_turn(), make_user_turn("two")], make_reply(tokens=MISS_USAGE)
    )
    assert get_only_cache_finding(session).remedy == "No known action would lower this cost."


def test_a_capture_shows_that_a_hooks_context_moved():
    session = SessionBuilder(version="2.1.221")
    bash = make_tool_use("Bash", command="true")
    hook_text = f"PostToolUse:Bash hook additional context: {HOOK_CONTEXT}"
    history = [make_user_turn("one"), make_assistant_turn(bash)]
    session.call(history[:1], make_reply([bash], make_usage(0, write=2000)))
    session.call(
        [
            *history,
            make_user_turn(make_tool_result(bash, "ok"), make_text_block(wrap_in_reminder(hook_text))),
        ],
        make_reply(tokens=make_usage(0, 2000, 18_000)),
    )
    moved_history = [
        *history,
        make_user_turn(make_tool_result(bash, "ok")),
        make_turn("system", hook_text),
        make_assistant_turn(),
        make_user_turn("two"),
    ]
    session.call(moved_history, make_reply(tokens=make_usage(0, 2000, 18_100)))
    finding = get_only_cache_finding(session)
    assert (
        finding.title
        == "Context from the PostToolUse hook moved at the next prompt, and the cache missed (1×)"
    )
    assert find_action(finding, "hook_context").saving_usd == pytest.approx(finding.cost_usd, rel=0.02)
    assert find_action(finding, "upgrade").version == "2.1.228"


@pytest.mark.parametrize(
    ("version", "event", "expected_kind"),
    [
        ("2.1.221", "PostToolUse", "cache_hook"),
        ("2.1.221", "PreToolUse", "cache_hook"),
        ("2.1.150", "PreToolUse", "cache_unknown"),
        ("2.1.221", "UserPromptSubmit", "cache_unknown"),
        ("2.1.259", "PostToolUse", "cache_unknown"),
    ],
)
def test_with_no_capture_the_hook_is_inferred_from_the_release(version, event, expected_kind):
    session = SessionBuilder(version=version)
    bash = make_tool_use("Bash", command="true")
    session.log_user("one")
    session.log_reply(make_reply([bash], make_usage(0, write=2000)))
    session.log_user(make_tool_result(bash, "ok"))
    session.log_attachment(
        "hook_additional_context", hookName=f"{event}:Bash", hookEvent=event, content=[HOOK_CONTEXT]
    )
    session.log_reply(make_reply(tokens=make_usage(0, 2000, 18_000)))
    session.log_user("two")
    session.log_reply(make_reply(tokens=make_usage(0, 2000, 18_100)))
    finding = get_only_cache_finding(session)
    assert finding.kind == expected_kind
    assert ("inferred" in finding.title) == (expected_kind == "cache_hook")

from tests.builders import (
    TOOLS,
    SessionBuilder,
    make_assistant_turn,
    make_reply,
    make_tool_use,
    make_usage,
    make_user_turn,
    run_cli,
    wrap_in_reminder,
)

FILLER_TEXT = "Always round the totals before you add the tax. "
MCP_TOOLS = [
    {"name": f"mcp__{name}__ask", "description": FILLER_TEXT * 150, "input_schema": {}}
    for name in ("db", "mail")
]


def build_conversation_report(*prompts, reply=(), **request):
    session = SessionBuilder()
    history = []
    for blocks in prompts:
        session.call([*history, make_user_turn(*blocks)], make_reply(reply, make_usage(40_000)), **request)
        history += [make_user_turn(*blocks), make_assistant_turn()]
    return session.report()


def test_a_healthy_session_has_no_findings(capsys):
    skills = "The following skills are available:\n\n- ship: Ships it."
    report = build_conversation_report(
        [wrap_in_reminder("Contents of /shop/CLAUDE.md:\n\nTabs."), wrap_in_reminder(skills), "one"], ["two"]
    )
    assert report.findings == []
    assert "No findings." in run_cli(capsys, "report")[1]


def test_the_baseline_is_split_and_an_unused_server_is_found():
    deferred = {"name": "mcp__later__ask", "description": FILLER_TEXT * 150, "defer_loading": True}
    report = build_conversation_report(
        ["one"], reply=[make_tool_use("mcp__db__ask")], tools=[*TOOLS, *MCP_TOOLS, deferred]
    )
    baseline = report.baseline
    assert {server.name: server.used for server in baseline.mcp_servers} == {"db": True, "mail": False}
    assert baseline.system_tokens + baseline.tool_tokens + baseline.mcp_tokens == baseline.tokens
    (finding,) = report.findings
    assert "mail" in finding.title
    assert round(finding.cost_usd / finding.tokens * 1e6, 6) == 3
    assert report.totals.injected_tokens == 0


def test_one_session_alone_claims_no_quota_movement(capsys):
    session = SessionBuilder()
    history = []
    for prompt, used, resets in (("one", "0.10", "100"), ("two", "0.14", "100"), ("three", "0.01", "200")):
        prefix = "anthropic-ratelimit-unified-5h"
        session.call(
            [*history, make_user_turn(prompt)],
            response_headers={f"{prefix}-utilization": used, f"{prefix}-reset": resets},
        )
        history += [make_user_turn(prompt), make_assistant_turn()]
    assert [message.quota[0].moved for message in session.report().messages] == [None, None, None]
    output = run_cli(capsys, "report")[1]
    assert "message 2: 5-hour at 14%" in output
    assert "include the account's other" in output

"""Token attribution in sessions with synthetic usage."""

import pytest

from tests.analysis.attribution.test_call_pricing import count_tokens, sum_by_category
from tests.builders import (
    TOOLS,
    SessionBuilder,
    make_assistant_turn,
    make_reply,
    make_tool_result,
    make_tool_use,
    make_usage,
    make_user_turn,
)

BASELINE_TOKENS = 20_000
OPUS = "claude-opus-4-8"


def build_thinking(text="", signature="c2lnbmVk", block_type="thinking"):
    signature_field = "signature" if block_type == "thinking" else "data"
    return {"type": block_type, "thinking": text, signature_field: signature}


def log_reply_with_usage(session, context, blocks=(), output=5, model=OPUS, **fields):
    session.log_reply(make_reply(blocks, make_usage(context, output=output), model, **fields))


def get_last_call(session):
    return list(session.report().calls())[-1]


def sum_tokens(report, *path):
    return sum(record.tokens for record in report.leaves if record.path[: len(path)] == path)


@pytest.mark.parametrize(
    "block", [build_thinking(), build_thinking("A summary."), build_thinking(block_type="redacted_thinking")]
)
@pytest.mark.parametrize(
    ("model", "version", "is_retained"),
    [(OPUS, "2.1.199", True), ("claude-sonnet-4-5", "2.1.199", True), ("claude-sonnet-4-5", "1.0.51", False)],
)
def test_retained_thinking_is_carried_at_its_output_token_count(block, model, version, is_retained):
    session = SessionBuilder(version=version)
    session.log_user("why?")
    log_reply_with_usage(session, BASELINE_TOKENS, [block, "Rounding."], 5003, model)
    session.log_user("fix it")
    expected_tokens = 5000 if is_retained else 0
    log_reply_with_usage(session, BASELINE_TOKENS + expected_tokens + 10, model=model)
    call = get_last_call(session)
    assert call.thinking_tokens == pytest.approx(expected_tokens, abs=10)
    assert abs(call.unexplained_tokens) < 15
    assert list(session.report().injections()) == []


def test_each_hidden_thinking_block_has_its_own_size_in_a_capture():
    session = SessionBuilder()
    history = []
    for signature, output in (("one", 1000), ("two", 3000), ("three", 10)):
        history.append(make_user_turn("go"))
        blocks = [build_thinking(signature=signature), "Done."]
        session.call(history, make_reply(blocks, make_usage(output=output), OPUS))
        history.append(make_assistant_turn(*blocks))
    assert get_last_call(session).thinking_tokens == pytest.approx(4000, abs=20)


@pytest.mark.parametrize(("output", "expected_tokens"), [(8, 5000), (5010, 0)])
def test_thinking_with_placeholder_output_is_unknown_and_not_an_injection(output, expected_tokens):
    session = SessionBuilder(version="2.1.42")
    session.log_user("why?")
    log_reply_with_usage(
        session,
        BASELINE_TOKENS,
        [build_thinking("Check."), "Rounding."],
        output,
        "claude-opus-4-6",
        stop_reason=None,
    )
    session.log_user("fix it")
    log_reply_with_usage(session, BASELINE_TOKENS + 5025, model="claude-opus-4-6")
    assert list(session.report().injections()) == []
    assert get_last_call(session).unexplained_tokens == pytest.approx(expected_tokens, abs=20)


def build_tool_search_report(session, hidden_tokens, tool="TaskCreate"):
    search = make_tool_use("ToolSearch", query=f"select:{tool}")
    session.log_user("plan it")
    log_reply_with_usage(session, BASELINE_TOKENS, [build_thinking(), search], 300)
    session.log_user(make_tool_result(search, [{"type": "tool_reference", "tool_name": tool}]))
    log_reply_with_usage(session, BASELINE_TOKENS + 1410 + hidden_tokens)
    session.log_user("go on")
    log_reply_with_usage(session, BASELINE_TOKENS + 1420 + hidden_tokens)
    return session.report()


def test_a_loaded_tool_is_estimated_by_its_name_and_never_from_the_growth():
    plain_report = build_tool_search_report(SessionBuilder(), 0)
    padded_report = build_tool_search_report(SessionBuilder("4" * 8), 5000)
    (tool_record,) = (
        record
        for record in plain_report.leaves
        if record.path == ("baseline", "built-in tools", "TaskCreate")
    )
    assert tool_record.tokens == pytest.approx(1000, abs=20)
    assert tool_record.basis == "estimated"
    assert all(abs(call.unexplained_tokens) < 15 for call in plain_report.calls())
    extra_tokens = sum_by_category(padded_report, "tokens") - sum_by_category(plain_report, "tokens")
    assert extra_tokens == {"unexplained": 5000}


def test_an_unknown_tools_definition_stays_unexplained():
    report = build_tool_search_report(SessionBuilder(), 0, "mcp__shop__refund")
    assert sum_tokens(report, "unexplained", "context") == pytest.approx(1000, abs=30)


@pytest.mark.parametrize("model", [OPUS, "claude-opus-4-7"])
def test_parallel_calls_count_the_same_however_their_lines_are_ordered(model):
    calls = [make_tool_use("Read", file_path=f"/shop/{name}.py") for name in "abc"]
    results = [make_tool_result(call, "x = 1") for call in calls]
    captured_session = SessionBuilder()
    transcript_session = SessionBuilder("4" * 8)
    captured_session.call(
        [make_user_turn("read"), make_assistant_turn(*calls), make_user_turn(*results)],
        make_reply(model=model),
    )
    transcript_session.log_user("read")
    reply = make_reply(calls, model=model)
    for call, tool_result in zip(calls, results, strict=True):
        transcript_session.log_reply(reply | {"content": [call]})
        transcript_session.log_user(tool_result)
    transcript_session.log_reply(make_reply(model=model))
    assert get_last_call(transcript_session).conversation_tokens == pytest.approx(
        get_last_call(captured_session).conversation_tokens, abs=10
    )


@pytest.mark.parametrize(("version", "was_written"), [("2.0.37", True), ("2.1.119", False)])
def test_a_plan_that_the_client_adds_to_the_log_is_not_counted(version, was_written):
    session = SessionBuilder(version=version)
    session.log_user("plan it")
    log_reply_with_usage(
        session, BASELINE_TOKENS, [make_tool_use("ExitPlanMode", plan="Do the next step. " * 200)], 1000
    )
    assert (sum_tokens(session.report(), "replies") > 500) is was_written


def test_a_logged_requests_parameters_decide_whether_thinking_is_kept():
    session = SessionBuilder(version="2.1.358")
    edit = {"type": "clear_thinking_20251015", "keep": "all"}
    session.log_line("api-request-shape", shapeHash="s", shape={"system": [], "tools": []})
    for name, blocks in (("a", [build_thinking(), "Yes."]), ("b", [])):
        session.log_user("go")
        session.log_line(
            "api-request", id=name, shapeHash="s", params={"context_management": {"edits": [edit]}}
        )
        session.log_reply(make_reply(blocks, make_usage(output=900), "claude-haiku-4-5"), requestRef=name)
    assert get_last_call(session).thinking_tokens == pytest.approx(900, abs=10)


@pytest.mark.parametrize(("model", "basis"), [(OPUS, "counted"), ("claude-opus-9", "estimated")])
def test_the_framing_of_an_unknown_model_is_estimated(model, basis):
    session = SessionBuilder()
    session.call([make_user_turn("go")], make_reply(model=model))
    basis_by_path = {record.path: record.basis for record in session.report().leaves}
    assert basis_by_path["baseline", "API framing"] == basis
    assert basis_by_path["prompts", "message framing"] == basis


@pytest.mark.parametrize(("suffix", "expected_window"), [("", 200_000), ("[1m]", 1_000_000)])
def test_the_window_follows_the_model_that_the_user_chose(suffix, expected_window):
    session = SessionBuilder(version="2.1.358")
    session.log_user("go")
    session.log_attachment("model", identity={"modelId": f"claude-sonnet-4-6{suffix}"})
    log_reply_with_usage(session, 150_000, model="claude-sonnet-4-6")
    assert get_last_call(session).context_window == expected_window


def test_a_web_search_is_a_fee_and_not_a_cache_miss():
    session = SessionBuilder()
    search = {"server_tool_use": {"web_search_requests": 1}}
    for tokens in (
        make_usage(0, write_1h=BASELINE_TOKENS),
        make_usage(0, 40_050, 6000, 50) | search,
        make_usage(0, 26_050, write_1h=200),
    ):
        session.log_user("go")
        session.log_reply(make_reply(tokens=tokens))
    report = session.report()
    assert report.cache_misses == []
    assert {call.cache_lifetime for call in report.calls()} == {3600}
    assert [call.context_tokens for call in report.calls()] == [BASELINE_TOKENS, 20_050, 26_250]
    fees = {record.path[1]: record.cost_usd for record in report.leaves if record.path[0] == "fees"}
    assert fees == pytest.approx({"web search": 0.01, "server tool passes": 20_050 * 0.3e-6 + 6000 * 3.75e-6})
    assert sum_by_category(report).total() == pytest.approx(report.totals.cost_usd)


def test_a_removed_server_is_listed_with_the_cost_of_the_calls_that_included_it():
    server_tools = [TOOLS[0] | {"name": f"mcp__big__tool_{index}"} for index in range(60)]
    sessions = {2: SessionBuilder(), 3: SessionBuilder("4" * 8)}
    for server_call_count, session in sessions.items():
        history = []
        for index in range(3):
            history.append(make_user_turn("go"))
            tools = TOOLS + server_tools if index < server_call_count else TOOLS
            session.call(history, make_reply(tokens=make_usage(9000)), tools=tools)
            history.append(make_assistant_turn())
    (removed_server,) = sessions[2].report().baseline.mcp_servers
    (retained_server,) = sessions[3].report().baseline.mcp_servers
    assert removed_server.name == "big"
    assert removed_server.tokens == retained_server.tokens
    assert removed_server.used is False
    expected_cost = pytest.approx(2 * removed_server.tokens * 3e-6)
    assert removed_server.cost_usd == expected_cost
    assert retained_server.cost_usd * 2 / 3 == expected_cost


def test_the_turns_that_a_compaction_keeps_stay_in_the_context():
    session = SessionBuilder()
    tool_call = make_tool_use("Read", file_path="/shop/cart.py")
    content = "total = 0\n" * 1000
    session.log_user("an old prompt " * 500)
    session.log_reply(make_reply([tool_call], make_usage(BASELINE_TOKENS)), uuid="call")
    session.log_user(make_tool_result(tool_call, content), uuid="result")
    preserved_segment = {"headUuid": "call", "tailUuid": "result", "anchorUuid": "summary"}
    session.log_line(
        "system", subtype="compact_boundary", compactMetadata={"preservedSegment": preserved_segment}
    )
    session.log_user("So far, a cart.", uuid="summary", isCompactSummary=True)
    session.log_reply()
    assert get_last_call(session).conversation_tokens == pytest.approx(count_tokens(content), abs=100)
    assert sum_tokens(session.report(), "tool_results") == pytest.approx(count_tokens(content), abs=20)

import pytest

from tests.builders import (
    TOOLS,
    SessionBuilder,
    make_assistant_turn,
    make_diff_text,
    make_reply,
    make_text_block,
    make_tool_result,
    make_tool_use,
    make_usage,
    make_user_turn,
    run_cli,
    wrap_in_reminder,
)

FIRST_MESSAGES = [make_user_turn(wrap_in_reminder(make_diff_text()), "one")]
SECOND_MESSAGES = [*FIRST_MESSAGES, make_assistant_turn(), make_user_turn("two")]


def build_two_call_report(idle_seconds=0, first_usage=None, messages=SECOND_MESSAGES, reply=None, **request):
    """Return the report of two calls. `messages`, `reply` and `request` override those of the second."""
    session = SessionBuilder()
    session.call(FIRST_MESSAGES, make_reply(tokens=first_usage or make_usage(0, write=20_000)))
    session.time += idle_seconds
    reply_fields = {"tokens": make_usage(0, write=20_100)} | (reply or {})
    session.call(messages, make_reply(**reply_fields), **request)
    return session.report()


def test_cache_hit_is_not_reported():
    report = build_two_call_report(reply={"tokens": make_usage(0, 20_000, 100)})
    assert report.cache_misses == []
    assert report.findings == []


@pytest.mark.parametrize(
    ("overrides", "expected_cause", "expected_basis", "expected_location"),
    [
        ({"idle_seconds": 400}, "expiry", "inferred", None),
        ({"reply": {"model": "claude-sonnet-4-5"}}, "model", "observed", None),
        ({"output_config": {"effort": "high"}}, "effort", "observed", None),
        ({"thinking": {"type": "adaptive"}}, "thinking", "observed", None),
        ({"tools": [TOOLS[0] | {"description": "Reads."}]}, "tools", "observed", "tool Read"),
        ({"system": [make_text_block("Be brief.")]}, "system", "observed", "system prompt, block 1"),
        (
            {"messages": [make_user_turn("one"), *SECOND_MESSAGES[1:]]},
            "history",
            "observed",
            "messages[0] (user), block 1",
        ),
        (
            {"messages": [*SECOND_MESSAGES, *[make_assistant_turn(), make_user_turn("x")] * 11]},
            "look_back",
            "inferred",
            None,
        ),
        ({"reply": {"diagnostics": {"cache_miss_reason": {"type": "tools_changed"}}}}, "tools", "api", None),
        (
            {"reply": {"diagnostics": {"cache_miss_reason": {"type": "unavailable"}}}},
            "unknown",
            "inferred",
            None,
        ),
    ],
)
def test_miss_cause_is_identified(overrides, expected_cause, expected_basis, expected_location):
    report = build_two_call_report(**overrides)
    (miss,) = report.cache_misses
    assert miss.cause == expected_cause
    assert miss.basis == expected_basis
    assert miss.first_difference == expected_location
    assert miss.tokens == 20_000
    assert miss.extra_cost_usd == pytest.approx(20_000 * (3.75e-6 - 0.3e-6))
    assert [finding.kind for finding in report.findings] == [f"cache_{expected_cause}"]


@pytest.mark.parametrize("has_capture", [True, False])
@pytest.mark.parametrize(
    ("text_count", "expected_cause"), [(0, "unknown"), (17, "unknown"), (18, "look_back")]
)
def test_consecutive_tool_blocks_are_one_look_back_position(has_capture, text_count, expected_cause):
    session = SessionBuilder()
    tool_calls = [make_tool_use("Read", file_path=f"/shop/{index}.py") for index in range(12)]
    results = [make_tool_result(tool_call, "x = 1") for tool_call in tool_calls]
    blocks = [*(f"Step {index}." for index in range(text_count)), *tool_calls]
    first_reply = make_reply(blocks, make_usage(0, write=20_000))
    second_reply = make_reply(tokens=make_usage(0, write=21_000))
    if has_capture:
        session.call([make_user_turn("one")], first_reply)
        session.call(
            [make_user_turn("one"), make_assistant_turn(*blocks), make_user_turn(*results)], second_reply
        )
    else:
        session.log_user("one")
        for block in first_reply["content"]:
            session.log_reply(first_reply | {"content": [block]})
        for block in results:
            session.log_user(block)
        session.log_reply(second_reply)
    assert [miss.cause for miss in session.report().cache_misses] == [expected_cause]


@pytest.mark.parametrize(("idle_seconds", "expected_cause"), [(600, "unknown"), (4000, "expiry")])
def test_one_hour_cache_expires_after_an_hour(idle_seconds, expected_cause):
    report = build_two_call_report(idle_seconds, first_usage=make_usage(0, write_1h=20_000))
    assert report.cache_misses[0].cause == expected_cause


def test_compaction_is_a_miss_but_not_a_finding():
    report = build_two_call_report(
        messages=[make_user_turn("This session is being continued from before.", "two")]
    )
    assert report.cache_misses[0].cause == "compaction"
    assert report.findings == []


def test_ttl_change_is_priced(capsys):
    session = SessionBuilder()
    session.call(FIRST_MESSAGES, make_reply(tokens=make_usage(0, write_1h=20_000)))
    session.call(SECOND_MESSAGES, make_reply(tokens=make_usage(0, 20_000, 1000)))
    session.time += 600
    session.call(
        [*SECOND_MESSAGES, make_assistant_turn(), make_user_turn("three")],
        make_reply(tokens=make_usage(0, write=21_000)),
    )
    (ttl_change,) = session.report().lifetime_switches
    assert ttl_change.call == 2
    assert ttl_change.from_seconds == 3600
    assert ttl_change.to_seconds == 300
    # The one-hour cache would have read the 21,000 tokens of the last call, and not written them.
    assert ttl_change.write_cost_change_usd == pytest.approx(1000 * (3.75e-6 - 6e-6))
    assert ttl_change.expiry_cost_usd == pytest.approx(21_000 * 3.45e-6)
    output = " ".join(run_cli(capsys, "cache")[1].split())
    assert "from the 1-hour to the 5-minute cache" in output
    assert "a net loss of $0.070" in output


def test_cache_command_prints_the_first_difference(capsys):
    build_two_call_report(system=[make_text_block("Be brief.")])
    assert "    -Be useful.\n    +Be brief.\n" in run_cli(capsys, "cache")[1]

import pytest

from ccproxy.tokens.counting import Tokenizer
from tests.builders import (
    MODEL,
    SessionBuilder,
    make_assistant_turn,
    make_diff_text,
    make_reply,
    make_tool_result,
    make_tool_use,
    make_turn,
    make_usage,
    make_user_turn,
    summarize_injections,
    wrap_in_reminder,
)

count_tokens = Tokenizer().get_count_function(MODEL)
DIFF = wrap_in_reminder(make_diff_text())
NEW_DIFF = ("file_change", "/shop/cart.py", False)
REPEATED_DIFF = ("file_change", "/shop/cart.py", True)
# Sonnet 4.6, in dollars per token.
INPUT_PRICE = 3e-6
CACHE_READ_PRICE = 0.3e-6


def test_an_injection_is_new_then_carried_then_repeated():
    session = SessionBuilder()
    history = []
    for blocks in ([DIFF, "one"], ["two"], [DIFF, "three"]):
        session.call([*history, make_user_turn(*blocks)])
        history += [make_user_turn(*blocks), make_assistant_turn()]
    report = session.report()
    assert [summarize_injections(message) for message in report.messages] == [[NEW_DIFF], [], [REPEATED_DIFF]]
    assert [message.carried_tokens for message in report.messages] == [
        0,
        count_tokens(DIFF),
        count_tokens(DIFF),
    ]
    assert [injection.paid_calls for injection in report.injections()] == [3, 1]
    assert all(injection.in_transcript is None for injection in report.injections())


def test_a_diff_without_its_lines_is_not_known_to_repeat():
    session = SessionBuilder()
    empty_diff = wrap_in_reminder("Note: /big.py changed on disk, too much to show.")
    session.call([make_user_turn(empty_diff, "one")])
    session.call(
        [make_user_turn(empty_diff, "one"), make_assistant_turn(), make_user_turn(empty_diff, "two")]
    )
    report = session.report()
    assert [injection.repeat for injection in report.injections()] == [False, False]
    assert report.files[0].read_verdict == "no_repeats"


def test_a_retry_adds_no_injection_and_carries_no_tokens():
    session = SessionBuilder()
    session.call([make_user_turn(DIFF, "one")], status=529)
    session.call([make_user_turn(DIFF, "one")])
    (message,) = session.report().messages
    assert summarize_injections(message) == [NEW_DIFF]
    assert message.carried_tokens == 0
    assert [(call.status, call.context_tokens) for call in message.calls] == [(529, None), (200, 10)]


def test_a_prompt_after_a_failure_joins_the_same_turn():
    session = SessionBuilder()
    session.call([make_user_turn(DIFF, "one")], status=529)
    session.call([make_user_turn(DIFF, "one", "again")])
    assert [(message.prompt, summarize_injections(message)) for message in session.report().messages] == [
        ("one", [NEW_DIFF]),
        ("again", []),
    ]


def test_a_message_may_change_form_between_calls():
    session = SessionBuilder()
    cached_block = {"type": "text", "text": make_diff_text(), "cache_control": {"type": "ephemeral"}}
    session.call([make_user_turn("one"), make_turn("system", cached_block)])
    session.call(
        [
            {"role": "user", "content": "one"},
            {"role": "system", "content": make_diff_text()},
            make_assistant_turn(),
            make_user_turn("two"),
        ]
    )
    assert [summarize_injections(message) for message in session.report().messages] == [[NEW_DIFF], []]


def test_an_injection_that_a_resume_moves_to_the_end_is_a_repeat():
    session = SessionBuilder()
    session.call([make_user_turn(DIFF, "one")])
    session.call([make_user_turn("one"), make_assistant_turn(), make_user_turn(DIFF, "two")])
    second_message = session.report().messages[1]
    assert summarize_injections(second_message) == [REPEATED_DIFF]
    assert second_message.carried_tokens == 0


def test_a_thread_is_reconstructed_and_resending_it_adds_no_injection():
    session = SessionBuilder()
    reference_session = SessionBuilder("4" * 8)
    first_reply = session.call([make_user_turn(DIFF, "one")], thread={"type": "create"})
    continuation = {"type": "continue", "previous_message_id": first_reply["id"]}
    session.call([make_user_turn("two")], thread=continuation, system=[], tools=[])
    history = [make_user_turn(DIFF, "one"), make_assistant_turn(), make_user_turn("two")]
    session.call([*history, make_assistant_turn(), make_user_turn("three")], thread={"type": "create"})
    reference_session.call(history)
    report = session.report()
    assert [summarize_injections(message) for message in report.messages] == [[NEW_DIFF], [], []]
    assert (
        report.messages[1].calls[0].counted_tokens == next(reference_session.report().calls()).counted_tokens
    )


def test_a_thread_whose_start_is_missing_has_no_count():
    session = SessionBuilder()
    session.call(
        [make_user_turn(DIFF, "two")], thread={"type": "continue", "previous_message_id": "msg_lost"}
    )
    report = session.report()
    assert next(report.calls()).counted_tokens is None
    assert summarize_injections(report.messages[0]) == [NEW_DIFF]


def test_history_from_before_the_capture_is_only_carried():
    session = SessionBuilder()
    session.call([make_user_turn(DIFF, "one"), make_assistant_turn(), make_user_turn("two")])
    (message,) = session.report().messages
    assert message.prompt == "two"
    assert summarize_injections(message) == []
    assert message.carried_tokens == count_tokens(DIFF)


def test_a_cleared_system_message_is_paid_for_once():
    session = SessionBuilder()
    system_turn = make_turn("system", make_diff_text()) | {"clear_at": "next_user_message"}
    session.call([make_user_turn("one"), system_turn], make_reply(tokens=make_usage(5000)))
    session.call([make_user_turn("one"), system_turn, make_assistant_turn(), make_user_turn("two")])
    report = session.report()
    (injection,) = report.injections()
    assert injection.paid_calls == 1
    assert report.messages[1].carried_tokens == 0
    assert injection.lifetime_cost_usd == pytest.approx(count_tokens(make_diff_text()) * INPUT_PRICE)


def test_an_unnamed_subagent_has_its_own_conversation_and_side_calls_start_no_message():
    session = SessionBuilder(version="2.1.71")
    agent_call = make_tool_use("Agent", prompt="look around", subagent_type="scout")
    session.call([make_user_turn("a title for: one")], tools=[])
    session.call([make_user_turn(DIFF, "one")], make_reply([agent_call]))
    session.call([make_user_turn(DIFF, "look around")])
    history = [
        make_user_turn(DIFF, "one"),
        make_assistant_turn(agent_call),
        make_user_turn(make_tool_result(agent_call, "Nothing.")),
    ]
    session.call(history)
    session.call([*history, make_assistant_turn(), make_user_turn("[SUGGESTION MODE: guess.]")])
    session.call([*history, make_assistant_turn(), make_user_turn("two")])
    report = session.report()
    assert [len(message.calls) for message in report.messages] == [5, 1]
    assert summarize_injections(report.messages[0]) == [NEW_DIFF, NEW_DIFF]
    assert [call.side for call in report.messages[0].calls] == ["helper", None, None, None, "suggestion"]
    assert [(agent.agent_type, agent.spawned_by_call, agent.calls) for agent in report.agents] == [
        ("scout", 2, 1)
    ]


def test_a_transcript_line_matches_only_one_injection():
    session = SessionBuilder()
    snippet = "1\ttotal = 0\n2\treturn total"
    session.log_user("one")
    line = session.log_attachment("edited_text_file", filename="/shop/cart.py", snippet=snippet)
    session.log_reply(session.call([make_user_turn(DIFF, "one")]))
    session.log_user("two")
    session.log_reply(
        session.call([make_user_turn(DIFF, "one"), make_assistant_turn(), make_user_turn(DIFF, "two")])
    )
    actual = [
        (injection.in_transcript, injection.transcript_line) for injection in session.report().injections()
    ]
    assert actual == [(True, line), (False, None)]


def test_calls_stay_distinct_when_a_gateway_drops_request_ids_and_reuses_message_ids():
    session = SessionBuilder()
    history = []
    for prompt in ("one", "two"):
        session.log_user(prompt)
        reply = make_reply(id="msg_same")
        session.call([*history, make_user_turn(prompt)], reply, response_headers={"request-id": ""})
        session.log_reply(reply, requestId=None)
        history += [make_user_turn(prompt), make_assistant_turn()]
    report = session.report()
    assert [(message.prompt, len(message.calls)) for message in report.messages] == [("one", 1), ("two", 1)]


@pytest.mark.parametrize("captured_indexes", [(0,), (1,), (2,), (0, 2), (0, 1, 2), ()])
def test_a_partly_captured_session_counts_nothing_twice(captured_indexes):
    session = SessionBuilder()
    history = []
    for index in range(3):
        turns = [make_user_turn(f"prompt {index}"), make_turn("system", make_diff_text())]
        session.log_user(f"prompt {index}")
        session.log_attachment(
            "edited_text_file", filename="/shop/cart.py", snippet=make_diff_text().partition("\n")[2]
        )
        session.log_reply(session.call(history + turns) if index in captured_indexes else make_reply())
        history += [*turns, make_assistant_turn()]
    report = session.report()
    assert report.source == {0: "transcript", 3: "wire"}.get(len(captured_indexes), "mixed")
    assert report.totals.calls == 3
    assert report.totals.input_tokens == 30
    assert [summarize_injections(message) for message in report.messages] == [
        [NEW_DIFF],
        [REPEATED_DIFF],
        [REPEATED_DIFF],
    ]
    assert [injection.paid_calls for injection in report.injections()] == [3, 2, 1]


def test_an_old_clients_unlogged_injection_is_estimated_from_prompt_growth():
    session = SessionBuilder(version="2.1.71")
    for prompt, context in (("one", 20_000), ("two", 25_012), ("three", 25_024)):
        session.log_user(prompt)
        session.log_reply(make_reply(tokens=make_usage(context, output=2)))
    report = session.report()
    (estimate,) = report.injections()
    assert estimate.kind == "unlogged"
    assert estimate.estimated is True
    assert estimate.in_transcript is False
    assert estimate.tokens == pytest.approx(5000, abs=10)
    assert report.messages[1].estimated
    assert "ccproxy run" in report.notes[0]
    assert [message.injected_tokens for message in report.messages] == [None, estimate.tokens, 0]

    session.version = "2.1.250"
    session.log_user("after an upgrade")
    session.log_attachment("skill_listing", content="- ship: Ships it.")
    session.log_reply()
    assert session.report().messages[1].injected_tokens == estimate.tokens


def test_an_image_is_not_counted_as_an_unlogged_injection():
    session = SessionBuilder(version="2.1.71")
    for blocks, context in ((["one"], 20_000), ([{"type": "image"}, "two"], 22_000)):
        session.log_user(*blocks)
        session.log_reply(make_reply(tokens=make_usage(context)))
    assert list(session.report().injections()) == []


def test_a_rewind_drops_the_injections_of_the_abandoned_branch():
    session = SessionBuilder()
    session.log_user("one")
    session.log_reply(uuid="fork")
    session.log_user("two")
    session.log_attachment("edited_text_file", filename="/a.py", snippet="1\ta")
    session.log_reply()
    session.log_user("two, better", parentUuid="fork")
    session.log_reply()
    assert session.report().messages[2].carried_tokens == 0


def test_injections_never_cost_more_than_their_call():
    session = SessionBuilder()
    session.call(
        [make_user_turn("one"), make_turn("system", make_diff_text(lines=["x = 1"] * 500))],
        make_reply(tokens=make_usage(10, 20)),
    )
    totals = session.report().totals
    assert totals.injected_cost_usd == pytest.approx(10 * INPUT_PRICE + 20 * CACHE_READ_PRICE)


def test_a_reply_logged_before_its_prompt_belongs_to_it():
    session = SessionBuilder(version="2.1.71")
    session.log_user("one")
    session.log_reply()
    session.log_reply(parentUuid="late")
    session.log_user("two", uuid="late")
    assert [len(message.calls) for message in session.report().messages] == [1, 1]


@pytest.mark.parametrize("has_transcript", [True, False])
def test_shell_input_is_a_message_only_if_the_model_answers_it(has_transcript):
    session = SessionBuilder()
    shell_texts = ["<bash-input>ls</bash-input>", "<bash-stdout>a.py</bash-stdout>"]
    history = []
    for texts in (shell_texts, [*shell_texts, "hello"]):
        if has_transcript:
            for text in texts:
                session.log_user(text)
        reply = session.call([*history, make_user_turn(*texts)])
        if has_transcript:
            session.log_reply(reply)
        history += [make_user_turn(*texts), make_assistant_turn()]
    assert [message.prompt for message in session.report().messages] == ["!ls", "hello"]


def test_a_note_on_a_later_tool_result_is_found_in_the_transcript():
    session = SessionBuilder(version="2.1.71")
    tool_call = make_tool_use("Read", file_path="/shop/cart.py")
    tool_result = make_tool_result(
        tool_call, "1\tx\n\n" + wrap_in_reminder("Whenever you read a file, think.")
    )
    session.log_user("one")
    session.log_reply(session.call([make_user_turn(DIFF, "one")], make_reply([tool_call])))
    line = session.log_user(tool_result)
    session.log_reply(
        session.call(
            [make_user_turn(DIFF, "one"), make_assistant_turn(tool_call), make_user_turn(tool_result)]
        )
    )
    actual = [(injection.kind, injection.transcript_line) for injection in session.report().injections()]
    assert actual == [("file_change", None), ("read_note", line)]

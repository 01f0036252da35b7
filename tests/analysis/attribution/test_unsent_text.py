"""Text that a transcript logs, but that the client does not send or stops sending."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccproxy.formats.history_edits import replace_results, strip_thinking
from ccproxy.models import Block, Turn, append_turn, iterate_newest_first
from tests.builders import (
    SessionBuilder,
    make_reply,
    make_tool_result,
    make_tool_use,
    make_usage,
    make_user_turn,
    summarize_injections,
)

LARGE_RESULT = "word " * 40_000
SUMMARY = "The totals are fixed, and the tax is next."


def build_thinking(signature):
    return {"type": "thinking", "thinking": "", "signature": signature}


def log_large_read(session, is_error=False):
    """Log two calls, and return the id of the tool call whose result has 40,000 tokens."""
    tool_call = make_tool_use("Read", file_path="/shop/a.txt")
    session.log_user("read it")
    session.log_reply(make_reply([tool_call], make_usage(3, write=20_000, output=50)))
    session.log_user(make_tool_result(tool_call, LARGE_RESULT) | {"is_error": is_error})
    session.log_reply(make_reply(tokens=make_usage(3, 20_000, 40_070)))
    return tool_call["id"]


def log_microcompaction(session, tool_id):
    session.log_line(
        "system", subtype="microcompact_boundary", microcompactMetadata={"compactedToolIds": [tool_id]}
    )


def log_result_cut(session, tool_id):
    session.log_attachment("tool_results_cut", callIds=[tool_id], standIn="(removed)")


@pytest.mark.parametrize(
    ("version", "log_edit"), [("2.1.17", log_microcompaction), ("2.1.358", log_result_cut)]
)
def test_a_cleared_result_leaves_the_context_and_causes_the_miss(version, log_edit):
    session = SessionBuilder(version=version)
    tool_id = log_large_read(session)
    session.log_user("go on")
    log_edit(session, tool_id)
    session.log_reply(make_reply(tokens=make_usage(3, 20_000, 100)))
    report = session.report()
    _, before, after = report.calls()
    assert before.conversation_tokens > 40_000
    assert after.conversation_tokens < 130
    assert abs(after.unexplained_tokens) < 30
    assert [(miss.cause, miss.basis) for miss in report.cache_misses] == [("microcompaction", "observed")]
    assert [finding.kind for finding in report.findings if finding.kind.startswith("cache")] == []
    (record,) = (record for record in report.leaves if record.path[0] == "tool_results")
    assert record.times == 1
    assert record.cost_usd == pytest.approx(40_000 * 3.75e-6, rel=0.01)


def test_an_expiry_is_the_cause_of_a_miss_that_follows_a_result_cut():
    session = SessionBuilder(version="2.1.358")
    tool_id = log_large_read(session)
    session.time += 4000
    session.log_user("go on")
    log_result_cut(session, tool_id)
    session.log_reply(make_reply(tokens=make_usage(3, write=20_100)))
    assert [miss.cause for miss in session.report().cache_misses] == ["expiry"]


def test_a_result_cut_keeps_errors():
    session = SessionBuilder(version="2.1.358")
    log_result_cut(session, log_large_read(session, is_error=True))
    session.log_user("go on")
    session.log_reply(make_reply(tokens=make_usage(3, 60_070, 20)))
    assert session.report().get_latest_main_call().conversation_tokens > 40_000


def test_an_unlogged_injection_persists_after_a_microcompaction():
    session = SessionBuilder(version="2.1.17")
    tool_id = log_large_read(session)
    session.log_user("go on")
    session.log_reply(make_reply(tokens=make_usage(3, 60_070, 1010)))
    session.log_user("and again")
    log_microcompaction(session, tool_id)
    session.log_reply(make_reply(tokens=make_usage(3, 20_000, 1100)))
    *_, before, after = session.report().calls()
    assert before.injected_tokens == pytest.approx(1000, abs=20)
    assert after.injected_tokens == before.injected_tokens


@pytest.mark.parametrize("is_logged_first", [True, False])
def test_a_replaced_result_counts_as_its_replacement(is_logged_first):
    session = SessionBuilder()
    tool_call = make_tool_use("Bash", command="cat a.txt")
    replacements = [{"kind": "tool-result", "toolUseId": tool_call["id"], "replacement": "word " * 500}]
    session.log_user("read it")
    session.log_reply(make_reply([tool_call], make_usage(3, write=20_000, output=50)))
    if is_logged_first:
        session.log_line("content-replacement", replacements=replacements)
    session.log_user(make_tool_result(tool_call, LARGE_RESULT))
    if not is_logged_first:
        session.log_line("content-replacement", replacements=replacements)
    session.log_reply(make_reply(tokens=make_usage(3, 20_000, 570)))
    (record,) = (record for record in session.report().leaves if record.path[0] == "tool_results")
    assert record.tokens == pytest.approx(500, abs=20)


@pytest.mark.parametrize("stop_reason", ["max_tokens", "end_turn"])
@pytest.mark.parametrize("has_meta_line", [True, False])
def test_a_reply_of_only_thinking_is_paid_for_but_not_carried(stop_reason, has_meta_line):
    session = SessionBuilder(version="2.1.150")
    session.log_user("write the importer")
    for index in range(3):
        tokens = make_usage(2, 20_000, 16 * index, output=32_000)
        session.log_reply(make_reply([build_thinking(f"s{index}")], tokens, stop_reason=stop_reason))
        if has_meta_line:
            session.log_user("Output token limit hit, so write less.", isMeta=True)
    report = session.report()
    assert [call.thinking_tokens for call in report.calls()] == [0, 0, 0]
    (record,) = (record for record in report.leaves if record.path[0] == "thinking")
    assert record.cost_usd == pytest.approx(3 * 32_000 * 15e-6, rel=0.001)
    expected_kinds = ["nudge", "nudge"] if has_meta_line else []
    assert [injection.kind for injection in report.injections()] == expected_kinds


def log_thinking_replies(session):
    """Log three replies, each as a line of about 1,000 thinking tokens and a line of text."""
    replies = []
    for index in range(3):
        session.log_user(f"prompt {index}")
        cache_read_tokens = 20_000 + 1000 * (index - 1) if index else 0
        cache_write_tokens = 1000 if index else 20_000
        tokens = make_usage(3, cache_read_tokens, cache_write_tokens, output=1000)
        reply = make_reply([build_thinking(f"s{index}"), "Done."], tokens, stop_reason="max_tokens")
        for block in reply["content"]:
            session.log_reply(reply | {"content": [block]})
        replies.append(reply)
    return replies


@pytest.mark.parametrize(
    ("scope", "thinking_index", "expected_tokens"),
    [("all", 0, 0), ("partial", 0, 1000), ("partial", 7, 3000), ("partial", "x", 3000)],
)
def test_stripped_thinking_is_not_carried(scope, thinking_index, expected_tokens):
    session = SessionBuilder(version="2.1.358")
    replies = log_thinking_replies(session)
    reference = {"messageId": replies[1]["id"], "thinkingIndex": thinking_index}
    session.log_user("go on")
    session.log_attachment("thinking_stripped", scope=scope, **{"from": reference})
    session.log_reply(make_reply(tokens=make_usage(3, 19_000, 1100 + expected_tokens)))
    report = session.report()
    assert report.get_latest_main_call().thinking_tokens == pytest.approx(expected_tokens, rel=0.02)
    assert [(miss.cause, miss.basis) for miss in report.cache_misses] == [("history", "observed")]


@pytest.mark.parametrize("has_capture", [True, False])
def test_a_summary_is_recognized_by_its_flag_regardless_of_its_text(has_capture):
    session = SessionBuilder()
    session.log_user("one")
    session.log_reply(session.call([make_user_turn("one")]) if has_capture else None)
    session.log_line("system", subtype="compact_boundary")
    session.log_user(SUMMARY, isCompactSummary=True)
    session.log_user("two")
    session.log_reply(session.call([make_user_turn(SUMMARY, "two")]) if has_capture else None)
    message = session.report().messages[1]
    assert summarize_injections(message) == [("compaction", "summary", False)]
    assert message.injections[0].added_by == "client"
    assert message.prompt == "two"


def test_a_prompt_that_quotes_a_summary_is_not_a_summary():
    session = SessionBuilder()
    session.log_user(SUMMARY, isCompactSummary=True)
    session.log_user("one")
    session.log_reply()
    session.log_user(SUMMARY)
    session.log_reply()
    assert summarize_injections(session.report().messages[1]) == []


def log_stop_hook_blocks(version):
    """Return a session with one prompt, after which a Stop hook blocks three times."""
    session = SessionBuilder(version=version)
    error = {"blockingError": "The suites are not summed up yet.", "command": "sh gate.sh"}
    session.log_user("run the suites")
    session.log_reply(make_reply(tokens=make_usage(2, write=20_000)))
    for index in range(3):
        session.log_user(f"Stop hook feedback:\n{error['blockingError']}", isMeta=True)
        session.log_attachment("hook_blocking_error", hookName="Stop", hookEvent="Stop", blockingError=error)
        session.log_reply(make_reply(tokens=make_usage(2, 20_000 + 30 * index, 30)))
    return session


@pytest.mark.parametrize(("version", "expected_count"), [("2.1.116", 3), ("2.1.258", 3), ("2.1.259", 6)])
def test_a_stop_hooks_attachment_is_sent_at_once_only_by_later_clients(version, expected_count):
    (message,) = log_stop_hook_blocks(version).report().messages
    assert len(message.injections) == expected_count
    assert message.injections[0].tokens <= 26


def test_a_deferred_stop_hook_attachment_enters_with_the_next_prompt():
    session = log_stop_hook_blocks("2.1.116")
    session.log_user("go on")
    session.log_reply(make_reply(tokens=make_usage(2, 20_000, 230)))
    report = session.report()
    assert [injection.subject for injection in report.messages[1].injections] == ["Stop"] * 3
    (miss,) = report.cache_misses
    assert miss.cause == "history"
    assert miss.basis == "inferred"
    assert "Stop hook" in miss.detail


BLOCKS = st.one_of(
    st.builds(Block, st.sampled_from(["text", "thinking"]), st.just("some text")),
    st.builds(Block, st.just("tool_result"), st.just("some text"), st.uuids().map(str)),
)


@given(st.lists(st.lists(BLOCKS, min_size=1, max_size=3), max_size=8), st.data())
def test_an_edit_changes_only_its_targets_and_shares_the_prefix(turns, data):
    def list_blocks(history):
        return [block for turn in reversed(list(iterate_newest_first(history))) for block in turn.blocks]

    history = None
    for blocks in turns:
        history = append_turn(history, Turn("user", tuple(blocks)))
    original = list_blocks(history)
    target_ids = {block.tool_id for block in original if block.tool_id and data.draw(st.booleans())}

    replaced = replace_results(history, dict.fromkeys(target_ids, ""))
    stripped = strip_thinking(history, {"scope": "all"}, [])

    expected_texts = ["" if block.tool_id in target_ids else block.text for block in original]
    assert [block.text for block in list_blocks(replaced)] == expected_texts
    assert (replaced is history) == (not target_ids)
    assert list_blocks(stripped) == [block for block in original if not block.is_thinking]
    assert (stripped is history) == (not any(block.is_thinking for block in original))
    assert list_blocks(history) == original

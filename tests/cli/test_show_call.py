import base64
import json
import struct
from functools import reduce

import pytest
from rich.cells import cell_len

from ccproxy.api import CcproxyError, show
from tests.builders import (
    SESSION_ID,
    TOOLS,
    SessionBuilder,
    make_assistant_turn,
    make_diff_text,
    make_reply,
    make_text_block,
    make_tool_result,
    make_tool_use,
    make_turn,
    make_usage,
    make_user_turn,
    run_cli,
    run_cli_json,
    wrap_in_reminder,
)
from tests.clients import require_public_data

CACHE_CONTROL = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
REMINDER = wrap_in_reminder(make_diff_text())
FILE_TEXT = "\n".join(f"item_{index} = {index}" for index in range(600))


@pytest.fixture
def session():
    """Two captured and logged calls. The second reads the first from the cache, and writes a tool result."""
    builder = SessionBuilder()
    read_call = make_tool_use("Read", file_path="/shop/cart.py")
    result = make_tool_result(read_call, f"{FILE_TEXT}\n\n{REMINDER}")
    first_reply = make_reply([read_call], make_usage(0, write=600))
    builder.log_user("read it")
    builder.call([make_user_turn(make_text_block("read it") | CACHE_CONTROL)], first_reply)
    builder.log_reply(first_reply)
    builder.log_user(result)
    messages = [
        make_user_turn("read it"),
        make_assistant_turn(read_call),
        make_user_turn(result | CACHE_CONTROL),
    ]
    builder.log_reply(builder.call(messages, make_reply(tokens=make_usage(1, 600, 5200)), max_tokens=99))
    return builder


def test_blocks_have_the_tokens_injections_and_cache_ranges_of_the_report(capsys, session):
    detail = run_cli_json(capsys, "show", SESSION_ID, "--call", 2)
    (message,) = run_cli_json(capsys, "report", SESSION_ID)["messages"]
    assert detail["call"] == message["calls"][1]
    assert detail["parameters"]["max_tokens"] == 99
    assert [(block["type"], block["cache"], block["cache_control"]) for block in detail["blocks"]] == [
        ("tool", "read", None),
        ("text", "read", None),
        ("text", "read", None),
        ("tool_use", "written", None),
        ("tool_result", "written", "1h"),
    ]
    block_tokens = sum(block["tokens"] + block["framing_tokens"] for block in detail["blocks"])
    assert block_tokens + detail["call"]["unexplained_tokens"] == 5801
    result = detail["blocks"][-1]
    (injection,) = result["injections"]
    assert result["text"][slice(*injection["range"])] == REMINDER
    assert injection["tokens"] == message["injections"][0]["tokens"]
    assert (injection["transcript_line"], injection["call"]) == (3, 2)


@pytest.mark.parametrize("options", [(), ("--diff",)])
def test_terminal_output_fits_80_columns(capsys, session, options):
    exit_code, stdout, _ = run_cli(capsys, "show", "3bf6", "--call", 2, *options)
    assert exit_code == 0
    assert max(map(cell_len, stdout.splitlines())) <= 80
    assert "injected cart.py diff" in stdout
    assert "item_599" not in stdout


@pytest.mark.parametrize("options", [("--block", 5), ("--full",), ("--diff", "--full")])
def test_full_text_can_be_printed(capsys, session, options):
    _, stdout, _ = run_cli(capsys, "show", SESSION_ID, "--call", 2, *options)
    assert FILE_TEXT.replace("\n", "\n  ") in stdout


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        (("--call", 3), "this session has calls 1 to 2"),
        (("--call", 0), "There is no call 0"),
        (("--call", 2, "--block", 7), "call 2 has blocks 1 to 6"),
        (("--diff",), "need --call N"),
    ],
)
def test_invalid_selection_is_an_error(capsys, session, options, expected_error):
    exit_code, _, stderr = run_cli(capsys, "show", SESSION_ID, *options)
    assert exit_code != 0
    assert expected_error in stderr


def test_pruned_call_shows_the_transcript_and_then_only_its_metrics(capsys, session):
    assert run_cli(capsys, "prune", SESSION_ID)[0] == 0
    detail = show(SESSION_ID, call=2, diff=True)
    assert detail.limitations == ["pruned", "transcript_only"]
    assert [(block.type, block.transcript_line) for block in detail.blocks] == [
        ("unlogged_baseline", None),
        ("text", 1),
        ("tool_use", 2),
        ("tool_result", 3),
    ]
    assert [change.change for change in detail.diff.changes] == ["unchanged", "added", "added"]
    session.path.unlink()
    detail = show(SESSION_ID, call=2, diff=True)
    assert detail.limitations == ["pruned", "no_text"]
    assert (detail.source, detail.framing_tokens, detail.cache.read_tokens) == (None, None, 600)
    assert detail.diff.unavailable_reason == "no_text"
    assert "No text of this request" in run_cli(capsys, "show", SESSION_ID, "--call", 2)[1]


def test_full_export_has_the_request_and_a_redacted_one_only_the_figures(capsys, session, tmp_path):
    run_cli(capsys, "export", SESSION_ID, "--full", "-o", tmp_path / "full")
    run_cli(capsys, "export", SESSION_ID, "-o", tmp_path / "redacted")
    blocks = show(tmp_path / "full", call=2).blocks
    assert [block.text for block in blocks] == [block.text for block in show(SESSION_ID, call=2).blocks]
    assert blocks[-1].injections[0].transcript_file.startswith(str(tmp_path / "full"))
    redacted_detail = show(tmp_path / "redacted", call=2, diff=True)
    assert (redacted_detail.limitations, redacted_detail.call.context_tokens) == (["redacted"], 5801)
    with pytest.raises(CcproxyError, match="no call 3"):
        show(tmp_path / "redacted", call=3)


def test_message_thread_is_rebuilt():
    builder = SessionBuilder()
    reply = builder.call([make_user_turn("one")], thread={"type": "create"})
    thread = {"type": "continue", "previous_message_id": reply["id"]}
    builder.call([make_user_turn("two")], thread=thread, system=[], tools=[])
    builder.call([make_user_turn("three")], thread=thread | {"previous_message_id": "msg_unknown"})
    detail = show(SESSION_ID, call=2, diff=True)
    assert [(block.text[:10], block.is_from_thread) for block in detail.blocks] == [
        ("Reads a fi", False),
        ("Be useful.", False),
        ("one", True),
        ("Done.", True),
        ("two", False),
    ]
    assert detail.diff.first_difference is None
    partial_detail = show(SESSION_ID, call=3, diff=True)
    assert "partial_thread" in partial_detail.limitations
    assert partial_detail.diff.unavailable_reason == "different_sources"


def test_deferred_tools_images_and_dropped_blocks_are_counted_where_the_model_gets_them():
    png = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 280, 56) + bytes(9)
    image = {"type": "image", "source": {"type": "base64", "data": base64.b64encode(png).decode()}}
    search_call = make_tool_use("ToolSearch", query="Grep")
    thinking = {"type": "thinking", "thinking": "Hmm.", "signature": "abc"}
    messages = [
        make_user_turn("one"),
        make_turn("system", "Be quick.") | {"clear_at": "next_user_message"},
        make_assistant_turn(thinking, search_call),
        make_user_turn(make_tool_result(search_call, [{"type": "tool_reference", "tool_name": "Grep"}])),
        make_assistant_turn(),
        make_user_turn(image, "two", "and three"),
    ]
    deferred_tool = TOOLS[0] | {"name": "Grep", "description": "Searches. " * 200, "defer_loading": True}
    SessionBuilder().call(messages, make_reply(model="claude-sonnet-4-5"), tools=[*TOOLS, deferred_tool])
    detail = show(SESSION_ID, call=1)
    assert [(block.exclusion, block.tokens) for block in detail.blocks if block.exclusion] == [
        ("deferred", 0),
        ("expired_turn", 0),
        ("earlier_thinking", 0),
    ]
    result, _, image_block, first_text, second_text = detail.blocks[-5:]
    assert (result.name, result.loaded_tools) == ("ToolSearch", ("Grep",))
    assert result.tokens > 400
    assert image_block.images == ((280, 56),)
    assert image_block.tokens >= 20
    assert 0 < first_text.tokens < second_text.tokens


def test_neighbours_are_in_the_same_conversation():
    builder = SessionBuilder()
    messages = [make_user_turn("one"), make_assistant_turn(), make_user_turn("two")]
    builder.call(messages[:1])
    builder.call([make_user_turn("Write a title.")], tools=[])
    builder.call([make_user_turn("look")], headers={"x-claude-code-agent-id": "agent1"})
    builder.call(messages, status=529)
    builder.call(messages)
    compaction_headers = {"x-claude-code-request-class": "compaction"}
    builder.call([*messages, make_assistant_turn(), make_user_turn("Summarize.")], headers=compaction_headers)
    details = [show(SESSION_ID, call=number, diff=True) for number in range(1, 7)]
    assert [detail.previous_call for detail in details] == [None, None, None, 1, 1, 5]
    assert [detail.next_call for detail in details] == [4, None, None, 5, None, None]
    for detail in details:
        assert (
            sum(block.tokens + block.framing_tokens for block in detail.blocks) == detail.call.counted_tokens
        )
    failed_detail = details[3]
    assert (failed_detail.cache, failed_detail.reply) == (None, [])
    assert {block.cache for block in failed_detail.blocks} == {None}


@pytest.mark.parametrize("options", [(), ("--diff",), ("--full",), ("--diff", "--full"), ("--json",)])
def test_captured_text_stays_text(capsys, options):
    hostile_text = "\x1b[2J[red]\u202e"
    nested_value = reduce(lambda value, _: [value], range(800), [])
    builder = SessionBuilder()
    for suffix in "ab":
        text = hostile_text + suffix
        block = {"type": text, "text": text, "cache_control": {"ttl": text}}
        tools = [{"name": text, "description": text, "input_schema": nested_value}]
        builder.call(
            [make_turn(text, text, block)], tools=tools, system=text, **{text: text, "nested": nested_value}
        )
    exit_code, stdout, _ = run_cli(capsys, "show", SESSION_ID, "--call", 2, *options)
    assert exit_code == 0
    assert "[red]" in stdout
    assert not {"\x1b", "\u202e"} & set(stdout)


def test_real_requests_add_up_and_equal_their_bodies(capsys):
    path = require_public_data("wire") / "claude-agent-sdk-v0-latest.jsonl"
    run_cli(capsys, "import", path)
    bodies = [json.loads(line)["request"]["body"] for line in path.read_text().splitlines()]
    details = [
        show(row["session_id"], call=number)
        for row in run_cli_json(capsys, "sessions")["sessions"]
        for number in range(1, row["calls"] + 1)
    ]
    assert sorted([block.text for block in detail.list_section("system")] for detail in details) == sorted(
        [block["text"] for block in body["system"]] for body in bodies
    )
    for detail in details:
        assert (
            sum(block.tokens + block.framing_tokens for block in detail.blocks) == detail.call.counted_tokens
        )


def test_diff_after_a_compaction_folds_the_removed_history(capsys):
    builder = SessionBuilder()
    builder.call([make_turn(("user", "assistant")[index % 2], f"turn {index}") for index in range(31)])
    builder.call([make_user_turn("A summary.")])
    _, stdout, _ = run_cli(capsys, "show", SESSION_ID, "--call", 2, "--diff")
    assert stdout.count("REMOVED") == 10
    assert "21 more removed blocks" in stdout
    assert "ADDED [0] user: A summary." in stdout

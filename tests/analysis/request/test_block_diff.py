import base64
import itertools
import struct

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from ccproxy.analysis.request import blocks
from ccproxy.api import show
from tests.builders import (
    TOOLS,
    SessionBuilder,
    make_assistant_turn,
    make_diff_text,
    make_reply,
    make_text_block,
    make_turn,
    make_usage,
    make_user_turn,
    wrap_in_reminder,
)

CACHE_CONTROL = {"cache_control": {"type": "ephemeral"}}
MESSAGES = [make_user_turn("one"), make_assistant_turn(), make_user_turn("two")]
_session_numbers = itertools.count()


def build_system(checksum, *texts):
    return list(map(make_text_block, (f"x-anthropic-billing-header: cch={checksum};", *texts)))


def diff_two_calls(old_request, new_request, **reply_fields):
    """Return the detail of the second call, which is a cache miss."""
    session = SessionBuilder(f"3bf62753-0000-4000-8000-{next(_session_numbers):012}")
    session.call(reply=make_reply(tokens=make_usage(0, write=20_000)), **{"messages": MESSAGES} | old_request)
    reply = make_reply(tokens=make_usage(0, write=20_100), **reply_fields)
    session.call(reply=reply, **{"messages": MESSAGES} | new_request)
    return show(session.id, call=2, diff=True)


def get_first_change(detail):
    return detail.diff.changes[detail.diff.first_difference.change_index]


BLOCKS = st.sampled_from(
    [
        make_text_block("alpha"),
        make_text_block("alpha\nbeta"),
        make_text_block(""),
        make_text_block(wrap_in_reminder(make_diff_text())),
        {"type": "tool_result", "tool_use_id": "toolu_a", "content": "alpha"},
        {
            "type": "tool_result",
            "tool_use_id": "toolu_b",
            "content": f"x\n\n{wrap_in_reminder(make_diff_text())}",
        },
        {
            "type": "tool_result",
            "tool_use_id": "toolu_c",
            "content": [{"type": "tool_reference", "tool_name": "C"}],
        },
        {"type": "tool_use", "id": "toolu_a", "name": "Read", "input": {}},
        {"type": "thinking", "thinking": "", "signature": "abc"},
        {"type": "image", "source": {"type": "url", "url": "x"}},
    ]
)
TURNS = st.builds(
    lambda role, blocks: make_turn(role, *blocks),
    st.sampled_from(["user", "assistant", "system"]),
    st.lists(BLOCKS | BLOCKS.map(lambda block: block | CACHE_CONTROL), max_size=3),
)
TOOL_LISTS = st.lists(
    st.sampled_from([TOOLS[0], TOOLS[0] | {"name": "B"}, TOOLS[0] | {"name": "C", "defer_loading": True}]),
    min_size=1,
    unique_by=lambda tool: tool["name"],
)
SYSTEMS = st.builds(
    lambda checksum, texts: build_system(checksum, *texts),
    st.integers(0, 1),
    st.lists(st.sampled_from("ab"), max_size=2),
)


@st.composite
def generate_request_pairs(draw):
    old_messages = draw(st.lists(TURNS, min_size=1, max_size=5))
    old_request = {"messages": old_messages, "tools": draw(TOOL_LISTS), "system": draw(SYSTEMS)}
    new_messages = list(old_messages)
    start = draw(st.integers(0, len(old_messages)))
    new_messages[start : start + draw(st.integers(0, 2))] = draw(st.lists(TURNS, max_size=2))
    new_messages += draw(st.lists(TURNS, min_size=1, max_size=2))
    changes = draw(st.sampled_from([{}, {}, {"tools": TOOL_LISTS}, {"system": SYSTEMS}]))
    return old_request, old_request | {"messages": new_messages} | {
        name: draw(values) for name, values in changes.items()
    }


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(generate_request_pairs())
def test_diff_covers_both_requests_and_agrees_with_the_cache_miss(request_pair):
    detail = diff_two_calls(*request_pair)
    previous_detail = show(detail.session_id, call=1)
    changes = detail.diff.changes
    indexes = [
        change.index + offset for change in changes if change.index for offset in range(change.block_count)
    ]
    assert indexes == [block.index for block in detail.blocks]
    assert sum(change.block_count for change in changes if change.previous_index) == len(
        previous_detail.blocks
    )
    for change in changes:
        if change.change == "unchanged":
            assert (
                detail.get_block(change.index).text == previous_detail.get_block(change.previous_index).text
            )
        elif change.previous_block:
            expected_block = previous_detail.get_block(change.previous_index)
            assert replace(change.previous_block, injections=[]) == replace(
                expected_block, cache=None, injections=[]
            )
    assert detail.diff.previous_breakpoints == [
        block.index for block in previous_detail.blocks if block.cache_control
    ]
    difference = detail.diff.first_difference
    assert bool(difference) == bool(detail.cache_miss.first_difference)
    if difference:
        assert difference.location == detail.cache_miss.first_difference
        block = get_first_change(detail).previous_block or detail.get_block(get_first_change(detail).index)
        assert block.section == detail.cache_miss.cause.replace("history", "messages")
    assert detail.framing_tokens >= sum(block.framing_tokens for block in detail.blocks)
    injected_tokens = sum(injection.tokens for block in detail.blocks for injection in block.injections)
    assert injected_tokens == detail.call.injected_tokens
    if all(turn["content"] for turn in request_pair[1]["messages"]):
        assert (
            sum(block.tokens + block.framing_tokens for block in detail.blocks) == detail.call.counted_tokens
        )


def test_changed_block_has_a_line_diff():
    detail = diff_two_calls(
        {"system": build_system(1, "Be useful.\nToday is Monday.")},
        {"system": build_system(2, "Be useful.\nToday is Friday.")},
    )
    change = get_first_change(detail)
    assert (change.change, change.index) == ("changed", 3)
    assert [(line.change, line.text) for line in change.lines] == [
        ("unchanged", "Be useful."),
        ("removed", "Today is Monday."),
        ("added", "Today is Friday."),
    ]


def test_moved_breakpoint_billing_header_and_deferred_tool_are_not_the_first_difference():
    def add_breakpoint(messages):
        return [*messages[:-1], make_user_turn(messages[-1]["content"][0] | CACHE_CONTROL)]

    deferred_tool = TOOLS[0] | {"name": "Grep", "defer_loading": True}
    detail = diff_two_calls(
        {"system": build_system(1, "Be useful."), "messages": add_breakpoint(MESSAGES[:1])},
        {
            "system": build_system(2, "Be useful."),
            "messages": add_breakpoint(MESSAGES),
            "tools": [deferred_tool, *TOOLS],
        },
    )
    assert detail.diff.first_difference is None
    assert (detail.diff.previous_breakpoints, detail.diff.breakpoints) == ([4], [7])
    assert [change.change for change in detail.diff.changes] == [
        *("added", "unchanged"),
        *("changed", "unchanged"),
        *("unchanged", "added", "added"),
    ]


def test_billing_header_is_the_first_difference_if_the_api_reports_a_system_change():
    diagnostics = {"cache_miss_reason": {"type": "system_changed"}}
    detail = diff_two_calls(
        {"system": build_system(1, "a")}, {"system": build_system(2, "a")}, diagnostics=diagnostics
    )
    assert (detail.diff.first_difference.kind, detail.diff.first_difference.basis) == (
        "billing_header",
        "inferred",
    )
    assert get_first_change(detail).index == 2


def test_breakpoint_is_the_first_difference_if_it_moved_past_the_look_back():
    last_turn = make_user_turn(make_text_block("last") | CACHE_CONTROL)
    detail = diff_two_calls({}, {"messages": [*MESSAGES, *MESSAGES[1:] * 11, last_turn]})
    assert detail.diff.first_difference.kind == "cache_control"
    assert get_first_change(detail).index == len(detail.blocks)


def test_replaced_signature_is_a_difference_although_the_text_is_equal():
    def build_messages(signature):
        return [
            MESSAGES[0],
            make_assistant_turn({"type": "thinking", "thinking": "", "signature": signature}),
            MESSAGES[2],
        ]

    detail = diff_two_calls({"messages": build_messages("a")}, {"messages": build_messages("b")})
    assert detail.cache_miss.first_difference == "messages[1] (assistant), block 1"
    assert (get_first_change(detail).change, get_first_change(detail).lines) == ("changed", [])


@pytest.mark.parametrize("is_in_result", [False, True])
def test_replaced_image_of_the_same_size_is_a_difference(is_in_result):
    def build_messages(pixels):
        png = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 280, 56) + pixels
        image = {"type": "image", "source": {"type": "base64", "data": base64.b64encode(png).decode()}}
        result = {"type": "tool_result", "tool_use_id": "toolu_a", "content": [image]}
        return [make_user_turn(result if is_in_result else image), *MESSAGES[1:]]

    detail = diff_two_calls({"messages": build_messages(b"a" * 9)}, {"messages": build_messages(b"b" * 9)})
    assert detail.cache_miss.first_difference == "messages[0] (user), block 1"
    assert get_first_change(detail).change == "changed"


@pytest.mark.parametrize("tool", [TOOLS[0], {"type": "web_search_20250305", "name": "web_search"}])
def test_any_changed_field_of_a_tool_is_a_difference(tool):
    detail = diff_two_calls({"tools": [tool | {"strict": False}]}, {"tools": [tool | {"strict": True}]})
    assert detail.cache_miss.first_difference == f"tool {tool['name']}"
    added_lines = [line.text for line in get_first_change(detail).lines if line.change == "added"]
    assert added_lines == ['  "strict": true']


def test_moved_breakpoint_of_a_tool_is_no_difference():
    assert diff_two_calls({"tools": [TOOLS[0] | CACHE_CONTROL]}, {}).diff.first_difference is None


def test_messages_of_both_requests_are_converted_once(monkeypatch):
    converted_turns = []
    monkeypatch.setattr(blocks, "assign_turn_tokens", lambda _, turn, *__: converted_turns.append(turn))
    messages = [*MESSAGES, *MESSAGES[1:] * 50]
    detail = diff_two_calls({"messages": messages}, {"messages": [*messages, *MESSAGES[1:]]})
    assert len(converted_turns) == len(messages) + 3
    assert [change.block_count for change in detail.diff.changes[-3:]] == [len(messages), 1, 1]


@pytest.mark.parametrize("old_request", [{}, {"thinking": {"type": "disabled"}}])
def test_changed_parameter_is_listed(old_request):
    detail = diff_two_calls(old_request, {"thinking": {"type": "adaptive"}})
    (parameter,) = detail.diff.parameters
    assert (parameter.name, parameter.previous_value) == ("thinking", old_request.get("thinking"))
    assert detail.diff.first_difference is None


def test_changed_tool_is_found_although_the_messages_cannot_be_compared():
    thread = {"type": "continue", "previous_message_id": "msg_unknown"}
    detail = diff_two_calls({}, {"thread": thread, "tools": [TOOLS[0] | {"description": "Reads."}]})
    assert detail.diff.sections == ["tools", "system"]
    assert detail.diff.first_difference.location == detail.cache_miss.first_difference == "tool Read"


def test_lost_unlogged_injection_is_listed_at_its_position():
    session = SessionBuilder(version="2.1.71")
    for context_tokens in (20_000, 25_012, 25_024, 20_036):
        session.log_user("continue")
        session.log_reply(make_reply(tokens=make_usage(context_tokens, output=2)))
    changes = show(session.id, call=4, diff=True).diff.changes
    assert [change.change for change in changes] == ["unchanged", "removed", "unchanged", "added", "added"]


def test_parameters_of_a_capture_are_not_compared_with_a_transcript():
    session = SessionBuilder()
    session.log_user("one")
    session.call([make_user_turn(make_text_block("one") | CACHE_CONTROL)], max_tokens=100)
    session.log_line("api-request-shape", shapeHash="a", shape={"system": "Be brief.", "tools": TOOLS})
    session.log_user("two")
    session.log_line("api-request", id="b", shapeHash="a", params={})
    session.log_reply(requestRef="b")
    diff = show(session.id, call=2, diff=True).diff
    assert diff.sections == ["tools", "system"]
    assert diff.parameters == []
    assert diff.previous_breakpoints == []


def test_unlogged_injection_of_both_requests_is_unchanged():
    session = SessionBuilder(version="2.1.71")
    session.log_user("one")
    session.log_reply(make_reply(tokens=make_usage(20_000, output=2)))
    session.log_user("two")
    session.log_reply(make_reply(tokens=make_usage(25_012, output=2)))
    session.log_reply(make_reply(tokens=make_usage(25_018, output=2)))
    session.log_user("three")
    session.log_reply(make_reply(tokens=make_usage(25_030, output=2)))
    changes = show(session.id, call=4, diff=True).diff.changes
    assert [change.change for change in changes] == ["unchanged", "added", "added"]

import base64
import io

import pypdf
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ccproxy.formats.content import parse_baseline, parse_blocks, parse_turn
from ccproxy.models import Block, Call
from ccproxy.tokens.counting import Tokenizer
from ccproxy.tokens.prompt_counter import PromptCounter
from tests.builders import TOOLS, make_assistant_turn, make_tool_result, make_tool_use, make_user_turn

TOKENIZER = Tokenizer()
OLD_MODEL = "claude-sonnet-4-5"
NEW_MODEL = "claude-opus-4-8"


def build_counter(model):
    return PromptCounter(model, TOKENIZER.get_count_function(model))


def build_call(**request):
    return Call(source="wire", started=0, baseline=parse_baseline(request))


def parse_block(raw_block):
    return parse_blocks([raw_block])[0]


def build_base64_block(block_type, write_content):
    file = io.BytesIO()
    write_content(file)
    data = base64.b64encode(file.getvalue()).decode()
    return {"type": block_type, "source": {"type": "base64", "data": data}}


def build_image_block(width, height, format="PNG"):
    return build_base64_block("image", lambda file: Image.new("L", (width, height)).save(file, format))


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF", "WEBP"])
def test_image_size_is_parsed_at_top_level_and_in_a_tool_result(format):
    image_block = build_image_block(300, 57, format)
    assert parse_block(image_block).images == ((300, 57),)
    assert parse_block(make_tool_result(make_tool_use("Read"), [image_block, image_block])).images == (
        (300, 57),
        (300, 57),
    )


@pytest.mark.parametrize(
    ("size", "expected_old_tokens", "expected_new_tokens"),
    [((200, 200), 64, 64), ((1000, 1000), 1296, 1296), ((3840, 2160), 1560, 4784)],
)
def test_image_tokens_match_the_documented_values(size, expected_old_tokens, expected_new_tokens):
    image_block = Block("image", images=(size,))
    assert build_counter(OLD_MODEL).count_media_tokens(image_block) - 4 == expected_old_tokens
    assert build_counter(NEW_MODEL).count_media_tokens(image_block) - 4 == expected_new_tokens


@given(st.integers(1, 8000), st.integers(1, 8000))
def test_image_tokens_never_exceed_the_limit(width, height):
    assert (
        0 < build_counter(OLD_MODEL).count_media_tokens(Block("image", images=((width, height),))) - 4 <= 1568
    )


@pytest.mark.parametrize("block_type", ["image", "document"])
@given(
    data=st.binary(max_size=40), header=st.sampled_from([b"", b"\x89PNG\r\n\x1a\n", b"\xff\xd8", b"%PDF-1.4"])
)
def test_corrupt_file_is_opaque(block_type, data, header):
    assert parse_block(build_base64_block(block_type, lambda file: file.write(header + data))).opaque


def test_a_text_document_is_counted_and_a_pdf_estimated():
    writer = pypdf.PdfWriter()
    for _ in range(3):
        writer.add_blank_page(100, 100)
    pdf_block = parse_block(build_base64_block("document", writer.write))
    text_block = parse_block({"type": "document", "source": {"type": "text", "data": "the price list"}})
    counter = build_counter(OLD_MODEL)
    assert pdf_block.pdf_pages == 3
    assert counter.is_estimate(pdf_block)
    assert 3 * 1500 < counter.count_prompt_tokens(pdf_block) < 3 * 3000
    assert text_block.text == "the price list"
    assert not text_block.opaque
    assert not counter.is_estimate(text_block)


def test_server_tool_result_has_its_text_and_loaded_tools():
    page = {"type": "document", "source": {"type": "text", "data": "Tax is 20%."}}
    fetch_result = {"type": "web_fetch_tool_result", "content": {"type": "web_fetch_result", "content": page}}
    search_result = {"tool_references": [{"type": "tool_reference", "tool_name": "Refund"}]}
    assert parse_block(fetch_result).text == "Tax is 20%."
    assert parse_block({"type": "tool_search_tool_result", "content": search_result}).loads == ("Refund",)


def test_deeply_nested_result_is_parsed():
    nested = {"type": "text", "text": "inside"}
    for _ in range(5000):
        nested = {"type": "tool_result", "content": [nested]}
    assert parse_block(nested).text == "inside"


def test_tool_input_is_counted_as_raw_values():
    code = 'print("a")\n' * 50
    counter = build_counter(NEW_MODEL)
    tokens_with_code = counter.count_output_tokens(parse_block(make_tool_use("Write", content=code)))
    tokens_without_code = counter.count_output_tokens(parse_block(make_tool_use("Write", content="")))
    assert tokens_with_code - tokens_without_code == pytest.approx(counter.count(code), abs=2)


def test_calls_of_one_reply_share_a_wrapper():
    first_call = parse_block(make_tool_use("Read", path="a"))
    second_call = parse_block(make_tool_use("Read", path="a"))
    counter = build_counter(OLD_MODEL)
    assert counter.count_output_tokens(second_call, first_call) < counter.count_output_tokens(first_call)


def test_reply_logged_block_by_block_has_the_overhead_of_one_turn():
    prompt = parse_turn(make_user_turn("hi"))
    reply = parse_turn(make_assistant_turn("One."))
    counter = build_counter(NEW_MODEL)
    assert counter.count_turn_overhead(reply, prompt) == 2
    assert counter.count_turn_overhead(reply, reply) == 0


@pytest.mark.parametrize(
    ("model", "expected_auto_tokens", "expected_forced_tokens"),
    [("claude-opus-4-7", 675, 804), ("us.anthropic.claude-sonnet-4-20250514-v1:0", 313, 315)],
)
def test_tool_preamble_matches_the_documented_values(model, expected_auto_tokens, expected_forced_tokens):
    counter = build_counter(model)
    base_tokens = counter.count_request_overhead(build_call(tool_choice={"type": "any"}))
    auto_tokens = counter.count_request_overhead(build_call(tools=TOOLS))
    forced_tokens = counter.count_request_overhead(build_call(tools=TOOLS, tool_choice={"type": "tool"}))
    assert auto_tokens - base_tokens == expected_auto_tokens
    assert forced_tokens - base_tokens == expected_forced_tokens


def test_future_model_is_counted_as_the_latest_and_marked_unknown():
    future_counter = build_counter("claude-opus-7-1")
    latest_counter = build_counter("claude-opus-5")
    call = build_call(tools=TOOLS)
    assert future_counter.count_request_overhead(call) == latest_counter.count_request_overhead(call)
    assert latest_counter.is_known
    assert not future_counter.is_known
    assert not build_counter("gpt-5").is_known


@pytest.mark.parametrize(
    ("model", "keep", "expected"),
    [
        (OLD_MODEL, None, False),
        (OLD_MODEL, "all", True),
        ("claude-opus-4-5", None, True),
        ("claude-haiku-4-5", None, False),
        ("claude-fable-5", None, True),
        (NEW_MODEL, {"type": "thinking_turns", "value": 1}, False),
    ],
)
def test_the_request_overrides_whether_a_model_keeps_thinking(model, keep, expected):
    edits = [{"type": "clear_thinking_20251015", "keep": keep}] if keep else []
    assert build_counter(model).keeps_thinking(build_call(context_management={"edits": edits})) is expected

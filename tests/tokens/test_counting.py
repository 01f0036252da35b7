import ctok
import pytest
import tiktoken
from ctok.constants import PUNCT_SYMS
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ccproxy.tokens.counting import Tokenizer
from tests.builders import SessionBuilder, make_reply, make_user_turn, run_cli, run_cli_json
from tests.history_builder import build_work_session

WORDS = [
    "a",
    "The",
    "HTTP",
    "QQ",
    "camelCase",
    "s",
    "ll",
    "ve",
    "é",
    "Привет",
    "ẞ",
    "İ",
    "ヲ",
    "ि",
    "ⅷ",
    "Ⓨ",
    "\u1c89",
]
GAPS = [
    *" \n\t\r'’“.(_=→—。中😀",
    "  ",
    "\n\n",
    "});",
    "\u00a0",
    "\u0301",
    "\ufe0f",
    "\ufdd0",
    "\ue000",
    "\ud800",
]
FRAGMENTS = [*WORDS, *GAPS, "0", "1", "2048", "٣", "²", "\x00", "\x01", "\x04", "\x10"]
texts = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=14).map("".join)


chinese_texts = st.lists(
    st.sampled_from(["文", "我们的", "龥"]) | st.sampled_from([*FRAGMENTS, *"，？「"])
).map("".join)
ascii_texts = st.text("aB s'.,_(-=01 \n\t", max_size=30)
punctuation_texts = st.text(["a", "s", "0", *"  \n\t'.(", *sorted(PUNCT_SYMS)], max_size=12)


@pytest.mark.parametrize(
    ("model", "family", "message_overhead"),
    [("claude-sonnet-4-6", "3.0", 7), ("us.anthropic.claude-opus-4-7-v1:0", "4.7", 11)],
)
@settings(max_examples=1000)
@given(text=(texts | ascii_texts | chinese_texts | punctuation_texts).filter(bool))
@example(text="aⓎ've")
def test_token_count_equals_that_of_ctok(model, family, message_overhead, text):
    assert Tokenizer().get_count_function(model)(text) == ctok.token_count(text, family) - message_overhead


@pytest.mark.parametrize(
    ("model", "equivalent_model"),
    [
        ("claude-opus-5-6[1m]", "claude-opus-4-7"),
        ("claude-opus-4-20250514", "claude-haiku-4-5"),
        ("claude-3-7-sonnet-latest", "claude-haiku-4-5"),
    ],
)
def test_vocabulary_is_selected_by_model_generation(model, equivalent_model):
    tokenizer = Tokenizer()
    assert tokenizer.get_count_function(model) is tokenizer.get_count_function(equivalent_model)
    assert tokenizer.get_count_function("claude-opus-4-7") is not tokenizer.get_count_function(
        "claude-haiku-4-5"
    )


def test_a_second_report_counts_nothing(monkeypatch):
    session = build_work_session(1)
    first_report = session.report()
    monkeypatch.setattr("ccproxy.tokens.counting._load_ctok", None)
    assert session.report() == first_report


def test_corrupt_cache_changes_no_count(tmp_path):
    tokenizer = Tokenizer(data_directory=tmp_path)
    text = "some words to count " * 500
    expected = tokenizer.get_count_function(None)(text)
    tokenizer.save()
    for path in (tmp_path / "cache").iterdir():
        path.write_bytes(b"not a database" * 100)
    assert Tokenizer(data_directory=tmp_path).get_count_function(None)(text) == expected


def test_tiktoken_without_its_vocabulary_is_a_clear_error(capsys, monkeypatch):
    def raise_network_error(name):
        raise OSError("no route")

    SessionBuilder().call([make_user_turn("hello")])
    monkeypatch.setattr(tiktoken, "get_encoding", raise_network_error)
    exit_code, _, stderr = run_cli(capsys, "report", "--tokenizer", "tiktoken")
    assert exit_code == 1
    assert "TIKTOKEN_CACHE_DIR" in stderr


def test_tiktoken_counts_special_tokens_as_text(capsys, monkeypatch):
    ranks = {bytes([byte]): byte for byte in range(256)}
    byte_encoding = tiktoken.Encoding(
        "bytes", pat_str=r"[\s\S]", mergeable_ranks=ranks, special_tokens={"<|end|>": 256}
    )
    monkeypatch.setattr(tiktoken, "get_encoding", {"o200k_base": byte_encoding}.__getitem__)
    SessionBuilder().call([make_user_turn("<|end|>")], make_reply(model="gpt-5"))
    report = run_cli_json(capsys, "report", "--tokenizer", "tiktoken")
    assert report["tokenizer"] == "tiktoken"
    assert report["messages"][0]["typed_tokens"] == 7

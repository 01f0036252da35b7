import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccproxy.harness.mock_api import MockApi
from ccproxy.harness.prompt_cache import PromptCache

BLOCK_TOKENS = 2000


def add_breakpoint(block, ttl="5m"):
    return block | {"cache_control": {"type": "ephemeral", "ttl": ttl}}


def build_request(*blocks, ttl="5m", system="Rules.", model="claude-sonnet-4-6", **settings):
    """Build a request whose breakpoints are its system block and its last message block."""
    content = [{"type": "text", "text": block} if isinstance(block, str) else block for block in blocks]
    return {
        "model": model,
        "system": [add_breakpoint({"type": "text", "text": system}, ttl)],
        "messages": [{"role": "user", "content": [*content[:-1], add_breakpoint(content[-1], ttl)]}],
        **settings,
    }


def count_blocks_read(first, second, seconds=1):
    cache = PromptCache(lambda model, block: BLOCK_TOKENS)
    cache.compute_usage(first, 0)
    return cache.compute_usage(second, seconds)["cache_read_input_tokens"] // BLOCK_TOKENS


@pytest.mark.parametrize(
    ("ttl", "seconds", "expected_blocks"), [("5m", 299, 2), ("5m", 301, 0), ("1h", 3599, 2), ("1h", 3601, 0)]
)
def test_an_entry_expires_after_its_breakpoint_ttl(ttl, seconds, expected_blocks):
    assert (
        count_blocks_read(build_request("a", ttl=ttl), build_request("a", "b", ttl=ttl), seconds)
        == expected_blocks
    )


def test_a_read_renews_an_entry():
    cache = PromptCache(lambda model, block: BLOCK_TOKENS)
    written_tokens = [
        cache.compute_usage(build_request("a"), now)["cache_creation_input_tokens"]
        for now in (0, 200, 400, 701)
    ]
    assert written_tokens == [2 * BLOCK_TOKENS, 0, 0, 2 * BLOCK_TOKENS]


@pytest.mark.parametrize(("added_blocks", "expected_blocks"), [(19, 2), (20, 1)])
def test_a_breakpoint_looks_back_twenty_positions(added_blocks, expected_blocks):
    assert (
        count_blocks_read(build_request("a"), build_request("a", *map(str, range(added_blocks))))
        == expected_blocks
    )


def test_parallel_tool_calls_are_one_position():
    results = [{"type": "tool_result", "tool_use_id": str(number), "content": "ok"} for number in range(30)]
    assert count_blocks_read(build_request("a"), build_request("a", *results)) == 2


def test_only_breakpoints_write_entries():
    assert count_blocks_read(build_request("a", "b", "c"), build_request("a", "b", "other")) == 1


@pytest.mark.parametrize(
    ("change", "expected_blocks"),
    [
        ({"model": "claude-sonnet-4-5"}, 0),
        ({"tools": [{"name": "Read", "input_schema": {}}]}, 0),
        ({"system": "Other rules."}, 0),
        ({"speed": "fast"}, 0),
        ({"thinking": {"type": "adaptive"}}, 1),
        ({"output_config": {"effort": "low"}}, 1),
        ({"tool_choice": {"type": "any"}}, 1),
        ({"max_tokens": 5}, 2),
    ],
)
def test_a_change_invalidates_its_level_and_those_after_it(change, expected_blocks):
    assert count_blocks_read(build_request("a"), build_request("a", **change)) == expected_blocks


@pytest.mark.parametrize(("model", "expected_blocks"), [("claude-opus-4-6", 0), ("claude-opus-4-7", 2)])
def test_a_short_prompt_is_not_cached(model, expected_blocks):
    assert (
        count_blocks_read(build_request("a", model=model), build_request("a", model=model)) == expected_blocks
    )


@given(st.lists(st.tuples(st.text("ab", min_size=1, max_size=30), st.sampled_from(["5m", "1h"])), max_size=6))
def test_every_token_is_billed_once(calls):
    cache = PromptCache(lambda model, block: 400)
    for call_index, (letters, ttl) in enumerate(calls):
        usage = cache.compute_usage(build_request(*letters, ttl=ttl), 200 * call_index)
        tokens_by_ttl = usage.pop("cache_creation")
        assert min(usage.values()) >= 0
        assert sum(usage.values()) == 400 * (1 + len(letters))
        assert sum(tokens_by_ttl.values()) == usage["cache_creation_input_tokens"]


def test_each_key_has_its_own_cache_and_clock():
    body = json.dumps(build_request("word " * 3000)).encode()
    with MockApi() as api:

        def get_cache_hits(*keys):
            replies = (api.answer_call({"x-api-key": key}, body)[2] for key in keys)
            return [reply["usage"]["cache_read_input_tokens"] > 0 for reply in replies]

        assert get_cache_hits("one", "one", "two") == [False, True, False]
        api.get_account("one").advance_clock(301)
        assert get_cache_hits("one", "two", "one") == [False, True, True]

from hypothesis import given
from hypothesis import strategies as st

from ccproxy.formats.usage import parse_usage
from ccproxy.pricing import cache_miss_costs
from tests.builders import make_usage

token_counts = st.integers(0, 300_000)


def build_search_usage(search_count=1, **usage_fields):
    return parse_usage(
        make_usage(**usage_fields) | {"server_tool_use": {"web_search_requests": search_count}}
    )


@given(token_counts, token_counts, token_counts, token_counts, st.integers(1, 20))
def test_estimated_first_pass_is_bounded_by_the_total(uncached, read, write_5m, write_1h, search_count):
    total = build_search_usage(search_count, uncached=uncached, read=read, write=write_5m, write_1h=write_1h)
    first_pass = total.prompt
    assert first_pass.input + first_pass.cache_read + first_pass.cache_write == total.context
    assert total.context <= (uncached + read + write_5m + write_1h) / 2
    for name in ("input", "cache_read", "cache_write_5m", "cache_write_1h"):
        assert 0 <= getattr(first_pass, name) <= getattr(total, name)


def test_search_is_not_a_cache_miss_or_a_ttl_change():
    before = parse_usage(make_usage(0, write_1h=20_000))
    search = build_search_usage(uncached=0, read=40_050, write=6000, write_1h=50)
    after = parse_usage(make_usage(0, read=26_050, write_1h=200))
    assert search.context == 20_050
    assert search.prompt.estimated is True
    assert cache_miss_costs.count_rewritten_tokens(before, search) == 0
    assert cache_miss_costs.count_rewritten_tokens(search, after) == 0
    assert cache_miss_costs.get_cache_ttl(search, None) == cache_miss_costs.ONE_HOUR
    assert (
        cache_miss_costs.get_cache_ttl(build_search_usage(read=40_000, write=6000), cache_miss_costs.ONE_HOUR)
        == cache_miss_costs.ONE_HOUR
    )


def test_cache_miss_is_detected_in_a_call_with_a_search():
    search = build_search_usage(uncached=0, read=20_050, write=6000, write_1h=20_050)
    assert (
        cache_miss_costs.count_rewritten_tokens(parse_usage(make_usage(0, write_1h=20_000)), search) == 20_000
    )


def test_iterations_give_the_exact_first_pass():
    passes = [
        make_usage(0, read=900, write_1h=100) | {"type": "message"},
        make_usage(0, 1000, 500) | {"type": "message"},
    ]
    total = parse_usage(make_usage(0, 1900, 500, 100) | {"iterations": passes})
    assert total.context == 1000
    assert total.prompt.estimated is False
    assert cache_miss_costs.get_cache_ttl(total, None) == cache_miss_costs.ONE_HOUR

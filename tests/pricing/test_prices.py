import subprocess
import sys
from datetime import UTC, datetime

import genai_prices
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccproxy.formats.usage import parse_message_usage, parse_usage
from ccproxy.pricing import price_list
from ccproxy.pricing.prices import Prices
from tests.builders import START_TIME, SessionBuilder, make_reply, make_usage, make_user_turn

PRICES = Prices()
GENERATIONS = ("4-0", "4-1", "4-5", "4-6", "4-7", "4-8", "5", "5-1", "5-2", "5-5", "5-6")
token_counts = st.integers(0, 150_000)
models = st.sampled_from(["claude-sonnet-4-5", "claude-sonnet-4-6", "claude-opus-5-6", "claude-haiku-5-5"])


@given(
    models,
    token_counts,
    token_counts,
    token_counts,
    token_counts,
    token_counts,
    st.booleans(),
    st.sampled_from([0, 300]),
)
def test_costs_equal_those_of_genai_prices(
    model, uncached, cache_read, write_5m, write_1h, output, fast, days_ago
):
    timestamp = START_TIME - days_ago * 86400
    expected = genai_prices.calc_price(
        genai_prices.Usage(
            input_tokens=uncached + cache_read + write_5m + write_1h,
            cache_read_tokens=cache_read,
            cache_write_tokens=write_5m + write_1h,
            cache_write_1h_tokens=write_1h,
            output_tokens=output,
        ),
        model,
        genai_request_timestamp=datetime.fromtimestamp(timestamp, UTC),
        price_context={"speed": "fast"} if fast else None,
    )
    parsed_usage = parse_usage(
        make_usage(uncached, cache_read, write_5m, write_1h, output)
        | {"speed": "fast" if fast else "standard"}
    )
    assert PRICES.compute_cost(model, timestamp, parsed_usage) == pytest.approx(float(expected.total_price))


@pytest.mark.parametrize(
    "model",
    [
        "claude-sonnet-4-5-20250929[1m]",
        "global.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "claude-sonnet-4-5@20250929",
        "anthropic/claude-sonnet-4.5",
    ],
)
def test_each_provider_model_id_has_the_same_price(model):
    assert PRICES.compute_cost(model, START_TIME, parse_usage(make_usage(1000, output=0))) == pytest.approx(
        0.003
    )


def test_us_only_inference_and_separate_passes_are_charged():
    advisor_pass = make_usage(1000, output=0) | {"type": "advisor_message", "model": "claude-opus-4-7"}
    main_pass = make_usage(1000, output=0)
    parsed_usage = parse_usage(
        main_pass | {"inference_geo": "us", "iterations": [main_pass | {"type": "message"}, advisor_pass]}
    )
    assert PRICES.compute_cost("claude-sonnet-4-6", START_TIME, parsed_usage) == pytest.approx(0.008 * 1.1)


def test_an_unknown_model_has_tokens_and_no_price():
    session = SessionBuilder()
    session.call(
        [make_user_turn("<system-reminder>\nHm.\n</system-reminder>", "hi")], make_reply(model="house-model")
    )
    report = session.report()
    assert report.totals.input_tokens == 10
    assert report.totals.injected_tokens > 0
    assert report.totals.cost_usd is None
    assert report.totals.injected_cost_usd is None
    assert report.messages[0].injections[0].lifetime_cost_usd is None


def test_a_reply_without_usage_has_no_price():
    session = SessionBuilder()
    session.log_user("hi")
    session.log_reply(make_reply() | {"usage": None})
    totals = session.report().totals
    assert totals.cost_usd is None
    assert totals.unpriced_calls == 1


def test_usage_accepts_float_and_string_counts_from_a_gateway():
    assert parse_usage({"input_tokens": 7.0, "output_tokens": "3"}) == parse_usage(make_usage(7, output=3))


def test_extract_matches_the_price_list():
    models = [
        f"claude-{family}-{generation}"
        for family in ("opus", "sonnet", "haiku", "fable")
        for generation in GENERATIONS
    ]
    listings = {
        model: price_list.get_extracted_listing(model)
        for model in models
        if price_list.get_extracted_listing(model)
    }
    if not listings:
        pytest.skip("another genai-prices is installed: run python -m ccproxy.pricing.price_list")
    assert listings == {model: price_list.look_up_listing(model) for model in listings}
    script = (
        "import sys; from ccproxy.pricing.prices import *; Prices().compute_cost('claude-opus-5', 0, Usage())"
    )
    subprocess.run([sys.executable, "-c", f"{script}; assert 'genai_prices' not in sys.modules"], check=True)


def test_extract_is_ignored_with_another_price_list(monkeypatch):
    monkeypatch.setattr(price_list, "get_price_list_fingerprint", lambda: "newer")
    assert price_list.get_extracted_listing("claude-opus-5") is None
    assert Prices().compute_cost(
        "claude-opus-5", START_TIME, parse_usage(make_usage(1000, output=0))
    ) == pytest.approx(0.005)


@pytest.mark.parametrize(
    ("model", "speed", "cost"),
    [
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", None, 0.0033),
        ("arn:aws:bedrock:eu-west-1:1:inference-profile/eu.anthropic.claude-opus-4-8", None, 0.0055),
        ("apac.anthropic.claude-sonnet-4-20250514-v1:0", None, 0.003),
        ("claude-mythos-5", None, 0.01),
        ("claude-opus-4-6", "fast", 0.03),
        ("claude-opus-9", None, None),
    ],
)
def test_costs_match_the_documented_prices(model, speed, cost):
    parsed_usage = parse_usage(make_usage(1000, output=0) | {"speed": speed})
    assert PRICES.compute_cost(model, START_TIME, parsed_usage) == pytest.approx(cost)


REFUSALS = [("cyber", 0, 0), (None, 0, 0), ("bio", 0, 0.01), ("cyber", 100, 0.015)]


@pytest.mark.parametrize(("category", "output", "cost"), REFUSALS)
def test_a_refusal_before_any_output_is_free_in_most_categories(category, output, cost):
    message = {"stop_reason": "refusal", "stop_details": {"category": category}}
    parsed_usage = parse_message_usage(message | {"usage": make_usage(1000, output=output)})
    assert PRICES.compute_cost("claude-fable-5", START_TIME, parsed_usage) == pytest.approx(cost)


@pytest.mark.parametrize(("category", "output", "cost"), REFUSALS)
def test_each_attempt_of_a_fallback_has_its_own_models_price(category, output, cost):
    final_usage = make_usage(800, output=0)
    attempts = [
        make_usage(1000, output=output) | {"type": "message", "model": "claude-fable-5"},
        final_usage | {"type": "fallback_message", "model": "claude-opus-4-8"},
    ]
    fallback_block = {"type": "fallback", "trigger": {"category": category}}
    parsed_usage = parse_message_usage(
        {"content": [fallback_block], "usage": final_usage | {"iterations": attempts}}
    )
    assert parsed_usage.context == 800
    assert PRICES.compute_cost("claude-opus-4-8", START_TIME, parsed_usage) == pytest.approx(0.004 + cost)


raw_usages = st.builds(make_usage, token_counts, token_counts, token_counts, token_counts, token_counts)
pass_types = st.sampled_from(["message", "compaction", "advisor_message", "fallback_message"])
passes = st.builds(
    lambda raw_usage, kind, model: raw_usage | {"type": kind, "model": model}, raw_usages, pass_types, models
)


@given(models, raw_usages, st.lists(passes, max_size=3), st.integers(0, 3))
def test_the_prompt_the_output_and_the_fees_add_up_to_the_cost(model, top_level_usage, iterations, searches):
    combined_usage = top_level_usage | {
        "iterations": iterations,
        "server_tool_use": {"web_search_requests": searches},
    }
    parsed_usage = parse_message_usage({"usage": combined_usage})
    rates = PRICES.get_rates(model, START_TIME, parsed_usage)
    fees = PRICES.compute_fees(model, START_TIME, parsed_usage)
    cost_sum = (
        rates.compute_input_cost(parsed_usage.prompt)
        + parsed_usage.output * rates.output
        + sum(fees.values())
    )
    assert cost_sum == pytest.approx(PRICES.compute_cost(model, START_TIME, parsed_usage))
    assert fees.get("web search", 0) == pytest.approx(searches * 0.01)


@pytest.mark.parametrize(
    ("model", "context", "long_context", "expected_window"),
    [
        ("claude-sonnet-4-6", 150_000, False, 200_000),
        ("claude-sonnet-4-6", 150_000, True, 1_000_000),
        ("claude-opus-4-6", 250_000, False, 1_000_000),
        ("claude-opus-4-8", 150_000, False, 1_000_000),
        ("house-model", 150_000, False, None),
    ],
)
def test_context_window_matches_the_client(model, context, long_context, expected_window):
    assert PRICES.get_context_window(model, START_TIME, context, long_context) == expected_window

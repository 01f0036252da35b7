import pytest

from ccproxy.client.releases import MODEL_RELEASES
from ccproxy.pricing.model_support import has_effort_levels, is_supported, select_cheaper_model
from ccproxy.pricing.price_list import get_extracted_listings
from ccproxy.pricing.prices import Prices
from tests.builders import START_TIME


@pytest.mark.parametrize("family", ["haiku", "sonnet", "opus", "fable", "mythos"])
def test_each_current_model_of_the_price_list_has_its_first_release(family):
    current_models = set(filter(has_effort_levels, get_extracted_listings(family)))
    assert current_models
    assert current_models - MODEL_RELEASES.keys() == set()


@pytest.mark.parametrize(
    ("version", "expected_model"),
    [
        ("2.0.77", None),
        ("2.1.196", "claude-sonnet-4-6"),
        ("2.1.197", "claude-sonnet-5"),
        ("2.1.353", "claude-sonnet-5-5"),
        ("2.1.354", "claude-sonnet-5-6"),
        ("3.0.0", "claude-sonnet-5-6"),
        (None, "claude-sonnet-5-6"),
    ],
)
def test_the_cheaper_model_is_the_cheapest_sonnet_that_the_release_supports(version, expected_model):
    assert select_cheaper_model(version) == expected_model


@pytest.mark.parametrize(
    ("model", "version", "expected"),
    [
        ("us.anthropic.claude-opus-4-7-20260416-v1:0", "2.1.111", True),
        ("claude-opus-5-6[1m]", "2.1.353", False),
        ("claude-opus-9", "2.1.361", False),
        ("claude-opus-9", "3.0.0", True),
        ("house-model", "3.0.0", False),
    ],
)
def test_a_release_supports_the_models_that_came_with_or_before_it(model, version, expected):
    assert is_supported(model, version) is expected


@pytest.mark.parametrize(
    ("model", "version", "context", "expected_window"),
    [
        ("claude-opus-4-7", "2.1.116", 150_000, 200_000),
        ("claude-opus-5-5", "2.1.333", 150_000, 1_000_000),
        ("claude-opus-5-5", "2.1.334", 150_000, 400_000),
        ("claude-opus-5-6", "2.1.353", 150_000, 1_000_000),
        ("claude-haiku-5-5", "2.1.361", 150_000, 400_000),
        ("claude-opus-5-6", "2.1.361", 450_000, 1_000_000),
        ("claude-opus-4-6", "2.1.361", 250_000, 1_000_000),
        ("claude-opus-5-6", None, 150_000, 1_000_000),
    ],
)
def test_the_window_is_the_default_of_the_release_for_the_model(model, version, context, expected_window):
    assert Prices().get_context_window(model, START_TIME, context, client_version=version) == expected_window

"""The weights of tokens in a subscription's quota. Anthropic publishes none: users measured these.

One unit is one uncached input token of Haiku 4.5. Usage is stored as fresh units and read units, which no
fit changes, and `AccountWeights` combines them on reading.
"""

import re
from datetime import UTC, datetime
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from ccproxy.client.model_ids import get_canonical_id, get_model_family
from ccproxy.models import Call, Usage
from ccproxy.pricing.prices import FREE_RATES, Prices, Rates


class PublishedWeights(Struct, frozen=True):
    # The UTC time from which they apply.
    valid_from: float
    published_on: str
    source: str
    cache_read: float


# The newest first.
PUBLISHED_WEIGHTS = (
    PublishedWeights(
        datetime(2026, 9, 15, tzinfo=UTC).timestamp(),
        "2026-10-01",
        "https://zenn.dev/tksfjt1024/articles/25c0ab111c277c",
        cache_read=0.025,
    ),
    PublishedWeights(0, "2026-01-25", "https://she-llac.com/claude-limits", cache_read=0.0),
)
# The rest is from the newest source. Its measurements do not distinguish the two cache lifetimes.
CACHE_WRITE_WEIGHT = 1.25
OUTPUT_WEIGHT = 5.0
# By family: the weight of Haiku 4.5, Sonnet 5.5, Opus 5.5 and Fable 5.1, and that model's list price for
# a million input tokens. A family's other models and price tiers are scaled by their input price.
_FAMILY_WEIGHTS = {"haiku": (1.0, 1.0), "sonnet": (1.5, 2.0), "opus": (2.2, 4.0), "fable": (10.0, 10.0)}
_DEFAULT_FAMILY = "fable"

_CLOUD_ID_PREFIXES = ("msg_bdrk_", "msg_vrtx_", "req_bdrk_", "req_vrtx_")
_CLOUD_MODEL_PATTERN = re.compile(r"anthropic\.claude|@\d{8}$")


class AccountWeights(Struct, frozen=True):
    """The weights that an account's readings can change."""

    cache_read: float
    is_cache_read_fitted: bool = False
    # By canonical id: the ratio to the published weight, where the readings contradict that.
    model_factors: tuple[tuple[str, float], ...] = ()

    def get_model_factor(self, model: str | None) -> float:
        if not self.model_factors:
            return 1.0
        return dict(self.model_factors).get(get_canonical_id(model or ""), 1.0)

    def compute_units(self, model: str | None, fresh_units: float, read_units: float) -> float:
        return self.get_model_factor(model) * (fresh_units + self.cache_read * read_units)

    def compute_miss_units(self, model: str | None, missed_units: float) -> float:
        """Return what cache writes of `missed_units` took beyond reads of the same tokens."""
        return self.compute_units(model, missed_units, -missed_units / CACHE_WRITE_WEIGHT)

    def convert_rates(self, model: str | None, rates: Rates) -> Rates:
        """Return the units per token of a call whose list prices are `rates`."""
        weight = self.get_model_factor(model) * get_model_weight(model, rates)
        return replace(_build_fresh_rates(weight), cache_read=weight * self.cache_read)


def find_publication(timestamp: float) -> PublishedWeights:
    return next((row for row in PUBLISHED_WEIGHTS if row.valid_from <= timestamp), PUBLISHED_WEIGHTS[-1])


def get_published_weights(timestamp: float) -> AccountWeights:
    return AccountWeights(find_publication(timestamp).cache_read)


def get_model_weight(model: str | None, rates: Rates | None) -> float:
    """Return the units per input token. Without `rates`, it is that of the family's measured model."""
    weight, input_price = _get_family_weight(model)
    return weight * rates.input * 1e6 / input_price if rates else weight


def get_fresh_rates(model: str | None, rates: Rates | None) -> Rates:
    """Return the units per token of everything but cache reads."""
    return _build_fresh_rates(get_model_weight(model, rates))


def compute_quota_usage(prices: Prices, call: Call) -> tuple[float, float]:
    """Return the fresh units and the read units of `call`. The cache-read weight is not applied."""
    fresh_units = 0.0
    read_units = 0.0
    for pass_model, usage in ((None, call.usage), *call.usage.extra) if call.usage else ():
        model = pass_model or call.model
        pass_units = compute_pass_units(model, usage, prices.get_rates(model, call.started, usage))
        fresh_units += pass_units[0]
        read_units += pass_units[1]
    return fresh_units, read_units


def compute_pass_units(model: str | None, usage: Usage, rates: Rates | None) -> tuple[float, float]:
    """Return the fresh units and the read units of `usage`, without its extra passes."""
    weight = get_model_weight(model, rates)
    fresh_tokens = usage.input + CACHE_WRITE_WEIGHT * usage.cache_write + OUTPUT_WEIGHT * usage.output
    return weight * fresh_tokens, weight * usage.cache_read


def is_subscription_eligible(call: Call) -> bool:
    """Return False for a call to Bedrock, Vertex or another provider's model, and for fast mode."""
    if call.usage and (call.usage.fast or call.usage.regional):
        return False
    if (call.message_id or "").startswith(_CLOUD_ID_PREFIXES):
        return False
    return _is_first_party_model(call.model) and not (call.request_id or "").startswith(_CLOUD_ID_PREFIXES)


@cache
def _is_first_party_model(model: str | None) -> bool:
    return bool(model and get_model_family(model) and not _CLOUD_MODEL_PATTERN.search(model))


@cache
def _get_family_weight(model: str | None) -> tuple[float, float]:
    family = get_model_family(model or "")
    return _FAMILY_WEIGHTS.get(family, _FAMILY_WEIGHTS[_DEFAULT_FAMILY]) if family else (0.0, 1.0)


def _build_fresh_rates(weight: float) -> Rates:
    if not weight:
        return FREE_RATES
    write_weight = CACHE_WRITE_WEIGHT * weight
    return Rates(weight, 0.0, write_weight, write_weight, OUTPUT_WEIGHT * weight, 0.0)

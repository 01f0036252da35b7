"""Compute the cost of API calls at list price."""

from collections import defaultdict
from pathlib import Path

import msgspec
from msgspec import Struct

from ccproxy.client.model_ids import get_model_generation, is_regional_model_id, normalize_model_id
from ccproxy.client.releases import get_release_behaviours
from ccproxy.models import Usage
from ccproxy.pricing.model_support import FIRST_LONG_WINDOW_GENERATION, get_default_compact_window
from ccproxy.pricing.price_list import PriceListing, get_extracted_listing, look_up_listing
from ccproxy.pricing.price_list import get_price_list_fingerprint as get_price_list_fingerprint
from ccproxy.store.disk_cache import DiskCache

# For US-only inference, and for a regional endpoint of Bedrock or Vertex.
_RESIDENCY_FACTOR = 1.1
_FIRST_WITH_REGIONAL_PRICES = (4, 5)
_SECONDS_PER_DAY = 86400
_DEFAULT_WINDOW = 200_000
_LONG_WINDOW = 1_000_000


class Rates(Struct, frozen=True, array_like=True):
    """USD per token, and per web search."""

    input: float
    cache_read: float
    cache_write_5m: float
    cache_write_1h: float
    output: float
    web_search: float

    def compute_input_cost(self, usage: Usage) -> float:
        return usage.input * self.input + self.compute_write_cost(usage) + usage.cache_read * self.cache_read

    def compute_write_cost(self, usage: Usage) -> float:
        return usage.cache_write_5m * self.cache_write_5m + usage.cache_write_1h * self.cache_write_1h

    def compute_cost(self, usage: Usage) -> float:
        return (
            self.compute_input_cost(usage) + usage.output * self.output + usage.web_searches * self.web_search
        )


FREE_RATES = Rates(0, 0, 0, 0, 0, 0)


class Prices:
    def __init__(self, data_directory: Path | None = None) -> None:
        self._disk_cache = DiskCache(data_directory, "prices-2")
        self._listings: dict[str | None, PriceListing] = {}
        self._tiers: dict[tuple[str | None, float, bool, bool, bool], list[tuple[int, Rates]]] = {}

    def get_rates(self, model: str | None, timestamp: float, usage: Usage) -> Rates | None:
        """Return the rates of a call, or None for an unlisted model. Calls of one tier share the object."""
        if usage.is_waived:
            return FREE_RATES
        key = (model, timestamp // _SECONDS_PER_DAY, usage.fast, usage.us_only, usage.regional)
        if (tiers := self._tiers.get(key)) is None:
            tiers = self._tiers[key] = self._build_rate_tiers(*key)
        for threshold_tokens, rates in tiers:
            if usage.context > threshold_tokens:
                return rates
        return None

    def compute_cost(self, model: str | None, timestamp: float, usage: Usage) -> float | None:
        if not (rates := self.get_rates(model, timestamp, usage)):
            return None
        total = rates.compute_cost(usage)
        for pass_model, pass_usage in usage.extra:
            if not (rates := self.get_rates(pass_model or model, timestamp, pass_usage)):
                return None
            total += rates.compute_cost(pass_usage)
        return total

    def compute_fees(self, model: str | None, timestamp: float, usage: Usage) -> dict[str, float]:
        """Return, by name, the parts of a call's cost other than `usage.prompt` and `usage.output`."""
        if not (usage.web_searches or usage.extra or usage.first_pass):
            return {}
        if not (rates := self.get_rates(model, timestamp, usage)):
            return {}
        fees = defaultdict(float, {"web search": usage.web_searches * rates.web_search})
        for pass_model, pass_usage in usage.extra:
            if pass_rates := self.get_rates(pass_model or model, timestamp, pass_usage):
                fees[pass_usage.kind or "other passes"] += pass_rates.compute_cost(pass_usage)
        later_passes_cost = rates.compute_input_cost(usage) - rates.compute_input_cost(usage.prompt)
        fees[usage.prompt.kind or "server tool passes"] += later_passes_cost
        return {name: cost for name, cost in fees.items() if cost}

    def get_context_window(
        self,
        model: str | None,
        timestamp: float,
        context: int,
        long_context: bool = False,
        client_version: str | None = None,
    ) -> int | None:
        """Return the client's default compaction window, or a larger window if `context` exceeds that."""
        listed_window = self._get_listing(model).window
        if not model or not listed_window or get_model_generation(model) == (0, 0):
            return listed_window
        if (
            get_model_generation(model) < FIRST_LONG_WINDOW_GENERATION
            or not get_release_behaviours(client_version).long_window_by_default
        ):
            return _LONG_WINDOW if long_context or context > _DEFAULT_WINDOW else _DEFAULT_WINDOW
        compact_window = get_default_compact_window(model, client_version) if client_version else None
        return compact_window if compact_window and context <= compact_window else listed_window

    def save(self) -> None:
        self._disk_cache.save()

    def _build_rate_tiers(
        self, model: str | None, day: float, is_fast: bool, is_us_only: bool, is_regional: bool
    ) -> list[tuple[int, Rates]]:
        """Return each tier's token threshold with its rates, in descending order of threshold."""
        # A day before 1970 comes from a corrupt timestamp, and gets the earliest prices.
        day = max(day, 0)
        period = next(
            (period for period in self._get_listing(model).periods if period.first_day <= day), None
        )
        if not model or not period:
            return []
        uses_region = is_regional or is_regional_model_id(model)
        has_regional_price = uses_region and get_model_generation(model) >= _FIRST_WITH_REGIONAL_PRICES
        scale = (_RESIDENCY_FACTOR if is_us_only or has_regional_price else 1) / 1e6
        price_tiers = period.fast if is_fast else period.standard
        rate_tiers = []
        for tier in price_tiers:
            input_price, read_price, write_5m_price, write_1h_price, output_price = tier.per_million
            rates = Rates(
                input=input_price * scale,
                cache_read=read_price * scale,
                cache_write_5m=write_5m_price * scale,
                cache_write_1h=write_1h_price * scale,
                output=output_price * scale,
                web_search=tier.per_thousand_searches / 1000,
            )
            rate_tiers.append((tier.threshold_tokens, rates))
        return rate_tiers

    def _get_listing(self, model: str | None) -> PriceListing:
        if model not in self._listings:
            if model_id := normalize_model_id(model or ""):
                self._listings[model] = get_extracted_listing(model_id) or self._look_up_cached(model_id)
            else:
                self._listings[model] = PriceListing()
        return self._listings[model]

    def _look_up_cached(self, model: str) -> PriceListing:
        key = f"{get_price_list_fingerprint()} {model}".encode()
        if cached_listing := self._disk_cache.get(key):
            return msgspec.msgpack.decode(cached_listing, type=PriceListing)
        listing = look_up_listing(model)
        self._disk_cache.put(key, msgspec.msgpack.encode(listing))
        return listing

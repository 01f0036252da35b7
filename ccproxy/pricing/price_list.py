"""A model's list prices, from genai-prices.

Importing genai-prices takes longer than most commands, so an extract of its Claude rows is stored beside
this file. The extract is used while the same price list is installed.
`python -m ccproxy.pricing.price_list` regenerates it.
"""

import importlib.util
import re
import zlib
from datetime import UTC, date, datetime, time
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ccproxy.client.model_ids import get_model_family, get_model_generation

_EXTRACT_PATH = Path(__file__).with_name("claude_prices.json")
_EPOCH = date(1970, 1, 1)
_STANDARD_ID_PATTERN = re.compile(r"claude-([a-z]+-\d(-\d)?|3(-\d)?-[a-z]+)(-\d{8}|-latest)?")
# Anthropic lists these at another model's prices, and genai-prices lacks them.
_PRICE_ALIASES = {"claude-mythos-5": "claude-fable-5", "claude-mythos-5-1": "claude-fable-5-1"}
# genai-prices also lacks the fast mode prices of the models that no longer offer it.
_FAST_FACTORS = {"claude-opus-4-6": 6, "claude-opus-4-7": 6}
# It also lacks earlier cache-read prices. By model: the date of the change, and the price before it.
# Claude Code's changelog gives the prices, and users' reports the date.
_EARLIER_CACHE_READS = {"claude-sonnet-5-5": (date(2026, 10, 7), 0.2)}


class PriceTier(Struct, frozen=True, array_like=True):
    """The prices for a prompt of more than `threshold_tokens` tokens."""

    threshold_tokens: int
    # USD per million tokens: input, cache reads, 5-minute writes, 1-hour writes and output.
    per_million: tuple[float, float, float, float, float]
    per_thousand_searches: float


class PricePeriod(Struct, frozen=True, array_like=True):
    """The prices from `first_day` on. The tiers are in descending order of threshold."""

    # In days since 1970.
    first_day: int
    standard: list[PriceTier]
    fast: list[PriceTier]


class PriceListing(Struct, frozen=True, array_like=True):
    window: int | None = None
    # In descending order of `first_day`.
    periods: list[PricePeriod] = []


class _Extract(Struct):
    stamp: str
    listings: dict[str, PriceListing]


@cache
def get_price_list_fingerprint() -> str:
    """Return a fingerprint of the installed price list."""
    spec = importlib.util.find_spec("genai_prices")
    data = Path(spec.origin).with_name("data.py").read_bytes() if spec and spec.origin else b""
    return f"{len(data)}-{zlib.crc32(data):08x}"


def get_extracted_listing(model: str) -> PriceListing | None:
    """Return the listing of `model` from the extract, or None if `look_up_listing` is required."""
    extract = _load_extract()
    is_current = extract.stamp == get_price_list_fingerprint()
    if is_current and _STANDARD_ID_PATTERN.fullmatch(model):
        return extract.listings.get(_format_extract_key(model))
    return None


def get_extracted_listings(model_family: str) -> dict[str, PriceListing]:
    """Return a family's listings by canonical id, in the id format of generation 4.5 and later."""
    return {
        "claude-" + re.sub(r"[ .]", "-", key.removesuffix(".0")): listing
        for key, listing in _load_extract().listings.items()
        if key.partition(" ")[0] == model_family
    }


def look_up_listing(model: str) -> PriceListing:
    """Return the listing of `model` from genai-prices. It is empty for an unknown model."""
    try:
        model_info = _query_prices(model, _EPOCH, is_fast=False).model
    except LookupError:
        return look_up_listing(_PRICE_ALIASES[model]) if model in _PRICE_ALIASES else PriceListing()
    conditional_prices = list(model_info.price_variants or ())
    if isinstance(model_info.prices, list):
        conditional_prices += model_info.prices
    start_dates = {getattr(price.constraint, "start_date", _EPOCH) for price in conditional_prices}
    start_dates.add(_EPOCH)
    if model_info.id in _EARLIER_CACHE_READS:
        change_date, _ = _EARLIER_CACHE_READS[model_info.id]
        start_dates.add(change_date)
    periods: list[PricePeriod] = []
    for start_date in sorted(start_dates):
        standard_tiers = _build_tiers(model, start_date, is_fast=False)
        fast_tiers = _build_tiers(model, start_date, is_fast=True)
        if not periods or standard_tiers != periods[0].standard or fast_tiers != periods[0].fast:
            periods.insert(0, PricePeriod((start_date - _EPOCH).days, standard_tiers, fast_tiers))
    return PriceListing(model_info.context_window, periods)


@cache
def _load_extract() -> _Extract:
    return msgspec.json.decode(_EXTRACT_PATH.read_bytes(), type=_Extract)


def _format_extract_key(model: str) -> str:
    major, minor = get_model_generation(model)
    return f"{get_model_family(model)} {major}.{minor}"


def _query_prices(model: str, day: date, is_fast: bool) -> Any:
    import genai_prices

    return genai_prices.calc_price(
        genai_prices.Usage(),
        model,
        genai_request_timestamp=datetime.combine(day, time(), UTC),
        price_context={"speed": "fast"} if is_fast else None,
    )


def _build_tiers(model: str, day: date, is_fast: bool) -> list[PriceTier]:
    calculation = _query_prices(model, day, is_fast)
    list_prices = calculation.model_price
    factor = _FAST_FACTORS.get(calculation.model.id, 1) if is_fast else 1
    input_price = list_prices.input_mtok
    if input_price is None:
        return []
    read_price = list_prices.cache_read_mtok or input_price
    write_5m_price = list_prices.cache_write_mtok or input_price
    write_1h_price = list_prices.cache_write_1h_mtok or write_5m_price
    change_date, earlier_read_price = _EARLIER_CACHE_READS.get(calculation.model.id, (_EPOCH, read_price))
    if day < change_date:
        read_price = earlier_read_price
    prices = (input_price, read_price, write_5m_price, write_1h_price, list_prices.output_mtok or 0)
    thresholds = {tier.start for price in prices for tier in getattr(price, "tiers", ())}
    # The base tier also applies to a prompt of 0 tokens.
    thresholds.add(-1)
    search_price = _get_price_above(list_prices.web_searches_kcount or 0, 0)
    tiers = []
    for threshold in sorted(thresholds, reverse=True):
        per_million = [_get_price_above(price, threshold) * factor for price in prices]
        tiers.append(msgspec.convert((threshold, per_million, search_price), PriceTier))
    return tiers


def _get_price_above(price: Any, threshold_tokens: int) -> float:
    """Return the value of a flat or tiered `price` for a prompt of more than `threshold_tokens`."""
    tier_prices = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= threshold_tokens]
    return float(tier_prices[-1] if tier_prices else getattr(price, "base", price))


def _write_extract() -> None:
    from genai_prices.data import providers

    models = [model.id for provider in providers if provider.id == "anthropic" for model in provider.models]
    rows = ",\n".join(
        f'"{_format_extract_key(model)}":{msgspec.json.encode(look_up_listing(model)).decode()}'
        for model in filter(_STANDARD_ID_PATTERN.fullmatch, models)
    )
    _EXTRACT_PATH.write_text(f'{{"stamp":"{get_price_list_fingerprint()}","listings":{{\n{rows}\n}}}}\n')


if __name__ == "__main__":
    _write_extract()

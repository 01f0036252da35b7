"""Which models a client release supports, joined with what the price list says about them."""

from functools import cache

from ccproxy.client import compaction, cost_settings, releases
from ccproxy.client.model_ids import get_canonical_id, get_model_generation
from ccproxy.pricing.price_list import get_extracted_listings

FIRST_LONG_WINDOW_GENERATION = (4, 7)
_FIRST_WITH_EFFORT = (4, 6)


def is_supported(model: str, version: str | None) -> bool:
    """Return whether release `version` supports `model`, which is of generation 4.6 or later.

    A `version` of None stands for the newest measured release.
    """
    version = version or releases.NEWEST_MEASURED
    if first_release := releases.MODEL_RELEASES.get(get_canonical_id(model)):
        return releases.parse_version(version) >= releases.parse_version(first_release)
    return has_effort_levels(model) and releases.is_newer_than_measured(version)


def has_effort_levels(model: str) -> bool:
    return get_model_generation(model) >= _FIRST_WITH_EFFORT


def get_default_compact_window(model: str, version: str | None) -> int | None:
    """Return the default compaction window, or None if the release compacts only at the full window."""
    if not releases.get_release_behaviours(version).has_default_compact_window:
        return None
    if get_model_generation(model) < FIRST_LONG_WINDOW_GENERATION or not is_supported(model, version):
        return None
    return compaction.DEFAULT_WINDOW


@cache
def list_cheaper_models() -> list[str]:
    """Return the candidates of all releases, by ascending current price and then newest first."""
    listings = get_extracted_listings(cost_settings.CHEAPER_FAMILY)
    models = sorted(listings.keys() & releases.MODEL_RELEASES.keys(), key=get_model_generation, reverse=True)
    return sorted(models, key=lambda model: listings[model].periods[0].standard[-1].per_million)


def select_cheaper_model(version: str | None) -> str | None:
    return next((model for model in list_cheaper_models() if is_supported(model, version)), None)

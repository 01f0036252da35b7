"""Choose the unit of a query, and the limit in which its quota is expressed."""

from typing import NamedTuple

from ccproxy.analysis.quota.exclusions import SessionExclusions
from ccproxy.client.model_ids import get_canonical_id
from ccproxy.index.rollups import Dimensions
from ccproxy.pricing.quota_weights import AccountWeights
from ccproxy.queries.history import IndexedHistory
from ccproxy.queries.quota_model import QuotaModel
from ccproxy.schemas.quota_use import LimitKind, QuotaScale


class CountedFractions(NamedTuple):
    """The fractions of some calls' published units that count against the quota."""

    fresh: float = 1.0
    read: float = 1.0


class QuotaUnit(NamedTuple):
    weights: AccountWeights
    scale: QuotaScale
    # By session id.
    exclusions: dict[str, SessionExclusions]

    @property
    def applies(self) -> bool:
        return self.scale.billing != "api"

    @property
    def fingerprint(self) -> str:
        """A text that identifies the unit within one state of the history."""
        start_times = {key: sorted(exclusions.start_times) for key, exclusions in self.exclusions.items()}
        return ascii((self.weights, self.scale, start_times))

    def compute_counted_fractions(
        self, session_id: str, dimensions: Dimensions, first_time: float, last_time: float
    ) -> CountedFractions:
        exclusions = self.exclusions.get(session_id)
        if not exclusions:
            return CountedFractions()
        group = (get_canonical_id(dimensions.model or ""), dimensions.agent is not None, dimensions.trigger)
        return CountedFractions(*exclusions.compute_counted_fractions(group, first_time, last_time))

    def compute_units(
        self, model: str | None, fractions: CountedFractions, fresh: float, read: float
    ) -> float:
        """Return the quota that the published units `fresh` and `read` take."""
        return self.weights.compute_units(model, fractions.fresh * fresh, fractions.read * read)


def build_quota_unit(
    model: QuotaModel, kinds: tuple[LimitKind, ...], session_id: str | None = None
) -> QuotaUnit:
    """Use the first of `kinds` whose limit has a known size, or else the first.

    With `session_id`, the unit is valid only for that session.
    """
    percents = {kind: model.get_percent_per_unit(kind) if model.has_subscription else None for kind in kinds}
    kind = next((kind for kind in kinds if percents[kind] is not None), kinds[0])
    weights = model.weights
    scale = QuotaScale(
        billing=model.billing,
        kind=kind,
        percent_per_unit=percents[kind],
        cache_read=weights.cache_read,
        is_cache_read_fitted=weights.is_cache_read_fitted,
    )
    return QuotaUnit(weights, scale, model.find_exclusions(session_id))


def load_history_unit(history: IndexedHistory, needs_subscription: bool = False) -> QuotaUnit | None:
    """Return None if `needs_subscription` is set and no reading or limit hit shows one."""
    model = QuotaModel(history)
    if needs_subscription and not model.has_subscription:
        return None
    return build_quota_unit(model, ("seven_day", "five_hour"))

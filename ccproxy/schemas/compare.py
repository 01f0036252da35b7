"""What `ccproxy compare` reports: two profiles and their difference."""

from typing import Literal

from msgspec import Struct

from ccproxy.schemas.cost_records import Basis
from ccproxy.schemas.profile import Profile
from ccproxy.schemas.session import SCHEMA

type ComparisonKind = Literal["sessions", "date", "lever", "upgrade"]
# "unclear": the change is within the variation between sessions, or missing usage could explain it.
# "unknown": a side lacks the value.
type ComparisonVerdict = Literal["lower", "higher", "unclear", "too_few_sessions", "unknown"]

# With fewer sessions, the variation between sessions cannot be estimated.
MIN_SESSIONS_PER_SIDE = 5


class MetricComparison(Struct, kw_only=True):
    before: float | None
    after: float | None
    change: float | None
    # The half-width of the 95% confidence interval of `change`.
    margin: float | None = None
    verdict: ComparisonVerdict


class CategoryMetrics(Struct, kw_only=True):
    tokens: int = 0
    cost_usd: float | None = None
    tokens_per_call: float | None = None
    cost_usd_per_call: float | None = None
    tokens_per_message: float | None = None
    cost_usd_per_message: float | None = None


class CategoryChange(Struct, kw_only=True):
    name: str
    before: CategoryMetrics
    after: CategoryMetrics
    change: CategoryMetrics
    basis: Basis
    # Of its cost per call. Only the top level has one.
    verdict: ComparisonVerdict | None = None
    children: "list[CategoryChange]" = []


class AppliedOverrideGroup(Struct, kw_only=True):
    """The setting overrides that one `startup --apply` wrote."""

    ids: list[str]
    undone: float | None
    project: str | None
    promised_tokens: int | None


class CallDistribution(Struct, kw_only=True):
    """The share of calls by model and by client version, the largest first."""

    models: dict[str, float]
    client_versions: dict[str, float]
    # The share of the main agent's cache writes, in tokens, by TTL: "1h" or "5m".
    cache_ttls: dict[str, float] = {}


class Comparison(Struct, kw_only=True):
    schema: int = SCHEMA
    kind: ComparisonKind
    # The time of the change, for a date or an override; the release, for an upgrade.
    at: float | None = None
    at_text: str | None = None
    version: str | None = None
    lever: AppliedOverrideGroup | None = None
    too_few_sessions: bool
    # These two are true if a fifth of the calls moved to other models or releases.
    model_changed: bool
    client_changed: bool
    # A fifth of the main agent's cache writes moved to the other TTL.
    cache_ttl_changed: bool = False
    # The ids of other overrides that were applied or undone while these sessions ran.
    other_levers: list[str] = []
    # Sessions that ran on both sides of the change, and count on neither.
    left_out_sessions: int = 0
    cost_usd_per_call: MetricComparison
    cost_usd_per_message: MetricComparison
    calls_per_message: MetricComparison
    # The mean size of a session's first call, without what the user typed.
    first_call_tokens: MetricComparison
    before_mix: CallDistribution
    after_mix: CallDistribution
    before: Profile
    after: Profile
    difference: list[CategoryChange]

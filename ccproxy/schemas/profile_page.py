"""What `profile --html` and the History and Sessions views show."""

from typing import Literal

from msgspec import Struct

from ccproxy.schemas.advice import Advice, Finding
from ccproxy.schemas.profile import Profile
from ccproxy.schemas.quota_use import QuotaUse
from ccproxy.schemas.stats import SessionRow


class CostBreakdown(Struct, kw_only=True):
    """The cost of a period, a session or a message."""

    name: str
    # USD by top-level category, for the calls that have a price.
    parts: dict[str, float] = {}
    # The quota units by top-level category, if that is the unit.
    quota_units: dict[str, float] = {}
    is_estimate: bool = False
    calls: int = 0
    # The cost on each day that has calls, or None for a day on which no call has a price.
    days: dict[str, float | None] = {}
    # The days whose cost leaves out some calls or output.
    lower_bound_days: set[str] = set()
    project: str | None = None
    prompt: str = ""

    @property
    def is_lower_bound(self) -> bool:
        return bool(self.lower_bound_days)

    @property
    def cost_usd(self) -> float | None:
        return sum(self.parts.values()) if self.parts else None

    @property
    def total_quota_units(self) -> float:
        return sum(self.quota_units.values())

    def add_amounts(self, category: str, cost_usd: float | None, quota_units: float = 0.0) -> None:
        if cost_usd is not None:
            self.parts[category] = self.parts.get(category, 0.0) + cost_usd
        if quota_units:
            self.quota_units[category] = self.quota_units.get(category, 0.0) + quota_units

    def add_day_cost(self, day: str | None, cost_usd: float | None) -> None:
        if day and cost_usd is None:
            self.days.setdefault(day, None)
        elif day and cost_usd is not None:
            self.days[day] = (self.days.get(day) or 0.0) + cost_usd


class FocusTotals(Struct, kw_only=True):
    """The sum of the group and the part that a view is narrowed to."""

    group: str | None
    part: str | None
    sessions: int
    cost_usd: float | None
    quota_units: float
    is_estimate: bool

    @classmethod
    def from_breakdowns(cls, group: str | None, part: str | None, rows: list[CostBreakdown]) -> "FocusTotals":
        costs = [cost for row in rows for cost in row.parts.values()]
        return cls(
            group=group,
            part=part,
            sessions=len(rows),
            cost_usd=sum(costs) if costs else None,
            quota_units=sum(row.total_quota_units for row in rows),
            is_estimate=any(row.is_estimate for row in rows),
        )


class WindowRow(Struct, kw_only=True):
    """A quota window. See `QuotaWindow`."""

    kind: str
    start: float
    end: float
    # No reading or limit hit gives its start and its reset.
    is_inferred: bool
    used_percent: float | None
    limit_hit_at: float | None
    sessions: int
    calls: int
    cost_usd: float | None


class SessionTableRow(Struct):
    session: SessionRow
    # Of the group and the part, if the view is narrowed to one.
    breakdown: CostBreakdown | None
    quota_use: QuotaUse | None


class SessionTableTotals(Struct, kw_only=True):
    sessions: int
    cost_usd: float | None
    is_lower_bound: bool
    quota_use: QuotaUse | None
    focus: FocusTotals | None = None


class ProfilePageData(Struct, kw_only=True):
    profile: Profile
    period: Literal["message", "hour", "day", "week", "month"]
    # In chronological order, including periods with no cost.
    over_time: list[CostBreakdown]
    # The most expensive sessions, or messages of one session.
    most_expensive: list[CostBreakdown]
    # If set, `over_time` and `most_expensive` are of it.
    focus: FocusTotals | None = None
    # All history has advice, and one session its findings.
    advice: Advice | None = None
    # When the advice, the windows or the quota's scale were computed, if sessions have changed since.
    outdated_since: float | None = None
    # None for some of the days of a redacted export, whose calls cannot be simulated.
    findings: list[Finding] | None = []
    client_version: str | None = None
    redacted: bool = False

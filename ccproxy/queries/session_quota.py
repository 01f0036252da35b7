"""The quota that the calls of one session used, as `ccproxy quota` attributes it to their messages."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property, reduce

from msgspec.structs import replace

from ccproxy.client.quota_windows import FIVE_HOUR
from ccproxy.client.rate_limits import get_header_window_kind
from ccproxy.paths import get_data_directory
from ccproxy.pricing.cost_math import sum_known_costs
from ccproxy.queries.advice import list_quota_findings, rank_rule_results_by_quota
from ccproxy.queries.filters import SessionFilter
from ccproxy.queries.history import IndexedHistory
from ccproxy.queries.quota_model import QuotaModel
from ccproxy.queries.quota_unit import QuotaUnit, build_quota_unit
from ccproxy.schemas.quota import MessageQuota
from ccproxy.schemas.quota_use import QuotaUse, Unit, add_uses
from ccproxy.schemas.session import CallReport, Message, OtherSessionUse, QuotaChange
from ccproxy.sessions.advice_environment import build_session_environment
from ccproxy.sessions.call_units import CallUnits, extract_call_units
from ccproxy.sessions.catalog import SessionCatalog
from ccproxy.sessions.session_repository import LoadedReport
from ccproxy.sessions.stored_report import StoredReport


class SessionQuota:
    def __init__(self, model: QuotaModel, loaded: LoadedReport, stored: StoredReport | None = None) -> None:
        self._report, self._analysis = loaded
        self._stored = stored
        self._model = model
        self._rows: defaultdict[int, list[MessageQuota]] = defaultdict(list)
        if model.has_subscription:
            self._rows |= model.attribute_messages(self._report.session_id)

    @cached_property
    def _unit(self) -> QuotaUnit:
        return build_quota_unit(self._model, ("five_hour",), self._report.session_id)

    @cached_property
    def _call_units(self) -> dict[int, CallUnits]:
        return self._stored.call_units if self._stored else extract_call_units(self._report, self._analysis)

    @cached_property
    def _uses(self) -> dict[int, QuotaUse]:
        """By call number, for the calls that count against a window."""
        exclusions = self._unit.exclusions.get(self._report.session_id)
        uses = {}
        units = {
            call.number: self._unit.weights.compute_units(call.model, *self._call_units[call.number].total)
            for call in self._report.calls()
            if not (exclusions and call.started in exclusions.start_times)
        }
        total_units = sum(units.values())
        for message in self._report.messages:
            message_units = sum(units.get(call.number, 0) for call in message.calls)
            percent = self._get_percent(message)
            # The message's own ratio includes the limit's size at that time, and the readings' correction.
            ratio = percent / message_units if percent is not None and message_units else None
            scale = replace(self._unit.scale, percent_per_unit=ratio)
            for call in message.calls:
                if units.get(call.number):
                    uses[call.number] = scale.build_use(units[call.number], total_units)
        return uses

    def sum_calls(self, calls: Iterable[CallReport]) -> QuotaUse | None:
        """Return None if none of `calls` counts against a window."""
        return reduce(add_uses, (self._uses.get(call.number) for call in calls), None)

    def build_unit(self, calls: Iterable[CallReport]) -> QuotaUnit:
        """Return the unit in which `calls` have the percent that `report` gives them."""
        use = self.sum_calls(calls)
        ratio = use.percent / use.units if use and use.percent is not None else None
        scale = replace(self._unit.scale, percent_per_unit=ratio)
        if not self._uses and self._report.totals.cost_usd:
            scale = replace(scale, billing="api")
        return self._unit._replace(scale=scale)

    def attribute_changes(self) -> None:
        """Set each message's part of the windows that its readings show."""
        for message in self._report.messages:
            for change in message.quota:
                kind = get_header_window_kind(change.window)
                _attribute_change(change, [row for row in self._rows[message.index] if row.kind == kind])

    def add_uses(self) -> None:
        """Set the quota fields of the report, its messages and its agents."""
        report = self._report
        report.quota_scale = self.build_unit(report.calls()).scale
        if not self._unit.applies:
            return
        totals = report.totals
        calls_by_agent: defaultdict[str | None, list[CallReport]] = defaultdict(list)
        for message in report.messages:
            message.quota_use = self.sum_calls(message.calls)
            if message.injected_tokens is not None or message.injected_cost_usd:
                message.injected_quota_use = reduce(
                    add_uses, map(self._compute_injected_use, message.calls), None
                )
            totals.quota_use = add_uses(totals.quota_use, message.quota_use)
            totals.injected_quota_use = add_uses(totals.injected_quota_use, message.injected_quota_use)
            for call in message.calls:
                calls_by_agent[call.agent_id].append(call)
        for agent in report.agents:
            agent.quota_use = self.sum_calls(calls_by_agent[agent.agent_id])

    def _get_percent(self, message: Message) -> float | None:
        percents = [row.percent for row in self._rows[message.index] if row.kind == FIVE_HOUR]
        return None if not percents or None in percents else sum_known_costs(percents)

    def _compute_injected_use(self, call: CallReport) -> QuotaUse | None:
        use = self._uses.get(call.number)
        injected_units = self._call_units[call.number].injected
        if not (use and injected_units):
            return None
        return use * (self._unit.weights.compute_units(call.model, *injected_units) / use.units)


def add_report_quota(
    loaded: LoadedReport, catalog: SessionCatalog, unit: Unit | None, stored: StoredReport | None = None
) -> None:
    """The history is loaded only if `unit` is "quota", or if the session has readings.

    `stored` replaces the analysis.
    """
    has_readings = not loaded.report.redacted and any(message.quota for message in loaded.report.messages)
    if has_readings or unit == "quota":
        session_quota = SessionQuota(QuotaModel(IndexedHistory(catalog)), loaded, stored)
        if has_readings:
            session_quota.attribute_changes()
        if unit == "quota":
            session_quota.add_uses()
            quota_unit = session_quota.build_unit(loaded.report.calls())
            if stored and quota_unit.applies:
                environment = build_session_environment(catalog, stored.is_local)
                loaded.report.findings = rank_rule_results_by_quota(
                    loaded.report.session_id,
                    stored.rule_results,
                    SessionFilter.parse(),
                    environment,
                    quota_unit,
                )
            elif loaded.analysis and quota_unit.applies:
                loaded.report.findings = list_quota_findings(loaded, SessionFilter.parse(), quota_unit)


def load_session_unit(
    loaded: LoadedReport,
    calls: Iterable[CallReport],
    session_filter: SessionFilter,
    needs_subscription: bool = False,
) -> QuotaUnit | None:
    """Return the unit for those of `calls` in the filter's range, or None as `load_history_unit` does."""
    model = QuotaModel(IndexedHistory(SessionCatalog(get_data_directory())))
    if needs_subscription and not model.has_subscription:
        return None
    selected_calls = (call for call in calls if session_filter.includes_time(call.started))
    return SessionQuota(model, loaded).build_unit(selected_calls)


def _attribute_change(change: QuotaChange, rows: list[MessageQuota]) -> None:
    """`rows` are in the order of time. `change` is a reading of the last one's window."""
    if rows:
        row = rows[-1]
        change.moved = row.percent and row.percent / 100
        change.other_sessions = [
            OtherSessionUse(session_id=session_id, moved=percent and percent / 100)
            for session_id, percent in row.other_sessions
        ]

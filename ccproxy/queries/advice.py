"""Rank advice over the sessions that a filter selects."""

from functools import partial, reduce
from itertools import chain
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from ccproxy.analysis.advice.aggregate_savings import SessionSimulation, SimulatedTotals
from ccproxy.analysis.advice.environment import AdviceEnvironment
from ccproxy.analysis.advice.quota_ranking import rank_findings_by_quota
from ccproxy.analysis.advice.ranking import rank_findings
from ccproxy.analysis.advice.rule_results import RuleResults
from ccproxy.analysis.timeline.periods import QUARTER_HOUR_SECONDS, get_local_date
from ccproxy.client.projects import get_project_root
from ccproxy.errors import CcproxyError
from ccproxy.index.calls import sum_usage
from ccproxy.paths import get_data_directory
from ccproxy.queries.filters import SessionFilter
from ccproxy.queries.grouping import Query, SelectedSession
from ccproxy.queries.history import IndexedHistory, index_report
from ccproxy.queries.quota_unit import QuotaUnit
from ccproxy.queries.rule_results import load_rule_results
from ccproxy.schemas.advice import Advice, Finding
from ccproxy.schemas.omissions import Omission, set_omissions
from ccproxy.schemas.quota_use import QuotaUse, add_uses
from ccproxy.sessions.advice_environment import build_local_environment
from ccproxy.sessions.indexer import IndexedSession

if TYPE_CHECKING:
    from ccproxy.analysis.session_analysis import SessionAnalysis
    from ccproxy.sessions.session_repository import LoadedReport

_DAY_SECONDS = 86400
_WEEK_DAYS = 7
_MONTH_DAYS = 30
# One busy day is not extrapolated to every day.
_MIN_DAYS = 7
_MAX_CACHED_SIMULATIONS = 200

_decode_totals = msgspec.msgpack.Decoder(dict[bytes, SimulatedTotals]).decode


def advise_history(
    history: IndexedHistory, session_filter: SessionFilter, unit: QuotaUnit | None = None
) -> Advice:
    """Return findings without their messages. A redacted export cannot be simulated, and is excluded."""
    environment = build_local_environment(lambda: history.sessions)
    projects = dict.fromkeys(map(get_project_root, history.overview.working_directories))
    shared = environment.get_configuration(None)
    project_layers = [
        [layer for layer in environment.get_configuration(project).layers if layer not in shared.layers]
        for project in projects
    ]
    inputs = (shared, project_layers, unit and unit.fingerprint)
    compute = partial(_compute_advice, history, session_filter, environment, unit)
    return history.load_result("advice", session_filter, Advice, compute, inputs)


def _compute_advice(
    history: IndexedHistory,
    session_filter: SessionFilter,
    environment: AdviceEnvironment,
    unit: QuotaUnit | None,
) -> Advice:
    selected = Query(session_filter).select_sessions(history.sessions)
    included = [session for session in selected if not session.indexed.entry.redacted]
    sessions = [session.indexed for session in included]
    rule_results = list(load_rule_results(history, sessions, session_filter.time_range))
    # Ranking simulates every session many times. Only a session that has changed needs that again.
    database = history.indexer.database
    keys = [history.analysis_cache.build_key(session, "simulations") for session in sessions]
    cached_totals = {key: _decode_totals(rows[0][0]) for key, rows in database.read("advice", keys).items()}
    database.close()
    simulations = {
        key: SessionSimulation(results, *session_filter.time_range, cached_totals.get(key))
        for key, results in zip(keys, rule_results, strict=True)
    }
    advice = _build_totals(included, history.catalog.list_omissions())
    advice.sessions_left_out = len(selected) - len(included)
    session_ids = {
        simulations[key]: session.entry.session_id for key, session in zip(keys, sessions, strict=True)
    }
    times = _rank_findings(advice, session_ids, session_filter, environment, unit)
    for key, simulation in simulations.items():
        cached = cached_totals.get(key, {})
        if simulation.simulated_totals.keys() - cached.keys():
            retained = cached if len(cached) < _MAX_CACHED_SIMULATIONS else {}
            database.write("advice", key, [(msgspec.msgpack.encode(retained | simulation.simulated_totals),)])
    database.close()
    if times:
        days = _compute_covered_seconds(times, session_filter, history.sessions) / _DAY_SECONDS
        months = max(days, _MIN_DAYS) / _MONTH_DAYS
        advice.total_saving_usd_per_month = advice.total_saving_usd / months
        weeks = max(days, _MIN_DAYS) / _WEEK_DAYS
        advice.total_saving_quota_use_per_week = _compute_weekly_use(advice.total_saving_quota_use, weeks)
        for finding in (*advice.findings, *advice.trade_offs):
            finding.saving_quota_use_per_week = _compute_weekly_use(finding.saving_quota_use, weeks)
            finding.saving_usd_per_month = finding.saving_usd and finding.saving_usd / months
    return advice


def advise_session(
    loaded: "LoadedReport", session_filter: SessionFilter, unit: QuotaUnit | None = None
) -> Advice:
    """Return the advice for one session, which shows no rate of use and so has no monthly savings."""
    # It imports the whole analysis, which a repeated query over all history does not need.
    from ccproxy.analysis.advice.rule_runner import run_rules

    report, analysis = loaded
    if not analysis:
        raise CcproxyError("A redacted export cannot be simulated. `ccproxy report` shows its findings.")
    session = Query(session_filter).select_calls(index_report(loaded))
    simulation = SessionSimulation(
        run_rules(report, analysis, session_filter.time_range), *session_filter.time_range
    )
    advice = _build_totals([session], session.indexed.entry.omissions)
    advice.sessions = 1 if simulation.call_times else 0
    _rank_findings(
        advice, {simulation: report.session_id}, session_filter, load_session_environment(analysis), unit
    )
    return advice


def list_quota_findings(
    loaded: "LoadedReport", session_filter: SessionFilter, unit: QuotaUnit
) -> list[Finding]:
    """Return the findings of a report, ranked by quota."""
    # It imports the whole analysis, which a repeated query over all history does not need.
    from ccproxy.analysis.advice.rule_runner import run_rules

    report, analysis = loaded
    assert analysis, f"session {report.session_id} is a redacted export, which cannot be simulated"
    rule_results = run_rules(report, analysis, session_filter.time_range)
    environment = load_session_environment(analysis)
    return rank_rule_results_by_quota(report.session_id, rule_results, session_filter, environment, unit)


def rank_rule_results_by_quota(
    session_id: str,
    rule_results: RuleResults,
    session_filter: SessionFilter,
    environment: AdviceEnvironment,
    unit: QuotaUnit,
) -> list[Finding]:
    advice = Advice(sessions=1, total_cost_usd=None)
    simulation = SessionSimulation(rule_results, *session_filter.time_range)
    _rank_findings(advice, {simulation: session_id}, session_filter, environment, unit)
    return [msgspec.convert(finding, Finding, from_attributes=True) for finding in advice.findings]


def load_session_environment(analysis: "SessionAnalysis") -> AdviceEnvironment:
    """Return the environment in which `report` ranks the findings of `analysis`."""
    from ccproxy.sessions.session_repository import SessionRepository

    return SessionRepository(get_data_directory()).build_advice_environment(analysis)


def _build_totals(sessions: list[SelectedSession], storage_omissions: list[Omission]) -> Advice:
    usage = sum_usage([record for session in sessions for record in session.calls])
    advice = Advice(
        sessions=len(sessions), total_cost_usd=usage.cost_usd, unpriced_calls=usage.unpriced_calls
    )
    omissions = chain.from_iterable(session.list_omissions() for session in sessions)
    return set_omissions(advice, advice.total_cost_usd, [*omissions, *storage_omissions])


def _rank_findings(
    advice: Advice,
    session_ids: dict[SessionSimulation, str],
    session_filter: SessionFilter,
    environment: AdviceEnvironment,
    unit: QuotaUnit | None,
) -> list[float]:
    """Fill in the findings of `advice`, and return the known times of the selected calls."""
    simulations = sorted(
        (simulation for simulation in session_ids if simulation.call_times),
        key=lambda simulation: max(simulation.call_times),
    )
    versions = (simulation.rule_results.client_version for simulation in reversed(simulations))
    advice.client_version = next(filter(None, versions), None)
    advice.quota_scale = unit.scale if unit else None
    if unit and unit.applies:
        advice.ranked_by = "quota"
        excluded_times = {
            simulation: unit.exclusions[session_id].start_times
            for simulation, session_id in session_ids.items()
            if session_id in unit.exclusions
        }
        ranking, advice.total_quota_use = rank_findings_by_quota(
            simulations, advice.client_version, environment, unit.weights, unit.scale, excluded_times
        )
    else:
        ranking = rank_findings(simulations, advice.client_version, environment)
    advice.findings = [finding.to_recommendation(session_ids) for finding in ranking.findings]
    advice.trade_offs = [finding.to_recommendation(session_ids) for finding in ranking.trade_offs]
    advice.fixed_findings = ranking.fixed_count
    advice.total_saving_usd = sum((finding.saving_usd or 0.0 for finding in advice.findings), 0.0)
    saved_uses = (finding.saving_quota_use for finding in advice.findings)
    advice.total_saving_quota_use = reduce(add_uses, saved_uses, None)
    times = [
        timestamp
        for simulation in simulations
        for timestamp in simulation.call_times
        if timestamp >= QUARTER_HOUR_SECONDS
    ]
    if times:
        advice.first_day = get_local_date(min(times), session_filter.timezone)
        advice.last_day = get_local_date(max(times), session_filter.timezone)
    return times


def _compute_weekly_use(use: QuotaUse | None, weeks: float) -> QuotaUse | None:
    """A share of the total is the same for any period."""
    return replace(use * (1 / weeks), share=use.share) if use and use.percent is not None else None


def _compute_covered_seconds(
    times: list[float], session_filter: SessionFilter, sessions: list[IndexedSession]
) -> float:
    """Idle time at an end of the range counts if the history continues beyond that end."""
    start, end = session_filter.time_range
    rollups = [rollup for session in sessions for rollup in session.call_rollups]
    if not any(QUARTER_HOUR_SECONDS <= rollup.first_time < start for rollup in rollups):
        start = min(times)
    if not any(rollup.last_time >= end for rollup in rollups):
        end = max(times)
    return end - start

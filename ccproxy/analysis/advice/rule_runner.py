"""Run every rule on a session, and give its report the findings that pass the thresholds."""

from ccproxy.analysis.advice.aggregate_savings import SessionSimulation
from ccproxy.analysis.advice.environment import AdviceEnvironment
from ccproxy.analysis.advice.extension_usage import find_unused_extensions, find_used_subjects
from ccproxy.analysis.advice.report_findings import set_findings
from ccproxy.analysis.advice.rule_results import RuleResults
from ccproxy.analysis.advice.rules.cache_misses import find_cache_miss_candidates
from ccproxy.analysis.advice.rules.client_upgrade import simulate_upgrades
from ccproxy.analysis.advice.rules.duplicate_text import find_duplicate_text_candidates
from ccproxy.analysis.advice.rules.file_diffs import find_file_diff_candidates
from ccproxy.analysis.advice.rules.injection_costs import find_injection_candidates
from ccproxy.analysis.advice.rules.large_baseline import find_large_baseline_candidates
from ccproxy.analysis.advice.rules.scripted_session import find_scripted_session_candidates
from ccproxy.analysis.advice.rules.session_settings import find_setting_candidates
from ccproxy.analysis.advice.rules.skill_costs import find_skill_candidates
from ccproxy.analysis.advice.rules.tool_results import find_tool_result_candidates
from ccproxy.analysis.advice.rules.unused_cache import find_unused_cache_candidates
from ccproxy.analysis.advice.rules.wasted_calls import find_wasted_call_candidates
from ccproxy.analysis.advice.session_savings import RuleContext
from ccproxy.analysis.advice.time_range import ALL_TIME, TimeRange, restrict_item_costs
from ccproxy.analysis.session_analysis import SessionAnalysis
from ccproxy.client.worktrees import is_in_client_worktree
from ccproxy.schemas.session import Report

# The general injection rule handles only the injections that no earlier rule has.
_RULES = (
    find_file_diff_candidates,
    find_duplicate_text_candidates,
    find_skill_candidates,
    find_injection_candidates,
    find_large_baseline_candidates,
    find_tool_result_candidates,
    find_cache_miss_candidates,
    find_unused_cache_candidates,
    find_wasted_call_candidates,
    find_scripted_session_candidates,
    find_setting_candidates,
)


def add_findings(
    report: Report,
    analysis: SessionAnalysis,
    environment: AdviceEnvironment,
    time_range: TimeRange = ALL_TIME,
) -> None:
    rule_results = run_rules(report, analysis, time_range)
    set_findings(report, SessionSimulation(rule_results, *time_range), environment)


def run_rules(report: Report, analysis: SessionAnalysis, time_range: TimeRange = ALL_TIME) -> RuleResults:
    """Return the results of every rule, before any threshold. It does not change `report`."""
    with restrict_item_costs(analysis.attributed_calls, time_range):
        cwd = analysis.get_metadata().cwd
        return _run_rules(
            RuleContext(
                analysis.attributed_calls,
                report,
                analysis.prices,
                time_range,
                cwd,
                waste_runs=analysis.waste.runs,
            )
        )


def _run_rules(context: RuleContext) -> RuleResults:
    finding_candidates = [candidate for rule in _RULES for candidate in rule(context)]
    simulate_upgrades(context)
    used_subjects = find_used_subjects(context)
    report = context.report
    return RuleResults(
        context.trace_builder.trace,
        context.total_cost_usd,
        report.client_version,
        report.project,
        finding_candidates,
        context.simulated_actions,
        find_unused_extensions(context, used_subjects),
        sorted(used_subjects),
        lacks_agent_transcripts=report.lacks_agent_transcripts(),
        is_in_client_worktree=is_in_client_worktree(context.cwd),
    )

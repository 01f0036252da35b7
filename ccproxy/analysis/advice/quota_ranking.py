"""Rank findings by the quota that they save, and give the selected actions their saving in both units."""

from msgspec.structs import replace

from ccproxy.analysis.advice.action_plan import ActionPlan
from ccproxy.analysis.advice.aggregate_savings import ActionOption, MergedFinding, SessionSimulation
from ccproxy.analysis.advice.environment import AdviceEnvironment
from ccproxy.analysis.advice.quota_simulation import UNITS_PER_AMOUNT, QuotaSimulation
from ccproxy.analysis.advice.ranking import Ranking, list_findings, rank_findings
from ccproxy.pricing.quota_weights import AccountWeights
from ccproxy.schemas.quota_use import QuotaScale, QuotaUse


def rank_findings_by_quota(
    simulations: list[SessionSimulation],
    version: str | None,
    environment: AdviceEnvironment,
    weights: AccountWeights,
    scale: QuotaScale,
    excluded_times: dict[SessionSimulation, set[float]],
) -> tuple[Ranking, QuotaUse]:
    """Return the ranking, whose costs are in dollars, and the quota that all of `simulations` used.

    `excluded_times` has the start times of the calls that count against no window.
    """
    dollar_findings = {
        (finding.candidate.kind, finding.candidate.topic): finding
        for finding in list_findings(simulations, version, environment)
    }
    originals: dict[SessionSimulation, SessionSimulation] = {
        QuotaSimulation(simulation, weights, excluded_times.get(simulation, set())): simulation
        for simulation in simulations
    }
    total_units = UNITS_PER_AMOUNT * sum(simulation.total_cost_usd for simulation in originals)
    ranking = rank_findings(list(originals), version, environment)
    plan = ActionPlan(simulations, version)

    def add_dollars(option: ActionOption, dollar_finding: MergedFinding) -> ActionOption:
        """Return `option` with what it saves alone in dollars. The break-even was for dollars only."""
        if not option.is_priced:
            return option
        action = replace(
            option.action,
            saving_quota_use=scale.build_use(option.saving_usd * UNITS_PER_AMOUNT, total_units),
            saving_usd=sum(other.saving_usd for other in dollar_finding.options if other.key == option.key),
            break_even_messages=None,
        )
        edits = {originals[simulation]: edit for simulation, edit in option.edits.items()}
        return ActionOption(option.key, action, edits)

    for finding in sorted([*ranking.findings, *ranking.trade_offs], key=_get_credit_group):
        dollar_finding = dollar_findings[finding.candidate.kind, finding.candidate.topic]
        finding.candidate = dollar_finding.candidate
        finding.top_simulation = dollar_finding.top_simulation
        options = [add_dollars(option, dollar_finding) for option in finding.options]
        credited = [
            plan.evaluate_option(option, finding.candidate.cost or 0.0)
            for option in options
            if option.is_priced
        ]
        finding.options = [*(item.option for item in credited), *options[len(credited) :]]
        if credited and not finding.candidate.is_trade_off:
            plan.apply_option(credited[0])
    return ranking, scale.build_use(total_units, total_units)


def _get_credit_group(finding: MergedFinding) -> tuple[bool, bool]:
    return finding.candidate.is_trade_off, finding.candidate.is_general

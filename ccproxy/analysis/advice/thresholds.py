"""The thresholds that a finding must pass. One session and a whole history have the same."""

import math

from ccproxy.analysis.advice.aggregate_savings import MergedFinding, SessionSimulation
from ccproxy.analysis.advice.rule_results import AvailableExtension

# No action is simulated for less than this share of a session's cost.
MIN_SIMULATED_COST_SHARE = 0.001
# As shares of the total cost: a finding needs this saving, or else this cost.
_MIN_SAVING_SHARE = 0.001
MIN_COST_SHARE = 0.01
# The absolute minimums for candidates that occur in every session.
_MIN_SAVING_USD = 0.005
_MIN_COST_USD = 0.02
# Without a price, a finding's tokens must reach this share of the peak context.
_MIN_UNPRICED_CONTEXT_SHARE = 0.1


class FindingThresholds:
    def __init__(self, simulations: list[SessionSimulation]) -> None:
        self._total_cost = sum(simulation.total_cost_usd for simulation in simulations)
        requests = (
            request for simulation in simulations for request in simulation.rule_results.trace.requests
        )
        self._peak_tokens = max((request.context_tokens for request in requests), default=0)

    def accepts_saving(self, finding: MergedFinding) -> bool:
        return finding.saving_usd >= self._get_min_saving(finding.candidate.is_common)

    def accepts_finding(self, finding: MergedFinding) -> bool:
        candidate = finding.candidate
        if self.accepts_saving(finding):
            return True
        if candidate.needs_action and all(option.is_priced for option in finding.options):
            return False
        if candidate.cost is None:
            return candidate.tokens >= _MIN_UNPRICED_CONTEXT_SHARE * self._peak_tokens > 0
        return candidate.cost >= self._get_min_cost(candidate.is_common)

    def may_accept_extensions(self, extensions: list[AvailableExtension]) -> bool:
        """Return False only if no subset of `extensions` is large enough for a finding."""
        max_saving = sum(max(0.0, extension.saving) for extension in extensions)
        max_cost = sum(math.inf if item.cost is None else max(0.0, item.cost) for item in extensions)
        is_saving_sufficient = max_saving >= self._get_min_saving(is_common=True)
        return is_saving_sufficient or max_cost >= self._get_min_cost(is_common=True)

    def _get_min_saving(self, is_common: bool) -> float:
        return max(_MIN_SAVING_SHARE * self._total_cost, _MIN_SAVING_USD if is_common else 1e-9)

    def _get_min_cost(self, is_common: bool) -> float:
        return max(MIN_COST_SHARE * self._total_cost, _MIN_COST_USD if is_common else 0.0)

"""Give a report the findings that its session's rule results and the user's environment yield."""

from msgspec.structs import replace

from ccproxy.analysis.advice.aggregate_savings import SessionSimulation
from ccproxy.analysis.advice.environment import AdviceEnvironment
from ccproxy.analysis.advice.ranking import rank_findings
from ccproxy.analysis.advice.thresholds import FindingThresholds
from ccproxy.client.releases import is_newer_than_measured
from ccproxy.schemas.advice import Caveat
from ccproxy.schemas.session import Report


def set_findings(report: Report, simulation: SessionSimulation, environment: AdviceEnvironment) -> None:
    """Set the findings of `report`, and append their caveats."""
    # One session cannot show that a bundled extension is unused.
    extensions = [item for item in simulation.rule_results.unused_extensions if not item.is_bundled]
    if not FindingThresholds([simulation]).may_accept_extensions(extensions):
        # Whether other sessions use them changes no finding, so the history is not read.
        environment = replace(environment, load_invoked_subjects=tuple)
    ranking = rank_findings([simulation], report.client_version, environment)
    report.findings = [finding.to_finding() for finding in ranking.findings]
    if ranking.fixed_count:
        report.caveats.append(Caveat("fixed_findings", ranking.fixed_count))
    if is_newer_than_measured(report.client_version) and any(finding.actions for finding in report.findings):
        report.caveats.append(Caveat("newer_release"))

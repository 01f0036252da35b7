"""Redact the data of a profile page. A name has the same pseudonym throughout the page."""

from msgspec.structs import replace

from ccproxy.export.pseudonyms import Pseudonymizer
from ccproxy.export.redact_costs import redact_category_path
from ccproxy.export.redaction import redact_advice, redact_findings
from ccproxy.queries.grouping import MAIN_AGENT, TIME_GROUPINGS, UNKNOWN
from ccproxy.schemas.cost_records import CategoryPath
from ccproxy.schemas.profile import OTHER, ProfileNode
from ccproxy.schemas.profile_page import CostBreakdown, ProfilePageData
from ccproxy.schemas.session import SkippedLines


def redact_profile_page(page: ProfilePageData) -> ProfilePageData:
    pseudonyms = Pseudonymizer()
    profile = page.profile
    if dimension := profile.grouped_by:
        tree = [
            replace(
                group,
                name=_redact_group_name(dimension, group.name, pseudonyms),
                children=_redact_tree(group.children, (), pseudonyms),
            )
            for group in profile.tree
        ]
    else:
        tree = _redact_tree(profile.tree, (), pseudonyms)
    return ProfilePageData(
        profile=replace(
            profile,
            session_id=profile.session_id and pseudonyms.redact_session_id(profile.session_id),
            skipped=[
                SkippedLines(file=pseudonyms.redact_transcript_name(skipped.file), lines=skipped.lines)
                for skipped in profile.skipped
            ],
            agents=[],
            tree=tree,
        ),
        period=page.period,
        over_time=[_redact_breakdown(breakdown, breakdown.name, pseudonyms) for breakdown in page.over_time],
        most_expensive=[
            _redact_breakdown(
                breakdown,
                breakdown.name if profile.session_id else pseudonyms.redact_session_id(breakdown.name),
                pseudonyms,
            )
            for breakdown in page.most_expensive
        ],
        advice=page.advice and redact_advice(page.advice, pseudonyms),
        findings=page.findings and redact_findings(page.findings, page.client_version, pseudonyms),
        redacted=True,
    )


def _redact_tree(
    nodes: list[ProfileNode], parent_path: CategoryPath, pseudonyms: Pseudonymizer
) -> list[ProfileNode]:
    return [
        replace(
            node,
            name=node.name
            if node.name == OTHER
            else redact_category_path((*parent_path, node.name), pseudonyms)[-1],
            children=_redact_tree(node.children, (*parent_path, node.name), pseudonyms),
        )
        for node in nodes
    ]


def _redact_group_name(dimension: str, name: str, pseudonyms: Pseudonymizer) -> str:
    if name in (MAIN_AGENT, UNKNOWN) or dimension in (*TIME_GROUPINGS, "trigger"):
        return name
    redactors = {
        "session": pseudonyms.redact_session_id,
        "project": pseudonyms.redact_project,
        "model": pseudonyms.redact_model,
        "agent": pseudonyms.redact_agent_type,
        "version": pseudonyms.redact_version,
    }
    return redactors[dimension](name)


def _redact_breakdown(breakdown: CostBreakdown, name: str, pseudonyms: Pseudonymizer) -> CostBreakdown:
    return CostBreakdown(
        name=name,
        parts={
            redact_category_path((category,), pseudonyms)[0]: cost
            for category, cost in breakdown.parts.items()
        },
        quota_units={
            redact_category_path((category,), pseudonyms)[0]: units
            for category, units in breakdown.quota_units.items()
        },
        calls=breakdown.calls,
        days=breakdown.days,
        lower_bound_days=breakdown.lower_bound_days,
        project=breakdown.project and pseudonyms.redact_project(breakdown.project),
    )

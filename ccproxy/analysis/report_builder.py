"""Build a report from a session analysis. Only this stage takes time proportional to the session."""

from collections.abc import Iterator, Mapping

from ccproxy.analysis.attribution.allocation import CostGroupKey, allocate_costs
from ccproxy.analysis.attribution.attributed_call import AttributedCall
from ccproxy.analysis.baseline_report import build_baseline_report, list_servers
from ccproxy.analysis.cache.ttl_changes import find_ttl_changes
from ccproxy.analysis.copied_calls import list_inherited_listings, mark_copied_messages
from ccproxy.analysis.refusals import mark_refused_messages
from ccproxy.analysis.session_analysis import SessionAnalysis
from ccproxy.analysis.timeline.agents import get_agent_type, list_all_agents
from ccproxy.analysis.timeline.periods import get_local_date
from ccproxy.schemas.advice import Caveat
from ccproxy.schemas.cost_records import SUBAGENT, CostRecord
from ccproxy.schemas.session import Agent, CallReport, Message, Report, SkippedLines


def build_cost_records(analysis: SessionAnalysis) -> list[CostRecord]:
    """Return the session's cost records, by day in the local time zone."""

    def get_group(attributed_call: AttributedCall) -> CostGroupKey:
        call = attributed_call.call
        agent = (get_agent_type(analysis.timeline, attributed_call) or SUBAGENT) if call.agent_id else None
        return get_local_date(call.started, None), call.model, agent, attributed_call.cost is not None

    return allocate_costs(analysis.attributed_calls, get_group)


def build_report(
    analysis: SessionAnalysis, session_id: str, call_rows: Mapping[int, CallReport] | None = None
) -> Report:
    """Build the report without findings, which need a simulation: see `advice.rule_runner`.

    `call_rows` has the rows of an earlier report that are still valid, by call number.
    """
    attributed_calls = analysis.attributed_calls
    main_transcript = analysis.timeline.main_transcript
    metadata = analysis.get_metadata()
    cost_records = build_cost_records(analysis)
    agents = list_all_agents(analysis.timeline, analysis.prices)
    messages = _build_messages(analysis, agents, call_rows)
    report = Report(
        session_id=session_id,
        client_version=metadata.client_version,
        source=analysis.running_totals.source,
        entrypoint=metadata.entrypoint,
        project=metadata.project,
        transcript=str(main_transcript.path) if main_transcript and not main_transcript.is_deleted else None,
        tokenizer=analysis.tokenizer.name,
        error=metadata.error,
        turn_ended=metadata.turn_ended,
        totals=analysis.compute_totals(messages),
        baseline=build_baseline_report(attributed_calls, cost_records),
        messages=messages,
        agents=agents,
        files=analysis.files.build_reports(),
        listed_servers=list_servers(attributed_calls),
        inherited_listings=list_inherited_listings(analysis),
        cache_misses=list(analysis.misses),
        unused_cache=list(analysis.unused_cache.rows),
        lifetime_switches=find_ttl_changes(attributed_calls, analysis.misses),
        leaves=cost_records,
        caveats=list(_find_caveats(analysis)),
        skipped=[
            SkippedLines(file=str(transcript.path), lines=list(transcript.corrupt_lines))
            for transcript in analysis.transcripts
            if transcript.corrupt_lines
        ],
    )
    mark_copied_messages(report.messages, analysis)
    mark_refused_messages(report.messages, analysis.timeline)
    return report


def _build_messages(
    analysis: SessionAnalysis, agents: list[Agent], call_rows: Mapping[int, CallReport] | None
) -> list[Message]:
    messages = [analysis.build_message(index + 1, None, call_rows) for index in range(analysis.message_count)]
    for agent in agents:
        if agent.transcript_missing and 0 < agent.message <= len(messages):
            messages[agent.message - 1].incomplete = True
    return messages


def _find_caveats(analysis: SessionAnalysis) -> Iterator[Caveat]:
    attributed_calls = analysis.attributed_calls
    transcript_calls = [
        attributed_call
        for attributed_call in attributed_calls
        if attributed_call.call.source == "transcript" and attributed_call.call.is_billed
    ]
    calls_with_history = [
        attributed_call for attributed_call in transcript_calls if attributed_call.call.history
    ]
    if archived_count := sum(attributed_call.call.is_archived for attributed_call in attributed_calls):
        yield Caveat("pruned", archived_count)
    elif any(transcript.is_deleted for transcript in analysis.transcripts):
        yield Caveat("deleted")
    if not all(attributed_call.has_visible_injections for attributed_call in calls_with_history):
        yield Caveat("unlogged")
    elif any(attributed_call.is_baseline_estimated for attributed_call in calls_with_history):
        yield Caveat("fields_only")
    if attributed_calls and not analysis.timeline.main_transcript and not transcript_calls:
        yield Caveat("no_transcript")
    if any(
        not (attributed_call.call.line or attributed_call.call.is_archived)
        for attributed_call in transcript_calls
    ):
        yield Caveat("calls_without_lines")
    if copied_count := sum(attributed_call.call.copied for attributed_call in attributed_calls):
        yield Caveat("copied", copied_count)
    if inherited_tokens := sum(attributed_call.inherited_tokens for attributed_call in attributed_calls):
        yield Caveat("inherited", inherited_tokens)
    if any(attributed_call.call.partial for attributed_call in attributed_calls):
        yield Caveat("partial_thread")
    if overcounted_count := sum(
        attributed_call.is_overcounted
        for attributed_call in attributed_calls
        if not attributed_call.call.copied
    ):
        yield Caveat("overcounted", overcounted_count)

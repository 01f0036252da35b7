"""Build a session's rows of the `sessions` and `calls` tables, from the same timeline as its report."""

from functools import partial

from msgspec.structs import asdict

from ccproxy.analysis.timeline.agents import list_all_agents
from ccproxy.analysis.timeline.call_position import TimelineCall
from ccproxy.analysis.timeline.omissions import find_omissions
from ccproxy.analysis.timeline.session_metadata import SessionMetadata, build_session_metadata
from ccproxy.analysis.timeline.session_timeline import CopiedCallKeys, Timeline
from ccproxy.analysis.undo_log import UndoLog
from ccproxy.formats.invocations import find_invocations
from ccproxy.formats.usage_only_transcript import UsageOnlyReader
from ccproxy.index.call_builder import CallRollupBuilder
from ccproxy.index.dimensions import get_dimension_values, get_report_dimensions
from ccproxy.index.rollups import Rollup
from ccproxy.models import Call, TranscriptData, Usage
from ccproxy.pricing.cache_miss_costs import ONE_HOUR
from ccproxy.pricing.prices import Prices
from ccproxy.schemas.advice import Subject
from ccproxy.schemas.session import Agent, CallReport, Report, SkippedLines
from ccproxy.schemas.stats import SessionAgent
from ccproxy.sessions.deduplication import build_call_keys, build_export_call_keys
from ccproxy.sessions.quota_extraction import encode_quota_evidence
from ccproxy.sessions.session_sources import SessionSources
from ccproxy.sessions.session_summary import SessionSummary

_PROMPT_CHARACTERS = 120


def summarize_timeline(
    session_id: str, timeline: Timeline, transcripts: list[TranscriptData], prices: Prices
) -> tuple[SessionSummary, list[Rollup]]:
    builder = CallRollupBuilder(prices, partial(get_dimension_values, timeline))
    builder.add_calls(timeline.calls)
    for call in sorted(timeline.duplicates, key=lambda call: call.started):
        builder.add_duplicate(call)
    for timeline_call, omission in find_omissions(timeline, prices):
        builder.add_omission(timeline_call, omission)
    rollups = builder.build_rollups()
    agents = list_all_agents(timeline, prices)
    spawning_numbers = filter(None, (agent.spawned_by_call for agent in agents))
    request_ids = {number: timeline.calls[number - 1].call.request_id for number in spawning_numbers}
    messages = timeline.messages
    summary = SessionSummary(
        build_session_metadata(timeline, transcripts),
        [messages.get_prompt(index + 1).text[:_PROMPT_CHARACTERS] for index in range(len(messages))],
        _build_session_agents(session_id, agents, request_ids),
        build_call_keys(timeline, transcripts),
        [
            SkippedLines(file=str(transcript.path), lines=transcript.corrupt_lines)
            for transcript in transcripts
            if transcript.corrupt_lines
        ],
        len(rollups),
        encoded_quota_evidence=encode_quota_evidence(session_id, timeline),
    )
    summary.invoked_subjects = _list_invoked_subjects(timeline, transcripts, summary.prompts)
    return summary, rollups


def _list_invoked_subjects(
    timeline: Timeline, transcripts: list[TranscriptData], prompts: list[str]
) -> list[Subject]:
    invocations = set(find_invocations((timeline_call.call for timeline_call in timeline.calls), prompts))
    # The usage-only parse does not retain the replies.
    for transcript in transcripts:
        for conversation in transcript.conversations:
            invocations |= conversation.invocations
    return [Subject(*invocation) for invocation in sorted(invocations)]


def build_usage_timeline(sources: SessionSources, copied: CopiedCallKeys) -> Timeline:
    """Read the transcripts of `sources` without their text."""
    sources.create_reader = UsageOnlyReader
    return build_transcript_timeline(sources, copied)


def build_transcript_timeline(sources: SessionSources, copied: CopiedCallKeys) -> Timeline:
    """Read the transcripts of `sources`, and none of its captures."""
    sources.read_exchanges = lambda _: ()
    sources.refresh()
    timeline = Timeline(UndoLog(enabled=False))
    timeline.update_sources(
        [], [conversation for transcript in sources.transcripts for conversation in transcript.conversations]
    )
    for timeline_call in timeline.advance(copied):
        timeline.messages.assign(timeline_call)
    return timeline


def summarize_report(report: Report, prices: Prices) -> tuple[SessionSummary, list[Rollup]]:
    """Summarize a redacted export, which has a report and no timeline."""
    dimensions = get_report_dimensions(report)
    builder = CallRollupBuilder(prices, lambda timeline_call: dimensions[timeline_call.number])
    misses = {miss.call: miss for miss in report.cache_misses}
    for message in report.messages:
        for row in message.calls:
            timeline_call = TimelineCall(row.number, build_call(row), None, message=message.index)
            if miss := misses.get(row.number):
                earlier = Call(source=row.source, started=row.started - miss.gap_seconds)
                timeline_call.previous = TimelineCall(0, earlier, None, cache_lifetime=miss.lifetime_seconds)
                timeline_call.missed_tokens = miss.tokens
            builder.add_call(timeline_call, row.cost_usd)
            if row is message.calls[-1]:
                for omission in message.omissions:
                    if omission.reason != "unpriced_calls":
                        builder.add_omission(timeline_call, omission)
    rollups = builder.build_rollups()
    last_time = max((call.started + (call.seconds or 0) for call in report.calls()), default=None)
    request_ids = {call.number: call.request_id for call in report.calls()}
    summary = SessionSummary(
        SessionMetadata(
            report.project,
            report.client_version,
            report.entrypoint,
            report.error,
            report.turn_ended,
            last_time,
        ),
        [message.prompt[:_PROMPT_CHARACTERS] for message in report.messages],
        _build_session_agents(report.session_id, report.agents, request_ids),
        build_export_call_keys(report),
        rollup_count=len(rollups),
    )
    return summary, rollups


def build_call(row: CallReport) -> Call:
    """Rebuild a call from its row in a redacted export."""
    written_tokens = row.cache_write_tokens or 0
    one_hour_tokens = written_tokens if row.cache_lifetime == ONE_HOUR else 0
    usage = Usage(
        row.input_tokens or 0,
        row.cache_read_tokens or 0,
        written_tokens - one_hour_tokens,
        one_hour_tokens,
        row.output_tokens or 0,
        row.context_tokens or 0,
    )
    return Call(
        source=row.source,
        started=row.started,
        model=row.model,
        status=row.status,
        error=row.error,
        usage=None if row.input_tokens is None else usage,
        agent_id=row.agent_id,
    )


def _build_session_agents(
    session_id: str, agents: list[Agent], request_ids: dict[int, str | None]
) -> list[SessionAgent]:
    return [
        SessionAgent(
            session_id=session_id,
            spawned_by_request=request_ids.get(agent.spawned_by_call or 0),
            **asdict(agent),
        )
        for agent in agents
    ]

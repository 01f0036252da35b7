"""Labels for the items of a report, shared by all views."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Protocol

from ccproxy.paths import get_basename
from ccproxy.schemas.omissions import BoundedTotal
from ccproxy.schemas.session import Agent, Injection, Message, QuotaChange, Report, Totals
from ccproxy.views.formatting import (
    format_cost,
    format_count,
    format_duration,
    format_labelled_value,
    format_number,
    format_percent,
    format_usd,
    get_unique_path_suffixes,
    to_single_line,
)
from ccproxy.views.messages.omissions import format_total
from ccproxy.views.messages.quota_use import format_modelled_percent, format_use

API_EQUIVALENT = "Dollars are API-equivalent: what these tokens cost at list price."
NO_CALL = "No call has been made yet."
QUOTA_CAVEAT = "Quota readings are whole percents, and include the account's other sessions."
_MAX_OTHER_SESSIONS = 2
OVERCOUNT_NOTE = (
    "The split into parts is unreliable for {count:,} of the calls: their parts far exceed the context that "
    "the API measured, so some parts' tokens and costs are too high. The client may have removed text "
    "without logging it, or the model may have another tokenizer. Totals are not affected."
)

_KIND_NAMES = {
    "skill_listing": "skills",
    "agent_listing": "agents",
    "mcp_instructions": "MCP instructions",
    "unlogged": "unlogged text",
}
# The label template of each kind that has a subject. `name` is the basename of a path.
_SUBJECT_TEMPLATES = {
    "file_change": "{name} diff",
    "file_mention": "@{name}",
    "instructions": "{name}",
    "skill_body": "skill {subject}",
    "hook": "{subject} hook",
    "other": "other ({subject})",
    "environment": "{subject}",
    "compaction": "compaction ({name})",
    "mode": "mode ({subject})",
}
_SOURCE_LABELS = {
    "client": "Claude Code",
    "managed": "your organization",
    "user": "you",
    "project": "the project",
    "plugin": "plugin {}",
    "mcp": "MCP server {}",
    "hook": "hook `{}`",
}


def format_injection_kind(kind: str) -> str:
    return _KIND_NAMES.get(kind, kind.replace("_", " "))


def format_injection_name(injection: Injection, files: Mapping[str, str] | None = None) -> str:
    """Return the label of `injection`. `files` maps paths to unique names, where basenames may collide."""
    if injection.subject and injection.kind in _SUBJECT_TEMPLATES:
        subject = to_single_line(injection.subject, 60)
        name = (files or {}).get(injection.subject) or get_basename(injection.subject)
        return _SUBJECT_TEMPLATES[injection.kind].format(subject=subject, name=to_single_line(name))
    return format_injection_kind(injection.kind)


def format_injection_source(added_by: str | None) -> str:
    source_type, _, name = (added_by or "").partition(":")
    return _SOURCE_LABELS.get(source_type, "?").format(to_single_line(name, 60))


def format_added_by(added_by: str | None) -> str | None:
    return added_by and f"added by {format_injection_source(added_by)}"


def get_subject_file_names(injections: Iterable[Injection]) -> dict[str, str]:
    return get_unique_path_suffixes(
        injection.subject
        for injection in injections
        if injection.subject and "{name}" in _SUBJECT_TEMPLATES.get(injection.kind, "")
    )


def summarize_injections(injections: Iterable[Injection], files: Mapping[str, str]) -> list[str]:
    """Return labels such as "cart.py diff 5,310 (repeat)", the largest first."""
    groups: defaultdict[tuple[str, bool], list[Injection]] = defaultdict(list)
    for injection in injections:
        prefix = "subagent's " if injection.agent_id else ""
        groups[prefix + format_injection_name(injection, files), injection.repeat].append(injection)
    sized_groups = [
        (sum(injection.tokens for injection in group), key, group) for key, group in groups.items()
    ]
    labels = []
    for tokens, (name, is_repeat), group in sorted(sized_groups, key=lambda item: -item[0]):
        is_estimated = any(injection.estimated for injection in group)
        label = format_labelled_value(name, format_number(tokens, is_estimated))
        labels.append(f"{label} (repeat)" if is_repeat else label)
    return labels


def format_lifetime_cost(injection: Injection) -> str:
    cost = format_usd(injection.lifetime_cost_usd, injection.estimated)
    return f"{cost} over {format_count(injection.paid_calls, 'call')}"


def format_transcript_location(injection: Injection) -> str:
    if injection.in_transcript is None:
        return "no transcript to check"
    if not injection.in_transcript:
        return "not in the transcript"
    file = (
        f"{to_single_line(get_basename(injection.transcript_file))} " if injection.agent_id else "transcript "
    )
    return f"{file}line {injection.transcript_line}"


class _Priced(BoundedTotal, Protocol):
    cost_usd: float | None


def format_total_cost(totals: _Priced) -> str:
    return format_total(totals.cost_usd, totals)


def format_heading(report: Report) -> str:
    project = [to_single_line(get_basename(report.project), 40)] if report.project else []
    client = [f"Claude Code {to_single_line(report.client_version, 20)}"] if report.client_version else []
    source = {"wire": "captured", "transcript": "from the transcript", "mixed": "partly captured"}
    if not report.transcript and any(caveat.code in ("deleted", "pruned") for caveat in report.caveats):
        source["transcript"] = "from archived metrics"
    return " · ".join(
        [*project, f"session {to_single_line(report.session_id[:8])}", *client, source[report.source]]
    )


def format_summary(report: Report) -> str:
    totals = report.totals
    failed = f" ({totals.failed_calls:,} failed)" if totals.failed_calls else ""
    size = f"{format_count(report.count_messages(), 'message')}, {format_count(totals.calls, 'call')}{failed}"
    if not totals.calls:
        return f"{format_count(report.count_messages(), 'message')} · {NO_CALL}"
    if totals.cost_usd is None:
        return (
            f"{size} · {format_number(totals.injected_tokens, totals.estimated)} "
            "tokens injected · no price known"
        )
    if totals.injected_cost_usd is None:
        return f"{size} · {format_total_cost(totals)}, of which an unknown part for injections"
    injected = format_usd(totals.injected_cost_usd, totals.estimated)
    return f"{size} · {format_total_cost(totals)}, of which {injected} for injections"


def format_injection_summary(report: Report) -> str:
    totals = report.totals
    tokens = f"{format_number(totals.injected_tokens, totals.estimated)} tokens injected in this session"
    injected = format_usd(totals.injected_cost_usd, totals.estimated)
    cost = f", {injected} of {format_total_cost(totals)}" if totals.cost_usd else ""
    return f"{tokens}{cost}; {format_count(len(report.findings), 'finding')}."


def format_agent_summary(agent: Agent) -> str:
    name = ": ".join(to_single_line(text, 40) for text in (agent.agent_type, agent.description) if text)
    parts = [name or to_single_line(agent.agent_id, 20), to_single_line(agent.model or "unknown model", 40)]
    if agent.calls is None:
        return " · ".join([*parts, *_describe_missing_agent(agent)])
    window = f" of {format_number(agent.context_window)}" if agent.context_window else ""
    parts += [
        format_count(agent.calls, "call"),
        f"context {format_number(agent.peak_context_tokens)}{window}",
        format_cost(agent.cost_usd, agent.is_lower_bound),
    ]
    return " · ".join(parts)


def _describe_missing_agent(agent: Agent) -> list[str]:
    parts = ["no transcript"]
    if agent.workflow_agents is not None:
        parts.append(format_count(agent.workflow_agents, "agent"))
    if agent.final_tokens is not None:
        parts.append(f"ended at {format_count(agent.final_tokens, 'token')}")
    if agent.tool_calls is not None:
        parts.append(format_count(agent.tool_calls, "tool call"))
    if agent.seconds is not None:
        parts.append(format_duration(agent.seconds))
    estimate = agent.estimated_cost_usd
    return [*parts, "cost unknown" if estimate is None else format_usd(estimate, estimated=True)]


def get_amount_headers(report: Report) -> tuple[str, str]:
    """Return the headers of the columns that `format_amount_cells` fills."""
    return ("inj. quota", "quota") if report.totals.quota_use else ("injected $", "cost")


def format_amount_cells(report: Report, row: Message | Totals, is_estimate: bool) -> tuple[str, str]:
    """Format what `row` paid for injections, and in total, in the unit of `report`."""
    if not report.totals.quota_use:
        return format_usd(row.injected_cost_usd, is_estimate), format_cost(row.cost_usd, row.is_lower_bound)
    if not (row.quota_use or row.is_lower_bound):
        return "", ""
    # A column has one meaning, so it has shares unless the percent of every message is known.
    shows_share = report.totals.quota_use.percent is None
    amount = format_use(row.quota_use, shows_share)
    is_lower_bound = row.is_lower_bound and row.quota_use
    return format_use(row.injected_quota_use, shows_share), f"≥ {amount}" if is_lower_bound else amount


def format_message_quota(change: QuotaChange) -> str:
    window = {"5h": "5-hour", "7d": "weekly"}.get(change.window, to_single_line(change.window))
    reading = f"{window} at {format_percent(change.used, 1)}"
    if change.moved is None:
        return reading
    return f"{reading}: {format_modelled_percent(100 * change.moved)} from this message"


def format_quota_change(change: QuotaChange) -> str:
    """Describe the message's part of the window, and the parts of the largest other sessions."""
    text = format_message_quota(change)
    if change.moved is None:
        return text
    for other in change.other_sessions[:_MAX_OTHER_SESSIONS]:
        moved = format_modelled_percent(other.moved and 100 * other.moved)
        text += f", {moved} from {to_single_line(other.session_id.removeprefix('session-')[:8])}"
    if hidden_count := len(change.other_sessions[_MAX_OTHER_SESSIONS:]):
        text += f", and {format_count(hidden_count, 'more session')}"
    return text

"""Redact a report for sharing. Numbers are copied; a text field is dropped unless a rule allows it."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from msgspec import inspect
from msgspec.structs import replace

from ccproxy.analysis.advice.action_resolution import resolve_action
from ccproxy.client.triggers import OUTPUT_LIMIT_SOURCE, WAKEUP_SOURCE
from ccproxy.export.pseudonyms import VERSION_PATTERN, Pseudonymizer
from ccproxy.export.redact_costs import redact_cost_records
from ccproxy.schemas.advice import Advice, Caveat, Finding, Recommendation, Subject, SubjectType
from ccproxy.schemas.cache import MISS_SUBJECT_TYPES, MissTrigger
from ccproxy.schemas.session import CallReport, Report

_PLACEHOLDER = "(removed)"
_OMITTED = object()
_ENTRYPOINT_PATTERN = r"cli|sdk-(cli|ts|py)|claude-(vscode|desktop)"

# Takes the pseudonyms, a field's text and the struct that has the field. Returns the text to export, if any.
type RedactionRule = Callable[[Pseudonymizer, str, Any], str | None]


def _drop_text(_: Pseudonymizer, text: str, row: object) -> None:
    return None


def _keep_text(_: Pseudonymizer, text: str, row: object) -> str:
    """Return `text` unchanged. Use it only for fields whose values ccproxy defines."""
    return text


def _replace_with_placeholder(_: Pseudonymizer, text: str, row: object) -> str:
    return text and _PLACEHOLDER


def _keep_if_matches(pattern: str, fallback: str | None = None) -> RedactionRule:
    return lambda _, text, row: text if re.fullmatch(pattern, text, re.ASCII) else fallback


def _build_rule(redact_name: Callable[[Pseudonymizer, str], str]) -> RedactionRule:
    return lambda pseudonyms, text, _: redact_name(pseudonyms, text)


def _redact_error(_: Pseudonymizer, text: str, row: object) -> str:
    """Keep only the HTTP status of an error message."""
    status = re.match(r"(?:API Error: )?([45][0-9][0-9])\b", text)
    return f"{status[1]} {_PLACEHOLDER}" if status else _PLACEHOLDER


def _redact_prompt_location(pseudonyms: Pseudonymizer, text: str, row: object) -> str | None:
    if text.startswith("tool "):
        return f"tool {pseudonyms.redact_tool(text.removeprefix('tool '))}"
    rule = _keep_if_matches(r"(system prompt|messages\[\d+\] \((user|assistant|system)\)), block \d+")
    return rule(pseudonyms, text, row)


def _redact_trigger_source(pseudonyms: Pseudonymizer, text: str, row: CallReport) -> str:
    if row.trigger == "stop_hook":
        return pseudonyms.redact_command(text)
    return text if text in (WAKEUP_SOURCE, OUTPUT_LIMIT_SOURCE) else pseudonyms.redact_other_name(text)


def _redact_subject(pseudonyms: Pseudonymizer, text: str, row: Subject) -> str:
    redactors_by_type: dict[SubjectType, Callable[[str], str]] = {
        "file": pseudonyms.redact_file_path,
        "skill": pseudonyms.redact_skill,
        "plugin": pseudonyms.redact_plugin,
        "server": pseudonyms.redact_server,
        "event": partial(pseudonyms.redact_injection_subject, "hook"),
        "command": pseudonyms.redact_command,
        "tool": pseudonyms.redact_tool,
        "agent": pseudonyms.redact_agent_type,
        "model": pseudonyms.redact_model,
        "injection": pseudonyms.redact_injection_kind,
        "release": _redact_release,
    }
    return redactors_by_type.get(row.type, pseudonyms.redact_other_name)(text)


def _redact_release(name: str) -> str:
    """Keep a release's number, and its entrypoint if that is one of the client's own."""
    match = re.match(rf"{VERSION_PATTERN}\b( \(({_ENTRYPOINT_PATTERN})\))?", name, re.ASCII)
    return match[0] if match else _PLACEHOLDER


def _redact_miss_subject(pseudonyms: Pseudonymizer, text: str, row: MissTrigger) -> str | None:
    if row.type == "usage_limit":
        return _keep_if_matches("five_hour|seven_day(_opus|_sonnet)?")(pseudonyms, text, row)
    subject_type = MISS_SUBJECT_TYPES.get(row.type)
    if not subject_type:
        return None
    subjects = (Subject(subject_type, name) for name in row.get_names())
    return row.SEPARATOR.join(_redact_subject(pseudonyms, subject.name, subject) for subject in subjects)


_redact_file_path = _build_rule(Pseudonymizer.redact_file_path)
_redact_transcript_name = _build_rule(Pseudonymizer.redact_transcript_name)
_redact_agent_id = _build_rule(Pseudonymizer.redact_agent_id)
_redact_model = _build_rule(Pseudonymizer.redact_model)
_redact_tool = _build_rule(Pseudonymizer.redact_tool)
_redact_added_by = _build_rule(Pseudonymizer.redact_added_by)
_redact_version = _keep_if_matches(VERSION_PATTERN)

_INJECTION_RULES: dict[str, RedactionRule] = {
    "kind": _keep_text,
    "subject": lambda pseudonyms, text, row: pseudonyms.redact_injection_subject(row.kind, text),
    "added_by": _redact_added_by,
    "agent_id": _redact_agent_id,
    "transcript_file": _redact_transcript_name,
    "skills.name": _build_rule(Pseudonymizer.redact_skill),
    "skills.added_by": _redact_added_by,
    "text": _drop_text,
}

# The rule for every text field of the report, by its dotted field path.
REDACTION_RULES: dict[str, RedactionRule] = {
    "session_id": _build_rule(Pseudonymizer.redact_session_id),
    "client_version": _redact_version,
    "entrypoint": _keep_if_matches(_ENTRYPOINT_PATTERN),
    "project": _drop_text,
    "transcript": _drop_text,
    "tokenizer": _keep_text,
    "error": _redact_error,
    "baseline.tools.name": _redact_tool,
    "baseline.mcp_servers.name": _build_rule(Pseudonymizer.redact_server),
    "baseline.tools.added_by": _redact_added_by,
    "baseline.mcp_servers.added_by": _redact_added_by,
    "messages.prompt": _replace_with_placeholder,
    "messages.quota.window": _keep_if_matches(r"5h|7d(_(oi|opus|sonnet))?", "other"),
    "messages.quota.other_sessions.session_id": _build_rule(Pseudonymizer.redact_session_id),
    "messages.refusal.kind": _keep_if_matches("five_hour|seven_day(_(overage_included|opus|sonnet))?"),
    "messages.calls.request_id": _build_rule(Pseudonymizer.redact_request_id),
    "messages.calls.agent_id": _redact_agent_id,
    "messages.calls.model": _redact_model,
    "messages.calls.error": _redact_error,
    "messages.calls.side": _keep_if_matches("compaction|suggestion|warm-up|helper|title", "other"),
    "messages.calls.trigger_source": _redact_trigger_source,
    "messages.calls.trigger_text": _drop_text,
    "messages.calls.after": _keep_text,
    "messages.calls.tools_called": _redact_tool,
    "messages.calls.transcript_file": _redact_transcript_name,
    "messages.copied_from": _build_rule(Pseudonymizer.redact_session_id),
    **{f"messages.injections.{field}": rule for field, rule in _INJECTION_RULES.items()},
    **{f"inherited_listings.{field}": rule for field, rule in _INJECTION_RULES.items()},
    "listed_servers.name": _build_rule(Pseudonymizer.redact_server),
    "listed_servers.added_by": _redact_added_by,
    "agents.agent_id": _redact_agent_id,
    "agents.agent_type": _build_rule(Pseudonymizer.redact_agent_type),
    "agents.description": _drop_text,
    "agents.parent_id": _redact_agent_id,
    "agents.model": _redact_model,
    "tool_groups.agent_id": _redact_agent_id,
    "tool_groups.name": _redact_tool,
    "tool_groups.subject": lambda pseudonyms, text, row: pseudonyms.redact_tool_subject(row.name, text),
    "files.key": _redact_file_path,
    "files.real_path": _redact_file_path,
    "files.aliases": _redact_file_path,
    "files.events.agent_id": _redact_agent_id,
    "files.events.other_key": _redact_file_path,
    "files.events.command": _build_rule(Pseudonymizer.redact_command),
    "files.trial.other_key": _redact_file_path,
    "files.spellings.path": _redact_file_path,
    "files.fixed_in": _redact_version,
    "cache_misses.agent_id": _redact_agent_id,
    "cache_misses.cause": _keep_text,
    "cache_misses.basis": _keep_text,
    "cache_misses.api_reason": _keep_if_matches("(model|tools|system|messages)_changed"),
    "cache_misses.detail": _keep_if_matches("after a resume"),
    "cache_misses.first_difference": _redact_prompt_location,
    "cache_misses.diff": _drop_text,
    "cache_misses.trigger.subject": _redact_miss_subject,
    "unused_cache.agent_id": _redact_agent_id,
    "lifetime_switches.agent_id": _redact_agent_id,
    "cache_misses.changed_tool": _redact_tool,
    # `views.messages` regenerates the sentences, and `resolve_action` the inputs and settings.
    "findings.title": _drop_text,
    "findings.remedy": _drop_text,
    "findings.actions.text": _drop_text,
    "findings.actions.input": _drop_text,
    "findings.actions.settings": _drop_text,
    "findings.actions.version": _redact_version,
    "findings.actions.subjects.name": _redact_subject,
    "findings.facts.subjects.name": _redact_subject,
    "findings.facts.agent_id": _redact_agent_id,
    # `redact_cost_records` redacts these.
    "leaves.path": _drop_text,
    "leaves.day": _drop_text,
    "leaves.model": _drop_text,
    "leaves.agent": _drop_text,
    "notes": _keep_text,
    "skipped.file": _redact_transcript_name,
}


def redact_report(report: Report) -> Report:
    pseudonyms = Pseudonymizer()
    redacted: Report = _redact_value(
        replace(report, leaves=[]), inspect.type_info(Report), "", None, pseudonyms
    )
    redacted.leaves = redact_cost_records(report.leaves, pseudonyms)
    redacted.redacted = True
    _resolve_actions(redacted.findings, redacted.client_version)
    for finding, original in zip(redacted.findings, report.findings, strict=True):
        if report.redacted and not finding.facts:
            # An earlier release generated these sentences from pseudonyms, and stored no facts for them.
            finding.title = original.title
            finding.remedy = original.remedy
    redacted.caveats = list(dict.fromkeys([*redacted.caveats, Caveat("redacted")]))
    return redacted


def redact_findings(findings: list[Finding], version: str | None, pseudonyms: Pseudonymizer) -> list[Finding]:
    """Return redacted copies of the findings that have `facts`.

    A finding from an earlier release's export has none, so no message can be generated for it.
    """
    redacted: list[Finding] = _redact_value(
        findings, inspect.type_info(list[Finding]), "findings", None, pseudonyms
    )
    _resolve_actions(redacted, _redact_version(pseudonyms, version or "", None))
    return [finding for finding in redacted if finding.facts]


def redact_advice(advice: Advice, pseudonyms: Pseudonymizer) -> Advice:
    """Return a redacted copy without sentences, whether or not `advice` has them."""
    list_type = inspect.type_info(list[Recommendation])
    redacted = replace(
        advice,
        client_version=_redact_version(pseudonyms, advice.client_version or "", None),
        findings=_redact_value(advice.findings, list_type, "findings", None, pseudonyms),
        trade_offs=_redact_value(advice.trade_offs, list_type, "findings", None, pseudonyms),
    )
    _resolve_actions([*redacted.findings, *redacted.trade_offs], redacted.client_version)
    return redacted


def _resolve_actions(findings: Iterable[Finding], version: str | None) -> None:
    for finding in findings:
        finding.actions = [resolve_action(action, version) or action for action in finding.actions]


def _redact_value(
    value: Any, type_info: inspect.Type, field_path: str, row: object, pseudonyms: Pseudonymizer
) -> Any:
    """Return a copy of `value` with `REDACTION_RULES` applied, or `_OMITTED` if it cannot be exported."""
    match type_info:
        case inspect.IntType() | inspect.FloatType() | inspect.BoolType():
            return value if isinstance(value, int | float) else _OMITTED
        case inspect.LiteralType():
            return value if value in type_info.values else _OMITTED
        case inspect.StrType() if isinstance(value, str):
            rule = REDACTION_RULES.get(field_path, _drop_text)
            return rule(pseudonyms, value, row) or ""
        case inspect.UnionType():
            if value is not None:
                for member_type in type_info.types:
                    copied = _redact_value(value, member_type, field_path, row, pseudonyms)
                    if copied not in ("", _OMITTED):
                        return copied
            return None if type_info.includes_none else _OMITTED
        case inspect.ListType():
            items = (_redact_value(item, type_info.item_type, field_path, row, pseudonyms) for item in value)
            return [item for item in items if item not in ("", _OMITTED)]
        case inspect.StructType():
            fields = {}
            for field in type_info.fields:
                child_path = f"{field_path}.{field.name}".lstrip(".")
                copied = _redact_value(getattr(value, field.name), field.type, child_path, value, pseudonyms)
                if copied is not _OMITTED:
                    fields[field.name] = copied
            return type_info.cls(**fields)
    # A value of an unknown type could contain private text.
    return _OMITTED

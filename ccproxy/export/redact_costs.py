"""Redact a profile's cost records. A name is kept only if it is known to be public."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from ccproxy.export.pseudonyms import Pseudonymizer
from ccproxy.schemas.cost_records import (
    BASELINE,
    DELETED,
    FEES,
    INJECTIONS,
    NAME_NOT_ARCHIVED,
    OVERCOUNTED,
    PROMPTS,
    REPLIES,
    THINKING,
    TOOL_RESULTS,
    UNEXPLAINED,
    UNKNOWN_SOURCE,
    CategoryPath,
    CostRecord,
)

_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
# The cost category names that ccproxy defines. A name that is missing here is exported as a pseudonym.
PUBLIC_CATEGORY_NAMES = frozenset(
    (
        BASELINE,
        INJECTIONS,
        TOOL_RESULTS,
        THINKING,
        REPLIES,
        PROMPTS,
        FEES,
        UNEXPLAINED,
        UNKNOWN_SOURCE,
        DELETED,
        *OVERCOUNTED,
        "system prompt",
        "built-in tools",
        "MCP",
        "API framing",
        "not logged",
        "text",
        "images",
        "documents",
        "tasks for subagents",
        "commands and asides",
        "message framing",
        "tool inputs",
        "server tool results",
        "framing",
        "unknown tool",
        "unknown model",
        "side calls",
        "compaction",
        "suggestion",
        "warm-up",
        "helper",
        "title",
        "other",
        "web search",
        "server tool passes",
        "other passes",
        "advisor",
        "declined attempt",
        "context",
        "output",
        "not in the export",
        "calls that are not logged",
        "calls without their text",
        "unsplit",
    )
)


def redact_cost_records(
    records: Iterable[CostRecord], pseudonyms: Pseudonymizer | None = None
) -> list[CostRecord]:
    """Return redacted copies. Pass a report's `pseudonyms` to give a name the same pseudonym as there."""
    pseudonyms = pseudonyms or Pseudonymizer()
    return [
        replace(
            record,
            path=redact_category_path(record.path, pseudonyms),
            day=record.day if record.day and _ISO_DATE.fullmatch(record.day) else None,
            model=record.model and pseudonyms.redact_model(record.model),
            agent=record.agent and pseudonyms.redact_agent_type(record.agent),
        )
        for record in records
    ]


def redact_category_path(path: CategoryPath, pseudonyms: Pseudonymizer) -> CategoryPath:
    return tuple(_redact_segment(path[:depth], name, pseudonyms) for depth, name in enumerate(path))


def _redact_segment(parent_path: CategoryPath, name: str, pseudonyms: Pseudonymizer) -> str:
    if name == NAME_NOT_ARCHIVED:
        return name
    match parent_path:
        case (root, kind, _) if root == INJECTIONS:
            return pseudonyms.redact_injection_subject(kind, name)
        case (root, tool) if root == TOOL_RESULTS:
            return pseudonyms.redact_tool_subject(tool, name)
        case (_, "MCP"):
            return pseudonyms.redact_server(name)
        case (root,) if root == INJECTIONS:
            return pseudonyms.redact_injection_kind(name)
    if name in PUBLIC_CATEGORY_NAMES:
        return name
    match parent_path:
        case (root, _) if root == INJECTIONS:
            return pseudonyms.redact_added_by(name)
        case (root,) if root in (THINKING, REPLIES):
            return pseudonyms.redact_model(name)
        case (_, "built-in tools") | (_, "MCP", _) | (_, _, "tool inputs"):
            return pseudonyms.redact_tool(name)
    if parent_path == (TOOL_RESULTS,):
        return pseudonyms.redact_tool(name)
    return pseudonyms.redact_other_name(name)

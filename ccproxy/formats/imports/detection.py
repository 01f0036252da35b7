"""Detect the format of another tool's capture from its content, and select its importer."""

import codecs
import re
from collections.abc import Callable
from pathlib import Path

from ccproxy.formats.http_sanitizer import RawExchange
from ccproxy.formats.imports import claude_tap, claude_trace, flows
from ccproxy.formats.imports.common import ImportedExchanges, ImportFailure
from ccproxy.formats.json_utils import as_object, parse_object_or_empty
from ccproxy.formats.jsonl import MAX_LINE_BYTES, JsonlReader

DETECTION_PREFIX_BYTES = 64 * 1024
# The first lines of a log can be corrupt.
_MAX_LINES_TO_INSPECT = 20
_TAP_EXPORT = re.compile(rb'\{\s*"%b"' % claude_tap.EXPORT_MARKER_KEY.encode())
_TAP_SUMMARY = re.compile(rb'\[\s*\{\s*"turn"\s*:')
_FLOW = re.compile(flows.LENGTH_PREFIX.pattern + rb"\d{1,3}:[a-z_]+[;,]")
_TRANSCRIPT = re.compile(rb'"(?:parentUuid|sessionId)"\s*:')


def detect_format(path: Path, prefix: bytes) -> tuple[str, ImportedExchanges] | None:
    """Return the format's name and an iterator of the file's calls, or None if the format is unknown.

    `prefix` is the start of the file. The iterator raises ValueError if the rest cannot be parsed.
    """
    text = prefix.removeprefix(codecs.BOM_UTF8).lstrip()
    if prefix.startswith(b"SQLite format 3\0"):
        return "claude-tap database", claude_tap.read_database(path)
    if _FLOW.match(prefix):
        return "mitmproxy flows", flows.read_flows(path)
    if _TAP_EXPORT.match(text):
        return "claude-tap export", claude_tap.read_export(path)
    with path.open("rb") as file:
        if b"{" not in prefix:
            return None
        for _ in range(_MAX_LINES_TO_INSPECT):
            request = as_object(parse_object_or_empty(file.readline(MAX_LINE_BYTES)).get("request"))
            if "url" in request:
                return "claude-trace log", _read_jsonl(path, claude_trace.parse_line)
            if "path" in request:
                return "claude-tap log", _read_jsonl(path, claude_tap.parse_line)
    return None


def explain_unknown_format(prefix: bytes) -> str:
    """Return why a file that starts with `prefix` cannot be imported, and what the user can do."""
    text = prefix.removeprefix(codecs.BOM_UTF8).lstrip()
    if not text:
        return "it is empty"
    if _TAP_SUMMARY.match(text):
        return "claude-tap's --format json omits the session and call ids. Export with --format compact"
    if _TRANSCRIPT.search(text):
        return "it is a Claude Code transcript, which `ccproxy report PATH` opens with no import"
    if prefix.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "it is UTF-16 text. Save it as UTF-8"
    return "its format is unknown. `ccproxy import --help` lists the known ones"


def _read_jsonl(path: Path, parse_line: Callable[[bytes], RawExchange]) -> ImportedExchanges:
    reader = JsonlReader(path, parse_line)
    yield from (raw for _, raw in reader.read())
    yield from (ImportFailure(f"line {line_number}") for line_number in reader.skipped)
    if reader.offset < path.stat().st_size:
        yield ImportFailure("the last line", "truncated")

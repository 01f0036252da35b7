"""Parse JSON as Claude Code writes it, which is not always valid Unicode."""

import re
from datetime import UTC, datetime
from typing import Any

import orjson

from ccproxy.models import MAX_TIMESTAMP, Json

_MAX_COUNT = 2**48
# Escaped backslashes and complete pairs are matched too, so that the scan cannot start inside one.
_SURROGATES = re.compile(
    r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE
)

# Binding a class method takes as long as this one takes to run.
_parse_datetime = datetime.fromisoformat


def repair_unicode(data: bytes) -> str:
    """Decode `data`, replacing each lone surrogate with U+FFFD. The client truncates strings inside pairs."""
    text = data.decode("utf-8-sig", errors="replace")
    return _SURROGATES.sub(lambda match: r"\ufffd" if match[1] else match[0], text)


def parse_json(data: bytes) -> Any:
    """Parse `data`, repairing invalid Unicode. Raise ValueError for invalid JSON or nesting over 1,024."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return orjson.loads(repair_unicode(data))


def parse_object(data: bytes) -> Json:
    """Parse `data` without repairs. Raise ValueError unless it is a valid JSON object."""
    value = orjson.loads(data)
    if not isinstance(value, dict):
        raise ValueError(f"data must be a JSON object, not {type(value).__name__}")
    return value


def parse_object_or_empty(data: bytes) -> Json:
    """Return the JSON object in `data`, or an empty one."""
    try:
        return as_object(parse_json(data))
    except ValueError:
        return {}


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: object) -> int | None:
    """Return `value` if it is a non-negative integer of a plausible size."""
    return value if type(value) is int and 0 <= value < _MAX_COUNT else None


def parse_time(text: object) -> float | None:
    if type(text) is not str:
        return None
    try:
        parsed = _parse_datetime(text)
        if parsed.tzinfo is None:
            parsed = parsed.replace(tzinfo=UTC)
    except ValueError:
        return None
    seconds = parsed.timestamp()
    return seconds if 0.0 <= seconds < MAX_TIMESTAMP else None

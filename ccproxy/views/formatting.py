"""Format text and numbers for all views. This module imports nothing heavy."""

import math
import sys
from collections import Counter
from collections.abc import Iterable

from ccproxy.formats.escaping import escape_control_characters
from ccproxy.views.suggested_commands import add_example_flag

UNKNOWN = "?"
_MIN_SHOWN_USD = 0.0005
# It exceeds the error of any sum of floats, so an exact half always rounds away from zero. See profile.js.
_ROUNDING_BIAS_USD = 1e-9


def to_single_line(text: str, limit: int = 200) -> str:
    line = " ".join(escape_control_characters(text[: limit * 4].replace("\r\n", "\n")).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def format_number(value: int | None, estimated: bool = False) -> str:
    return UNKNOWN if value is None else f"{'~' if estimated else ''}{value:,}"


def format_usd(value: float | None, estimated: bool = False) -> str:
    if value is None:
        return UNKNOWN
    if 0 < value < _MIN_SHOWN_USD:
        return "<$0.001"
    prefix = "~" if estimated else ""
    amount = value + math.copysign(_ROUNDING_BIAS_USD, value)
    return f"{prefix}${amount:.3f}" if value > 0 and amount < 0.0995 else f"{prefix}${amount:,.2f}"


def format_cost(value: float | None, is_lower_bound: bool) -> str:
    """Format a measured cost, such as "≥ $4.92" where calls or output are missing from it."""
    if not is_lower_bound or value is None:
        return format_usd(value)
    return f"≥ {format_usd(value if value >= _MIN_SHOWN_USD else 0)}"


def format_percent(value: float | None, total: float | None, estimated: bool = False) -> str:
    if value is None or not total:
        return UNKNOWN
    ratio = value / total
    if 0 < abs(ratio) < 0.005:
        return "<1%"
    return f"{'~' if estimated else ''}{ratio:.0%}"


def format_labelled_value(name: str, value: str) -> str:
    """Join `name` and `value`, with a colon if `name` ends in a digit that would read as part of `value`."""
    return f"{name}: {value}" if name[-1:].isdigit() else f"{name} {value}"


def get_unique_path_suffixes(paths: Iterable[str]) -> dict[str, str]:
    """Map each path to its basename, with as many parent directories as make it unique."""
    pending = {path: path.replace("\\", "/").rstrip("/").split("/") for path in paths}
    names = {}
    depth = 0
    while pending:
        depth += 1
        suffixes = {path: "/".join(components[-depth:]) for path, components in pending.items()}
        suffix_counts = Counter(suffixes.values())
        for path, suffix in suffixes.items():
            if suffix_counts[suffix] == 1 or depth >= len(pending[path]):
                names[path] = suffix
                del pending[path]
    return names


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_duration(seconds: float) -> str:
    for unit, unit_seconds in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:.0f} {unit}"
    if seconds < 0.095:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"


def print_notice(message: str) -> None:
    print(f"ccproxy: {escape_control_characters(add_example_flag(message))}", file=sys.stderr)

"""The one filter of the reading commands: a project and a time range."""

import math
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, timedelta, tzinfo
from functools import cache

from msgspec import Struct

from ccproxy.client.projects import get_project_root
from ccproxy.errors import CcproxyError
from ccproxy.index.rollups import SLOT_SECONDS
from ccproxy.store.disk_cache import get_local_timezone_fingerprint

_AGE = re.compile(r"([0-9]{1,6}) ?([mhdw])")
_UNIT_SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
# `datetime.fromisoformat` would read the offset of "2026-12-31+02:00" as a time of day.
_DATE_WITH_OFFSET = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[+-]")
_VALID_YEARS = range(1971, 3001)


class SessionFilter(Struct, frozen=True):
    # A directory's name, or a path, which includes the directories below it.
    project: str | None = None
    # UTC times on slot boundaries. `start` is inclusive and `end` is exclusive.
    start: float = -math.inf
    end: float = math.inf
    # None is this machine's time zone.
    timezone: tzinfo | None = None

    @classmethod
    def parse(
        cls,
        project: str | os.PathLike[str] | None = None,
        since: date | str | None = None,
        until: date | str | None = None,
        timezone: tzinfo | str | None = None,
    ) -> "SessionFilter":
        """Build a filter from options. If `until` is a date, the range includes that day."""
        if not isinstance(timezone, tzinfo | None):
            timezone = parse_timezone(str(timezone))
        now = time.time()
        return cls(
            None if project is None else os.fspath(project),
            -math.inf if since is None else _resolve_bound(since, timezone, now, day_offset=0),
            math.inf if until is None else _resolve_bound(until, timezone, now, day_offset=1),
            timezone,
        )

    @property
    def time_range(self) -> tuple[float, float]:
        return self.start, self.end

    @property
    def timezone_name(self) -> str:
        return str(self.timezone or datetime.now().astimezone().tzname())

    def includes_time(self, timestamp: float) -> bool:
        return self.start <= timestamp < self.end

    def build_project_matcher(self) -> Callable[[str | None], bool]:
        """Return a function that says whether the filter selects a project's path."""
        if self.project is None:
            return lambda _: True
        roots = _list_project_roots(self.project)

        @cache
        def matches_project(project: str | None) -> bool:
            path = _normalize_directory(project)
            return path.startswith(roots) or path.endswith("/" + roots[0])

        return matches_project

    def compute_fingerprint(self) -> str | None:
        """Return a text that changes with what the filter selects, or None for a custom `tzinfo` class."""
        if self.timezone and type(self.timezone).__module__ not in ("zoneinfo", "datetime"):
            return None
        project_roots = self.project is not None and _list_project_roots(self.project)
        return ascii((self, project_roots, self.timezone_name, get_local_timezone_fingerprint()))


def _list_project_roots(project: str) -> tuple[str, str]:
    """Return `project` as it was given, and as an absolute path."""
    resolved = get_project_root(os.path.realpath(os.path.expanduser(project)))  # noqa: PTH111
    return _normalize_directory(project), _normalize_directory(resolved)


def _normalize_directory(path: str | None) -> str:
    return (path or "").replace("\\", "/").rstrip("/") + "/"


def parse_timezone(name: str) -> tzinfo:
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise CcproxyError(f"{name!r} is not a time zone; name one like Asia/Tokyo") from None


def parse_date_or_time(text: str) -> date | None:
    """Return a date, or a datetime if `text` has a time of day, or None if it is neither."""
    if _DATE_WITH_OFFSET.match(text):
        return None
    for parse in (date.fromisoformat, datetime.fromisoformat):
        with suppress(ValueError):
            value = parse(text)
            return value if value.year in _VALID_YEARS else None
    return None


def get_timestamp(value: date, timezone: tzinfo | None) -> float:
    """Return the UTC time at which `value` starts. A datetime's own time zone overrides `timezone`."""
    if not isinstance(value, datetime):
        value = datetime(value.year, value.month, value.day)
    return value.replace(tzinfo=value.tzinfo or timezone).timestamp()


def _resolve_bound(bound: date | str, timezone: tzinfo | None, now: float, day_offset: int) -> float:
    """Return the UTC time of `bound`, rounded down to a slot. `day_offset` is added only to a date."""
    text = bound.isoformat() if isinstance(bound, date) else str(bound).strip()
    if age := _AGE.fullmatch(text.lower()):
        timestamp = now - int(age[1]) * _UNIT_SECONDS[age[2]]
    else:
        is_today = text.lower() == "today"
        value = datetime.fromtimestamp(now, timezone).date() if is_today else parse_date_or_time(text)
        if value is None:
            raise CcproxyError(
                f"{text!r} is not a day, a time or an age; write it as 2026-12-31, 2026-12-31T20:00, today, "
                "5h or 7d"
            )
        if not isinstance(value, datetime):
            value += timedelta(days=day_offset)
        timestamp = get_timestamp(value, timezone)
    return timestamp - timestamp % SLOT_SECONDS

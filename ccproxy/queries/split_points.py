"""Find the point that divides history: a date, an applied setting override or a client upgrade."""

import math
from collections.abc import Iterable
from datetime import date, datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ccproxy.client.releases import parse_version
from ccproxy.errors import CcproxyError
from ccproxy.index.calls import decode_call_slots
from ccproxy.queries.filters import SessionFilter, get_timestamp, parse_date_or_time
from ccproxy.schemas.compare import AppliedOverrideGroup, ComparisonKind
from ccproxy.sessions.indexer import IndexedSession
from ccproxy.store.applied_settings import AppliedOverride

type SessionSide = Literal["before", "after", "both", "outside"]


class SplitPoint(Struct, kw_only=True):
    kind: ComparisonKind
    # The filter of each side. Where the two differ, they alone divide the calls.
    before: SessionFilter
    after: SessionFilter
    at: float | None = None
    version: str | None = None
    lever: AppliedOverrideGroup | None = None
    # The time ranges in which the override was in effect before `at`, or is not in effect after it.
    excluded_ranges: list[tuple[float, float]] = []

    def classify_session(self, session: IndexedSession) -> SessionSide:
        """All calls count: a session that began before the selected range keeps its initial settings."""
        versions = []
        call_ranges = []
        for rollup in session.call_rollups:
            for record in decode_call_slots(rollup):
                if record.usage.calls:
                    versions.append(rollup.dimensions.version)
                    call_ranges.append((record.first_time, record.last_time))
        if self.version:
            split_version = parse_version(self.version)
            is_after = {parse_version(version) >= split_version for version in set(versions) if version}
        else:
            is_after = {timestamp >= (self.at or 0) for times in call_ranges for timestamp in times}
        if len(is_after) > 1:
            return "both"
        is_excluded = any(
            last_time >= start and first_time < end
            for start, end in self.excluded_ranges
            for first_time, last_time in call_ranges
        )
        if is_excluded or not is_after:
            return "outside"
        return "after" if is_after == {True} else "before"


def parse_split_time(text: str) -> date:
    if value := parse_date_or_time(text):
        return value
    raise CcproxyError(f"{text!r} is not a day or a time; write it as 2026-12-31 or 2026-12-31T14:30")


def split_at_time(value: date, session_filter: SessionFilter) -> SplitPoint:
    """A date divides sessions as `--until` and `--since` do. A datetime keeps them whole."""
    timestamp = get_timestamp(value, session_filter.timezone)
    if isinstance(value, datetime):
        return SplitPoint(kind="date", before=session_filter, after=session_filter, at=timestamp)
    return SplitPoint(
        kind="date",
        before=replace(session_filter, end=min(timestamp, session_filter.end)),
        after=replace(session_filter, start=max(timestamp, session_filter.start)),
        at=timestamp,
    )


def split_at_override(
    override_id: str | None, applied: list[AppliedOverride], session_filter: SessionFilter
) -> SplitPoint:
    """Split at the latest time that `override_id`, or by default any override, was applied."""
    if not applied:
        raise CcproxyError("No lever has been applied. Find one with: ccproxy startup")
    matching = [change for change in applied if override_id in (None, change.id)]
    if not matching:
        known_ids = ", ".join(dict.fromkeys(change.id for change in applied))
        raise CcproxyError(f"The lever {override_id} has not been applied. Applied levers: {known_ids}")
    latest = max(matching, key=lambda change: change.time)
    simultaneous = [change for change in applied if change.time == latest.time]
    named = [change for change in simultaneous if override_id in (None, change.id)]
    undone = min((change.undone for change in named if change.undone), default=None)
    project = next((change.project for change in named if change.project), None)
    named_ids = {change.id for change in named}
    excluded_ranges = [
        (change.time, change.undone)
        for change in applied
        if change.id in named_ids and change.time < latest.time and change.undone
    ]
    if undone:
        excluded_ranges.append((undone, math.inf))
    session_filter = replace(session_filter, project=session_filter.project or project)
    return SplitPoint(
        kind="lever",
        before=session_filter,
        after=session_filter,
        at=latest.time,
        lever=AppliedOverrideGroup(
            ids=[change.id for change in simultaneous],
            undone=undone,
            project=project,
            promised_tokens=latest.saving_tokens,
        ),
        excluded_ranges=excluded_ranges,
    )


def split_at_upgrade(
    version: str | None, used_versions: Iterable[str | None], session_filter: SessionFilter
) -> SplitPoint:
    """Split at `version`, by default the newest of `used_versions`."""
    if version is not None and len(parse_version(version)) < 2:
        raise CcproxyError(
            f"{version!r} is not a release; give its number, as `ccproxy stats --by version` does"
        )
    version = version or max(filter(None, used_versions), key=parse_version, default=None)
    if not version:
        raise CcproxyError("No session records its Claude Code version. Use --at with a date.")
    return SplitPoint(kind="upgrade", before=session_filter, after=session_filter, version=version)

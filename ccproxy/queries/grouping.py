"""The one group-by: it applies a filter to a session's rollups, and names the group of each partition."""

from collections import defaultdict
from collections.abc import Callable
from datetime import datetime, tzinfo
from functools import partial
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from ccproxy.analysis.timeline.periods import QUARTER_HOUR_SECONDS, get_local_date, get_period_name
from ccproxy.errors import CcproxyError
from ccproxy.index.calls import CallRecord, decode_calls, list_call_omissions, split_calls, sum_usage
from ccproxy.index.costs import decode_costs, split_costs
from ccproxy.index.rollups import Dimensions, Partition, Rollup, TimeClassifier
from ccproxy.queries.filters import SessionFilter
from ccproxy.schemas.cost_records import CostRecord
from ccproxy.schemas.omissions import Omission
from ccproxy.schemas.stats import SessionAgent
from ccproxy.sessions.indexer import IndexedSession

TIME_GROUPINGS = ("hour", "day", "week", "month")
GROUPINGS = ("session", "project", *Dimensions._fields, *TIME_GROUPINGS)
# The archived sums of a deleted transcript are not split by these.
APPORTIONED_GROUPINGS = ("trigger", "version")
MAIN_AGENT = "main"
UNKNOWN = "unknown"


class CallTotals(Struct):
    """The sums of a session's selected calls."""

    call_count: int
    message_count: int
    unpriced_call_count: int
    cost_usd: float | None
    omissions: list[Omission]
    has_deleted_transcripts: bool


class SelectedSession(Struct):
    """A session with those of its calls that a query selects."""

    indexed: IndexedSession
    partitions: list[Partition[CallRecord]]
    # The records of all partitions.
    calls: list[CallRecord]

    def count_messages(self) -> int:
        return len({record.message for record in self.calls if record.usage.calls})

    def sum_calls(self) -> CallTotals:
        usage = sum_usage(self.calls)
        return CallTotals(
            usage.calls,
            self.count_messages(),
            usage.unpriced_calls,
            usage.cost_usd,
            self.list_omissions(),
            bool(self.indexed.entry.deleted_transcripts),
        )

    def list_agents(self) -> list[SessionAgent]:
        """Return the subagents with their selected calls, and those of a selected message that have none."""
        if not self.indexed.summary.agents:
            return []
        by_agent: defaultdict[str | None, list[CallRecord]] = defaultdict(list)
        messages = set()
        for record in self.calls:
            if record.usage.calls:
                by_agent[record.agent_id].append(record)
                messages.add(record.message)
        agents = []
        for agent in self.indexed.summary.agents:
            if agent.agent_id in by_agent:
                usage = sum_usage(by_agent[agent.agent_id])
                agents.append(replace(agent, calls=usage.calls, cost_usd=usage.cost_usd))
            elif agent.calls is None and agent.message in messages:
                agents.append(agent)
        return agents

    def list_omissions(self, calls: list[CallRecord] | None = None) -> list[Omission]:
        """Return what the sum of `calls`, by default of all selected calls, leaves out.

        A corrupt line has no time, so it always counts.
        """
        omissions = list_call_omissions(self.calls if calls is None else calls)
        for file in self.indexed.summary.skipped:
            omissions.append(Omission("corrupt_lines", len(file.lines)))
        return omissions


class Query:
    """A filter and an optional grouping, for both the `calls` and the `cost_records` table."""

    def __init__(self, session_filter: SessionFilter, group_by: str | None = None) -> None:
        if group_by is not None and group_by not in GROUPINGS:
            raise CcproxyError(
                f"Results cannot be grouped by {group_by!r}. Choose from: {', '.join(GROUPINGS)}"
            )
        self.filter = session_filter
        self.group_by = group_by
        self.is_grouped_by_time = group_by in TIME_GROUPINGS
        self._matches_project = session_filter.build_project_matcher()
        self._period_names: dict[float, str] = {}

    def select_sessions(self, sessions: list[IndexedSession]) -> list[SelectedSession]:
        """Return the sessions of the project that made a call, or were last active, in the time range."""
        selected = []
        for session in sessions:
            metadata = session.summary.metadata
            # Some transcripts hold only metadata.
            if not (session.summary.prompts or metadata.error):
                continue
            if self.filter.project is not None and not self._matches_project(metadata.project):
                continue
            selection = self.select_calls(session)
            is_active = self.filter.includes_time(metadata.last_time or 0)
            if is_active or any(record.usage.calls for record in selection.calls):
                selected.append(selection)
        return selected

    def select_calls(self, session: IndexedSession) -> SelectedSession:
        partitions = self._partition(session, session.call_rollups, decode_calls, split_calls)
        calls = [record for partition in partitions for record in partition.records]
        return SelectedSession(session, partitions, calls)

    def select_costs(
        self, session: IndexedSession, rollups: list[Rollup], is_collapsed: bool = False
    ) -> list[Partition[CostRecord]]:
        decode = partial(decode_costs, is_collapsed=is_collapsed)
        split = partial(split_costs, is_collapsed=is_collapsed)
        partitions = []
        for is_divided, run in groupby(rollups, self._divides_shared_sums):
            selected = self._partition(session, list(run), decode, split)
            if is_divided:
                for record in (record for partition in selected for record in partition.records):
                    record.basis = "estimated"
            partitions += selected
        return partitions

    def _divides_shared_sums(self, rollup: Rollup) -> bool:
        """Return whether `rollup` is a share of sums that this query does not select as one group."""
        if rollup.shared_first_time is None or rollup.shared_last_time is None:
            return False
        period = self._classify_time(rollup.shared_first_time)
        is_one_period = period is not None and period == self._classify_time(rollup.shared_last_time)
        return not is_one_period or self.group_by in APPORTIONED_GROUPINGS

    def _partition[Record](
        self,
        session: IndexedSession,
        rollups: list[Rollup],
        decode: Callable[[bytes], list[Record]],
        split: Callable[[Rollup, TimeClassifier], list[Partition[Record]]],
    ) -> list[Partition[Record]]:
        partitions = []
        for rollup in rollups:
            first_time = rollup.first_time
            last_time = rollup.last_time
            if last_time < self.filter.start or first_time >= self.filter.end:
                continue
            period = self._classify_time(first_time)
            if period is not None and period == self._classify_time(last_time):
                records = decode(rollup.records)
                partitions.append(Partition(period, rollup.dimensions, first_time, last_time, records))
            else:
                partitions += split(rollup, self._classify_time)
        for partition in partitions:
            partition.group_name = self.get_group_name(session, partition.dimensions, partition.group_name)
        return partitions

    def _classify_time(self, timestamp: float) -> str | None:
        """Return the name of the period, "" if there is no period, or None outside the time range."""
        if not self.filter.start <= timestamp < self.filter.end:
            return None
        if not self.is_grouped_by_time:
            return ""
        quarter_hour = timestamp // QUARTER_HOUR_SECONDS
        if quarter_hour not in self._period_names:
            self._period_names[quarter_hour] = self._format_period(timestamp)
        return self._period_names[quarter_hour]

    def _format_period(self, timestamp: float) -> str:
        day = get_local_date(timestamp, self.filter.timezone)
        if day and self.group_by == "hour":
            return _format_hour(timestamp, self.filter.timezone)
        return get_period_name(day, self.group_by or "day") or ""

    def get_group_name(
        self, session: IndexedSession, dimensions: Dimensions, period: str | None
    ) -> str | None:
        if self.group_by is None or self.is_grouped_by_time:
            return period or None
        if self.group_by == "session":
            return session.entry.session_id
        if self.group_by == "project":
            return session.summary.metadata.project
        if self.group_by == "agent":
            return dimensions.agent or MAIN_AGENT
        value: str | None = getattr(dimensions, self.group_by)
        return value


def _format_hour(timestamp: float, timezone: tzinfo | None) -> str:
    """Return the local start of the hour. If a clock change repeats it, the repeat has its UTC offset."""
    local_time = datetime.fromtimestamp(timestamp, timezone)
    first_start = local_time.replace(minute=0, fold=0).astimezone(timezone)
    aware_time = local_time.astimezone(timezone)
    is_repeat = aware_time.utcoffset() != first_start.utcoffset()
    return aware_time.strftime("%Y-%m-%dT%H:00%:z" if is_repeat else "%Y-%m-%dT%H:00")

"""What `ccproxy stats` reports. An unknown value is None."""

from typing import Literal

from msgspec import Struct

from ccproxy.schemas.cost_records import SUBAGENT
from ccproxy.schemas.omissions import Omission
from ccproxy.schemas.session import SCHEMA, Agent, SkippedLines

type StateName = Literal[
    # These three come from the status file of a running client. "waiting" is for the user's approval.
    "working",
    "waiting",
    "idle",
    # No client runs it.
    "finished",
    # An API error with no real reply after it.
    "dead",
    # It stopped in the middle of a turn, on a client that has no status file.
    "unknown",
]


class SearchMatch(Struct, gc=False):
    """A text of a session that a search can find. The kind "session" is its id."""

    kind: Literal["prompt", "file", "command", "session"]
    text: str
    message: int | None


class SessionRow(Struct, kw_only=True):
    session_id: str
    project: str | None
    state: StateName
    error: str | None
    state_detail: str | None
    first_prompt: str | None
    messages: int
    # Only the calls that the API answered.
    calls: int
    cost_usd: float | None
    unpriced_calls: int
    is_lower_bound: bool = False
    omissions: list[Omission] = []
    estimated_cost_usd: float | None = None
    client_version: str | None
    last_active: float
    captured: bool
    # Claude Code has deleted it, and these are the metrics that ccproxy archived.
    transcript_deleted: bool = False
    # Set by a search: an excerpt of the first match.
    match: SearchMatch | None = None


class UsageSummary(Struct, kw_only=True):
    sessions: int
    calls: int
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    cost_usd: float | None
    is_lower_bound: bool = False
    omissions: list[Omission] = []
    estimated_cost_usd: float | None = None
    unpriced_calls: int
    input_cost_usd: float | None
    cache_read_cost_usd: float | None
    cache_write_cost_usd: float | None
    output_cost_usd: float | None


class SessionAgent(Agent, kw_only=True):
    session_id: str
    spawned_by_request: str | None

    @property
    def group_name(self) -> str:
        """Its group when results are grouped by agent."""
        return self.agent_type or SUBAGENT


class UsageGroup(UsageSummary, kw_only=True):
    # A session id, an agent type or "main", an hour as "2026-12-31T20:00", a week's Monday, and so on. An
    # hour that a clock change repeats also has its UTC offset.
    name: str | None
    # Of an agent type: the agents whose calls it sums.
    agents: list[SessionAgent] = []


class TranscriptLineTotals(Struct, kw_only=True):
    """The totals that summing the transcript lines without deduplication would give."""

    lines: int
    tokens: int
    cost_usd: float | None


class TurnSummary(Struct, kw_only=True):
    session_id: str
    message: int
    prompt: str | None
    calls: int
    cost_usd: float | None
    is_lower_bound: bool = False


class HistogramBin(Struct, kw_only=True):
    least: int
    # None for the last bar.
    most: int | None
    turns: int


class CallsPerTurn(Struct, kw_only=True):
    turns: int
    median: float | None
    p90: int | None
    p99: int | None
    max: int | None
    histogram: list[HistogramBin]
    heaviest: list[TurnSummary]


class SubagentStats(Struct, kw_only=True):
    count: int
    calls: int
    cost_usd: float | None
    is_lower_bound: bool = False
    share_of_cost: float | None
    agents: list[SessionAgent]


class CacheMissTotals(Struct, kw_only=True):
    calls: int
    tokens: int
    extra_cost_usd: float | None


class InjectionTotals(Struct, kw_only=True):
    name: str
    entries: int = 0
    tokens: int = 0
    repeat_tokens: int = 0
    cost_usd: float | None = None
    estimated: bool = False


class InjectionStats(Struct, kw_only=True):
    total: InjectionTotals
    by_kind: list[InjectionTotals]
    by_file: list[InjectionTotals]
    by_skill: list[InjectionTotals]
    # Named by session id.
    worst_sessions: list[InjectionTotals]
    # Some injections of this many sessions are unknown, so the values are lower bounds.
    incomplete_sessions: int = 0


class Stats(Struct, kw_only=True):
    schema: int = SCHEMA
    timezone: str
    totals: UsageSummary
    line_sum: TranscriptLineTotals
    grouped_by: str
    groups: list[UsageGroup]
    calls_per_turn: CallsPerTurn
    subagents: SubagentStats
    # Calls that paid again for cached context; the cold ones came after its lifetime had run out.
    cache_misses: CacheMissTotals
    cold_rebuilds: CacheMissTotals
    dead_sessions: list[SessionRow]
    skipped_lines: int
    skipped: list[SkippedLines]
    injections: InjectionStats | None = None

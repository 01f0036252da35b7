"""Findings and actions as data. `views.messages` builds `title`, `remedy` and `text` from the other fields.

Captured text is only in a subject's `name`, and in `input` and `settings`, which follow from the subjects.
"""

from typing import Any, Literal

from msgspec import Struct

from ccproxy.schemas.finding_kinds import FindingKind, WasteCause, parse_finding_kind
from ccproxy.schemas.omissions import Omission
from ccproxy.schemas.quota_use import QuotaScale, QuotaUse, Unit

# The context sizes in tokens that findings call large and long.
LARGE_CONTEXT = 100_000
LONG_CONTEXT = 200_000

# An "injection" is named by its kind, and an "event" is the hook event that something ran on.
type SubjectType = Literal[
    "file",
    "skill",
    "plugin",
    "server",
    "event",
    "command",
    "tool",
    "agent",
    "model",
    "injection",
    "prompt",
    "release",
    "job",
    "sender",
]
type ActionType = Literal["read", "setting", "upgrade", "edit", "habit"]
type ActionCode = Literal[
    "read",
    "upgrade",
    "keep_running",
    "format_once",
    "hook_once",
    "hook_context",
    "halve",
    "exclude_copies",
    "keep_one_copy",
    "hide_large_skill",
    "clear_instead",
    "fork_skills",
    "measure_startup",
    "mention_once",
    "leave_files",
    "rewrite_last",
    "other_worktree",
    "edit_by_tool",
    "read_once",
    "cap_output",
    "hide_skills",
    "disable_plugin",
    "disable_server",
    "deny_tools",
    "hour_cache",
    "short_cache",
    "subagent_hour_cache",
    "shorter_break",
    "shorter_wait",
    "compact_first",
    "compact_window",
    "choose_first",
    "connect_first",
    "steady_system",
    "separate_sessions",
    "skill_settings",
    "enable_cache",
    "check_gateway",
    "cheaper_model",
    "cheaper_subagents",
    "default_subagent_model",
    "lower_effort",
    "stop_program",
    "delete_job",
    "pass_stop_hook",
    "wait_once",
    "stop_retrying",
    "notify_once",
    "think_less",
    "split_task",
    "request_less",
    "disable_advisor",
    "free_window",
    "limit_spawn_depth",
    "forbid_nesting",
]
# What an action costs the user in time or quality.
type Drawback = Literal[
    "none", "setup_time", "manual_effort", "lost_context", "lost_feature", "weaker_replies"
]
type FindingFlag = Literal[
    # The cause is an inference.
    "inferred",
    # No capture shows the requests.
    "uncaptured",
    # The diffs have stopped; only an Edit stops them, not a Read; a Read used another key.
    "ended",
    "next_edit",
    "other_key",
    # A subagent paid; the cache's lifetime had just fallen from an hour to five minutes.
    "subagent",
    "lifetime_fell",
    # The cache expired while the agent was at work.
    "busy",
    # Why the cache was unused: see `UnusedCacheReason`.
    "not_cached",
    "stalled",
    "agent_start",
    # The skill listing is at its size limit, so some skills have no description.
    "capped",
    # The duplicate instruction files are in worktrees.
    "in_worktree",
    # Who changed the files.
    "by_command",
    "from_outside",
    # A setting would lower the cost, but another setting or a variable overrides it.
    "overridden",
    # A subagent's transcript is missing, so it may have used what appears unused.
    "agents_missing",
    # The sessions ran without a terminal.
    "headless",
    # Some rounds of a job or a Stop hook edited files.
    "edits_files",
]


class Subject(Struct, frozen=True, order=True):
    type: SubjectType
    name: str


class AdviceAction(Struct, kw_only=True):
    type: ActionType
    code: ActionCode
    text: str = ""
    # The actual cost minus the simulated cost with the action applied. None if it cannot be predicted.
    saving_usd: float | None = 0.0
    # Set if the ranking is by quota. `saving_usd` can then be negative.
    saving_quota_use: QuotaUse | None = None
    # The number of messages, including the one that applies it, after which its saving is positive. Over many
    # sessions it is the median. None in a ranking by quota.
    break_even_messages: int | None = None
    # "replayed" means simulated. "inferred" means that the cause or the remedy is an inference.
    basis: Literal["measured", "replayed", "inferred"] = "replayed"
    # The simulation cannot know how the action changes the work, and assumes that it does not.
    is_upper_bound: bool = False
    # The tool input of a "read", the JSON fragment of a "setting", and the release of an "upgrade".
    input: dict[str, Any] | None = None
    settings: dict[str, Any] | None = None
    version: str | None = None
    # The first message in which the simulation applies it.
    from_message: int | None = None
    subjects: list[Subject] = []
    # The number that it sets or names: a window, a limit of characters or lines, a lifetime.
    value: int | None = None
    # Whether `lab --prove` runs it on a real client. This and `drawback` are None in an earlier export.
    is_tested: bool | None = None
    drawback: Drawback | None = None
    # For an action that compacts: the net number of additional compactions, and their estimated duration.
    added_compactions: int | None = None
    added_wait_seconds: int | None = None


class FindingDetails(Struct, kw_only=True):
    """The values from which a finding's messages are built. Each kind uses a subset."""

    # The largest first.
    subjects: list[Subject] = []
    times: int = 0
    # The denominator of `times`, such as the session's prompt count.
    out_of: int = 0
    # The longest wait, and the largest context or result in tokens.
    seconds: float = 0.0
    peak: int = 0
    # The call at which it began.
    call: int | None = None
    signs: list[FindingFlag] = []
    # For a run of wasted calls, whose `times` counts rounds and `out_of` calls.
    cause: WasteCause | None = None
    # For the most expensive of those runs: the message in which it began, and its subagent if it has one.
    message: int | None = None
    agent_id: str | None = None
    # The estimated cost of related calls that no source records. The finding's cost excludes it.
    unlogged_cost_usd: float = 0.0


class Finding(Struct, kw_only=True):
    # Empty in the export of a release whose findings had no kind.
    kind: FindingKind | Literal[""] = ""
    title: str = ""
    tokens: int
    # For "long_context" and "large_baseline", the whole cost of those calls or of the baseline.
    cost_usd: float | None
    remedy: str = ""
    # The first action's saving, excluding what other findings are credited with. 0 with no action, and None
    # if there is no price or prediction.
    saving_usd: float | None = None
    saving_quota_use: QuotaUse | None = None
    # The recommended action, and then its alternatives.
    actions: list[AdviceAction] = []
    # None in an earlier release's export, which has only the message text.
    facts: FindingDetails | None = None

    def __post_init__(self) -> None:
        if self.kind:
            parse_finding_kind(self.kind)


class Recommendation(Finding, kw_only=True):
    """A finding over many sessions. Its `cost_usd` and `saving_usd` are sums over them."""

    sessions: int
    # The session in which it cost the most. `facts.message` and `facts.agent_id` refer to it.
    top_session_id: str | None = None
    # For 30 days at the rate between the first and last call, taken as at least 7 days apart. None for a
    # single named session.
    saving_usd_per_month: float | None = None
    # None also if the limit's size is unknown.
    saving_quota_use_per_week: QuotaUse | None = None


class Advice(Struct, kw_only=True):
    schema: int = 1
    sessions: int
    # Redacted exports, whose calls cannot be simulated.
    sessions_left_out: int = 0
    first_day: str | None = None
    last_day: str | None = None
    # The release of the latest session, for which the steps are written.
    client_version: str | None = None
    total_cost_usd: float | None
    is_lower_bound: bool = False
    omissions: list[Omission] = []
    estimated_cost_usd: float | None = None
    unpriced_calls: int = 0
    # With the first action of every finding taken.
    total_saving_usd: float = 0.0
    total_saving_usd_per_month: float | None = None
    # The unit by which the findings are selected and ranked.
    ranked_by: Unit = "usd"
    quota_scale: QuotaScale | None = None
    total_quota_use: QuotaUse | None = None
    total_saving_quota_use: QuotaUse | None = None
    total_saving_quota_use_per_week: QuotaUse | None = None
    findings: list[Recommendation] = []
    # The number of findings that are omitted because the user's settings or release already fix them.
    fixed_findings: int = 0
    # A cheaper model and a lower effort change the replies. Each is priced after the findings, and excluded
    # from the totals.
    trade_offs: list[Recommendation] = []


type CaveatCode = Literal[
    "deleted",
    "pruned",
    "unlogged",
    "fields_only",
    "no_transcript",
    "calls_without_lines",
    "unlogged_compactions",
    "copied",
    "inherited",
    "partial_thread",
    "overcounted",
    "unpriced",
    "newer_release",
    "fixed_findings",
    "redacted",
]


class Caveat(Struct, frozen=True):
    """A limitation of a report's values. It becomes one of the report's notes."""

    code: CaveatCode
    count: int = 0

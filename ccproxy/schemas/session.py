"""The report: the data model of the terminal, JSON, HTML, live view and Python API.

Token counts from the API's usage are measured; those of parts are counted by a tokenizer, unless
marked `estimated`. An unknown value is None. Times are seconds since the epoch.
"""

from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct

from ccproxy.models.triggers import TriggerType
from ccproxy.schemas.advice import Caveat, Finding
from ccproxy.schemas.cache import MissTrigger, UnusedCache
from ccproxy.schemas.cost_records import CostRecord
from ccproxy.schemas.files import FileReport
from ccproxy.schemas.next_call import NextCall
from ccproxy.schemas.omissions import Omission
from ccproxy.schemas.quota_use import QuotaScale, QuotaUse
from ccproxy.schemas.tool_groups import ToolGroup

SCHEMA = 1


class NamedTokenCount(Struct, kw_only=True):
    """A named token count: a skill, a tool or an MCP server."""

    name: str
    tokens: int
    used: bool = False
    # As in `Injection`.
    added_by: str | None = None


class Injection(Struct, kw_only=True):
    kind: str
    # The path, skill, hook event or other name that identifies it within its kind.
    subject: str | None
    tokens: int
    # The same kind, subject and content were already injected into this agent's conversation. A truncated
    # diff is never a repeat, and neither is a retry.
    repeat: bool
    agent_id: str | None
    # False if the transcript lacks it, and None if there is no transcript.
    in_transcript: bool | None
    transcript_line: int | None
    # Its cost over all the calls that included it.
    lifetime_cost_usd: float | None
    estimated: bool = False
    # "client", "managed", "user", "project", "plugin:NAME", "mcp:NAME" or "hook:LABEL". A list belongs to the
    # client unless all its entries have one owner.
    added_by: str | None = None
    transcript_file: str | None = None
    # The number of the call that it entered with, and how many calls paid for it.
    call: int = 0
    paid_calls: int = 0
    # The entries of a skill listing.
    skills: list[NamedTokenCount] = []
    text: str = ""


class CallReport(Struct, kw_only=True, gc=False):
    number: int
    # Equal for a call and its copies in any file, so that an export can deduplicate it.
    fingerprint: Annotated[int, Meta(ge=0)] | None = None
    request_id: str | None
    agent_id: str | None
    model: str | None
    status: int | None
    # The prompt's size according to the API's usage.
    context_tokens: int | None
    # ccproxy's own count of the prompt, made without the usage.
    counted_tokens: int | None
    baseline_tokens: int | None
    # With the baseline these three add up to `context_tokens`.
    injected_tokens: int | None = None
    conversation_tokens: int | None = None
    unexplained_tokens: int | None = None
    # The parts far exceed `context_tokens`, so the split into parts is unreliable.
    is_overcounted: bool = False
    # The part of the conversation that is the model's earlier thinking.
    thinking_tokens: int | None = None
    # The baseline was not logged, and is derived from the agent's first call.
    baseline_estimated: bool = False
    # The size within which the client compacts by default: the model's window, or 400,000 tokens of a 1M
    # window from 2.1.334. `autoCompactWindow` is not read. A client before 2.1.285 behind a gateway may use
    # 200,000.
    context_window: int | None = None
    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    # The lifetime in seconds of the cache entry that it wrote.
    cache_lifetime: int | None = None
    started: float = 0.0
    first_byte_seconds: float | None = None
    seconds: float | None = None
    error: str | None = None
    # The purpose of a call that the client made for itself, such as "compaction".
    side: str | None = None
    # Why it was made. None if an earlier release archived or exported it.
    trigger: TriggerType | None = None
    # The id of the job or task, the hook's command, or the sender. "wakeup" for a scheduled wake-up, and
    # "output_limit" for a retry after the output limit.
    trigger_source: str | None = None
    # The start of the job's prompt, or the notification's summary.
    trigger_text: str = ""
    # The number of the first call that the same event caused.
    trigger_call: int | None = None
    # What happened to its conversation just before it: "resume", "compaction".
    after: list[str] = []
    tools_called: list[str] = []
    source: Literal["wire", "transcript"] = "wire"
    transcript_file: str | None = None
    transcript_line: int | None = None

    @property
    def is_billed(self) -> bool:
        return self.input_tokens is not None or (self.status == 200 and not self.error)

    @property
    def is_main(self) -> bool:
        """Whether the call belongs to the main agent's conversation."""
        return not (self.agent_id or self.side)


class OtherSessionUse(Struct, kw_only=True):
    session_id: str
    moved: float | None


class QuotaChange(Struct, kw_only=True):
    """Shares of a subscription window, from 0 to 1."""

    window: str
    # The account's reading.
    used: float
    # The modelled use of this message's calls. None in a live view, or if the limit's size is unknown.
    moved: float | None
    resets: float | None
    # The sessions that made calls since the previous message, the largest first.
    other_sessions: list[OtherSessionUse] = []


class Refusal(Struct, kw_only=True):
    """The first call of a message that a limit refused."""

    time: float
    reason: Literal["usage_limit", "spend_limit"]
    # The window, such as "five_hour". None for a spend limit, and where an old client does not name it.
    kind: str | None = None
    resets_at: float | None = None
    # The cost of the session's calls before `time`.
    session_cost_usd: float = 0.0
    is_lower_bound: bool = False


class Message(Struct, kw_only=True):
    index: int
    # Empty for the calls before the first prompt.
    prompt: str
    transcript_line: int | None
    # None if the prompt's text was deleted or pruned.
    typed_tokens: int | None
    # The tokens injected with this message. None if the client logs none, and none could be estimated.
    injected_tokens: int | None
    # The injected tokens that its calls resent from earlier calls, summed over those calls. None if
    # `injected_tokens` is None, and no such injection was seen.
    carried_tokens: int | None
    # What this message's calls paid for injections, new and carried.
    injected_cost_usd: float | None
    # The part of `injected_tokens` that is repeats. None if the client logs no injections, and no repeat was
    # seen.
    repeat_tokens: int | None = 0
    cost_usd: float | None = None
    is_lower_bound: bool = False
    omissions: list[Omission] = []
    estimated_cost_usd: float | None = None
    estimated: bool = False
    # Some of its calls have unknown injections, so its injection values are lower bounds.
    incomplete: bool = False
    started: float = 0.0
    quota: list[QuotaChange] = []
    # With the unit "quota": the counterparts of `cost_usd` and `injected_cost_usd`.
    quota_use: QuotaUse | None = None
    injected_quota_use: QuotaUse | None = None
    refusal: Refusal | None = None
    # Calls that a fork copied count for the session `copied_from`, and are excluded here.
    copied_calls: int = 0
    copied_from: str | None = None
    calls: list[CallReport] = []
    injections: list[Injection] = []

    def count_unpriced_calls(self) -> int:
        return sum(call.is_billed and call.cost_usd is None for call in self.calls)


class Totals(Struct, kw_only=True):
    calls: int = 0
    # The calls that `stats` and `sessions` count.
    answered_calls: int | None = None
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    # These three fields have the same meaning in every type: see `BoundedTotal`.
    is_lower_bound: bool = False
    omissions: list[Omission] = []
    estimated_cost_usd: float | None = None
    injected_tokens: int | None = 0
    repeat_tokens: int | None = 0
    carried_tokens: int | None = 0
    injected_cost_usd: float | None = None
    quota_use: QuotaUse | None = None
    injected_quota_use: QuotaUse | None = None
    failed_calls: int = 0
    unpriced_calls: int = 0
    estimated: bool = False
    # Unless the API reports it, thinking is the output tokens minus the visible reply.
    thinking_estimated: bool = False


class McpServer(NamedTokenCount, kw_only=True):
    """`tokens` is what the server adds to a call: its tool definitions and `injected_tokens`."""

    tools: int
    cost_usd: float | None
    # The part of `tokens` that enters as injections: its deferred tools' names, and its instructions.
    injected_tokens: int = 0
    # The part that earlier calls had in their baseline, and the latest has not.
    removed_tokens: int = 0

    @property
    def baseline_tokens(self) -> int:
        return self.tokens - self.injected_tokens - self.removed_tokens


class BaselineReport(Struct, kw_only=True):
    """The baseline of the main agent's latest call."""

    tokens: int
    system_tokens: int
    # Built-in tools, with the API's own preamble for tools.
    tool_tokens: int
    # The sum of the servers' `tokens`.
    mcp_tokens: int
    tools: list[NamedTokenCount]
    # Every server that any call included, also after it disconnected.
    mcp_servers: list[McpServer]


class Agent(Struct, kw_only=True):
    agent_id: str
    agent_type: str | None
    description: str | None
    # None for a child of the main agent.
    parent_id: str | None
    message: int
    spawned_by_call: int | None
    model: str | None
    # None if only the parent's transcript records the agent.
    calls: int | None
    peak_context_tokens: int | None
    context_window: int | None
    cost_usd: float | None
    # No transcript or capture shows which tools it called.
    transcript_missing: bool = False
    # Some or all of its calls, or their output, are missing from `cost_usd`.
    is_lower_bound: bool = False
    estimated_cost_usd: float | None = None
    # As the parent's transcript records them. `final_tokens` is the context plus output of its last call.
    final_tokens: int | None = None
    tool_calls: int | None = None
    seconds: float | None = None
    # Set if the row stands for a whole workflow, whose sizes are then sums over this many agents.
    workflow_agents: int | None = None
    quota_use: QuotaUse | None = None


class CacheMiss(Struct, kw_only=True):
    message: int
    call: int
    agent_id: str | None
    tokens: int
    extra_cost_usd: float | None
    cause: str
    # "api" if the API gave the cause, "observed" if the requests show it, else "inferred".
    basis: str
    # The event behind the cause, if one is known.
    trigger: MissTrigger | None = None
    gap_seconds: float
    lifetime_seconds: int
    api_reason: str | None = None
    after_resume: bool = False
    # More evidence, such as that an "unknown" miss read exactly what was cached two calls earlier.
    detail: str = ""
    # Where the prompt first differed from the call before, and how.
    first_difference: str | None = None
    diff: list[str] = []
    # The first tool that was added, removed or changed.
    changed_tool: str | None = None


class LifetimeSwitch(Struct, kw_only=True):
    message: int
    call: int
    agent_id: str | None
    from_seconds: int
    to_seconds: int
    # What the writes since cost over the old lifetime's price; negative for a saving.
    write_cost_change_usd: float | None
    # The misses since that the old lifetime would have avoided.
    expiry_cost_usd: float | None


class SkippedLines(Struct, kw_only=True):
    file: str
    lines: list[int]


class Report(Struct, kw_only=True):
    schema: int = SCHEMA
    session_id: str
    client_version: str | None
    source: Literal["wire", "transcript", "mixed"]
    entrypoint: str | None = None
    project: str | None = None
    transcript: str | None = None
    tokenizer: str = "ctok"
    # It comes from an export that has no text, and pseudonyms for names.
    redacted: bool = False
    # The API error that the session ended on, if no real reply followed it.
    error: str | None = None
    # Whether the main agent's last reply ended its turn.
    turn_ended: bool = True
    totals: Totals
    # Set with the unit "quota".
    quota_scale: QuotaScale | None = None
    # As of the time at which the report was loaded. None before the main agent's first reply.
    next: NextCall | None = None
    baseline: BaselineReport | None = None
    messages: list[Message]
    agents: list[Agent] = []
    tool_groups: list[ToolGroup] = []
    files: list[FileReport] = []
    # MCP servers in the lists of deferred tools and of instructions.
    listed_servers: list[NamedTokenCount] = []
    # Skill listings that entered before a fork, with what this session paid to carry them.
    inherited_listings: list[Injection] = []
    cache_misses: list[CacheMiss] = []
    unused_cache: list[UnusedCache] = []
    lifetime_switches: list[LifetimeSwitch] = []
    findings: list[Finding] = []
    leaves: list[CostRecord] = []
    # The limitations of the values, and the same as sentences with no captured text.
    caveats: list[Caveat] = []
    notes: list[str] = []
    skipped: list[SkippedLines] = []

    def count_messages(self) -> int:
        return len(self.messages)

    def lacks_agent_transcripts(self) -> bool:
        """Return whether a subagent may have used a skill or server that appears unused."""
        return any(agent.transcript_missing for agent in self.agents)

    def calls(self) -> Iterator[CallReport]:
        return (call for message in self.messages for call in message.calls)

    def injections(self) -> Iterator[Injection]:
        return (injection for message in self.messages for injection in message.injections)

    def get_latest_main_call(self) -> CallReport | None:
        """Return the main agent's latest successful call."""
        answered = [call for call in self.calls() if call.context_tokens and call.is_main]
        return answered[-1] if answered else None

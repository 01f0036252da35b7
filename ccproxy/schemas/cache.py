"""The trigger of a cache miss, and prefixes that the cache could have served."""

from typing import ClassVar, Literal

from msgspec import Struct

from ccproxy.schemas.advice import SubjectType

type MissTriggerType = Literal[
    # The cache expired between two turns, or during a tool call or its approval.
    "pause",
    "tool_wait",
    # It expired between a refusal and the limit's reset, or the next call changed the model or read nothing.
    "usage_limit",
    "resume",
    # Another release took over the session.
    "release_change",
    # The effort or model changed where a skill started or ended (inferred).
    "skill",
    # A message restarted a subagent.
    "subagent_wake",
    # ToolSearch loaded tools.
    "tool_search",
    # A hook's text moved within the prompt.
    "hook",
    # The client compacted, cleared tool results or removed thinking.
    "context_edit",
]
type UnusedCacheReason = Literal[
    # The call neither read nor wrote the cache.
    "not_cached",
    # The cached prefix did not grow with the prompt.
    "stalled",
    # A subagent wrote the tools and system prompt that an earlier agent of its type had sent.
    "agent_start",
]

# What the names in a trigger's subject are.
MISS_SUBJECT_TYPES: dict[MissTriggerType, SubjectType] = {
    "tool_wait": "tool",
    "tool_search": "tool",
    "skill": "skill",
    "hook": "event",
    "release_change": "release",
}


class MissTrigger(Struct, frozen=True, kw_only=True):
    SEPARATOR: ClassVar[str] = ", "

    type: MissTriggerType
    # The tools, the skill, the hook's event, the limit's window, or the old and the new release.
    subject: str | None = None

    def get_names(self) -> list[str]:
        return self.subject.split(self.SEPARATOR) if self.subject else []


class UnusedCache(Struct, kw_only=True):
    """A prefix that a call could have read from the cache and did not. No token is also in a cache miss."""

    message: int
    call: int
    agent_id: str | None
    reason: UnusedCacheReason
    tokens: int
    # The cost over a cache read, less the price of the cache writes that the read would have needed.
    extra_cost_usd: float | None
    # "observed" if the requests show that the prefix is the same.
    basis: Literal["observed", "inferred"]
    # The time since the prefix was last sent.
    gap_seconds: float

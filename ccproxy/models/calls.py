"""An API call, and the prompts and markers that a transcript records with it."""

from collections.abc import Mapping
from functools import cache
from hashlib import blake2b
from typing import Any, Literal

from msgspec import Struct, field

from ccproxy.models.content import Baseline, Block, Usage
from ccproxy.models.quota import LimitHit, QuotaStatus
from ccproxy.models.triggers import Trigger
from ccproxy.models.turns import TurnList
from ccproxy.models.wire_details import WireDetails

# A copy takes half as long to create as a new hasher.
_EMPTY_HASHER = blake2b(digest_size=8)


def compute_fingerprint(text: str) -> int:
    hasher = _EMPTY_HASHER.copy()
    hasher.update(text.encode("utf-8", "replace"))
    return int.from_bytes(hasher.digest())


class Prompt(Struct, frozen=True, eq=False):
    """A user prompt, as recorded in a transcript."""

    text: str
    time: float
    line: int | None = None
    # The uuid of its line. A copy of the line has the same uuid.
    uuid: str | None = None


class Delegation(Struct, frozen=True):
    """A tool call that starts a subagent."""

    tool_id: str
    agent_type: str | None = None
    description: str | None = None
    task_fingerprint: int | None = None


class ReplySize(Struct, frozen=True, array_like=True, gc=False):
    """The visible size of a reply, from which its output tokens can be estimated without a tokenizer."""

    text_characters: int = 0
    tool_input_characters: int = 0
    tool_call_count: int = 0
    has_thinking: bool = False


@cache
def _get_empty_mapping() -> Mapping[Any, Any]:
    """Return one object, since the default `{}` would be copied for each call."""
    return {}


class Call(Struct, kw_only=True, eq=False):
    """One model request and its response. A transcript's call is updated by each line of its reply."""

    source: Literal["wire", "transcript"]
    started: float
    first_byte: float | None = None
    ended: float | None = None
    request_id: str | None = None
    message_id: str | None = None
    model: str | None = None
    status: int | None = None
    error: str | None = None
    usage: Usage | None = None
    miss_reason: str | None = None
    baseline: Baseline | None = None
    # Request parameters that the cache depends on, by name.
    settings: Mapping[str, str] = field(default_factory=_get_empty_mapping)
    history: TurnList | None = None
    # It continues a message thread whose start was not captured.
    partial: bool = False
    wire_details: WireDetails | None = None
    reply: tuple[Block, ...] = ()
    stop_reason: str | None = None
    # Set only while there is no `stop_reason`, when `usage.output` may be a placeholder.
    reply_size: ReplySize | None = None
    agent_id: str | None = None
    agent_type: str | None = None
    # The purpose of a call that does not continue a conversation: "compaction", "title" and so on.
    side: str | None = None
    client_version: str | None = None
    entrypoint: str | None = None
    long_context: bool = False
    # By window ("5h", "7d", "7d_oi"): the used fraction of the subscription's limit, and the reset time.
    quota: Mapping[str, tuple[float, float | None]] = field(default_factory=_get_empty_mapping)
    quota_status: QuotaStatus | None = None
    line: int | None = None
    prompt: Prompt | None = None
    # The event since its agent's previous call. None if it continues that call's work.
    trigger: Trigger | None = None
    # The uuid of its first line.
    uuid: str | None = None
    delegations: tuple[Delegation, ...] = ()
    # The number of lines that repeat its usage, and the sum of their output, as a per-line sum counts it.
    usage_line_count: int = 0
    summed_line_output_tokens: int = 0
    # Its line names another session as its source.
    is_marked_copied: bool = False
    # Another session made it, and this one's transcript only repeats it.
    copied: bool = False
    # It was captured, and `prune` has removed its text. Its agent, purpose and prompt are already resolved.
    is_archived: bool = False

    @property
    def key(self) -> int | None:
        """The deduplication key, equal for a call and its copies in any file. None if it can have no copy.

        Gateways reuse ids, so the key includes the prompt's size. If a gateway drops the request id,
        only the line's uuid identifies the call.
        """
        if self.request_id:
            size = self.usage.size if self.usage else 0
            return compute_fingerprint(f"{self.message_id} {self.request_id} {size}")
        return compute_fingerprint(f"{self.message_id} {self.uuid}") if self.uuid else None

    @property
    def end_time(self) -> float:
        """The time at which it ended, or else started."""
        return self.ended or self.started

    @property
    def refusal(self) -> LimitHit | None:
        """The limit that refused this captured call. A call that moved to extra usage has none."""
        return self.quota_status.limit_hit if self.quota_status and self.status != 200 else None

    @property
    def is_main(self) -> bool:
        """Whether the call continues the main agent's conversation."""
        return not (self.agent_id or self.side)

    @property
    def is_billed(self) -> bool:
        """Whether the call has a cost. If a gateway omits the usage, that cost is unknown, not 0."""
        return not self.copied and (self.usage is not None or (self.status == 200 and not self.error))


class TranscriptMarker(Struct, frozen=True):
    """A transcript line that is not part of the conversation: metadata, a hook run or a boundary."""

    line: int
    # The line's type, or its subtype, or the type of its attachment or progress data.
    type: str
    time: float | None = None
    hook: str | None = None
    command: str | None = None
    tool_id: str | None = None

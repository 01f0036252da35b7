"""One call's whole request, its reply, and its difference from the call before: `show --call`."""

from typing import Any, Literal

from msgspec import Struct

from ccproxy.schemas.cache import UnusedCache
from ccproxy.schemas.cost_records import Basis
from ccproxy.schemas.session import SCHEMA, CacheMiss, CallReport, Injection, SkippedLines

type Section = Literal["tools", "system", "messages", "reply"]
type CacheState = Literal["read", "partly_read", "written", "uncached"]
type Change = Literal["unchanged", "added", "removed", "changed"]
type DifferenceKind = Literal["content", "billing_header", "cache_control"]
# Why a block of the request has no tokens at its position in the prompt.
type Exclusion = Literal["deferred", "billing_header", "earlier_thinking", "expired_turn"]
type Limitation = Literal[
    "transcript_only",
    "pruned",
    "no_text",
    "redacted",
    "thread",
    "partial_thread",
    "server_compaction",
    "copied",
    "overcounted",
]

# The types of the blocks that stand for tokens whose text is not known.
UNLOGGED_BASELINE = "unlogged_baseline"
UNLOGGED_INJECTION = "unlogged_injection"


class BlockInjection(Injection, kw_only=True):
    """An injection in a block. `text` is empty, and `call` is 0 if it entered before the first known call."""

    # The start and end offsets, in code points of the block's text. None if the text was not found there.
    range: tuple[int, int] | None = None
    # It began in the block before, which has its tokens.
    is_continuation: bool = False


class RequestBlock(Struct, kw_only=True, gc=False):
    # 1-based over the request and then its reply.
    index: int = 0
    section: Section
    # The index in the request's `messages`. Without a capture, each transcript line is one message.
    message_index: int | None = None
    role: str | None = None
    type: str
    # The tool that it defines, calls, or is the result of.
    name: str | None = None
    tool_id: str | None = None
    is_error: bool = False
    # With its injections, and the definitions of `loaded_tools`. None if it is not known.
    tokens: int | None = 0
    basis: Basis = "counted"
    # It has content whose size is not known.
    is_lower_bound: bool = False
    # The tokens that the API adds between the block before and this one.
    framing_tokens: int = 0
    exclusion: Exclusion | None = None
    # The TTL of its breakpoint: "5m" or "1h".
    cache_control: str | None = None
    # Inferred from the usage. None if the call has no usage, or the block is not in the prompt.
    cache: CacheState | None = None
    # The server supplied it from a message thread.
    is_from_thread: bool = False
    transcript_line: int | None = None
    injections: list[BlockInjection] = []
    # The width and height of each image. Their data is not included.
    images: tuple[tuple[int, int], ...] = ()
    pdf_pages: int = 0
    loaded_tools: tuple[str, ...] = ()
    text: str = ""


class CacheUsage(Struct, kw_only=True):
    """The measured tokens of the prompt as it was sent, without further passes of server tools."""

    read_tokens: int
    written_tokens: int
    uncached_tokens: int


class DiffLine(Struct):
    change: Literal["unchanged", "added", "removed", "folded"]
    text: str = ""
    # For "folded": the number of unchanged lines that it stands for.
    line_count: int = 1
    # The offset of its first character that differs from the line that it replaces or is replaced by.
    column: int = 0


class BlockChange(Struct, kw_only=True):
    change: Change
    # The block's index in this call and in the previous one. None where it does not exist.
    index: int | None
    previous_index: int | None
    # An unchanged run is one entry. Its blocks are consecutive in this call.
    block_count: int = 1
    # The sum over those blocks in each call.
    tokens: int | None = None
    previous_tokens: int | None = None
    # The previous call's block, if it was removed or changed.
    previous_block: RequestBlock | None = None
    lines: list[DiffLine] = []
    # It only extends the previous prompt, or the cache does not compare it.
    keeps_cache: bool = False


class ParameterChange(Struct):
    name: str
    # None if that request lacks the parameter.
    previous_value: Any
    value: Any


class FirstDifference(Struct, kw_only=True):
    # The position in `CallDiff.changes`, from 0.
    change_index: int
    # "inferred" if it is from a transcript, or is a part that the cache normally ignores.
    basis: Literal["observed", "inferred"]
    kind: DifferenceKind
    # As in `CacheMiss.first_difference`. Set if `basis` is "observed".
    location: str | None = None


class CallDiff(Struct, kw_only=True):
    # Why the requests cannot be compared. The other fields are then empty.
    unavailable_reason: Literal["no_previous_call", "no_text", "different_sources"] | None = None
    # The sections of which both calls have comparable text.
    sections: list[Section] = []
    parameters: list[ParameterChange] = []
    changes: list[BlockChange] = []
    # None if the request only extends the previous one.
    first_difference: FirstDifference | None = None
    # The indexes of the blocks with a `cache_control`, each in its own call.
    breakpoints: list[int] = []
    previous_breakpoints: list[int] = []

    def get_change(self, index: int) -> BlockChange | None:
        """Return the entry of this call's block `index`, if that block was added or changed."""
        changes = (change for change in self.changes if change.change != "unchanged")
        return next((change for change in changes if change.index == index), None)


class CallDetail(Struct, kw_only=True):
    schema: int = SCHEMA
    session_id: str
    # The index of its message. None for a copied call that belongs to none.
    message: int | None
    # The number of calls in the session.
    call_count: int
    # Its neighbours in the same conversation. `previous_call` is the latest call that was answered.
    previous_call: int | None = None
    next_call: int | None = None
    call: CallReport
    # The origin of the blocks. None if no text is left.
    source: Literal["wire", "transcript"] | None = None
    # All fields of the body but `tools`, `system` and `messages`, and the `anthropic-beta` header.
    parameters: dict[str, Any] = {}
    # In the order in which the cache reads them: tools, system prompt, messages.
    blocks: list[RequestBlock] = []
    # With the blocks' tokens and `call.unexplained_tokens`, it adds up to `call.context_tokens`.
    framing_tokens: int | None = None
    cache: CacheUsage | None = None
    cache_miss: CacheMiss | None = None
    unused_cache: UnusedCache | None = None
    reply: list[RequestBlock] = []
    stop_reason: str | None = None
    # The stream ended early, so `call.output_tokens` is a lower bound.
    has_partial_output: bool = False
    # Set only on request.
    diff: CallDiff | None = None
    limitations: list[Limitation] = []
    # The limitations as sentences.
    notes: list[str] = []
    skipped: list[SkippedLines] = []

    def list_section(self, section: Section) -> list[RequestBlock]:
        return [block for block in self.blocks if block.section == section]

    def get_block(self, index: int) -> RequestBlock:
        """Return the block of the request or the reply whose `index` is given, which must exist."""
        block_count = len(self.blocks)
        return self.blocks[index - 1] if index <= block_count else self.reply[index - block_count - 1]

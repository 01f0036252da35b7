"""The simulator's input: a session's calls, and an edit to them.

Both hold only numbers. A call is identified by its index in the trace's requests.
"""

from collections.abc import Iterable

from msgspec import Struct

from ccproxy.pricing.prices import Rates

ANY_VOCABULARY = -1


class SimulatedRequest(Struct, array_like=True, gc=False):
    """One request, without the cache reads and writes, which the simulator computes."""

    thread_index: int
    message: int
    time: float
    # An index into the trace's rates.
    rates_index: int
    context_tokens: int
    output_tokens: int
    fees_usd: float
    # The tokens after the client's last cache breakpoint.
    uncached_tokens: int
    # The TTL that the breakpoints request, and the fraction of the cache writes that has the one-hour TTL.
    lifetime: int
    one_hour_fraction: float
    # The time since the thread's cache entry was last used.
    idle_seconds: float = 0.0
    # The token position at which the prompt diverges from the previous one. None if it only appends.
    divergence_position: int | None = None
    # The length of the prefix that other conversations had cached.
    shared_prefix_tokens: int = 0
    # A side call branches off the thread, and does not advance it.
    is_side: bool = False
    is_compaction: bool = False
    follows_compaction: bool = False
    # The files that the previous reply read or edited, as (file id, tokens, is edit).
    file_accesses: tuple[tuple[int, int, bool], ...] = ()
    # The index of the tokenizer vocabulary in which the prompt is counted.
    vocabulary: int = 0
    # Whether a compaction before this request would leave what the request adds out of the summary.
    retains_latest_turn: bool = True
    # The fresh and the read quota units of the passes that `fees_usd` pays for.
    fee_units: tuple[float, float] | None = None
    # The behaviours of the same names in the request's release.
    compaction_reads_cache: bool = True
    compaction_restores_files: bool = True


class SimulatedThread(Struct, array_like=True, gc=False):
    """One agent's conversation, or a side call with its own prompt."""

    is_subagent: bool
    # The tools and the system prompt.
    baseline_tokens: int
    # The baseline and all else that precedes the first reply.
    initial_prompt_tokens: int


class CallTrace(Struct):
    requests: list[SimulatedRequest]
    threads: list[SimulatedThread]
    rates: list[Rates]
    summary_tokens: int
    # For each of `rates`: its model, or None if its calls count against no subscription.
    quota_models: list[str | None] = []


class Splice(Struct, frozen=True, order=True, array_like=True, gc=False):
    """Resizes the `length` tokens at `position` by `delta`, from `first_call` until before `end_call`."""

    first_call: int
    end_call: int
    position: int
    length: int
    delta: int
    # Positions and lengths differ by vocabulary, so the splice applies only to requests with this one.
    vocabulary: int = ANY_VOCABULARY


class InsertedCall(Struct, frozen=True, array_like=True, gc=False):
    """An additional call after `after_call`: a tool call and its result, which then stay in the context."""

    after_call: int
    reply_tokens: int
    result_tokens: int


class TraceEdit(Struct, frozen=True, omit_defaults=True):
    """A hypothetical modification of a session."""

    splices: list[Splice] = []
    inserted_calls: list[InsertedCall] = []
    # The calls whose prompt no longer diverges from the previous one.
    fixed_miss_calls: list[int] = []
    # The calls that are now made before the cache expires.
    unexpired_calls: list[int] = []
    # The calls that now cache their whole prompt.
    cached_calls: list[int] = []
    # By call: the length of the prefix that another conversation's entry now provides.
    shared_prefix_tokens: dict[int, int] = {}
    # The calls that follow a pause before which the user compacts a large context.
    manual_compaction_calls: list[int] = []
    # The calls that are not made. They cost nothing, and neither write nor refresh the cache.
    removed_calls: list[int] = []
    # By call: the duration of the removed calls before it, if that time still passes.
    added_idle_seconds: dict[int, float] = {}
    # By call: the part of its fees that is no longer paid.
    removed_fees_usd: dict[int, float] = {}
    # By call: the tokens that the model no longer writes.
    removed_output_tokens: dict[int, int] = {}
    # The client compacts to stay within `window` tokens, or before each of `auto_compaction_calls`.
    window: int | None = None
    auto_compaction_calls: list[int] = []
    lifetime: int | None = None
    subagent_lifetime: int | None = None
    # By index into the trace's rates: the rates of another model.
    rates: dict[int, Rates] = {}
    replacement_model: str | None = None


def merge_edits(edits: Iterable[TraceEdit]) -> TraceEdit:
    """Combine `edits`. Overlapping removals count once, and the first window or lifetime takes precedence."""
    edits = list(edits)
    return TraceEdit(
        splices=_merge_removals({splice for edit in edits for splice in edit.splices}),
        inserted_calls=[inserted_call for edit in edits for inserted_call in edit.inserted_calls],
        fixed_miss_calls=[call for edit in edits for call in edit.fixed_miss_calls],
        unexpired_calls=[call for edit in edits for call in edit.unexpired_calls],
        cached_calls=[call for edit in edits for call in edit.cached_calls],
        shared_prefix_tokens={
            call: tokens for edit in edits for call, tokens in edit.shared_prefix_tokens.items()
        },
        manual_compaction_calls=[call for edit in edits for call in edit.manual_compaction_calls],
        removed_calls=[call for edit in edits for call in edit.removed_calls],
        added_idle_seconds={
            call: seconds for edit in edits for call, seconds in edit.added_idle_seconds.items()
        },
        removed_fees_usd={call: fee for edit in edits for call, fee in edit.removed_fees_usd.items()},
        removed_output_tokens={
            call: tokens for edit in edits for call, tokens in edit.removed_output_tokens.items()
        },
        window=_find_first_nonzero(edit.window for edit in edits),
        auto_compaction_calls=[call for edit in edits for call in edit.auto_compaction_calls],
        lifetime=_find_first_nonzero(edit.lifetime for edit in edits),
        subagent_lifetime=_find_first_nonzero(edit.subagent_lifetime for edit in edits),
        rates={index: rates for edit in edits for index, rates in edit.rates.items()},
        replacement_model=next(filter(None, (edit.replacement_model for edit in edits)), None),
    )


def _merge_removals(splices: set[Splice]) -> list[Splice]:
    """Return `splices`, with adjacent or overlapping removals merged."""
    resizes = [splice for splice in splices if splice.delta != -splice.length]
    removals: list[Splice] = []
    for removal in sorted(splice for splice in splices if splice.delta == -splice.length):
        previous = removals[-1] if removals else None
        if (
            previous
            and previous.first_call == removal.first_call
            and previous.end_call == removal.end_call
            and previous.vocabulary == removal.vocabulary
            and removal.position <= previous.position + previous.length
        ):
            length = max(previous.length, removal.position + removal.length - previous.position)
            removals[-1] = Splice(
                previous.first_call,
                previous.end_call,
                previous.position,
                length,
                -length,
                previous.vocabulary,
            )
        else:
            removals.append(removal)
    return [*sorted(resizes), *removals]


def _find_first_nonzero(values: Iterable[int | None]) -> int | None:
    return next(filter(None, values), None)

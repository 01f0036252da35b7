"""Infer which blocks were read from the cache, written to it, or neither. The usage gives only counts."""

from itertools import accumulate

from ccproxy.analysis.attribution.attributed_call import AttributedCall
from ccproxy.analysis.attribution.call_pricing import to_counted_position
from ccproxy.analysis.request.blocks import CountedRequest, iter_message_breakpoints
from ccproxy.schemas.call import UNLOGGED_BASELINE

# The framing at the end of a request is counted at its start, which shifts positions by a few tokens.
_MIN_TOLERANCE_TOKENS = 20


def assign_cache_states(request: CountedRequest, attributed_call: AttributedCall) -> None:
    """Set `cache` of the blocks, from the same positions by which the attribution prices them."""
    usage = attributed_call.call.usage
    last_node = attributed_call.last_node
    if not (usage and usage.context and last_node and request.blocks) or attributed_call.is_overcounted:
        return
    # By the number of blocks before it: the token offset of each boundary between blocks.
    offsets = [0, *accumulate(block.framing_tokens + (block.tokens or 0) for block in request.blocks)]
    breakpoints = _list_possible_breakpoints(request, attributed_call)
    tolerance = _MIN_TOLERANCE_TOKENS + abs(attributed_call.unexplained_tokens or 0)
    baseline_tokens = attributed_call.counted_tokens - last_node.tokens

    def count_blocks_before(measured_position: int) -> int:
        """A cache entry ends at a breakpoint, so prefer one that is within the error of the counts."""
        if not measured_position:
            return 0
        position = to_counted_position(
            measured_position, usage.context, baseline_tokens, last_node.tokens, attributed_call.anchor
        )
        candidates = [count for count in breakpoints if abs(offsets[count] - position) <= tolerance]
        return min(candidates or range(1, len(offsets)), key=lambda count: abs(offsets[count] - position))

    prompt = usage.prompt
    read_count = count_blocks_before(prompt.cache_read)
    cached_count = read_count
    if prompt.cache_write:
        # A write always ends at the last breakpoint.
        last_breakpoint = max((block.index for block in request.blocks if block.cache_control), default=0)
        cached_count = last_breakpoint or count_blocks_before(prompt.cache_read + prompt.cache_write)
    for block in request.blocks:
        if block.exclusion:
            continue
        if block.index > read_count:
            block.cache = "written" if block.index <= cached_count else "uncached"
        elif block.type == UNLOGGED_BASELINE and prompt.cache_read < (block.tokens or 0) - tolerance:
            block.cache = "partly_read"
        else:
            block.cache = "read"


def _list_possible_breakpoints(request: CountedRequest, attributed_call: AttributedCall) -> list[int]:
    """Return the indexes of the blocks at which this call or the one before it ended a cache entry."""
    indexes = [block.index for block in request.blocks if block.cache_control]
    calls = [attributed_call.call]
    if attributed_call.previous:
        calls.append(attributed_call.previous.call)
    for call in calls:
        indexes += [index for index, _ in iter_message_breakpoints(call, request)]
        if not call.wire_details and call.history in request.turn_ends:
            index = request.turn_ends[call.history]
            has_unlogged_block = request.keys[index : index + 1] == [None]
            indexes.append(index + 1 if has_unlogged_block else index)
    return indexes

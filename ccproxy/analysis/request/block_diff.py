"""Compare two requests block by block, with the keys by which `prompt_diff` explains a cache miss."""

from bisect import bisect_left
from collections.abc import Hashable, Iterator
from itertools import islice

from ccproxy.analysis.cache.prompt_diff import find_prompt_difference
from ccproxy.analysis.request.alignment import iter_gaps, match_elements
from ccproxy.analysis.request.blocks import CountedRequest
from ccproxy.analysis.request.line_diff import are_similar_texts, diff_lines
from ccproxy.schemas.call import (
    BlockChange,
    CallDiff,
    Change,
    DifferenceKind,
    FirstDifference,
    ParameterChange,
    RequestBlock,
    Section,
)
from ccproxy.schemas.session import CacheMiss

type _KeyedBlocks = list[tuple[RequestBlock, Hashable]]


def diff_requests(old: CountedRequest, new: CountedRequest, miss: CacheMiss | None) -> CallDiff:
    """Return the difference of `new` from `old`. `miss` is the cache miss of `new`."""
    if not (old.blocks and new.blocks):
        return CallDiff(unavailable_reason="no_text")
    difference = find_prompt_difference(old.call, new.call)
    sections: list[Section] = ["tools", "system"] if old.call.baseline and new.call.baseline else []
    if (old.call.source, old.call.partial) == (new.call.source, new.call.partial):
        sections.append("messages")
    elif not difference:
        return CallDiff(unavailable_reason="different_sources")
    changes = [change for section in sections for change in _diff_section(old, new, section)]
    diff = CallDiff(sections=sections)
    # A transcript lacks the breakpoints and most parameters of a captured request.
    if old.call.source == new.call.source:
        diff.parameters = [
            ParameterChange(name, old.parameters.get(name), new.parameters.get(name))
            for name in new.parameters | old.parameters
            if old.parameters.get(name) != new.parameters.get(name)
        ]
        diff.breakpoints = [block.index for block in new.blocks if block.cache_control]
        diff.previous_breakpoints = [block.index for block in old.blocks if block.cache_control]
    first_change, kind = _find_first_change(changes, new, miss)
    diff.changes = _merge_unchanged_runs(changes, new)
    if first_change:
        diff.first_difference = FirstDifference(
            change_index=next(index for index, change in enumerate(diff.changes) if change is first_change),
            basis="observed" if difference else "inferred",
            kind=kind,
            location=difference.location if difference else None,
        )
    return diff


def _diff_section(old: CountedRequest, new: CountedRequest, section: Section) -> list[BlockChange]:
    """Blocks that the cache skips are aligned apart from the others, so that they shift no match."""
    shared_count = old.shared_block_count if section == "messages" else 0
    old_compared, old_skipped = _partition_blocks(old, section, 0)
    new_compared, new_skipped = _partition_blocks(new, section, shared_count)
    changes = list(_align_blocks(old_compared, new_compared))
    leading_changes = changes[: len(old_compared)]
    if section == "messages" and all(change.change == "unchanged" for change in leading_changes):
        for change in changes:
            change.keeps_cache = True
    skipped_changes = list(_align_blocks(old_skipped, new_skipped))
    for change in skipped_changes:
        change.keeps_cache = True
    changes = _merge_in_request_order(changes, skipped_changes)
    return [_build_shared_run(old, new), *changes] if shared_count else changes


def _build_shared_run(old: CountedRequest, new: CountedRequest) -> BlockChange:
    """Return the entry for the leading message blocks of `new` that `old` omits."""
    blocks = [block for block in new.blocks if block.section == "messages"][: old.shared_block_count]
    tokens = sum(block.tokens or 0 for block in blocks)
    return BlockChange(
        change="unchanged",
        index=blocks[0].index,
        previous_index=sum(block.section != "messages" for block in old.blocks) + 1,
        block_count=len(blocks),
        tokens=tokens,
        previous_tokens=tokens,
        keeps_cache=True,
    )


def _merge_in_request_order(
    changes: list[BlockChange], skipped_changes: list[BlockChange]
) -> list[BlockChange]:
    """A removed block of `skipped_changes` follows the block that it followed in the old request."""
    pairs = list(_iter_positions(changes))
    old_positions = [(change.previous_index, position) for position, change in pairs if change.previous_index]
    for change in skipped_changes:
        preceding_count = bisect_left(old_positions, (change.previous_index or 0,))
        old_position = old_positions[preceding_count - 1][1] if preceding_count else 0
        pairs.append((change.index or old_position, change))
    return [change for _, change in sorted(pairs, key=lambda pair: pair[0])]


def _iter_positions(changes: list[BlockChange]) -> Iterator[tuple[float, BlockChange]]:
    """Yield each change with its position in the new request. A removed block precedes the next block."""
    positions = []
    position = float("inf")
    for change in reversed(changes):
        position = change.index or position
        positions.append(position)
    return zip(reversed(positions), changes, strict=True)


def _partition_blocks(
    request: CountedRequest, section: Section, start: int
) -> tuple[_KeyedBlocks, _KeyedBlocks]:
    """Return the blocks of `section` from offset `start` that the cache compares, and the others."""
    compared: _KeyedBlocks = []
    skipped: _KeyedBlocks = []
    pairs = (pair for pair in zip(request.blocks, request.keys, strict=True) if pair[0].section == section)
    for block, key in islice(pairs, start, None):
        if key is None:
            skipped.append((block, (block.name, block.message_index, block.text)))
        else:
            compared.append((block, key))
    return compared, skipped


def _align_blocks(old: _KeyedBlocks, new: _KeyedBlocks) -> Iterator[BlockChange]:
    matches = match_elements([key for _, key in old], [key for _, key in new])
    for old_gap, new_gap, match in iter_gaps(matches, range(len(old)), range(len(new))):
        if old_gap or new_gap:
            yield from _pair_blocks(
                [old[index][0] for index in old_gap], [new[index][0] for index in new_gap]
            )
        if match:
            yield _build_change("unchanged", old[match[0]][0], new[match[1]][0])


def _pair_blocks(old: list[RequestBlock], new: list[RequestBlock]) -> Iterator[BlockChange]:
    """Yield the changes between two matches. Blocks with the same identity are one changed block."""
    is_replacement = len(old) == len(new)
    pairs = [
        (old_index, new_index)
        for old_index, new_index in match_elements(
            list(map(_get_identity, old)), list(map(_get_identity, new))
        )
        if is_replacement
        or new[new_index].name
        or are_similar_texts(old[old_index].text, new[new_index].text)
    ]
    for old_gap, new_gap, pair in iter_gaps(pairs, range(len(old)), range(len(new))):
        yield from (_build_change("removed", old[index], None) for index in old_gap)
        yield from (_build_change("added", None, new[index]) for index in new_gap)
        if pair:
            yield _build_change("changed", old[pair[0]], new[pair[1]])


def _get_identity(block: RequestBlock) -> Hashable:
    first_injection = block.injections[0] if block.injections and not block.tool_id else None
    injection_identity = first_injection and (first_injection.kind, first_injection.subject)
    return block.role, block.type, block.tool_id or block.name, injection_identity


def _build_change(change: Change, old: RequestBlock | None, new: RequestBlock | None) -> BlockChange:
    return BlockChange(
        change=change,
        index=new.index if new else None,
        previous_index=old.index if old else None,
        tokens=new.tokens if new else None,
        previous_tokens=old.tokens if old else None,
        previous_block=None if change == "unchanged" else old,
        lines=diff_lines(old.text, new.text) if old and new and change == "changed" else [],
        keeps_cache=change == "unchanged",
    )


def _find_first_change(
    changes: list[BlockChange], new: CountedRequest, miss: CacheMiss | None
) -> tuple[BlockChange | None, DifferenceKind]:
    """A part that the cache ignores counts only if nothing else differs, and the miss points to it."""
    if first_change := next((change for change in changes if not change.keeps_cache), None):
        return first_change, "content"
    cause = miss.cause if miss else None
    for change in changes:
        block = new.blocks[change.index - 1] if change.index else None
        if not block:
            continue
        if cause == "system" and block.exclusion == "billing_header" and change.change != "unchanged":
            return change, "billing_header"
        if cause == "look_back" and block.cache_control and change.change == "added":
            return change, "cache_control"
    return None, "content"


def _merge_unchanged_runs(changes: list[BlockChange], new: CountedRequest) -> list[BlockChange]:
    merged: list[BlockChange] = []
    for change in changes:
        run = merged[-1] if merged else None
        if (
            run
            and run.change == change.change == "unchanged"
            and _get_section(run, new) == _get_section(change, new)
        ):
            run.block_count += 1
            run.tokens = (run.tokens or 0) + (change.tokens or 0)
            run.previous_tokens = (run.previous_tokens or 0) + (change.previous_tokens or 0)
        else:
            merged.append(change)
    return merged


def _get_section(change: BlockChange, new: CountedRequest) -> Section | None:
    return new.blocks[change.index - 1].section if change.index else None

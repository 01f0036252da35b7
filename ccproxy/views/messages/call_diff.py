"""Describe the difference between two requests, for the terminal and the web app."""

from collections import Counter
from collections.abc import Iterable
from itertools import groupby

from ccproxy.schemas.call import BlockChange, CallDetail, CallDiff, DiffLine, RequestBlock, Section
from ccproxy.views.formatting import format_count
from ccproxy.views.messages.call import SECTION_TITLES, format_block_label, format_token_sum
from ccproxy.views.messages.labels import format_injection_name

_UNAVAILABLE_REASONS = {
    "no_previous_call": "No earlier call of this conversation was answered, so there is nothing to compare.",
    "no_text": "The text of one of the two requests is not available, so they cannot be compared.",
    "different_sources": "Only one of the two requests was captured in full, so they cannot be compared.",
}
_IGNORED_PARTS = {
    "billing_header": "Only the billing header changed, and the API reports a changed system prompt",
    "cache_control": "Nothing earlier changed, but the breakpoint moved past the cache's look-back",
}
# The number of characters before the first difference at which a cropped line starts.
_LEADING_CHARACTERS = 30


def get_changed_block(detail: CallDetail, change: BlockChange) -> RequestBlock:
    """Return this call's block, or the previous call's if it was removed."""
    block = detail.get_block(change.index) if change.index else change.previous_block
    assert block
    return block


def group_changes(
    detail: CallDetail, changes: Iterable[BlockChange]
) -> list[tuple[Section, list[BlockChange]]]:
    groups = groupby(changes, lambda change: get_changed_block(detail, change).section)
    return [(section, list(group)) for section, group in groups]


def summarize_diff(detail: CallDetail, diff: CallDiff) -> str:
    if diff.unavailable_reason:
        return _UNAVAILABLE_REASONS[diff.unavailable_reason]
    counts = Counter(
        change.change
        for change in diff.changes
        if get_changed_block(detail, change).exclusion != "billing_header"
    )
    parts = [f"{counts[change]:,} {change}" for change in ("changed", "removed", "added") if counts[change]]
    block_summary = f"Blocks: {', '.join(parts)}." if parts else "No block was added."
    if "messages" not in diff.sections:
        block_summary = "The messages cannot be compared: only one request was captured in full."
    return f"{_describe_first_difference(detail, diff)} {block_summary}"


def _describe_first_difference(detail: CallDetail, diff: CallDiff) -> str:
    subject = "The logged prompt" if detail.source == "transcript" else "The prompt"
    difference = diff.first_difference
    if not difference:
        return f"{subject} starts with all of call {detail.previous_call}'s."
    if difference.kind != "content":
        return f"{_IGNORED_PARTS[difference.kind]} (inferred)."
    change = diff.changes[difference.change_index]
    block = get_changed_block(detail, change)
    owner = "" if change.index else "its "
    is_injection = block.type == "text" and len(block.injections) == 1
    label = format_injection_name(block.injections[0]) if is_injection else format_block_label(block)
    sentence = (
        f"{subject} first differs from call {detail.previous_call}'s at {owner}block {block.index} "
        f"({SECTION_TITLES[block.section].lower()}: {label}), which was {change.change}."
    )
    return sentence if detail.cache_miss or not detail.cache else f"{sentence} No cache miss was measured."


def describe_breakpoints(diff: CallDiff) -> str | None:
    if diff.breakpoints == diff.previous_breakpoints:
        return None
    previous_indexes = ", ".join(map(str, diff.previous_breakpoints)) or "none"
    indexes = ", ".join(map(str, diff.breakpoints)) or "none"
    return f"Blocks with cache_control: {previous_indexes} → {indexes}."


def describe_unchanged_run(detail: CallDetail, change: BlockChange) -> str:
    first_index = change.index or 0
    blocks = detail.blocks[first_index - 1 : first_index - 1 + change.block_count]
    return f"{format_count(len(blocks), 'unchanged block')} · {format_token_sum(blocks)} tokens"


def describe_change(change: BlockChange) -> str | None:
    """Describe what the lines of a changed block do not show."""
    if change.change != "changed" or not change.previous_block:
        return None
    notes = []
    if change.tokens != change.previous_tokens:
        notes.append(f"It had {format_token_sum([change.previous_block])} tokens.")
    if not change.lines:
        notes.append("Its text is the same, and its image, id, signature or another field differs.")
    return " ".join(notes) or None


def format_diff_line(line: DiffLine, max_length: int | None = None) -> str:
    """Return the text of `line`. One that exceeds `max_length` is cropped around its first difference."""
    if line.change == "folded":
        return f"… {format_count(line.line_count, 'unchanged line')}"
    text = line.text
    if max_length is None or len(text) <= max_length:
        return text
    if line.column > max_length // 2:
        text = "…" + text[max(0, line.column - _LEADING_CHARACTERS) :]
    return text if len(text) <= max_length else text[: max_length - 1] + "…"

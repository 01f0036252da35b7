"""Find the first difference between two prompts, in cache prefix order: tools, system prompt, history."""

import difflib
from collections.abc import Hashable, Iterator
from itertools import islice, zip_longest

from msgspec import Struct

from ccproxy.models import Baseline, Block, Call, TurnList

_MAX_DIFF_LINES = 12
_MAX_COMPARED_LINES = 200
_MAX_LINE_LENGTH = 200


class _LocatedBlock(Struct, frozen=True):
    location: str
    text: str
    # The cache treats two blocks as the same if their keys are equal.
    key: Hashable


_MISSING_BLOCK = _LocatedBlock("", "", None)


class PromptDifference(Struct, frozen=True):
    section: str  # "tools", "system" or "history"
    location: str
    diff: list[str]
    # The full old and new text of the block at `location`.
    texts: tuple[str, str]


def get_history_key(role: str, block: Block) -> Hashable:
    """Return what the cache compares of a message's block. `cache_control` is not part of a `Block`."""
    return role, block


def find_prompt_difference(old_call: Call, new_call: Call) -> PromptDifference | None:
    """Return the first difference that the requests prove. A history from a transcript proves none."""
    if old_call.baseline and new_call.baseline:
        difference = _find_baseline_difference(old_call.baseline, new_call.baseline)
        if difference:
            return difference
    are_fully_captured = old_call.source == new_call.source == "wire" and not (
        old_call.partial or new_call.partial
    )
    return _find_history_difference(old_call.history, new_call.history) if are_fully_captured else None


def _find_baseline_difference(old: Baseline, new: Baseline) -> PromptDifference | None:
    for section, iter_blocks in (("tools", _iter_tool_blocks), ("system", _iter_system_blocks)):
        for old_block, new_block in zip_longest(iter_blocks(old), iter_blocks(new), fillvalue=_MISSING_BLOCK):
            if old_block.key != new_block.key:
                location = new_block.location or old_block.location
                return _create_difference(section, location, old_block.text, new_block.text)
    return None


def _find_history_difference(old: TurnList | None, new: TurnList | None) -> PromptDifference | None:
    """Return the first difference, or None if `new` only appends to `old`."""
    removed: list[TurnList] = []
    added: list[TurnList] = []
    while old is not new:
        if old and (not new or old.length >= new.length):
            removed.append(old)
            old = old.before
        elif new:
            added.append(new)
            new = new.before
    new_blocks = (*_iter_history_blocks(added), _MISSING_BLOCK)
    for old_block, new_block in zip(_iter_history_blocks(removed), new_blocks, strict=False):
        if old_block.key != new_block.key:
            return _create_difference("history", old_block.location, old_block.text, new_block.text)
    return None


def find_changed_tool(old: Baseline, new: Baseline) -> str | None:
    """Return the name of the first tool that was added, removed or redefined."""
    old_tools = {tool.name: tool for tool in old.tools if not tool.deferred}
    new_tools = {tool.name: tool for tool in new.tools if not tool.deferred}
    return next((name for name in old_tools | new_tools if old_tools.get(name) != new_tools.get(name)), None)


def _create_difference(section: str, location: str, old_text: str, new_text: str) -> PromptDifference:
    return PromptDifference(section, location, _build_diff_excerpt(old_text, new_text), (old_text, new_text))


def _iter_tool_blocks(baseline: Baseline) -> Iterator[_LocatedBlock]:
    for tool in baseline.tools:
        if not tool.deferred:
            lines = (tool.definition.replace("\\n", "\n"), tool.type, tool.other_fields)
            yield _LocatedBlock(f"tool {tool.name}", "\n".join(filter(None, lines)), tool)


def _iter_system_blocks(baseline: Baseline) -> Iterator[_LocatedBlock]:
    for block_number, text in enumerate(baseline.system, 1):
        yield _LocatedBlock(f"system prompt, block {block_number}", text, text)


def _iter_history_blocks(nodes_newest_first: list[TurnList]) -> Iterator[_LocatedBlock]:
    for history in reversed(nodes_newest_first):
        role = history.turn.role
        for block_number, block in enumerate(history.turn.blocks, 1):
            location = f"messages[{history.length - 1}] ({role}), block {block_number}"
            yield _LocatedBlock(location, block.text, get_history_key(role, block))


def _build_diff_excerpt(old_text: str, new_text: str) -> list[str]:
    old_lines = old_text.split("\n") if old_text else []
    new_lines = new_text.split("\n") if new_text else []
    line_pairs = enumerate(zip_longest(old_lines, new_lines))
    first_changed_index = next(
        (index for index, (old_line, new_line) in line_pairs if old_line != new_line), 0
    )
    # difflib takes quadratic time, and only the start of the difference is shown.
    window = slice(max(0, first_changed_index - 1), first_changed_index + _MAX_COMPARED_LINES)
    diff_lines = difflib.unified_diff(old_lines[window], new_lines[window], lineterm="", n=1)
    body_lines = (line for line in islice(diff_lines, 2, None) if not line.startswith("@@"))
    return [line[:_MAX_LINE_LENGTH] for line in islice(body_lines, _MAX_DIFF_LINES)]

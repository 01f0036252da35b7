"""Measure a reply that has no stop reason, and so may have no final count of output tokens."""

from collections.abc import Iterable

from ccproxy.formats.json_utils import as_text, parse_object_or_empty
from ccproxy.formats.transcript_schema import LineBlock
from ccproxy.models import Block, Call, ReplySize

# A stream's first event has the count of its first few tokens, and some lines hold only that.
MAX_PLACEHOLDER_TOKENS = 64
# Conservative bounds for `has_placeholder_output`, which accepts half of an estimate.
_MAX_BYTES_PER_TOKEN = 4
_MAX_BLOCK_OVERHEAD_BYTES = 110


class ReplyMeasurer:
    """Sets `reply_size` for one conversation. It defers that, as most replies get a stop reason later."""

    def __init__(self) -> None:
        self._call: Call | None = None
        self._blocks: list[LineBlock] = []

    def add_blocks(self, call: Call, blocks: list[LineBlock]) -> None:
        if self._call is not call:
            if not self._has_final_output():
                self.flush()
            self._call = call
            self._blocks = []
        self._blocks += blocks

    def flush(self) -> None:
        call = self._call
        if call and not call.stop_reason:
            call.reply_size = measure_reply(map(convert_line_block, self._blocks), call.reply_size)
        self._call = None
        self._blocks = []

    def _has_final_output(self) -> bool:
        """Return whether the pending reply clearly needs no measuring. Old clients have many such replies."""
        call = self._call
        if not call or not call.usage or call.reply_size:
            return False
        return exceeds_any_estimate(self._blocks, call.usage.output)


def measure_reply(blocks: Iterable[Block], earlier: ReplySize | None = None) -> ReplySize:
    """Return the size of `blocks`, added to that of the reply's `earlier` blocks."""
    earlier = earlier or ReplySize()
    text_characters = earlier.text_characters
    tool_input_characters = earlier.tool_input_characters
    tool_call_count = earlier.tool_call_count
    has_thinking = earlier.has_thinking
    for block in blocks:
        if block.type.endswith("tool_use"):
            tool_call_count += 1
            tool_input_characters += _count_characters(parse_object_or_empty(block.text.encode()))
        elif block.type == "text" or block.is_thinking:
            text_characters += len(block.text)
            has_thinking = has_thinking or block.is_thinking
    return ReplySize(text_characters, tool_input_characters, tool_call_count, has_thinking)


def exceeds_any_estimate(blocks: list[LineBlock], output_tokens: int) -> bool:
    """Return whether `output_tokens` is too large to be a placeholder for `blocks`, without parsing them."""
    raw_size = 0
    for block in blocks:
        raw_size += _MAX_BLOCK_OVERHEAD_BYTES + len(block.text or "") + len(block.input) + len(block.thinking)
    return output_tokens > MAX_PLACEHOLDER_TOKENS and output_tokens * _MAX_BYTES_PER_TOKEN >= raw_size


def convert_line_block(block: LineBlock) -> Block:
    """Return a transcript line's block with only the fields that `measure_reply` reads."""
    block_type = block.type or ""
    if block_type.endswith("tool_use"):
        return Block(block_type, bytes(block.input).decode(errors="replace"))
    if block_type == "thinking":
        return Block(
            block_type, as_text(parse_object_or_empty(b'{"text":%b}' % bytes(block.thinking)).get("text"))
        )
    return Block(block_type, block.text or "")


def _count_characters(tool_input: object) -> int:
    """Count keys and values, so that the result does not depend on the JSON's spacing or escapes."""
    count = 0
    pending = [tool_input]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += value.keys()
            pending += value.values()
        elif isinstance(value, list):
            pending += value
        else:
            count += len(str(value))
    return count

"""Prepare the Call view: text with its injections marked, and the map of the prompt."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, groupby

from ccproxy.schemas.call import BlockInjection, CallDetail, RequestBlock

MAP_COLUMN_COUNT = 500
_PREVIEW_CHARACTERS = 1500
MAX_PREVIEW_INJECTIONS = 12
_MIN_SEGMENT_CHARACTERS = 250
_MAX_SEGMENT_LINES = 16


@dataclass(frozen=True)
class TextSegment:
    text: str
    injection: BlockInjection | None
    # The number of characters after `text` that a preview omits.
    omitted_count: int = 0


@dataclass(frozen=True)
class MapSegment:
    category: str
    start: int
    width: int
    first_block_index: int


def split_text(block: RequestBlock, start: int, end: int) -> list[TextSegment]:
    """Return the characters `start` to `end` of the block's text, split at its injections."""
    segments = []
    position = start
    for injection in block.injections:
        injection_start, injection_end = injection.range or (0, 0)
        if injection_start < end and injection_end > position:
            segments.append(TextSegment(block.text[position : max(position, injection_start)], None))
            text = block.text[max(position, injection_start) : min(end, injection_end)]
            segments.append(TextSegment(text, injection))
            position = injection_end
    segments.append(TextSegment(block.text[position:end], None))
    return [segment for segment in segments if segment.text]


def build_preview(block: RequestBlock) -> list[TextSegment]:
    """Return the start of each segment, so that an injection at the end of a long result is visible."""
    segments = split_text(block, 0, len(block.text))
    shown_segments = segments[: 2 * MAX_PREVIEW_INJECTIONS]
    long_count = sum(len(segment.text) > _MIN_SEGMENT_CHARACTERS for segment in shown_segments)
    max_length = max(_MIN_SEGMENT_CHARACTERS, _PREVIEW_CHARACTERS // max(1, long_count))
    preview = []
    for segment in shown_segments:
        text = "\n".join(segment.text[:max_length].split("\n")[:_MAX_SEGMENT_LINES])
        preview.append(TextSegment(text, segment.injection, len(segment.text) - len(text)))
    if omitted_count := sum(len(segment.text) for segment in segments[len(shown_segments) :]):
        preview.append(TextSegment("", None, omitted_count))
    return preview


def get_block_category(block: RequestBlock) -> str:
    """Return the context category of most of the block's tokens."""
    if 2 * sum(injection.tokens for injection in block.injections) > (block.tokens or 0):
        return "injected"
    return _get_own_category(block)


def _get_own_category(block: RequestBlock) -> str:
    if block.section in ("tools", "system"):
        return "baseline"
    return "thinking" if block.type.endswith("thinking") else "conversation"


def build_prompt_map(detail: CallDetail) -> list[MapSegment]:
    """Return the categories in prompt order. Sampling by column bounds the size of the result."""
    parts = list(_iter_parts(detail))
    ends = list(accumulate(tokens for _, tokens, _ in parts))
    if not (ends and ends[-1]):
        return []
    positions = ((column + 0.5) * ends[-1] / MAP_COLUMN_COUNT for column in range(MAP_COLUMN_COUNT))
    segments = []
    start = 0
    for category, run in groupby(
        (parts[bisect_right(ends, position)] for position in positions), lambda part: part[0]
    ):
        samples = list(run)
        segments.append(MapSegment(category, start, len(samples), samples[0][2]))
        start += len(samples)
    return segments


def _iter_parts(detail: CallDetail) -> Iterator[tuple[str, int, int]]:
    """Yield the category, tokens and block index of each part of the prompt."""
    for block in detail.blocks:
        injected_tokens = sum(injection.tokens for injection in block.injections)
        yield (
            _get_own_category(block),
            block.framing_tokens + (block.tokens or 0) - injected_tokens,
            block.index,
        )
        yield "injected", injected_tokens, block.index
    if detail.blocks:
        yield "unexplained", max(0, detail.call.unexplained_tokens or 0), len(detail.blocks)

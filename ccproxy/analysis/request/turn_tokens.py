"""Divide the tokens that the attribution counted for a turn among the turn's blocks."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from ccproxy.analysis.attribution.input_items import MESSAGE_FRAMING
from ccproxy.analysis.attribution.prompt_tree import InjectionItem, PromptNode, TokenSpan
from ccproxy.analysis.injections.splitter import CLOSE_TAG
from ccproxy.client.injection_prefixes import UNLOGGED
from ccproxy.client.prompts import restore_typed_command
from ccproxy.models import Turn
from ccproxy.schemas.call import UNLOGGED_INJECTION, BlockInjection, RequestBlock
from ccproxy.schemas.cost_records import BASELINE
from ccproxy.tokens.counting import CountFunction

# The first half of a two-part injection has at most this many lines.
_MAX_FIRST_HALF_LINES = 8

type BuildInjection = Callable[[InjectionItem], BlockInjection]


def assign_turn_tokens(
    blocks: list[RequestBlock],
    turn: Turn,
    node: PromptNode,
    count_tokens: CountFunction,
    build_injection: BuildInjection,
) -> None:
    """Set the tokens and injections of `blocks`, which are those of `turn` and must not be empty.

    An injection that is known only from the growth of the prompt is appended as another block.
    """
    logged_blocks = list(blocks)
    spans = []
    injection_spans = []
    for span in node.spans:
        if span.item.path == MESSAGE_FRAMING:
            blocks[0].framing_tokens = span.tokens
        elif not isinstance(span.item, InjectionItem):
            spans.append(span)
        elif span.item.fragment.kind == UNLOGGED:
            blocks.append(_build_unlogged_block(blocks[0], build_injection(span.item)))
        else:
            injection_spans.append((span, build_injection(span.item)))
    if node.is_reply:
        _assign_reply_tokens(logged_blocks, turn, spans)
    elif node.dropped_items:
        for block in logged_blocks:
            block.exclusion = "expired_turn"
    else:
        if injection_spans:
            _assign_injections(logged_blocks, injection_spans)
        text_spans = _assign_non_text_tokens(logged_blocks, spans)
        _assign_text_tokens(logged_blocks, text_spans, node.typed_texts, count_tokens)


def _build_unlogged_block(neighbour: RequestBlock, injection: BlockInjection) -> RequestBlock:
    return RequestBlock(
        section="messages",
        message_index=neighbour.message_index,
        role=neighbour.role,
        type=UNLOGGED_INJECTION,
        tokens=injection.tokens,
        basis="estimated",
        injections=[injection],
    )


def _add_tokens(block: RequestBlock, span: TokenSpan, tokens: int | None = None) -> None:
    block.tokens = (block.tokens or 0) + (span.tokens if tokens is None else tokens)
    if span.item.basis != "counted":
        block.basis = "estimated" if block.basis == "estimated" else span.item.basis
        block.is_lower_bound = False


def _assign_reply_tokens(blocks: list[RequestBlock], turn: Turn, spans: list[TokenSpan]) -> None:
    has_dropped_thinking = len(spans) < len(turn.blocks)
    remaining_spans = iter(spans)
    for block, content in zip(blocks, turn.blocks, strict=True):
        if has_dropped_thinking and content.is_thinking:
            block.exclusion = "earlier_thinking"
            block.is_lower_bound = False
        else:
            _add_tokens(block, next(remaining_spans))


def _assign_non_text_tokens(blocks: list[RequestBlock], spans: list[TokenSpan]) -> list[TokenSpan]:
    """Each such block has one span, and then one for each tool that it loads. Return the other spans."""
    index = 0
    for block in blocks:
        if block.type == "text":
            continue
        _add_tokens(block, spans[index])
        index += 1
        while index < len(spans) and spans[index].item.path[0] == BASELINE:
            _add_tokens(block, spans[index])
            index += 1
    return spans[index:]


def _assign_text_tokens(
    blocks: list[RequestBlock],
    spans: list[TokenSpan],
    typed_texts: tuple[str, ...],
    count_tokens: CountFunction,
) -> None:
    """Divide the span of the typed texts, if there are any, and the span of the commands and asides."""
    if not spans:
        return
    typed_text_set = set(typed_texts)
    typed_blocks = []
    aside_blocks = []
    for block in blocks:
        if block.type == "text" and (text := _remove_injections(block)).strip():
            typed_text = restore_typed_command(text.strip())
            if typed_text in typed_text_set:
                typed_blocks.append((block, typed_text))
            else:
                aside_blocks.append((block, text))
    groups = [typed_blocks, aside_blocks] if typed_texts else [aside_blocks]
    for span, group in zip(spans, groups, strict=False):
        # The last block also has the tokens of a wrapper, or of an aside inside a tool result.
        remaining_tokens = span.tokens
        for block, text in group[:-1]:
            tokens = min(remaining_tokens, count_tokens(text))
            _add_tokens(block, span, tokens)
            remaining_tokens -= tokens
        _add_tokens(group[-1][0] if group else blocks[-1], span, remaining_tokens)


def _remove_injections(block: RequestBlock) -> str:
    parts = []
    position = 0
    for injection in block.injections:
        start, end = injection.range or (position, len(block.text))
        parts.append(block.text[position:start])
        position = end
    return "".join(parts) + block.text[position:]


def _assign_injections(
    blocks: list[RequestBlock], injections: list[tuple[TokenSpan, BlockInjection]]
) -> None:
    locator = _TextLocator(blocks)
    for span, injection in injections:
        (block, text_range), *continuations = locator.locate_text(span.injected_text)
        block.injections.append(replace(injection, tokens=span.tokens, range=text_range))
        _add_tokens(block, span)
        for block, text_range in continuations:
            block.injections.append(replace(injection, tokens=0, range=text_range, is_continuation=True))


class _TextLocator:
    """Finds a turn's injections in the order in which they are classified: first those in tool results."""

    def __init__(self, blocks: list[RequestBlock]) -> None:
        self._blocks = [block for block in blocks if block.type == "tool_result"]
        self._blocks += [block for block in blocks if block.type == "text"]
        self._fallback_block = blocks[-1]
        self._block_index = 0
        self._offset = 0

    def locate_text(self, text: str) -> Iterator[tuple[RequestBlock, tuple[int, int] | None]]:
        """Yield the block and range of `text`, or of both its halves if the classifier has joined two."""
        if location := self._find_next(text):
            yield location
            return
        lines = text.split("\n", _MAX_FIRST_HALF_LINES)
        for line_count in range(len(lines) - 1, 0, -1):
            position = (self._block_index, self._offset)
            first_half = self._find_next("\n".join(lines[:line_count]))
            if first_half and (second_half := self._find_next("\n".join(lines[line_count:]))):
                yield first_half
                yield second_half
                return
            self._block_index, self._offset = position
        yield self._fallback_block, None

    def _find_next(self, text: str) -> tuple[RequestBlock, tuple[int, int]] | None:
        offset = self._offset
        for index in range(self._block_index, len(self._blocks) if text else 0):
            block = self._blocks[index]
            start = block.text.find(text, offset)
            # A result that does not end in a reminder only quotes the text.
            if start >= 0 and (block.type == "text" or block.text.rstrip().endswith(CLOSE_TAG)):
                self._block_index = index
                self._offset = start + len(text)
                return block, (start, self._offset)
            offset = 0
        return None

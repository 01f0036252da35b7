"""List the blocks of a call's request and reply, with the tokens that the attribution counted for each."""

import json
from collections.abc import Hashable, Iterator
from itertools import islice

from msgspec import Struct

from ccproxy.analysis.attribution.attributed_call import AttributedCall
from ccproxy.analysis.attribution.attributor import is_standalone
from ccproxy.analysis.attribution.baseline import API_FRAMING
from ccproxy.analysis.attribution.prompt_tree import PromptNode
from ccproxy.analysis.cache.prompt_diff import get_history_key
from ccproxy.analysis.request.turn_tokens import BuildInjection, assign_turn_tokens
from ccproxy.formats.content import BILLING_BLOCK_PREFIX, parse_blocks, parse_cache_ttl
from ccproxy.formats.json_utils import as_objects, as_text, parse_object_or_empty
from ccproxy.formats.prefix_cache import count_common_prefix
from ccproxy.models import Block, Call, Json, Tool, TurnList
from ccproxy.schemas.call import UNLOGGED_BASELINE, RequestBlock, Section

_PROMPT_FIELDS = ("tools", "system", "messages")
# Indenting a more deeply nested value would take quadratic space.
_MAX_INDENTED_BRACKETS = 500


class CountedRequest(Struct):
    call: Call
    parameters: Json
    # For each message. Empty for a standalone call, whose turns are counted as one item.
    nodes: list[PromptNode]
    blocks: list[RequestBlock] = []
    # For each block: what the cache compares, or None if the cache skips it or its text is not known.
    keys: list[Hashable] = []
    # By the history that it ends: the length of `blocks` up to the end of each turn.
    turn_ends: dict[TurnList, int] = {}
    # The number of leading message blocks that are not in `blocks`, because the later request has them too.
    shared_block_count: int = 0

    def add_block(self, block: RequestBlock, key: Hashable) -> None:
        self.blocks.append(block)
        self.keys.append(key)
        block.index = self.shared_block_count + len(self.blocks)


def build_request(
    attributed_call: AttributedCall,
    build_injection: BuildInjection,
    later_request: CountedRequest | None = None,
) -> CountedRequest:
    """Omit the leading messages that `later_request` has too, since a diff with it only folds them."""
    call = attributed_call.call
    body = parse_object_or_empty(b"".join(call.wire_details.chunks)) if call.wire_details else {}
    last_node = None if is_standalone(call) else attributed_call.last_node
    nodes = last_node.get_nodes_deeper_than(0) if last_node else []
    request = CountedRequest(call, _get_parameters(call, body), nodes)
    if not call.history:
        return request
    _add_baseline(request, attributed_call, body)
    _add_messages(request, attributed_call, build_injection, later_request)
    if ttl := parse_cache_ttl({"cache_control": body.get("cache_control")}):
        # This parameter puts a breakpoint on the last block.
        for block in request.blocks[-1:]:
            block.cache_control = block.cache_control or ttl
    return request


def build_reply_blocks(attributed_call: AttributedCall, first_index: int) -> list[RequestBlock]:
    blocks: list[RequestBlock] = []
    for content, item in zip(attributed_call.call.reply, attributed_call.output_items, strict=True):
        block = _convert_block(content, "reply", "assistant")
        block.index = first_index + len(blocks)
        block.tokens = item.tokens
        block.basis = item.basis
        block.is_lower_bound = content.is_thinking and item.basis == "counted"
        blocks.append(block)
    return blocks


def _get_parameters(call: Call, body: Json) -> Json:
    if not call.wire_details:
        return {"model": call.model, **call.settings} if call.model else {**call.settings}
    parameters = {name: value for name, value in body.items() if name not in _PROMPT_FIELDS}
    if call.wire_details.betas:
        parameters["anthropic-beta"] = call.wire_details.betas
    return parameters


def _add_baseline(request: CountedRequest, attributed_call: AttributedCall, body: Json) -> None:
    baseline = attributed_call.call.baseline
    node = attributed_call.baseline_node
    if not (baseline and node):
        tokens = node.tokens if node else None
        block = RequestBlock(section="system", type=UNLOGGED_BASELINE, tokens=tokens, basis="estimated")
        request.add_block(block, None)
        return
    raw_tools = {as_text(raw_tool.get("name")): raw_tool for raw_tool in as_objects(body.get("tools"))}
    tool_spans = iter(node.spans)
    for tool in baseline.tools:
        raw_tool = raw_tools.get(tool.name) or _restore_tool(tool)
        block = RequestBlock(section="tools", type="tool", name=tool.name, text=_format_tool(raw_tool))
        block.cache_control = parse_cache_ttl(raw_tool)
        if tool.deferred:
            block.exclusion = "deferred"
        else:
            block.tokens = next(tool_spans).tokens
        request.add_block(block, None if tool.deferred else tool)
    for text, ttl in _iter_system_texts(body, baseline.system):
        block = RequestBlock(section="system", type="text", text=text, cache_control=ttl)
        if text.startswith(BILLING_BLOCK_PREFIX):
            block.exclusion = "billing_header"
        else:
            block.tokens = attributed_call.count(text)
        request.add_block(block, None if block.exclusion else text)
    for block in request.blocks[:1]:
        block.framing_tokens = sum(span.tokens for span in node.spans if span.item.path == API_FRAMING)


def _restore_tool(tool: Tool) -> Json:
    """Return the definition of a tool that a message thread or a transcript supplies."""
    fields = parse_object_or_empty(tool.definition.encode())
    other_fields = parse_object_or_empty(tool.other_fields.encode())
    if tool.type:
        return {"type": tool.type, **other_fields}
    return {
        "description": fields.get("description"),
        "input_schema": fields.get("parameters"),
        **other_fields,
    }


def _format_tool(raw_tool: Json) -> str:
    """Return the description as plain text, and then the other fields as JSON."""
    fields = {
        name: value
        for name, value in raw_tool.items()
        if name not in ("name", "description", "cache_control")
    }
    return "\n\n".join(filter(None, (as_text(raw_tool.get("description")), _format_json(fields))))


def _format_json(value: object) -> str:
    try:
        compact_text = json.dumps(value, ensure_ascii=False)
        if compact_text.count("[") + compact_text.count("{") > _MAX_INDENTED_BRACKETS:
            return compact_text
        return json.dumps(value, ensure_ascii=False, indent=2)
    except RecursionError:
        return ""


def _iter_system_texts(body: Json, system: tuple[str, ...]) -> Iterator[tuple[str, str | None]]:
    """Yield each block's text and TTL. A request in a message thread can omit all but the billing header."""
    texts = [block.text for block in parse_blocks(body.get("system"))]
    raw_blocks = as_objects(body.get("system")) or [{} for _ in texts]
    yield from zip(texts, map(parse_cache_ttl, raw_blocks), strict=True)
    if all(text.startswith(BILLING_BLOCK_PREFIX) for text in texts):
        yield from ((text, None) for text in system)


def _add_messages(
    request: CountedRequest,
    attributed_call: AttributedCall,
    build_injection: BuildInjection,
    later_request: CountedRequest | None,
) -> None:
    call = attributed_call.call
    histories = _list_prefixes(call.history)
    nodes = request.nodes
    thread_length = len(histories) - call.wire_details.message_count if call.wire_details else 0
    tool_names: dict[str | None, str | None] = {}
    shared_turn_count = _count_shared_turns(request, later_request) if later_request else 0
    for block in later_request.blocks if later_request else ():
        if block.message_index is not None and block.message_index < shared_turn_count:
            request.shared_block_count += 1
            tool_names[block.tool_id] = block.name
    for message_index, history in enumerate(histories[shared_turn_count:], shared_turn_count):
        turn = history.turn
        blocks = [_convert_block(content, "messages", turn.role) for content in turn.blocks]
        for block in blocks:
            block.message_index = message_index
            block.is_from_thread = message_index < thread_length
            block.transcript_line = turn.location.line if turn.location else None
            if block.tool_id:
                block.name = tool_names.setdefault(block.tool_id, block.name)
        if blocks and nodes:
            assign_turn_tokens(blocks, turn, nodes[message_index], attributed_call.count, build_injection)
        elif blocks:
            _count_standalone_turn(blocks, history, attributed_call)
        for block, content in zip(blocks, turn.blocks, strict=False):
            request.add_block(block, get_history_key(turn.role, content))
        request.turn_ends[history] = len(request.blocks)
        for block in islice(blocks, len(turn.blocks), None):
            request.add_block(block, None)
    for index, ttl in iter_message_breakpoints(call, request):
        request.blocks[index - 1].cache_control = ttl


def _count_shared_turns(request: CountedRequest, later_request: CountedRequest) -> int:
    """Count the leading turns that both have, before the last turn and the breakpoints of `request`."""
    details = request.call.wire_details
    marked_indexes = [marker.history.length - 1 for marker in details.breakpoints] if details else []
    return min([count_common_prefix(request.nodes[:-1], later_request.nodes), *marked_indexes])


def iter_message_breakpoints(call: Call, request: CountedRequest) -> Iterator[tuple[int, str]]:
    """Yield the block index and TTL of each breakpoint of `call` that is on a message of `request`."""
    for marker in call.wire_details.breakpoints if call.wire_details else ():
        if marker.history in request.turn_ends and -marker.block_index <= len(marker.history.turn.blocks):
            yield request.turn_ends[marker.history] + marker.block_index + 1, marker.ttl


def _list_prefixes(history: TurnList | None) -> list[TurnList]:
    prefixes = []
    while history:
        prefixes.append(history)
        history = history.before
    return prefixes[::-1]


def _count_standalone_turn(
    blocks: list[RequestBlock], history: TurnList, attributed_call: AttributedCall
) -> None:
    """The attribution keeps only the sum of these counts."""
    prompt_counter = attributed_call.prompt_counter
    blocks[0].framing_tokens = prompt_counter.count_turn_overhead(history.turn, None)
    for block, content in zip(blocks, history.turn.blocks, strict=True):
        block.tokens = prompt_counter.count_prompt_tokens(content)


def _convert_block(content: Block, section: Section, role: str) -> RequestBlock:
    return RequestBlock(
        section=section,
        role=role,
        type=content.type,
        name=content.name,
        tool_id=content.tool_id,
        is_error=content.is_error,
        is_lower_bound=content.opaque and not content.images,
        images=content.images,
        pdf_pages=content.pdf_pages,
        loaded_tools=content.loads,
        text=content.text,
    )

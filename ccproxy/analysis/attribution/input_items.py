"""Categorize and count the content that the user and the tools add to a turn."""

from collections.abc import Iterator

from ccproxy.analysis.attribution.attributed_call import AttributedCall
from ccproxy.analysis.attribution.baseline import API_FRAMING, get_framing_basis, get_tool_path
from ccproxy.analysis.attribution.injection_items import estimate_wrapper_tokens
from ccproxy.analysis.attribution.prompt_tree import PromptItem, PromptNode, intern_path
from ccproxy.analysis.injections.classifier import ClassifiedTurn
from ccproxy.client.tools import get_tool_subject
from ccproxy.formats.json_utils import parse_object_or_empty
from ccproxy.models import Block, Turn, TurnList
from ccproxy.schemas.cost_records import PROMPTS, TOOL_RESULTS, Basis, CategoryPath
from ccproxy.tokens.prompt_counter import PromptCounter

MESSAGE_FRAMING = (PROMPTS, "message framing")


class InputItemBuilder:
    def __init__(self, tool_names: dict[str | None, str]) -> None:
        self._tool_names = tool_names
        self._result_paths: dict[str | None, CategoryPath] = {}
        self._parallel_tool_ids: set[str | None] = set()

    def register_tool_calls(self, reply_blocks: tuple[Block, ...]) -> None:
        """Record the tool calls of a reply, so that their results can be categorized."""
        tool_ids = [block.tool_id for block in reply_blocks if block.type == "tool_use"]
        if len(tool_ids) > 1:
            self._parallel_tool_ids.update(tool_ids)
        for block in reply_blocks:
            self._register_tool_call(block)

    def _register_tool_call(self, block: Block) -> None:
        if block.name and block.tool_id not in self._result_paths:
            self._tool_names[block.tool_id] = block.name
            subject = get_tool_subject(block.name, parse_object_or_empty(block.text.encode(errors="replace")))
            self._result_paths[block.tool_id] = intern_path(
                TOOL_RESULTS, *filter(None, (block.name, subject))
            )

    def build_items(
        self, turn: Turn, classified: ClassifiedTurn, node: PromptNode, attributed_call: AttributedCall
    ) -> Iterator[PromptItem]:
        """Yield the turn's items other than injections, and count its opaque blocks in `node`."""
        call = attributed_call.call
        prompt_counter = attributed_call.prompt_counter
        other_texts = iter(classified.other_texts)
        for block in turn.blocks:
            if block.type == "text":
                continue
            basis: Basis = "estimated" if prompt_counter.is_estimate(block) else "counted"
            tokens = prompt_counter.count_block_overhead(block) + prompt_counter.count_media_tokens(block)
            if block.opaque and not block.images:
                node.opaque_block_count += 1
            if block.type == "tool_result":
                path = self._result_paths.get(block.tool_id, (TOOL_RESULTS, "unknown tool"))
                if block.tool_id in self._parallel_tool_ids:
                    tokens += prompt_counter.parallel_result_tokens
                yield PromptItem(
                    path, tokens + prompt_counter.count(next(other_texts, "")), basis, block.tool_id
                )
            else:
                category = "images" if block.type == "image" else "documents"
                yield PromptItem((PROMPTS, category), tokens + prompt_counter.count(block.text), basis)
            yield from _build_loaded_tool_items(block, node, attributed_call)
        if classified.typed_texts:
            category = "tasks for subagents" if call.agent_id else "text"
            yield PromptItem((PROMPTS, category), sum(map(prompt_counter.count, classified.typed_texts)))
        # The tool results have been consumed, so the remaining texts are commands and asides.
        aside_tokens = sum(map(prompt_counter.count, other_texts))
        if aside_tokens:
            # A prompt that was queued during a turn is sent wrapped.
            wrapper_tokens = 0 if classified.injections else estimate_wrapper_tokens(turn, prompt_counter)
            path = (PROMPTS, "side calls", call.side) if call.side else (PROMPTS, "commands and asides")
            yield PromptItem(
                path, aside_tokens + wrapper_tokens, "estimated" if wrapper_tokens else "counted"
            )


def build_framing_items(prompt_counter: PromptCounter, history: TurnList) -> list[PromptItem]:
    """Return the message framing item of the last turn of `history`, if it has any framing tokens."""
    previous_turn = history.before.turn if history.before else None
    tokens = prompt_counter.count_turn_overhead(history.turn, previous_turn)
    return [PromptItem(MESSAGE_FRAMING, tokens, get_framing_basis(prompt_counter))] if tokens else []


def _build_loaded_tool_items(
    block: Block, node: PromptNode, attributed_call: AttributedCall
) -> Iterator[PromptItem]:
    """Yield an item for each tool definition that a tool search result loads."""
    if not block.loads:
        return
    prompt_counter = attributed_call.prompt_counter
    baseline = attributed_call.call.baseline
    tools_by_name = {tool.name: tool for tool in baseline.tools} if baseline else {}
    if not (baseline or node.loaded_tool_tokens) and prompt_counter.deferral_notice_tokens:
        # The client sends a deferred tool only once it is found, so the first call lacked the notice.
        yield PromptItem(API_FRAMING, prompt_counter.deferral_notice_tokens, "estimated", block.tool_id)
    for name in block.loads:
        if name not in tools_by_name:
            node.opaque_block_count += 1
            if tokens := prompt_counter.estimate_tool_definition(name):
                yield PromptItem(get_tool_path(name), tokens, "estimated", block.tool_id)
        elif tools_by_name[name].deferred:
            yield PromptItem(
                get_tool_path(name),
                prompt_counter.count_tool_definition(tools_by_name[name]),
                tool_id=block.tool_id,
            )

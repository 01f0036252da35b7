"""Count the model's thinking, text and tool calls. They are billed as output, then carried as input."""

from ccproxy.analysis.attribution.attributed_call import AttributedCall
from ccproxy.analysis.attribution.prompt_tree import PromptItem, PromptNode, intern_path
from ccproxy.analysis.undo_log import UndoLog
from ccproxy.models import Block
from ccproxy.schemas.cost_records import REPLIES, THINKING, CategoryPath
from ccproxy.tokens.usage_estimates import has_placeholder_output

UNKNOWN_MODEL = "unknown model"


def has_final_output(attributed_call: AttributedCall) -> bool:
    """Return whether the call's output token count is final. Old clients log no stop reason either way."""
    call = attributed_call.call
    if call.stop_reason:
        return True
    reported_tokens = call.usage.output if call.usage else 0
    counted_tokens = sum(item.tokens for item in attributed_call.output_items)
    return reported_tokens >= counted_tokens and not has_placeholder_output(call)


def _get_block_path(block: Block, model: str | None) -> CategoryPath:
    model = model or UNKNOWN_MODEL
    if block.is_thinking:
        return THINKING, model
    if block.type.endswith("tool_use"):
        return REPLIES, model, "tool inputs", block.name or block.type
    if block.type.endswith("tool_result"):
        return REPLIES, model, "server tool results"
    return REPLIES, model, "text"


def _get_block_key(block: Block) -> object:
    """Return a lookup key. A tool call is keyed by id: the client can edit its input before resending it."""
    return (block.type, block.tool_id) if block.tool_id else block


class ReplyTracker:
    def __init__(self, undo_log: UndoLog) -> None:
        self._undo_log = undo_log
        self._items: dict[object, PromptItem] = {}
        self._items_of_unknown_size: set[PromptItem] = set()
        # By tool call id: the block before that tool call in its reply.
        self._preceding_blocks: dict[str | None, Block | None] = {}

    def record_output(self, attributed_call: AttributedCall) -> None:
        """Add an output item to the call for each block of its reply.

        The text of a thinking block is a summary, or empty. Unless the usage reports its size, that is the
        output that nothing else explains.
        """
        call = attributed_call.call
        prompt_counter = attributed_call.prompt_counter
        usage = call.usage
        thinking_items = []
        previous_block = None
        for block in call.reply:
            tokens = prompt_counter.count_output_tokens(block, previous_block)
            item = PromptItem(intern_path(*_get_block_path(block, call.model)), tokens, tool_id=block.tool_id)
            self._undo_log.put(self._items, _get_block_key(block), item)
            attributed_call.output_items.append(item)
            if block.type == "tool_use":
                self._preceding_blocks[block.tool_id] = previous_block
            if block.is_thinking:
                thinking_items.append(item)
            previous_block = block
        if not (thinking_items and usage):
            return
        first_thinking_item = thinking_items[0]
        if usage.thinking is not None:
            first_thinking_item.tokens += usage.thinking - sum(item.tokens for item in thinking_items)
            first_thinking_item.basis = "measured"
            return
        first_thinking_item.basis = "estimated"
        if has_final_output(attributed_call):
            counted_tokens = sum(item.tokens for item in attributed_call.output_items)
            remaining_tokens = usage.output - prompt_counter.reply_end_tokens - counted_tokens
            first_thinking_item.tokens = max(0, first_thinking_item.tokens + remaining_tokens)
        else:
            self._items_of_unknown_size.add(first_thinking_item)

    def get_preceding_block(self, blocks: tuple[Block, ...]) -> Block | None:
        """Return the block that the model wrote just before `blocks`, if they start with a tool call."""
        return self._preceding_blocks.get(blocks[0].tool_id) if blocks else None

    def add_to_prompt(
        self, node: PromptNode, block: Block, previous_block: Block | None, attributed_call: AttributedCall
    ) -> None:
        """Add a block of an earlier reply to `node`."""
        prompt_counter = attributed_call.prompt_counter
        item = self._items.get(_get_block_key(block))
        if item and block.is_thinking:
            if item in self._items_of_unknown_size:
                node.opaque_block_count += 1
            node.add(item, item.tokens + prompt_counter.count_block_overhead(block))
            return
        tokens = prompt_counter.count_prompt_tokens(block, previous_block)
        if block.opaque:
            node.opaque_block_count += 1
        if not item:
            item = PromptItem(
                _get_block_path(block, attributed_call.call.model), tokens, tool_id=block.tool_id
            )
        node.add(item, tokens)

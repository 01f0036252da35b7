"""Count the baseline (system prompt and tools) of each call, or estimate it where it is not logged."""

from ccproxy.analysis.attribution.attributed_call import AttributedCall
from ccproxy.analysis.attribution.prompt_tree import PromptItem, PromptNode, UsageAnchor
from ccproxy.analysis.attribution.unlogged_injections import MIN_UNLOGGED_TOKENS
from ccproxy.analysis.undo_log import UndoLog
from ccproxy.client.tools import get_tool_server
from ccproxy.models import Baseline
from ccproxy.schemas.cost_records import BASELINE, Basis, CategoryPath
from ccproxy.tokens.prompt_counter import PromptCounter

SYSTEM_PROMPT = (BASELINE, "system prompt")
BUILT_IN_TOOLS = (BASELINE, "built-in tools")
MCP = (BASELINE, "MCP")
API_FRAMING = (BASELINE, "API framing")
NOT_LOGGED = (BASELINE, "not logged")


def get_tool_path(tool_name: str) -> CategoryPath:
    """Return the cost category path of a tool's definition."""
    server = get_tool_server(tool_name)
    return (*MCP, server, tool_name) if server else (*BUILT_IN_TOOLS, tool_name)


def get_framing_basis(prompt_counter: PromptCounter) -> Basis:
    """Return the basis of framing token counts, which are exact only for a known model."""
    return "counted" if prompt_counter.is_known else "estimated"


class BaselineTracker:
    def __init__(self, undo_log: UndoLog) -> None:
        self._undo_log = undo_log
        self._counted_nodes: dict[tuple[Baseline, PromptCounter, int], PromptNode] = {}
        # By agent, model and release: the fallback for a call whose own baseline is not logged.
        self._latest_nodes: dict[tuple[str | None, str | None, str | None], PromptNode] = {}
        # The baseline nodes and items that each agent has already sent.
        self._sent_keys: dict[object, bool] = {}
        # The estimates that can include a file which their call's prompt mentioned and did not log.
        self._nodes_with_mention: dict[PromptNode, bool] = {}

    def assign_baseline(
        self, attributed_call: AttributedCall, anchor: UsageAnchor, follows_boundary: bool
    ) -> None:
        """Set the call's baseline node. Its last node must already be set."""
        call = attributed_call.call
        undo_log = self._undo_log
        sender_key = (call.agent_id, call.model, call.client_version)
        attributed_call.is_baseline_estimated = not call.baseline
        if call.baseline:
            prompt_counter = attributed_call.prompt_counter
            cache_key = (call.baseline, prompt_counter, prompt_counter.count_request_overhead(call))
            node = self._counted_nodes.get(cache_key)
            if not node:
                node = self._counted_nodes[cache_key] = _count_baseline(*cache_key)
        else:
            node = self._latest_nodes.get(sender_key)
            # The fallback cannot be right if the entire prompt is smaller than it.
            is_too_large = node and call.usage and 0 < call.usage.context < node.tokens
            if node and follows_boundary and node in self._nodes_with_mention:
                # A resume or a compaction removes the mentioned file.
                is_too_large = is_too_large or _exceeds_context(node, attributed_call)
            if is_too_large or not node:
                node = _estimate_baseline(attributed_call, anchor)
                if node and _has_unlogged_mention(attributed_call):
                    undo_log.put(self._nodes_with_mention, node, True)
        attributed_call.baseline_node = node
        if not node:
            return
        if not call.side and self._latest_nodes.get(sender_key) is not node:
            undo_log.put(self._latest_nodes, sender_key, node)
        if call.is_billed and (call.agent_id, node) not in self._sent_keys:
            undo_log.put(self._sent_keys, (call.agent_id, node), True)
            for span in node.spans:
                item_key = (call.agent_id, span.item.path, span.item.tokens)
                if item_key not in self._sent_keys:
                    undo_log.put(self._sent_keys, item_key, True)
                    attributed_call.new_items.append(span.item)


def _exceeds_context(node: PromptNode, attributed_call: AttributedCall) -> bool:
    """Return whether `node` and the call's turns exceed its context by more than a counting error."""
    usage = attributed_call.call.usage
    turn_tokens = attributed_call.last_node.tokens if attributed_call.last_node else 0
    return bool(usage and 0 < usage.context < node.tokens + turn_tokens - MIN_UNLOGGED_TOKENS)


def _has_unlogged_mention(attributed_call: AttributedCall) -> bool:
    has_mention = any("@" in text for text in attributed_call.typed_texts)
    return has_mention and not attributed_call.has_visible_injections


def _count_baseline(baseline: Baseline, prompt_counter: PromptCounter, framing_tokens: int) -> PromptNode:
    """Return a node with the baseline's items, in the order in which the prompt cache reads them."""
    node = PromptNode().create_child()
    items = [
        PromptItem(get_tool_path(tool.name), prompt_counter.count_tool_definition(tool))
        for tool in baseline.tools
        if not tool.deferred
    ]
    items.append(PromptItem(API_FRAMING, framing_tokens, get_framing_basis(prompt_counter)))
    items.append(PromptItem(SYSTEM_PROMPT, sum(map(prompt_counter.count, baseline.system))))
    for item in items:
        node.add(item, item.tokens)
    return node


def _estimate_baseline(attributed_call: AttributedCall, anchor: UsageAnchor) -> PromptNode | None:
    """Estimate the baseline as the prompt size minus its turns and the previously unexplained tokens."""
    usage = attributed_call.call.usage
    if not (usage and usage.context and attributed_call.last_node):
        return None
    tokens = max(0, usage.context - attributed_call.last_node.tokens - anchor.unexplained_tokens)
    node = PromptNode().create_child()
    node.add(PromptItem(NOT_LOGGED, tokens, "estimated"), tokens)
    return node

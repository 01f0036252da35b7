"""Split the main agent's baseline by the components that a user can disable."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from ccproxy.analysis.attribution.attributed_call import AttributedCall
from ccproxy.analysis.attribution.baseline import BUILT_IN_TOOLS, MCP, SYSTEM_PROMPT
from ccproxy.analysis.attribution.prompt_tree import PromptNode, TokenSpan
from ccproxy.client import injection_sources
from ccproxy.client.tools import get_tool_server
from ccproxy.pricing.cost_math import sum_known_costs
from ccproxy.schemas.cost_records import BASELINE, INJECTIONS, CategoryPath, CostRecord
from ccproxy.schemas.session import BaselineReport, McpServer, NamedTokenCount

_DEFINITION = "definition"

# By server: the tokens of each item that it adds, by the item's kind and name.
type _SizesByServer = defaultdict[str, dict[tuple[str, str], int]]


def build_baseline_report(
    attributed_calls: list[AttributedCall], records: list[CostRecord]
) -> BaselineReport | None:
    """Return the baseline of the latest call, with every MCP server that any call included."""
    baseline_calls = [
        attributed_call
        for attributed_call in attributed_calls
        if attributed_call.call.baseline and attributed_call.call.is_main and attributed_call.baseline_node
    ]
    if not baseline_calls:
        return None
    called_tools = _get_called_tools(attributed_calls)
    latest_spans = [
        *(baseline_calls[-1].baseline_node or PromptNode()).spans,
        *_list_loaded_tool_spans(baseline_calls[-1].last_node),
    ]
    baseline_nodes = dict.fromkeys(attributed_call.baseline_node for attributed_call in baseline_calls)
    carried_spans = [span for node in baseline_nodes if node for span in node.spans]
    listed_sizes = _get_listed_sizes(
        attributed_call for attributed_call in attributed_calls if not attributed_call.call.agent_id
    )
    servers = _build_server_rows([*carried_spans, *latest_spans], records, called_tools, listed_sizes)
    for server in servers:
        remaining_tokens = sum(
            span.tokens for span in latest_spans if span.item.path[:3] == (*MCP, server.name)
        )
        server.removed_tokens = max(0, server.baseline_tokens - remaining_tokens)
    sizes: Counter[tuple[str, ...]] = Counter()
    for span in latest_spans:
        sizes[span.item.path[:2]] += span.tokens
    tool_spans = (span for span in latest_spans if span.item.path[:2] in (BUILT_IN_TOOLS, MCP))
    tool_rows = [
        NamedTokenCount(name=span.item.path[-1], tokens=span.tokens, used=span.item.path[-1] in called_tools)
        for span in tool_spans
    ]
    return BaselineReport(
        tokens=sizes.total(),
        system_tokens=sizes[SYSTEM_PROMPT],
        tool_tokens=sizes.total() - sizes[SYSTEM_PROMPT] - sizes[MCP],
        mcp_tokens=sum(server.tokens for server in servers),
        tools=sorted(tool_rows, key=lambda row: -row.tokens),
        mcp_servers=sorted(servers, key=lambda server: -server.tokens),
    )


def list_servers(attributed_calls: list[AttributedCall]) -> list[NamedTokenCount]:
    """Return the servers in the lists of deferred tools and of instructions. They need no baseline."""
    used_servers = set(map(get_tool_server, _get_called_tools(attributed_calls)))
    return [
        NamedTokenCount(
            name=name,
            tokens=sum(sizes.values()),
            used=name in used_servers,
            added_by=injection_sources.format_mcp_source(name),
        )
        for name, sizes in _get_listed_sizes(attributed_calls).items()
    ]


def _get_called_tools(attributed_calls: list[AttributedCall]) -> set[str]:
    return {
        block.name
        for attributed_call in attributed_calls
        for block in attributed_call.call.reply
        if block.name
    }


def _get_listed_sizes(attributed_calls: Iterable[AttributedCall]) -> _SizesByServer:
    """Return sizes from the injections: a fork's cost records have no tokens for inherited ones."""
    sizes: _SizesByServer = defaultdict(dict)
    injections = (
        injection
        for attributed_call in attributed_calls
        for injection in attributed_call.new_injections
        if injection.calls or not attributed_call.call.copied
    )
    for injection in injections:
        for path, tokens in injection.subject_tokens or [(injection.path, injection.tokens)]:
            if server := _get_listed_server(path):
                sizes[server][path[1], "".join(path[3:])] = tokens
    return sizes


def _list_loaded_tool_spans(node: PromptNode | None) -> list[TokenSpan]:
    spans = []
    while node and node.loaded_tool_tokens:
        spans += [span for span in node.spans if span.item.path[0] == BASELINE]
        node = node.parent
    return spans


def _build_server_rows(
    spans: list[TokenSpan], records: list[CostRecord], called_tools: set[str], listed_sizes: _SizesByServer
) -> list[McpServer]:
    """Build each server's row from its instructions and its tool definitions, or names if deferred."""
    sizes: _SizesByServer = defaultdict(dict)
    for name, listed in listed_sizes.items():
        sizes[name].update(listed)
    for span in spans:
        if span.item.path[:2] == MCP:
            sizes[span.item.path[2]][_DEFINITION, span.item.path[3]] = span.tokens
    costs: defaultdict[str, list[float | None]] = defaultdict(list)
    for record in records:
        if record.path[:2] == MCP:
            costs[record.path[2]].append(record.cost_usd)
        elif server := _get_listed_server(record.path):
            costs[server].append(record.cost_usd)
    used_servers = set(map(get_tool_server, called_tools))
    return [
        McpServer(
            name=name,
            tokens=sum(server_sizes.values()),
            used=name in used_servers,
            added_by=injection_sources.format_mcp_source(name),
            tools=len({tool for kind, tool in server_sizes if tool and kind != "mcp_instructions"}),
            injected_tokens=sum(tokens for (kind, _), tokens in server_sizes.items() if kind != _DEFINITION),
            cost_usd=sum_known_costs(costs[name]),
        )
        for name, server_sizes in sizes.items()
    ]


def _get_listed_server(path: CategoryPath) -> str | None:
    if path[:2] not in ((INJECTIONS, "deferred_tools"), (INJECTIONS, "mcp_instructions")):
        return None
    source_type, _, name = path[2].partition(":")
    return name if source_type == "mcp" else None

"""A stdio MCP server. Its command-line argument is the number of tools."""

import json
import sys

INSTRUCTIONS = "Ask before you change a record.\n\n## Usage\n" + "Keep each query short.\n" * 20
SCHEMA = {"description": "Looks a record up.", "inputSchema": {"type": "object"}}


def build_client_arguments(name, tool_count):
    """Return the client arguments that start this server as `name`, with `tool_count` tools."""
    server = {"command": sys.executable, "args": [__file__, str(tool_count)]}
    return ["--mcp-config", json.dumps({"mcpServers": {name: server}})]


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        results = {
            "initialize": {
                "protocolVersion": request.get("params", {}).get("protocolVersion"),
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "big", "version": "1"},
                "instructions": INSTRUCTIONS,
            },
            "tools/list": {
                "tools": [{"name": f"find_{index}"} | SCHEMA for index in range(int(sys.argv[1]))]
            },
        }
        if "id" in request:
            response = {"jsonrpc": "2.0", "id": request["id"], "result": results.get(request["method"], {})}
            print(json.dumps(response), flush=True)

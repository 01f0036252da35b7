"""Find the MCP tools, skills and agents that a tool call or a prompt invokes."""

import re
from collections.abc import Iterable, Iterator

from msgspec import Raw

from ccproxy.client.constants import AGENT_TOOLS, SKILL_TOOL
from ccproxy.client.tools import READ_TOOL, SHELL_TOOLS
from ccproxy.formats.json_utils import as_text, parse_object_or_empty
from ccproxy.models import Call
from ccproxy.models.transcripts import Invocation

# In a tool's JSON input, where a backslash is doubled. The lookbehind avoids a retry at each character.
_SKILL_FILE_PATTERN = re.compile(r"""(?<![^/\\"'\s])([^/\\"'\s]{1,200})[/\\]{1,2}SKILL\.md""")
# A pattern searches a `Raw` without a copy.
_SKILL_FILE_NAME_PATTERN = re.compile(rb"SKILL\.md")


def find_tool_invocations(tool_name: str, tool_input: Raw | bytes) -> list[Invocation]:
    """`tool_input` is JSON. The model also uses a skill by reading its SKILL.md."""
    if tool_name == READ_TOOL or tool_name in SHELL_TOOLS:
        if not _SKILL_FILE_NAME_PATTERN.search(tool_input):
            return []
        text = bytes(tool_input).decode(errors="replace")
        return [("skill", name) for name in _SKILL_FILE_PATTERN.findall(text)]
    if tool_name == SKILL_TOOL:
        return [("skill", as_text(parse_object_or_empty(bytes(tool_input)).get("skill")).lstrip("/"))]
    if tool_name in AGENT_TOOLS:
        return [("agent", as_text(parse_object_or_empty(bytes(tool_input)).get("subagent_type")))]
    return [("tool", tool_name)] if tool_name.startswith("mcp__") else []


def find_invocations(calls: Iterable[Call], prompts: Iterable[str]) -> Iterator[Invocation]:
    """Yield what the replies of `calls` invoke, and the commands among `prompts` and scheduled jobs."""
    texts = list(prompts)
    for call in calls:
        if call.trigger and call.trigger.type == "scheduled":
            texts.append(call.trigger.text)
        for block in call.reply:
            if block.name:
                yield from find_tool_invocations(block.name, block.text.encode(errors="replace"))
    yield from (("skill", text.split(maxsplit=1)[0][1:]) for text in texts if text.startswith("/"))

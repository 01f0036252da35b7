"""Determine the source of an injection from the client's names for skills, agents, tools and files."""

import re

from ccproxy.client.programs import add_script_name, get_script_label
from ccproxy.client.tools import get_host, get_tool_server

CLIENT = "client"
MANAGED = "managed"
USER = "user"
PROJECT = "project"

BUNDLED_SKILLS = frozenset(
    [
        "artifact-design",
        "batch",
        "claude-api",
        "claude-developer-platform",
        "claude-in-chrome",
        "code-review",
        "dataviz",
        "debug",
        "deep-research",
        "fewer-permission-prompts",
        "init",
        "keybindings-help",
        "less-permission-prompts",
        "loop",
        "plugin-authoring",
        "review",
        "run",
        "schedule",
        "security-review",
        "simplify",
        "update-config",
        "verify",
        "workflow-authoring",
    ]
)
BUNDLED_AGENTS = frozenset(
    ("claude", "claude-code-guide", "Explore", "general-purpose", "Plan", "statusline-setup")
)

_INVALID_TOOL_NAME_CHARACTER = re.compile(r"[^a-zA-Z0-9_-]")

# The source of auto memory is the client: it writes those files, and a client setting disables them.
_SOURCES_BY_SCOPE = {
    "Managed": MANAGED,
    "User": USER,
    "Project": PROJECT,
    "Local": PROJECT,
    "AutoMem": CLIENT,
    "policySettings": MANAGED,
    "userSettings": USER,
    "projectSettings": PROJECT,
    "localSettings": PROJECT,
    "bundled": CLIENT,
    "builtin": CLIENT,
}
_SOURCES_BY_DESCRIPTION = {
    "auto-memory": CLIENT,
    "managed": MANAGED,
    "global instructions": USER,
    "project instructions": PROJECT,
}
_FILE_HEADING = re.compile(r"^Contents of [^\n]+ \(([^()\n]*)\):$", re.MULTILINE)
_HOOK_COMMAND = re.compile(
    r'hook (?:blocking error from command: "([^\n]{1,4096}?)": |feedback:\n\[([^\n]{1,4096}?)\]: )'
)
# A hook's status message is logged in place of its command. No command has this form.
_STATUS_MESSAGE = re.compile(r"[A-Z][a-z]+ing(?: [A-Za-z]{1,20}){0,6}(?:\.\.\.|…)")
# What follows the first word of an English sentence, and not the name of a program.
_SENTENCE_CONTINUATION = (
    r"(?:\s+[A-Za-z',]+){0,8}?\s+(?:the|that|if|whether|is|are|has|have|should|must|never|sure|you)\s"
)
_UNKNOWN_HOOK = "unknown"
_PLUGIN_HOOK_SUFFIX = " (plugin)"
_SKILL_DIRECTORY = re.compile(r"Base directory for this skill: ([^\n]{1,4096})")
_PLUGIN_DIRECTORY = re.compile(r"/plugins/cache/[^/]+/([^/]+)/")
_USER_CONFIG_DIRECTORY = re.compile(r"(?:/root|/home/[^/]+|(?:\w:)?/Users/[^/]+)/\.claude/")
# The text that identifies an injection's source is within this many characters of its start.
_MAX_HEADER_LENGTH = 5000


def format_plugin_source(name: str) -> str:
    return f"plugin:{name}"


def format_hook_source(command: str) -> str:
    return f"hook:{get_hook_label(command)}"


def get_hook_label(command: str) -> str:
    """Label a hook by the `command` that the client logs: a command, a URL, a status message or a prompt."""
    if _STATUS_MESSAGE.fullmatch(command):
        return command
    is_url = command.startswith(("http://", "https://"))
    label = get_host(command) if is_url else get_script_label(command)
    if not label or _is_prompt(command, label):
        label = _UNKNOWN_HOOK
    return label + _PLUGIN_HOOK_SUFFIX if "CLAUDE_PLUGIN_ROOT" in command else label


def get_hook_script_label(command: str) -> str:
    """Return the hook's label, with the name of its script if the label alone is only the interpreter."""
    return add_script_name(get_hook_label(command), command)


def _is_prompt(command: str, label: str) -> bool:
    """Infer whether `label` is a word of a prompt, since most records do not give the hook's type."""
    if "$ARGUMENTS" in command:
        return True
    word = label.rstrip(".")
    if not word.isalpha() or f"/{word}" in command or word in ("echo", "Rscript"):
        return False
    if not (word.isascii() and word.islower()):
        return True
    return bool(re.search(rf"\b{word}{_SENTENCE_CONTINUATION}", command))


def is_plugin_source(source: str | None) -> bool:
    """Return whether `source` is a plugin or a plugin's hook.

    A plugin's hook is identified only by CLAUDE_PLUGIN_ROOT in its command.
    """
    return bool(source and (source.startswith("plugin:") or source.endswith(_PLUGIN_HOOK_SUFFIX)))


def format_mcp_source(server: str) -> str:
    return f"mcp:{normalize_server_name(server)}"


def normalize_server_name(server: str) -> str:
    """Return `server` as spelled in tool names, so that its tools and instructions share one source."""
    return _INVALID_TOOL_NAME_CHARACTER.sub("_", server)


def get_tool_source(name: str) -> str:
    server = get_tool_server(name)
    return format_mcp_source(server) if server else CLIENT


def get_skill_source(name: str) -> str | None:
    return _get_source_from_name(name, BUNDLED_SKILLS)


def get_agent_source(name: str) -> str | None:
    return _get_source_from_name(name, BUNDLED_AGENTS)


def get_scope_source(scope: str) -> str | None:
    """Return the source for an instruction file's `type`, or a skill's `path` of the form `scope:name`."""
    scope, _, name = scope.partition(":")
    return format_plugin_source(name.partition(":")[0]) if scope == "plugin" else _SOURCES_BY_SCOPE.get(scope)


def find_source_in_text(kind: str, text: str) -> str | None:
    """Return the source that the header of an injection's `text` names."""
    if kind == "instructions":
        if match := _FILE_HEADING.search(text, 0, _MAX_HEADER_LENGTH):
            for description, source in _SOURCES_BY_DESCRIPTION.items():
                if description in match[1]:
                    return source
    elif kind == "hook":
        if match := _HOOK_COMMAND.search(text, 0, _MAX_HEADER_LENGTH):
            return format_hook_source(match[1] or match[2])
    elif kind == "skill_body":
        match = _SKILL_DIRECTORY.search(text, 0, _MAX_HEADER_LENGTH)
        if match:
            return _get_skill_directory_source(match[1].replace("\\", "/"))
    return None


def _get_skill_directory_source(directory: str) -> str | None:
    if match := _PLUGIN_DIRECTORY.search(directory):
        return format_plugin_source(match[1])
    if _USER_CONFIG_DIRECTORY.match(directory):
        return USER
    if "/bundled-skills/" in directory:
        return CLIENT
    return PROJECT if "/.claude/skills/" in directory else None


def _get_source_from_name(name: str, bundled_names: frozenset[str]) -> str | None:
    if get_tool_server(name):
        return get_tool_source(name)
    if ":" in name:
        return format_plugin_source(name.partition(":")[0])
    return CLIENT if name in bundled_names else None

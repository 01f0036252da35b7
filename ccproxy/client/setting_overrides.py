"""Setting overrides that remove content from every prompt, the releases that support them, and their cost.

The saving of an override depends on the other overrides and on the release, and can be negative.
It has to be measured.
"""

import re
from collections.abc import Callable

from msgspec import Struct

from ccproxy.client import injection_sources
from ccproxy.client.releases import NEWEST_MEASURED, ReleaseBehaviours, get_release_behaviours, parse_version
from ccproxy.client.settings import SettingsLayer, merge_layers
from ccproxy.models import Json

# A session needs these tools to work, or to remain under the user's control.
ESSENTIAL_TOOLS = frozenset(
    (
        *("Bash", "PowerShell", "Read", "Edit", "MultiEdit", "Write", "Glob", "Grep", "Skill", "ToolSearch"),
        *("EnterPlanMode", "ExitPlanMode", "TaskOutput", "TaskStop", "BashOutput", "KillShell"),
    )
)
SEARCH_TOOL = "ToolSearch"
# A hook on any other event can block a tool, a prompt or a turn.
PASSIVE_HOOK_EVENTS = frozenset(
    ("SessionStart", "SessionEnd", "Setup", "Notification", "SubagentStart", "InstructionsLoaded")
)
# Plugin components that work without a tool call, so that transcripts do not show their use.
IMPLICIT_USE_PLUGIN_FILES = (".lsp.json", "bin", "monitors", "output-styles", "settings.json", "hooks")
IMPLICIT_USE_PLUGIN_KEYS = ("lspServers", "monitors", "outputStyles", "channels", "hooks")
MEMORY_FILE_PATTERN = re.compile(r"[\\/]projects[\\/][^\\/]+[\\/]memory[\\/]")

# Earlier releases still list the tools of an MCP server that a permission rule denies.
SERVER_DENY_RELEASE = "2.1.78"

# The model needs these only when a task is unclear, so a history without them is no evidence.
_OCCASIONAL_TOOLS = frozenset(["AskUserQuestion"])
_TOOL_PURPOSES = {
    "Agent": "delegate work to subagents",
    "AskUserQuestion": "offer you choices to pick from; it asks in plain text",
    "CronCreate": "schedule prompts",
    "EnterWorktree": "move the session into a new work tree",
    "ListAgents": "find your other sessions and agents",
    "Monitor": "follow a background command's output",
    "NotebookEdit": "edit Jupyter notebooks cell by cell",
    "ReportFindings": "submit a review as a list of findings",
    "ScheduleWakeup": "choose the interval of a /loop",
    "SendMessage": "send messages to other agents",
    "TodoWrite": "keep a list of tasks",
    "WebFetch": "fetch web pages",
    "WebSearch": "search the web",
    "Workflow": "run workflows of many agents",
}
_GLOB_METACHARACTER_PATTERN = re.compile(r"[*?\[\]{}()!]")


class SettingOverride(Struct, frozen=True):
    """A settings change that can be measured and applied."""

    kind: str
    subject: str | None
    title: str
    settings: Json
    # A description of the functionality that the user loses.
    cost_of_losing: str
    is_supported: Callable[[ReleaseBehaviours], bool] = lambda _: True
    # Whether a history with no use of the subject is sufficient evidence that the user does not need it.
    is_safe_if_unused: bool = False
    # Whether it affects only the later calls of a conversation, and removes nothing from the first.
    acts_later: bool = False
    # Earlier releases accept the settings but ignore them.
    first_release: str | None = None

    @property
    def id(self) -> str:
        return f"{self.kind}:{self.subject}" if self.subject else self.kind

    def is_supported_on(self, version: str | None) -> bool:
        return self.is_supported(get_release_behaviours(version)) and _is_at_least(
            version, self.first_release
        )


def deny_tool(name: str) -> SettingOverride:
    purpose = _TOOL_PURPOSES.get(name, f"use {name}")
    loss = f"Claude can no longer {purpose}."
    settings = _build_deny_settings(name)
    is_safe = name not in _OCCASIONAL_TOOLS
    return SettingOverride("tool", name, f"Deny the {name} tool", settings, loss, is_safe_if_unused=is_safe)


def hide_skill(name: str) -> SettingOverride:
    return SettingOverride(
        "skill",
        name,
        f"Hide the skill {name} from Claude",
        {"skillOverrides": {name: "user-invocable-only"}},
        "Claude no longer invokes it by itself. You can still invoke it by name.",
        lambda release: release.has_skill_overrides,
        is_safe_if_unused=True,
    )


def deny_agent(name: str) -> SettingOverride:
    settings = _build_deny_settings(f"Agent({name})")
    loss = "Claude can no longer delegate work to it."
    return SettingOverride("agent", name, f"Deny the agent {name}", settings, loss, is_safe_if_unused=True)


def disable_plugin(name: str) -> SettingOverride:
    """Return the override that disables a plugin. `name` includes the marketplace, as in the settings."""
    settings = {"enabledPlugins": {name: False}}
    loss = "You lose its skills, commands, agents, servers and hooks."
    return SettingOverride(
        "plugin", name, f"Disable the plugin {name}", settings, loss, is_safe_if_unused=True
    )


def disable_server(name: str, is_project_server: bool = False) -> SettingOverride:
    """Return the override that disables an MCP server.

    `name` is the configured name. A project server is one that `.mcp.json` defines.
    """
    settings: Json = {"deniedMcpServers": [{"serverName": name}]}
    loss = "It no longer starts, and you lose its tools."
    first_release = None
    normalized_name = injection_sources.normalize_server_name(name)
    if is_project_server:
        settings = {"disabledMcpjsonServers": [name]}
    elif normalized_name != name:
        # Old releases reject the whole settings file if `deniedMcpServers` has such a name.
        settings = _build_deny_settings(f"mcp__{normalized_name}")
        loss = "You lose its tools."
        first_release = SERVER_DENY_RELEASE
    title = f"Disable the MCP server {name}"
    return SettingOverride(
        "mcp", name, title, settings, loss, is_safe_if_unused=True, first_release=first_release
    )


def can_deny_server(version: str | None) -> bool:
    """Return whether a deny rule removes the tools of an MCP server from the prompt."""
    return _is_at_least(version, SERVER_DENY_RELEASE)


def exclude_instructions(path: str, display_name: str | None = None) -> SettingOverride:
    name = display_name or path
    settings = {"claudeMdExcludes": [escape_glob(path.replace("\\", "/"))]}
    loss = "Claude no longer sees it, or the files that it imports."
    return SettingOverride("instructions", name, f"Exclude {name}", settings, loss)


DISABLE_BUNDLED_SKILLS = SettingOverride(
    "bundled-skills",
    None,
    "Disable the skills that come with Claude Code",
    {"disableBundledSkills": True},
    "Commands such as /simplify, /loop and /code-review are removed.",
    lambda release: release.has_bundled_skills_switch,
)
SHORTEN_DESCRIPTIONS = SettingOverride(
    "short-descriptions",
    None,
    "Truncate each skill's description to 100 characters",
    {"skillListingMaxDescChars": 100},
    "Claude has less information when it chooses a skill.",
    lambda release: release.has_description_limit,
)
DISABLE_MEMORY = SettingOverride(
    "memory",
    None,
    "Disable auto memory",
    {"autoMemoryEnabled": False},
    "Claude neither reads nor keeps its notes between sessions.",
)
DISABLE_GIT_INSTRUCTIONS = SettingOverride(
    "git",
    None,
    "Exclude the git status and instructions",
    {"includeGitInstructions": False},
    "Claude loses its rules for safe commits and pull requests.",
)
DISABLE_HOOKS = SettingOverride(
    "hooks", None, "Disable all hooks", {"disableAllHooks": True}, "No hook runs, and no status line."
)
ENABLE_TOOL_SEARCH = SettingOverride(
    "tool-search",
    None,
    "Load tools only when Claude searches for them",
    {"env": {"ENABLE_TOOL_SEARCH": "true"}},
    "A tool's first use takes one more call. Calls fail if your gateway or model cannot load tools.",
)


def merge_settings(*fragments: Json) -> Json:
    """Merge settings fragments as the client merges layers. A later fragment takes precedence."""
    return merge_layers([SettingsLayer("flag", "", fragment) for fragment in fragments]).content


def escape_glob(path: str) -> str:
    """Return a glob that matches `path`.

    Each metacharacter becomes `?`, because the client converts an escaping backslash into a slash.
    """
    return _GLOB_METACHARACTER_PATTERN.sub("?", path)


def _is_at_least(version: str | None, release: str | None) -> bool:
    return parse_version(version or NEWEST_MEASURED) >= parse_version(release)


def _build_deny_settings(rule: str) -> Json:
    return {"permissions": {"deny": [rule]}}

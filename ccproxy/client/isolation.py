"""What a client reads, writes and runs at startup, and how to isolate it from the user's files."""

import re
from pathlib import Path

CONFIG_DIR_VARIABLE = "CLAUDE_CONFIG_DIR"
STATE_FILE = ".claude.json"
SERVERS_FILE = ".mcp.json"
INSTRUCTION_FILES = ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", ".claude/CLAUDE.md")
# An `@path` import in an instruction file. The path can contain escaped spaces.
IMPORT_PATTERN = re.compile(r"(?:^|\s)@((?:[^\s\\#]|\\ )+)")
MAX_IMPORT_DEPTH = 5
# Directories of Markdown files, in the user's configuration directory and in a project's `.claude`.
MARKDOWN_DIRECTORIES = ("rules", "skills", "agents", "commands", "output-styles")
# Entries of the configuration directory that the client never writes.
# It resolves an import relative to the target of a symbolic link.
READ_ONLY_ENTRIES = ("CLAUDE.md", *MARKDOWN_DIRECTORIES, "workflows", "hooks")
# The two parts of an organisation's policy: the API path of each, and the file that caches the response.
SETTINGS_PATH = "/api/claude_code/settings"
CACHED_SETTINGS = "remote-settings.json"
LIMITS_PATH = "/api/claude_code/policy_limits"
CACHED_LIMITS = "policy-limits.json"
# Marker files for the plugins that the client uses, and for those that it is about to delete.
PLUGIN_MARKERS = (".in_use", ".in_use-links")
ORPHAN_MARKER = ".orphaned_at"
SCHEDULE_FILE = ".claude/scheduled_tasks.json"

PLUGINS_DIR_VARIABLE = "CLAUDE_CODE_PLUGIN_CACHE_DIR"
TEMPORARY_DIR_VARIABLE = "CLAUDE_CODE_TMPDIR"
# Directories that the client shares with other programs: each variable, and its default relative to HOME.
SHARED_DIRS = {"XDG_CACHE_HOME": ".cache", "XDG_STATE_HOME": ".local/state", "npm_config_cache": ".npm"}
# The name prefixes of the entries that the client writes there, directly or through npm.
CLIENT_ENTRY_PREFIXES = ("claude", "_logs", "_update-notifier")

# None of these changes the prompt. Disabling telemetry would, because that also disables feature flags.
ISOLATION_VARIABLES = {
    "CLAUDE_CODE_SKIP_PROMPT_HISTORY": "1",
    "DISABLE_AUTOUPDATER": "1",
    "FORCE_AUTOUPDATE_PLUGINS": "",
    "DISABLE_ERROR_REPORTING": "1",
    # Otherwise the organisation's metrics would count the measurement sessions.
    "CLAUDE_CODE_ENABLE_TELEMETRY": "0",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
    "CLAUDE_CODE_IDE_SKIP_AUTO_INSTALL": "1",
    "CLAUDE_CODE_AUTO_CONNECT_IDE": "0",
    "CLAUDE_CODE_MAX_RETRIES": "0",
    "CLAUDE_CODE_HTTP_PROXY": "",
    "CLAUDE_CODE_HTTPS_PROXY": "",
    # Otherwise `git status` rewrites the index.
    "GIT_OPTIONAL_LOCKS": "0",
}
ISOLATION_SETTINGS = {
    "disableDeepLinkRegistration": "disable",
    "remoteControlAtStartup": False,
    "statusLine": {"type": "command", "command": "echo"},
}
# The client queries GNOME's animation setting with only HOME set, and the query creates this file.
DCONF_CACHE_FILE = ".cache/dconf/user"
# Otherwise the client registers a helper in the scratch directory with the user's browser.
ISOLATION_ARGUMENTS = ("--no-chrome",)
BROWSER_STATE_KEY = "claudeInChromeDefaultEnabled"
# Otherwise a scheduled task that is due would run, and be removed from the project's schedule file.
DISABLE_CRON_VARIABLES = {"CLAUDE_CODE_DISABLE_CRON": "1"}
MCP_STARTUP_TIMEOUT_VARIABLE = "CLAUDE_CODE_MCP_STARTUP_WAIT_MS"
# Variables that a session passes to its subprocesses. A client that inherits them joins that session,
# or refuses to start.
PARENT_SESSION_VARIABLE_PATTERN = re.compile(
    r"CLAUDECODE|CLAUDE_(ENV_FILE|PID|EFFORT|JOB_DIR)"
    r"|CLAUDE_CODE_(ENTRYPOINT|SSE_PORT|SESSION_ID|CHILD_SESSION|MESSAGING_\w+)"
)
ONBOARDED_STATE = {"hasCompletedOnboarding": True}
TRUSTED_PROJECT_STATE = {"hasTrustDialogAccepted": True, "hasClaudeMdExternalIncludesWarningShown": True}
# Old approvals in the state, which the client would move into the project's own settings file.
MIGRATED_STATE_KEYS = ("enabledMcpjsonServers", "disabledMcpjsonServers", "enableAllProjectMcpServers")
# Flags that start something other than a new session in the working directory.
UNSUPPORTED_SESSION_FLAGS = (
    *("-c", "--continue", "-r", "--resume", "--session-id", "--from-pr", "--teleport"),
    *("-w", "--worktree", "--tmux", "--remote", "--cloud", "--bg", "--background", "--remote-control"),
    *("--init", "--init-only", "--maintenance", "--input-format", "--debug-file", "--chrome", "--"),
)
PRINT_FLAGS = ("-p", "--print")

# Other servers to which the client sends reports, or from which it fetches with the user's credentials.
AUXILIARY_URLS = (
    "https://claude.ai",
    "https://downloads.claude.ai",
    "https://platform.claude.com",
    "https://mcp-proxy.anthropic.com",
    "https://http-intake.logs.us5.datadoghq.com",
)

# The settings that an untrusted project may set: each affects the prompt, and none starts a program.
SAFE_PROJECT_SETTINGS = frozenset(
    (
        *("model", "outputStyle", "language", "attribution", "includeGitInstructions", "claudeMdExcludes"),
        *("autoMemoryEnabled", "disableBundledSkills", "disableWorkflows", "skillOverrides"),
        *("skillListingBudgetFraction", "skillListingMaxDescChars"),
    )
)

# The terminal output, with spaces removed, after a prompt has failed.
PROMPT_FAILURE_PATTERN = re.compile(r"APIError|blockedbyhook")
# The terminal output, with spaces removed, of a dialog. Only the user may answer one.
DIALOG_PATTERN = re.compile(r"[Ee]ntertoconfirm")
# A line of the client's debug log.
SERVER_EVENT_PATTERN = re.compile(
    r'\[DEBUG\] MCP server "(?P<name>[^"\n]+)": '
    r"(?:Starting connection|(?P<connected>Successfully connected)"
    r"|(?P<failed>Connection failed|Authentication required|Skipping connection))"
)
_MAX_SLUG_LENGTH = 200


def get_project_slug(directory: Path) -> str:
    return re.sub(r"[^a-zA-Z0-9]", "-", str(directory))


def find_memory_directories(config_dir: Path, project: Path) -> list[Path]:
    """Return the auto memory directories of `project`. A long slug is truncated and ends in a hash."""
    name = get_project_slug(project)
    pattern = name if len(name) <= _MAX_SLUG_LENGTH else f"{name[:_MAX_SLUG_LENGTH]}-*"
    return sorted(config_dir.glob(f"projects/{pattern}/memory"))

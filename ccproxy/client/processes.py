"""Identify Claude Code processes, and read the state that the client stores about background jobs."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ccproxy.client.providers import Env, is_enabled
from ccproxy.client.settings import ClientCommand, SettingsLayer, merge_layers, parse_client_command

# The client sets it for every command, hook and MCP server that it starts.
IN_SESSION_VARIABLE = "CLAUDECODE"
RUNTIMES = ("node", "nodejs", "bun")

# Some builds rename their process, as in `claude bg-spare`.
_PROCESS_TITLE_PATTERN = re.compile(r"claude( |$)")
_ROSTER_FILE = "daemon/roster.json"
_ROSTER_ERRORS = (OSError, ValueError, LookupError, TypeError, AttributeError)
_TLS_1_3_SUITES = range(0x1301, 0x1306)
_PREFERRED_LEGACY_SUITES = {0xC02B, 0xC02F}
# Some of these are recognized only as the first argument, so no option may be inserted before them.
_SUBCOMMANDS = re.compile(
    r"agents|attach|auth|auto-mode|config|daemon|doctor|gateway|import|install|kill|logs|mcp|plugins?|purge"
    r"|rc|remote-control|respawn|rm|self-hosted-runner|setup-token|stop|ultrareview|update|upgrade"
)


def is_client(command: Sequence[str], executable: str) -> bool:
    return bool(
        parse_client_command(command)
        or parse_client_command([executable])
        or _PROCESS_TITLE_PATTERN.match(" ".join(command))
    )


def matches_client_cipher_suites(cipher_suites: Sequence[int]) -> bool:
    """Return whether a ClientHello is Node's or Bun's. Python, Go, Rust, Java, curl and git do not match."""
    legacy_suites = [suite for suite in cipher_suites if suite not in _TLS_1_3_SUITES]
    return set(legacy_suites[:2]) == _PREFERRED_LEGACY_SUITES and cipher_suites[0] in _TLS_1_3_SUITES


def is_session_command(client: ClientCommand) -> bool:
    return not (client.arguments and _SUBCOMMANDS.fullmatch(client.arguments[0]))


def may_expose_proxy_variables(
    env: Env, layers: Sequence[SettingsLayer], client: ClientCommand | None
) -> bool:
    """Return whether the client may put its proxy variables on a command line, to start a teammate's pane."""
    has_teams = is_enabled(env, "CLAUDE_CODE_EXPERIMENTAL_AGENT_TEAMS") or (
        client and client.has_flag("--agent-teams")
    )
    mode = (client and client.get_option("--teammate-mode")) or merge_layers(layers).content.get(
        "teammateMode"
    )
    return bool(has_teams) and mode != "in-process"


def has_supervisor(config_dir: Path) -> bool:
    """Return whether background jobs may be started by a process that has another shell's variables."""
    return (config_dir / _ROSTER_FILE).exists()


def read_supervisor_pid(config_dir: Path) -> int | None:
    """Return the recorded process id of the supervisor, which may have exited since."""
    with contextlib.suppress(*_ROSTER_ERRORS):
        return int(_read_roster(config_dir)["supervisorPid"])
    return None


def is_job_command(client: ClientCommand) -> bool:
    """Return whether the command can start a background job."""
    if client.has_flag("--bg", "--background"):
        return True
    return bool(client.arguments) and client.arguments[0] in ("agents", "attach", "respawn")


def find_job_pids(config_dir: Path, argument: str) -> Iterator[int]:
    """Yield the process ids of the background jobs that received `argument`. Their command lines omit it."""
    with contextlib.suppress(*_ROSTER_ERRORS):
        for worker in _read_roster(config_dir)["workers"].values():
            if json.dumps(argument) in json.dumps(worker):
                yield int(worker["pid"])


def is_referenced_by_job(config_dir: Path, file_name: str) -> bool:
    """Return whether a background job will be passed `file_name` again when it is resumed."""
    for state_path in config_dir.glob("jobs/*/state.json"):
        with contextlib.suppress(OSError):
            if file_name.encode() in state_path.read_bytes():
                return True
    return False


def _read_roster(config_dir: Path) -> Any:
    return json.loads((config_dir / _ROSTER_FILE).read_bytes())

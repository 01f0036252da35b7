"""The configuration of a session that would start here: its client, project directory and settings."""

import shutil
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ccproxy.client import isolation, providers, settings
from ccproxy.client.installed_extensions import InstalledExtensions
from ccproxy.client.precedence import Configuration, read_configuration
from ccproxy.client.read_file_state_rules import ClientMode
from ccproxy.client.settings import ClientCommand, SettingsLayer, SettingsLevel
from ccproxy.errors import CcproxyError
from ccproxy.formats.json_utils import as_object, parse_object_or_empty
from ccproxy.live.installed_hooks import remove_installed_hooks
from ccproxy.models import Json
from ccproxy.paths import get_config_directories, get_home_directory

_MAX_LAUNCHER_BYTES = 100_000


class ClientConfig(Struct, kw_only=True):
    client: ClientCommand
    mode: ClientMode
    project: Path
    shell_env: dict[str, str]
    is_trusted: bool
    # An untrusted project's layers hold only the settings that cannot start a program.
    layers: list[SettingsLayer]

    @property
    def home(self) -> Path:
        return get_home_directory(self.shell_env)

    @property
    def config_dir(self) -> Path:
        return get_config_directories(self.shell_env)[0].absolute()

    @property
    def root(self) -> Path:
        """The directory under which the client stores this project's state and memory."""
        return settings.find_repository_root(self.project) or self.project

    @property
    def installed(self) -> InstalledExtensions:
        return InstalledExtensions(self.config_dir, self.project)

    @property
    def env(self) -> dict[str, str]:
        return providers.merge_environment(self.shell_env, self.layers)

    @property
    def settings(self) -> Json:
        return settings.merge_layers(self.layers).content

    @property
    def state(self) -> Json:
        return self.layers[0].content

    @property
    def project_state(self) -> Json:
        projects = as_object(self.state.get("projects"))
        directory_state = as_object(projects.get(self.project.as_posix()))
        repository_state = as_object(projects.get(self.root.as_posix()))
        return directory_state | repository_state

    def read_configuration(self) -> Configuration:
        """Read all settings. Unlike `layers`, include an untrusted project's, which `claude -p` applies."""
        return read_configuration(self.shell_env, self.project, self.client)

    def merge_levels(self, *levels: SettingsLevel) -> Json:
        return settings.merge_layers([layer for layer in self.layers if layer.level in levels]).content

    def get_server_levels(self) -> dict[str, SettingsLevel]:
        """Return the level that defines each MCP server that will start, excluding plugins' servers."""
        server_levels: dict[str, SettingsLevel] = dict.fromkeys(
            as_object(self.state.get("mcpServers")), "user"
        )
        if self.is_trusted:
            server_levels |= {
                name: "project"
                for name in list_project_servers(self.project)
                if self.is_server_approved(name)
            }
            server_levels |= dict.fromkeys(as_object(self.project_state.get("mcpServers")), "local")
        denied_names = [
            as_object(entry).get("serverName") for entry in get_list(self.settings, "deniedMcpServers")
        ]
        disabled_names = [*denied_names, *get_list(self.project_state, "disabledMcpServers")]
        return {name: level for name, level in server_levels.items() if name not in disabled_names}

    def is_server_approved(self, server: str) -> bool:
        """Return whether the user has approved `server`, which the project defines."""
        sources = (self.settings, self.project_state)
        if not self.is_trusted or any(
            server in get_list(source, "disabledMcpjsonServers") for source in sources
        ):
            return False
        return any(
            source.get("enableAllProjectMcpServers") or server in get_list(source, "enabledMcpjsonServers")
            for source in sources
        )

    def list_enabled_plugins(self) -> list[str]:
        return [
            name for name, is_enabled in as_object(self.settings.get("enabledPlugins")).items() if is_enabled
        ]


def get_list(content: Json, key: str) -> list[object]:
    """Return `content[key]` if it is a list, and otherwise an empty list."""
    value = content.get(key)
    return value if isinstance(value, list) else []


def read_json_object(path: Path) -> Json:
    """Read a JSON object. Like the client, treat an unreadable file as empty."""
    try:
        return parse_object_or_empty(path.read_bytes()) if path.is_file() else {}
    except OSError:
        return {}


def list_project_servers(project: Path) -> list[str]:
    files = (directory / isolation.SERVERS_FILE for directory in (project, *project.parents))
    return [name for file in files for name in as_object(read_json_object(file).get("mcpServers"))]


def read_client_config(
    command: Sequence[str], env: Mapping[str, str], project: Path, mode: ClientMode | None
) -> ClientConfig:
    command = [command] if isinstance(command, str) else command
    project = project.resolve()
    if not project.is_dir():
        raise CcproxyError(f"{project} is not a directory. Specify the project's directory.")
    shell_env = {
        name: value
        for name, value in env.items()
        if not isolation.PARENT_SESSION_VARIABLE_PATTERN.fullmatch(name)
    }
    client_command = _remove_print_flag(command)
    client = _resolve_client(client_command, shell_env)
    has_print_flag = len(client_command) != len(command)
    if has_print_flag:
        mode = "sdk"
    is_trusted = settings.is_trusted(shell_env, project)
    # ccproxy's hooks add nothing to a request, and would record each measurement as a session.
    layers = [
        replace(layer, content=remove_installed_hooks(layer.content))
        for layer in settings.read_layers(shell_env, project, client)
    ]
    for layer in layers:
        if layer.is_unreadable:
            raise CcproxyError(
                f"{layer.source} cannot be read as JSON, and was not changed. Correct it first."
            )
    if not is_trusted:
        layers = [
            _sanitize_layer(layer) if layer.level in ("project", "local") else layer for layer in layers
        ]
    return ClientConfig(
        client=client,
        mode=mode or "interactive",
        project=project,
        shell_env=shell_env,
        is_trusted=is_trusted,
        layers=layers,
    )


def _remove_print_flag(command: Sequence[str]) -> list[str]:
    """Return `command` without `-p` and the prompt that follows it."""
    return [
        argument
        for previous, argument in pairwise(["", *command])
        if argument not in isolation.PRINT_FLAGS
        and (previous not in isolation.PRINT_FLAGS or argument.startswith("-"))
    ]


def _resolve_client(command: Sequence[str], env: Mapping[str, str]) -> ClientCommand:
    """Parse and validate `command`.

    Paths are made absolute, because the client starts in another directory if the project is untrusted.
    """
    client = settings.parse_client_command(command) or ClientCommand(tuple(command[:1]), tuple(command[1:]))
    if not client.program or not all(
        first_argument.startswith("-") for first_argument in client.arguments[:1]
    ):
        raise CcproxyError(
            "Name Claude Code itself after --, with its options only: no prompt, no other program."
        )
    for argument in client.arguments:
        option = argument.partition("=")[0]
        if option in isolation.UNSUPPORTED_SESSION_FLAGS:
            raise CcproxyError(f"Only a new session in this directory can be measured. Omit {option}.")
    program = [
        str(Path(argument).absolute()) if _is_file_path(argument) else argument for argument in client.program
    ]
    if program[0].endswith(".js") and _is_file_path(program[0]):
        program.insert(0, "node")
    executable = shutil.which(program[0], path=env.get("PATH", ""))
    if not executable:
        raise CcproxyError(
            f"Cannot run {program[0]}: no such program. Name Claude Code's program or its cli.js after --."
        )
    path = Path(executable).absolute()
    if (
        path.stat().st_size < _MAX_LAUNCHER_BYTES
        and f"{isolation.CONFIG_DIR_VARIABLE}=".encode() in path.read_bytes()
    ):
        raise CcproxyError(
            f"{path} sets {isolation.CONFIG_DIR_VARIABLE}, "
            "so ccproxy cannot isolate it from your files and login. "
            "Set that in the shell, and name Claude Code itself."
        )
    return ClientCommand((str(path), *program[1:]), client.arguments)


def _is_file_path(argument: str) -> bool:
    return (Path(argument).name != argument or argument.endswith(".js")) and Path(argument).is_file()


def _sanitize_layer(layer: SettingsLayer) -> SettingsLayer:
    """Return `layer` with only the settings that cannot start a program."""
    content = {key: value for key, value in layer.content.items() if key in isolation.SAFE_PROJECT_SETTINGS}
    if deny_rules := get_list(as_object(layer.content.get("permissions")), "deny"):
        content["permissions"] = {"deny": deny_rules}
    plugins = as_object(layer.content.get("enabledPlugins"))
    if disabled_plugins := {name: False for name, is_enabled in plugins.items() if not is_enabled}:
        content["enabledPlugins"] = disabled_plugins
    return replace(layer, content=content)

"""Locate, read and merge the settings that Claude Code applies in a directory."""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ccproxy.models import Json
from ccproxy.paths import get_config_directories, get_home_directory

MANAGED_DIRECTORY = Path(
    {"darwin": "/Library/Application Support/ClaudeCode", "win32": r"C:\Program Files\ClaudeCode"}.get(
        sys.platform, "/etc/claude-code"
    )
)
MANAGED_PREFERENCES = Path("/Library/Managed Preferences")
_PREFERENCE_FILE = "com.anthropic.claudecode.plist"
_POLICY_KEY = r"SOFTWARE\Policies\ClaudeCode"

_CLIENT_PROGRAM_PATTERN = re.compile(
    r"(^|[/\\])(claude(\.exe|\.cmd)?|claude-code(@[\w.-]+|[/\\]cli\.js)?"
    r"|claude[/\\]versions[/\\][\w.-]+|claude-agent-sdk[/\\]cli\.js)$",
    re.IGNORECASE,
)
_LAUNCHERS = ("node", "bun", "npx", "bunx")

type SettingsLevel = Literal["global", "user", "project", "local", "flag", "managed"]


class SettingsLayer(Struct, frozen=True):
    level: SettingsLevel
    source: str
    content: Json
    is_unreadable: bool = False
    # Old clients do not read this location, or it is a cached copy of remote settings that can be stale.
    may_be_ignored: bool = False

    @property
    def settings(self) -> Json:
        """The settings in `content`. In the global file only `env` is a setting, and the rest is state."""
        if self.level != "global":
            return self.content
        return {"env": self.env} if self.env else {}

    @property
    def env(self) -> dict[str, str]:
        """The layer's environment variables, which override the shell's."""
        variables = {}
        for name, value in _as_object(self.content.get("env")).items():
            if value is not None:
                # Variable names are case-insensitive on Windows.
                normalized_name = name.upper() if sys.platform == "win32" else name
                variables[normalized_name] = _format_variable_value(value)
        return variables


class MergedSettings(Struct, frozen=True):
    """The effective settings, and the layers from which they were merged."""

    content: Json
    layers: Sequence[SettingsLayer]

    def find_defining_layer(self, *path: str) -> SettingsLayer | None:
        """Return the layer with the highest precedence that sets the value at `path`."""
        for layer in reversed(self.layers):
            value: object = layer.settings
            for key in path:
                value = _as_object(value).get(key)
            if value is not None:
                return layer
        return None


class ClientCommand(Struct, frozen=True):
    """A command line that starts Claude Code itself."""

    program: tuple[str, ...]
    arguments: tuple[str, ...]

    def has_flag(self, *flags: str) -> bool:
        return any(argument in flags for argument in self.arguments)

    def get_option(self, name: str) -> str | None:
        return self.extract_option(name)[0]

    def extract_option(self, name: str) -> tuple[str | None, list[str]]:
        """Return the last value of the option `name`, and the other arguments."""
        value = None
        other_arguments: list[str] = []
        remaining_arguments = iter(self.arguments)
        for argument in remaining_arguments:
            if argument == "--":
                other_arguments += [argument, *remaining_arguments]
            elif argument == name:
                value = next(remaining_arguments, None)
            elif argument.startswith(f"{name}="):
                value = argument.partition("=")[2]
            else:
                other_arguments.append(argument)
        return value, other_arguments


def parse_client_command(command: Sequence[str]) -> ClientCommand | None:
    for index, word in enumerate(command):
        if _CLIENT_PROGRAM_PATTERN.search(word):
            return ClientCommand(tuple(command[: index + 1]), tuple(command[index + 1 :]))
        if not (word.startswith("-") or Path(word).stem in _LAUNCHERS):
            break
    return None


def is_inline(settings: str) -> bool:
    return settings.lstrip().startswith("{")


def get_global_config_path(env: Mapping[str, str]) -> Path:
    """Return the path of the client's state file, which also holds trust and the user's MCP servers."""
    directory = get_config_directories(env)[0]
    return (directory if env.get("CLAUDE_CONFIG_DIR") else directory.parent) / ".claude.json"


def list_settings_files(env: Mapping[str, str], project: Path) -> list[tuple[SettingsLevel, Path]]:
    """Return the user and project settings paths, existing or not, in ascending order of precedence.

    A current client writes to the last path of a level.
    """
    user_path = get_config_directories(env)[0] / "settings.json"
    project_path = project / ".claude" / "settings.json"
    files: list[tuple[SettingsLevel, Path]] = [("user", user_path)]
    if project_path != user_path:
        files.append(("project", project_path))
    for directory in dict.fromkeys((project, _get_local_settings_root(env, project))):
        files.append(("local", directory / ".claude" / "settings.local.json"))
    return files


def read_layers(
    env: Mapping[str, str], project: Path, client: ClientCommand | None = None
) -> list[SettingsLayer]:
    """Return every layer that a client started in `project` would load, in ascending order of precedence."""
    file_layers = read_file_layers(env, project)
    enabled_levels = client.get_option("--setting-sources") if client else None
    if enabled_levels is not None:
        file_layers = [layer for layer in file_layers if layer.level in enabled_levels]
    layers = [_read_layer("global", get_global_config_path(env)), *file_layers]
    flag_value = client.get_option("--settings") if client else None
    if flag_value:
        if is_inline(flag_value):
            layers.append(_parse_layer("flag", "--settings", flag_value))
        else:
            layers.append(_read_layer("flag", project / flag_value))
    return layers + _read_managed_layers(env)


def read_file_layers(env: Mapping[str, str], project: Path) -> list[SettingsLayer]:
    """Return the user, project and local layers, in ascending order of precedence."""
    return [
        _read_layer(level, path, may_be_ignored=level == "local" and path.parent.parent != project)
        for level, path in list_settings_files(env, project)
    ]


def merge_layers(layers: Sequence[SettingsLayer]) -> MergedSettings:
    content: object = {}
    for layer in layers:
        content = _merge_values(content, layer.settings)
    return MergedSettings(_as_object(content), layers)


def _merge_values(lower: object, higher: object) -> object:
    if isinstance(lower, dict) and isinstance(higher, dict):
        return lower | {key: _merge_values(lower.get(key), value) for key, value in higher.items()}
    if isinstance(lower, list) and isinstance(higher, list):
        return lower + [item for item in higher if item not in lower]
    return lower if higher is None else higher


def is_trusted(env: Mapping[str, str], project: Path, client: ClientCommand | None = None) -> bool:
    """Return whether the client applies the settings of `project` without a trust dialog."""
    if client and client.has_flag("-p", "--print"):
        return True
    global_state = _read_layer("global", get_global_config_path(env)).content
    project_states = _as_object(global_state.get("projects"))
    directories = [project, *project.parents]
    if checkout := _find_checkout(project):
        # A repository does not inherit trust from a directory above it.
        directories = directories[: directories.index(checkout) + 1]
        directories.append(_resolve_main_checkout(checkout))
    return any(
        _as_object(project_states.get(directory.as_posix())).get("hasTrustDialogAccepted")
        for directory in directories
    )


def find_repository_root(project: Path) -> Path | None:
    """Return the root of the repository that contains `project`: for a worktree, the main checkout."""
    checkout = _find_checkout(project)
    return _resolve_main_checkout(checkout) if checkout else None


def _find_checkout(project: Path) -> Path | None:
    for directory in (project, *project.parents):
        if os.path.lexists(directory / ".git"):
            return directory
    return None


def _resolve_main_checkout(checkout: Path) -> Path:
    try:
        git_file_text = os.fsdecode((checkout / ".git").read_bytes())
        git_directory = checkout / git_file_text.removeprefix("gitdir:").strip()
        commondir_text = os.fsdecode((git_directory / "commondir").read_bytes())
        common_directory = (git_directory / commondir_text.strip()).resolve()
    except (OSError, ValueError):
        # In a main checkout `.git` is a directory, and a submodule has no `commondir`.
        return checkout
    return common_directory.parent if common_directory.name == ".git" else common_directory


def _get_local_settings_root(env: Mapping[str, str], project: Path) -> Path:
    """Return the repository root if the client reads local settings there, or else `project`."""
    root = find_repository_root(project)
    if sys.platform == "win32" or not root or root == get_home_directory(env).resolve():
        return project
    existing_paths = filter(os.path.lexists, (root, root / ".git", root / ".claude"))
    is_owned_by_user = all(path.lstat().st_uid == os.geteuid() for path in existing_paths)
    return root if is_owned_by_user else project


def _read_managed_layers(env: Mapping[str, str]) -> list[SettingsLayer]:
    """Return the managed layers.

    Only the non-empty source with the highest precedence applies, but `env` is merged from all sources.
    """
    drop_in_paths = sorted(MANAGED_DIRECTORY.glob("managed-settings.d/[!.]*.json"))
    sources = [
        [
            _read_layer("managed", path)
            for path in (MANAGED_DIRECTORY / "managed-settings.json", *drop_in_paths)
        ],
        [*_read_macos_preferences(env), *_read_registry("HKEY_LOCAL_MACHINE")],
        [
            _read_layer(
                "managed", get_config_directories(env)[0] / "remote-settings.json", may_be_ignored=True
            )
        ],
    ]
    layers: list[SettingsLayer] = []
    for source in sources:
        if any(layer.content and not layer.may_be_ignored for layer in source):
            layers = [replace(layer, content={"env": layer.env} if layer.env else {}) for layer in layers]
        layers += [layer for layer in source if layer.content or layer.is_unreadable]
    if not any(layer.content for layer in layers):
        layers += _read_registry("HKEY_CURRENT_USER")
    return layers


def _read_macos_preferences(env: Mapping[str, str]) -> Iterator[SettingsLayer]:
    """Yield the layer of a macOS configuration profile. The user's profile shadows the machine's."""
    for directory in (MANAGED_PREFERENCES / env.get("USER", ""), MANAGED_PREFERENCES):
        path = directory / _PREFERENCE_FILE
        if os.path.isfile(path):  # noqa: PTH113
            import plistlib
            from xml.parsers.expat import ExpatError

            try:
                yield SettingsLayer("managed", str(path), _as_object(plistlib.loads(path.read_bytes())))
            except (OSError, ValueError, ExpatError):
                yield SettingsLayer("managed", str(path), {}, is_unreadable=True)
            return


def _read_registry(hive: str) -> Iterator[SettingsLayer]:
    if sys.platform == "win32":
        import winreg

        try:
            with winreg.OpenKey(getattr(winreg, hive), _POLICY_KEY) as key:
                text = str(winreg.QueryValueEx(key, "Settings")[0])
        except OSError:
            return
        yield _parse_layer("managed", f"{hive}\\{_POLICY_KEY}", text)
    yield from ()


def _read_layer(level: SettingsLevel, path: Path, may_be_ignored: bool = False) -> SettingsLayer:
    try:
        # A pipe, as in `--settings <(…)`, can be read only once, so it is left for the client.
        return _parse_layer(level, str(path), path.read_bytes() if path.is_file() else b"", may_be_ignored)
    except OSError:
        return SettingsLayer(level, str(path), {}, is_unreadable=True)


def _parse_layer(
    level: SettingsLevel, source: str, text: str | bytes, may_be_ignored: bool = False
) -> SettingsLayer:
    try:
        decoded = text if isinstance(text, str) else text.decode("utf-8-sig", errors="replace")
        return SettingsLayer(
            level, source, _as_object(json.loads(decoded.strip() or "{}")), may_be_ignored=may_be_ignored
        )
    except (ValueError, RecursionError):
        # The client also ignores an invalid file.
        return SettingsLayer(level, source, {}, is_unreadable=True)


def _as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _format_variable_value(value: object) -> str:
    text = json.dumps(value) if isinstance(value, bool) else str(value)
    return text.encode(errors="replace").decode()

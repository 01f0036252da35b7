"""A scratch copy of the user's configuration, without credentials. The client modifies only this copy."""

import contextlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from ccproxy.client import dummy_credentials, isolation, setting_overrides, settings
from ccproxy.formats.json_utils import as_object
from ccproxy.models import Json
from ccproxy.paths import write_private_file
from ccproxy.proxy.config import EXTRA_CA_VARIABLE, NO_PROXY_VARIABLES, PROXY_VARIABLES
from ccproxy.startup import file_copy
from ccproxy.startup.client_config import ClientConfig, get_list, list_project_servers, read_json_object
from ccproxy.startup.plugins import get_plugins_directory

_PROXY_VARIABLES = {*PROXY_VARIABLES, *NO_PROXY_VARIABLES, EXTRA_CA_VARIABLE}


class LaunchSpec(Struct):
    """The command, environment and working directory of one client run."""

    command: list[str]
    env: dict[str, str]
    cwd: Path
    # Each scratch path that can appear in the prompt, paired with its value in a real session.
    path_replacements: list[tuple[str, str]]


class ConfigCopy:
    def __init__(self, config: ClientConfig, root: Path) -> None:
        self._config = config
        self._root = root
        env = config.env
        has_credentials_file = (config.config_dir / dummy_credentials.CREDENTIALS_FILE).exists()
        self.credentials = dummy_credentials.build_dummy_credentials(
            env, config.settings, config.state, has_credentials_file
        )
        self._plugins_directory = get_plugins_directory(config)
        file_copy.copy_plugins(self._plugins_directory, root / "plugins")
        cache_file = config.home / isolation.DCONF_CACHE_FILE
        self._cleanup_paths = [
            path for path in (cache_file, *cache_file.parents) if not os.path.lexists(path)
        ]
        self._mirror_root = root / "project"
        self._cwd = config.project if config.is_trusted else self._mirror_project()

    def prepare_launch(
        self,
        run_name: str,
        proxy_variables: Mapping[str, str],
        override_settings: Json,
        disabled_servers: Sequence[str] = (),
    ) -> LaunchSpec:
        """Create the files of one client run. Each run has its own directories, so runs share no state."""
        config = self._config
        run_directory = self._root / run_name
        config_directory = run_directory / "config"
        self._populate_config_directory(config_directory, override_settings, disabled_servers)
        variables = {
            **isolation.ISOLATION_VARIABLES,
            **self.credentials.variables,
            **proxy_variables,
            **self._create_run_directories(run_directory),
        }
        if (config.project / isolation.SCHEDULE_FILE).exists():
            variables |= isolation.DISABLE_CRON_VARIABLES
        # `--settings` gives an override precedence over the project's files, which are not copied.
        # A deny rule goes only in the user's file: in auto mode the client quotes the rules of files,
        # but not all rules of `--settings`.
        flag_overrides = {key: value for key, value in override_settings.items() if key != "permissions"}
        flag_settings = setting_overrides.merge_settings(
            _remove_credentials(config.merge_levels("flag")), flag_overrides
        )
        project_servers = list_project_servers(self._cwd)
        isolation_settings: Json = {
            **isolation.ISOLATION_SETTINGS,
            **self.credentials.settings,
            # These take precedence over the variables of every settings file except a managed one.
            "env": variables,
            "claudeMdExcludes": self._translate_exclusions(
                config_directory, setting_overrides.merge_settings(config.settings, override_settings)
            ),
            "enabledMcpjsonServers": [
                server for server in project_servers if config.is_server_approved(server)
            ],
            "disabledMcpjsonServers": [
                server for server in project_servers if not config.is_server_approved(server)
            ],
        }
        settings_path = run_directory / "settings.json"
        _write_json(settings_path, setting_overrides.merge_settings(flag_settings, isolation_settings))
        arguments = [*config.client.extract_option("--settings")[1], *isolation.ISOLATION_ARGUMENTS]
        real_temp_directory = (
            config.env.get(isolation.TEMPORARY_DIR_VARIABLE) or config.env.get("TMPDIR") or "/tmp"
        )
        path_replacements = [
            (str(config_directory), str(config.config_dir)),
            (str(self._root / "plugins"), str(self._plugins_directory)),
            (str(self._mirror_root), ""),
            (isolation.get_project_slug(self._mirror_root), ""),
            (str(run_directory / "tmp"), real_temp_directory),
        ]
        env = config.shell_env | variables | {"PWD": str(self._cwd), "TERM": "xterm-256color"}
        return LaunchSpec(
            [*config.client.program, *arguments, "--settings", str(settings_path)],
            {name: value for name, value in env.items() if value or name not in variables},
            self._cwd,
            path_replacements,
        )

    def remove_created_files(self) -> None:
        """Remove the desktop cache file and its empty parent directories, if they did not exist before."""
        for path in self._cleanup_paths:
            with contextlib.suppress(OSError):
                if path.is_dir():
                    path.rmdir()
                else:
                    path.unlink()

    def _create_run_directories(self, run_directory: Path) -> dict[str, str]:
        """Create the directories of one run, and return the variables that point to them."""
        env = self._config.env
        home = self._config.home
        (run_directory / "tmp").mkdir()
        for variable, default in isolation.SHARED_DIRS.items():
            file_copy.create_overlay(Path(env.get(variable) or home / default), run_directory / variable)
        return {
            **{variable: str(run_directory / variable) for variable in isolation.SHARED_DIRS},
            isolation.CONFIG_DIR_VARIABLE: str(run_directory / "config"),
            isolation.PLUGINS_DIR_VARIABLE: str(self._root / "plugins"),
            isolation.TEMPORARY_DIR_VARIABLE: str(run_directory / "tmp"),
            dummy_credentials.PROFILES_DIR_VARIABLE: str(run_directory / "profiles"),
        }

    def _populate_config_directory(
        self, config_directory: Path, override_settings: Json, disabled_servers: Sequence[str]
    ) -> None:
        config = self._config
        real_directory = self._config.config_dir
        _write_json(config_directory / isolation.STATE_FILE, self._build_state(disabled_servers))
        _write_json(
            config_directory / "settings.json",
            setting_overrides.merge_settings(
                _remove_credentials(config.merge_levels("user")), override_settings
            ),
        )
        if self.credentials.file:
            _write_json(config_directory / dummy_credentials.CREDENTIALS_FILE, self.credentials.file)
        for file in (
            *real_directory.glob(f"{isolation.CACHED_SETTINGS}*"),
            *real_directory.glob(f"{isolation.CACHED_LIMITS}*"),
        ):
            content = read_json_object(file)
            sanitized_content = _remove_credentials(content)
            if sanitized_content == content:
                file_copy.copy_file(file, config_directory / file.name)
            else:
                _write_json(config_directory / file.name, sanitized_content)
        for name in isolation.READ_ONLY_ENTRIES:
            if (real_directory / name).exists():
                file_copy.create_link((real_directory / name).resolve(), config_directory / name)
        prefix = "" if config.is_trusted else isolation.get_project_slug(self._mirror_root)
        for memory_directory in isolation.find_memory_directories(real_directory, config.root):
            target_directory = (
                config_directory / "projects" / f"{prefix}{memory_directory.parent.name}"[:255] / "memory"
            )
            for file in file_copy.find_markdown_files(memory_directory):
                file_copy.copy_file(file, target_directory / file.relative_to(memory_directory))

    def _build_state(self, disabled_servers: Sequence[str]) -> Json:
        config = self._config
        project_state = config.project_state if config.is_trusted else {}
        entry = {key: project_state[key] for key in project_state.keys() - isolation.MIGRATED_STATE_KEYS}
        entry |= isolation.TRUSTED_PROJECT_STATE
        entry["disabledMcpServers"] = [
            *get_list(config.project_state, "disabledMcpServers"),
            *disabled_servers,
        ]
        directories = (self._cwd, settings.find_repository_root(self._cwd) or self._cwd)
        projects = {"projects": {directory.as_posix(): entry for directory in directories}}
        return (
            _remove_credentials(config.state) | isolation.ONBOARDED_STATE | self.credentials.state | projects
        )

    def _translate_exclusions(self, config_directory: Path, content: Json) -> list[str]:
        """Return the `claudeMdExcludes` patterns of `content`, translated to the scratch paths."""
        real_directory = self._config.config_dir
        escaped_directory = setting_overrides.escape_glob(real_directory.as_posix())
        patterns = [pattern for pattern in get_list(content, "claudeMdExcludes") if isinstance(pattern, str)]
        prefixes = (f"{escaped_directory}/", f"{real_directory.as_posix()}/", "**/.claude/")
        exclusions = [
            f"{config_directory.as_posix()}/{pattern.removeprefix(prefix)}"
            for pattern in patterns
            for prefix in prefixes
            if pattern.startswith(prefix)
        ]
        exclusions += [
            self._mirror_root.as_posix() + pattern for pattern in patterns if pattern.startswith("/")
        ]
        # In a project under the home directory, an old client would also load a symlinked file as the
        # project's.
        if (real_directory / "CLAUDE.md").is_symlink():
            exclusions.append(f"{escaped_directory}/CLAUDE.md")
        return exclusions

    def _mirror_project(self) -> Path:
        """Copy an untrusted project's Markdown files and safe settings, and return the copy's directory.

        The copy contains nothing executable.
        """
        config = self._config
        directories = [config.project, *config.project.parents]
        claude_directories = [
            directory / ".claude" for directory in directories if directory / ".claude" != config.config_dir
        ]
        files = [directory / name for directory in directories for name in isolation.INSTRUCTION_FILES]
        for directory in claude_directories:
            files.extend(file_copy.find_markdown_files(directory / "rules"))
        files = file_copy.expand_imports(files)
        for directory in claude_directories:
            for name in isolation.MARKDOWN_DIRECTORIES:
                files.extend(file_copy.find_markdown_files(directory / name))
        for file in dict.fromkeys(files):
            if not file.is_relative_to(config.config_dir):
                file_copy.copy_file(file, self._get_mirror_path(file))
        cwd = self._get_mirror_path(config.project)
        _write_json(cwd / ".claude" / "settings.json", config.merge_levels("project", "local"))
        checkout = next((directory for directory in directories if (directory / ".git").exists()), None)
        if checkout:
            # An empty repository triggers the client's git instructions. The real one can run programs.
            for name in ("objects", "refs"):
                (self._get_mirror_path(checkout) / ".git" / name).mkdir(parents=True, exist_ok=True)
            (self._get_mirror_path(checkout) / ".git" / "HEAD").write_text("ref: refs/heads/main\n")
        return cwd

    def _get_mirror_path(self, path: Path) -> Path:
        return self._mirror_root.joinpath(*path.parts[1:])


def _remove_credentials(content: Json) -> Json:
    """Return `content` without credential variables, and without variables that could bypass the proxy."""
    if "env" not in content:
        return content
    env = {
        name: value
        for name, value in as_object(content["env"]).items()
        if name not in _PROXY_VARIABLES and not dummy_credentials.is_credential_variable(name)
    }
    return content | {"env": env}


def _write_json(path: Path, content: Json) -> None:
    write_private_file(path, json.dumps(content).encode())

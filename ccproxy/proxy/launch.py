"""Route a command's calls to the proxy, regardless of its environment and settings."""

import hashlib
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil
from msgspec import Struct
from msgspec.structs import replace

from ccproxy.client import processes, providers, settings
from ccproxy.errors import CcproxyError
from ccproxy.formats.json_utils import as_object, as_text, parse_object_or_empty
from ccproxy.paths import write_private_file
from ccproxy.proxy import settings_file
from ccproxy.proxy.config import (
    CLIENT_CERTIFICATE_VARIABLES,
    EXTRA_CA_VARIABLE,
    NO_PROXY_VARIABLES,
    PROXY_VARIABLES,
    TOOL_CA_VARIABLES,
    build_proxy_config,
    is_proxy_url_for_port,
)
from ccproxy.proxy.socket_owner import can_trace_sockets

# Records what `ccproxy run` changed, so that a nested run can restore the original environment.
_OUTER_RUN_VARIABLE = "CCPROXY_OUTER"
_ROUTING_VARIABLES = {*PROXY_VARIABLES, *NO_PROXY_VARIABLES, EXTRA_CA_VARIABLE, *CLIENT_CERTIFICATE_VARIABLES}
# The keys that mean the same in a copy. Others can hold paths that are relative to their file.
_RELOCATABLE_KEYS = {"env", "$schema", "model"}


class VariableOverride(Struct, frozen=True):
    """A variable that ccproxy must set, and that a settings file sets again."""

    name: str
    layer: settings.SettingsLayer

    def __str__(self) -> str:
        fix = "Ask its owner to move it" if self.layer.level == "managed" else "Move it"
        return f"{self.layer.source} sets {self.name}, which overrides ccproxy's. {fix} to a shell variable."


class CommandLaunch:
    """A command's proxy setup. Raises CcproxyError if the proxy would change what it reaches, or how."""

    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        project_directory: Path,
        upstream: str | None = None,
        serve_port: int | None = None,
    ) -> None:
        """`serve_port` is the port of `ccproxy serve`, which must not be chained to as a user's proxy."""
        self._command = list(command)
        self._client_command = settings.parse_client_command(command)
        self._shell_env = _restore_outer_environment(env)
        self._upstream = upstream or get_inherited_upstream(env)
        self.layers = settings.read_layers(self._shell_env, project_directory, self._client_command)
        if not settings.is_trusted(self._shell_env, project_directory, self._client_command):
            self._refuse_untrusted_routes()
        self.env = providers.merge_environment(self._shell_env, self.layers)
        serve_variables = [
            name
            for name in PROXY_VARIABLES
            if serve_port and is_proxy_url_for_port(self.env.get(name, ""), serve_port)
        ]
        effective_variable = "https_proxy" if self.env.get("https_proxy") else "HTTPS_PROXY"
        self.uses_serve_proxy = effective_variable in serve_variables
        self.env = {name: value for name, value in self.env.items() if name not in serve_variables}
        self.hidden_route = providers.find_uninterceptable_route(self.env, self.layers)
        urls = providers.list_possible_urls(
            self._shell_env, self.layers, loads_all=bool(self._client_command)
        )
        self.config = build_proxy_config(self.env, self._upstream, urls)
        if (
            processes.may_expose_proxy_variables(self.env, self.layers, self._client_command)
            and can_trace_sockets()
        ):
            self.config = replace(self.config, includes_password=False)
        required_variables = [
            "HTTPS_PROXY" if sys.platform == "win32" else "https_proxy",
            *self.config.no_proxy_overrides,
        ]
        if any(api.scheme == "https" for api in self.config.apis):
            required_variables.append(EXTRA_CA_VARIABLE)
        layer_by_variable = {name: layer for layer in self.layers for name in layer.env}
        self.overrides = [
            VariableOverride(name, layer_by_variable[name])
            for name in required_variables
            if name in layer_by_variable
        ]
        # The overrides that `--settings` cannot undo.
        self.blocking_overrides = [
            override
            for override in self.overrides
            if override.layer.level == "managed" or not self._accepts_settings_flag()
        ]

    def check(self) -> None:
        """Raise CcproxyError if calls could bypass the upstream, or the client would reject the CA.

        Without an upstream, a client that only bypasses the proxy still works.
        """
        if self._upstream and self.hidden_route:
            raise CcproxyError(
                f"{self.hidden_route} can make calls bypass --upstream, so nothing was started."
            )
        if self._upstream and self.uses_running_supervisor():
            raise CcproxyError(
                "Claude Code's supervisor is already running, and this job would bypass --upstream. "
                "Stop it first: claude daemon stop --any"
            )
        for override in self.blocking_overrides:
            if override.name == EXTRA_CA_VARIABLE or self._upstream:
                raise CcproxyError(str(override))

    def uses_running_supervisor(self) -> bool:
        """Return whether the command delegates to a process that will not get the proxy variables."""
        if not (self._client_command and processes.is_job_command(self._client_command)):
            return False
        if self._needs_settings_flag():
            return False
        pid = processes.read_supervisor_pid(Path(self.config.client_config_directory))
        return pid is not None and psutil.pid_exists(pid)

    def build_command(self, variables: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
        """Return the command and its environment for the running proxy's `variables`."""
        added_variables = self.build_added_variables(variables)
        if not (self._client_command and self._needs_settings_flag()):
            return self._command, self._shell_env | added_variables
        # The client takes only one `--settings`, so the user's own is merged with ours.
        user_layer = self._get_flag_layer()
        path = settings_file.get_settings_path(variables)
        settings_file.write_settings(
            path, user_layer.content | {"env": user_layer.env | added_variables}, user_layer.content
        )
        arguments = self._client_command.extract_option("--settings")[1]
        command = [*self._client_command.program, "--settings", str(path), *arguments]
        return command, self._shell_env | added_variables

    def build_added_variables(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Return all that is added to the command's environment for the running proxy's `variables`."""
        added_variables = dict(variables)
        if self._upstream:
            added_variables |= self._write_tool_ca_bundles(variables[EXTRA_CA_VARIABLE])
        changes = {name: [value, self._shell_env.get(name)] for name, value in added_variables.items()}
        outer_run = json.dumps({"set": changes, "upstream": self._upstream})
        return added_variables | {_OUTER_RUN_VARIABLE: outer_run}

    def _write_tool_ca_bundles(self, ca_bundle_path: str) -> dict[str, str]:
        """Add our CA to the tools' bundles: with an upstream, no API connection is passed through."""
        import ssl

        import certifi

        default_ca_path = (
            self.env.get(TOOL_CA_VARIABLES[0]) or ssl.get_default_verify_paths().cafile or certifi.where()
        )
        bundle_paths = {}
        for name in TOOL_CA_VARIABLES:
            tool_ca_path = Path(self.env.get(name) or default_ca_path)
            if tool_ca_path.is_file():
                content = tool_ca_path.read_bytes() + b"\n" + Path(ca_bundle_path).read_bytes()
                path = Path(ca_bundle_path).with_name(f"tools-{hashlib.sha256(content).hexdigest()[:12]}.pem")
                if not path.exists():
                    write_private_file(path, content)
                bundle_paths[name] = str(path)
        return bundle_paths

    def _needs_settings_flag(self) -> bool:
        if self.overrides != self.blocking_overrides:
            return True
        if not (
            self._client_command
            and self._accepts_settings_flag()
            and processes.is_session_command(self._client_command)
        ):
            return False
        # A background job gets the arguments of its session, but the environment of its supervisor.
        return bool(self._upstream) or processes.has_supervisor(Path(self.config.client_config_directory))

    def _get_flag_layer(self) -> settings.SettingsLayer:
        return next(
            (layer for layer in self.layers if layer.level == "flag"), settings.SettingsLayer("flag", "", {})
        )

    def _accepts_settings_flag(self) -> bool:
        if not self._client_command:
            return False
        flag = self._client_command.get_option("--settings")
        if not flag:
            return True
        user_layer = self._get_flag_layer()
        if settings.is_inline(flag):
            return not user_layer.is_unreadable
        return bool(user_layer.content) and user_layer.content.keys() <= _RELOCATABLE_KEYS

    def _refuse_untrusted_routes(self) -> None:
        """Prevent a cloned repository from setting a proxy and a CA that would receive the user's key."""
        for layer in self.layers:
            if layer.level not in ("project", "local"):
                continue
            names = sorted(_ROUTING_VARIABLES & layer.env.keys())
            if names:
                raise CcproxyError(
                    f"{layer.source} sets {names[0]}, and this directory is not yet trusted. "
                    "Accept Claude Code's trust dialog here, then start again."
                )


def get_inherited_upstream(env: Mapping[str, str]) -> str | None:
    return as_text(parse_object_or_empty(env.get(_OUTER_RUN_VARIABLE, "").encode()).get("upstream")) or None


def _restore_outer_environment(env: Mapping[str, str]) -> dict[str, str]:
    """Undo an outer `ccproxy run`. Through both proxies, every call would be recorded twice."""
    shell_env = dict(env)
    changes = as_object(parse_object_or_empty(shell_env.pop(_OUTER_RUN_VARIABLE, "").encode()).get("set"))
    for name, change in changes.items():
        match change:
            case [set_value, str(original_value)] if shell_env.get(name) == set_value:
                shell_env[name] = original_value
            case [set_value, None] if shell_env.get(name) == set_value:
                del shell_env[name]
    return shell_env

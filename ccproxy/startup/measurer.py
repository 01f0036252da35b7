"""Run the user's client once per measurement, each time on a copy of their configuration."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Self

from ccproxy.client import injection_sources, isolation, setting_overrides
from ccproxy.errors import CcproxyError
from ccproxy.harness.first_call_api import FirstCallApi
from ccproxy.models import Json
from ccproxy.proxy.protocol import DiagnosticCode
from ccproxy.startup.client_config import ClientConfig, read_json_object
from ccproxy.startup.config_copy import ConfigCopy
from ccproxy.startup.first_call import FirstCallBreakdown
from ccproxy.startup.override_discovery import OverrideCandidate
from ccproxy.startup.probe import McpWaitPolicy, Prober, ProbeResult
from ccproxy.startup.proxy_setup import ProxySetup, build_proxy_variables
from ccproxy.startup.scratch import create_scratch_directory
from ccproxy.tokens.counting import Tokenizer

# The delay after the last MCP server has connected, on the first attempt and on a retry.
_FIRST_WAIT_SECONDS = 0.4
_RETRY_WAIT_SECONDS = 3.0


class FirstCallMeasurer:
    """A context manager that measures first calls. Call `measure_initial` first.

    Then, within `start_proxy`, call `measure_baseline`, and `measure_overrides` from any thread.
    """

    def __init__(self, config: ClientConfig, tokenizer: Tokenizer, other_apis: Sequence[str] = ()) -> None:
        self._config = config
        self._tokenizer = tokenizer
        self._proxy_setup = ProxySetup(config, other_apis)
        self._run_numbers = itertools.count()
        self._initial_call: FirstCallBreakdown | None = None
        # Whether hooks or MCP servers start, which can need time and the network.
        self.has_programs = False
        self.connected_servers: list[str] = []
        self.failed_servers: list[str] = []
        # The servers in the baseline prompt. A run is comparable only if its prompt has them too.
        self._servers_in_prompt: list[str] = []

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as cleanup:
            self._directory = cleanup.enter_context(create_scratch_directory())
            self.config_copy = ConfigCopy(self._config, self._directory)
            cleanup.callback(self.config_copy.remove_created_files)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @contextlib.contextmanager
    def start_proxy(self) -> Iterator[None]:
        cached_settings = read_json_object(self._config.config_dir / isolation.CACHED_SETTINGS)
        cached_limits = read_json_object(self._config.config_dir / isolation.CACHED_LIMITS)
        with (
            FirstCallApi(cached_settings, cached_limits) as api,
            self._proxy_setup.open_harness(self._directory, api, allow_network=self.has_programs) as harness,
        ):
            self._proxy = harness.proxy
            self._prober = Prober(api, self._config.mode, self._directory)
            yield

    def measure_initial(self) -> FirstCallBreakdown:
        """Measure the first call without waiting for MCP servers, and without network access."""
        config = self._config
        with self.start_proxy():
            try:
                result = self._run_probe({}, None)
            except CcproxyError as error:
                raise CcproxyError(f"{error}{self._describe_refused_hosts()}") from error
        extensions = (
            result.servers
            or config.get_server_levels()
            or config.list_enabled_plugins()
            or config.settings.get("hooks")
        )
        self.has_programs = bool(extensions) or config.client.has_flag("--mcp-config", "--plugin-dir")
        self._initial_call = self._count_tokens(result)
        return self._initial_call

    def measure_baseline(self) -> FirstCallBreakdown:
        """Measure the first call once hooks and servers have had the network, and time to connect."""
        if self._initial_call and not self.has_programs:
            return self._initial_call
        result = self._run_probe(
            {}, McpWaitPolicy(self._config.get_server_levels().keys(), _FIRST_WAIT_SECONDS)
        )
        self.connected_servers = sorted(
            name for name, has_connected in result.servers.items() if has_connected
        )
        self.failed_servers = sorted(result.servers.keys() - self.connected_servers)
        call = self._count_tokens(result)
        is_late = bool(_find_missing_servers(call, self.connected_servers))
        # The client's text about a failed server depends on timing, and would be mistaken for a saving.
        if self.failed_servers or is_late:
            wait_seconds = _RETRY_WAIT_SECONDS if is_late else _FIRST_WAIT_SECONDS
            wait_policy = McpWaitPolicy(set(self.connected_servers), wait_seconds)
            call = self._count_tokens(self._run_probe({}, wait_policy))
        self._servers_in_prompt = [
            name for name in self.connected_servers if not _find_missing_servers(call, [name])
        ]
        return call

    def measure_overrides(self, candidates: Sequence[OverrideCandidate]) -> FirstCallBreakdown:
        settings = setting_overrides.merge_settings(
            *(candidate.override.settings for candidate in candidates)
        )
        servers = [
            name
            for name in self._servers_in_prompt
            if not any(candidate.disables_server(name) for candidate in candidates)
        ]
        for wait_seconds in (_FIRST_WAIT_SECONDS, _RETRY_WAIT_SECONDS):
            wait_policy = McpWaitPolicy(set(servers), wait_seconds) if self.has_programs else None
            call = self._count_tokens(self._run_probe(settings, wait_policy))
            missing_servers = _find_missing_servers(call, servers)
            if not missing_servers:
                return call
        raise CcproxyError(f"The MCP server {missing_servers[0]} did not connect this time.")

    def cancel(self) -> None:
        self._prober.cancelled.set()

    def _run_probe(self, settings: Json, wait_policy: McpWaitPolicy | None) -> ProbeResult:
        run_name = f"{next(self._run_numbers):03}"
        proxy_variables = build_proxy_variables(self._proxy)
        return self._prober.capture_first_call(
            self.config_copy.prepare_launch(run_name, proxy_variables, settings, self.failed_servers),
            wait_policy,
        )

    def _count_tokens(self, result: ProbeResult) -> FirstCallBreakdown:
        return FirstCallBreakdown(result.exchange, self._tokenizer, self._config.installed)

    def _describe_refused_hosts(self) -> str:
        hosts = ", ".join(
            diagnostic.host
            for diagnostic in self._proxy.diagnostics
            if diagnostic.code in (DiagnosticCode.OTHER_HOST, DiagnosticCode.BLOCKED)
        )
        if not hosts:
            return ""
        return f"\nIt was blocked from reaching {hosts}. If one is your gateway, pass its URL to --upstream."


def _find_missing_servers(call: FirstCallBreakdown, servers: Sequence[str]) -> list[str]:
    return [name for name in servers if not call.tokens_by_source[injection_sources.format_mcp_source(name)]]

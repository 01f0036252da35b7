"""Route every model API URL to the mock API, and refuse to start a client that could bypass the proxy."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from ccproxy.client import isolation, providers
from ccproxy.errors import CcproxyError
from ccproxy.harness.harness import Harness, open_harness
from ccproxy.harness.mock_server import MockServer
from ccproxy.proxy.config import EXTRA_CA_VARIABLE, NO_PROXY_VARIABLES, PROXY_VARIABLES, build_proxy_config
from ccproxy.proxy.process import ProxyProcess
from ccproxy.startup.client_config import ClientConfig


class ProxySetup:
    def __init__(self, config: ClientConfig, other_apis: Sequence[str]) -> None:
        self._config = config
        other_urls = (*other_apis, providers.DEFAULT_API_URL, *isolation.AUXILIARY_URLS)
        self._api_urls = providers.list_possible_urls(config.shell_env, config.layers)
        self._api_urls += [(url, "--upstream") for url in other_urls]
        self._refuse_proxy_bypass()

    def open_harness(
        self, directory: Path, server: MockServer, allow_network: bool
    ) -> AbstractContextManager[Harness]:
        """Start the proxy. Without `allow_network`, only `server` can be reached.

        With `allow_network`, hooks and MCP servers can reach hosts that are not an API. Use it only for
        a client whose model calls have already arrived at `server` without it.
        """
        environment = dict(self._config.env) if allow_network else {}
        # Keeps the user's configuration directory out of the proxy's configuration.
        environment[isolation.CONFIG_DIR_VARIABLE] = str(directory / "proxy")
        return open_harness(
            directory, server, environment=environment, api_urls=self._api_urls, allow_network=allow_network
        )

    def _refuse_proxy_bypass(self) -> None:
        config = self._config
        if route := providers.find_uninterceptable_route(config.env, config.layers):
            raise CcproxyError(f"{route} can route model calls around ccproxy, so nothing was started.")
        for layer in config.layers:
            # The cached policy is copied without these variables. Other managed files override ccproxy's.
            if layer.level == "managed" and not Path(layer.source).is_relative_to(config.config_dir):
                no_proxy_variables = {name: layer.env.get(name, "") for name in NO_PROXY_VARIABLES}
                exempting_names = build_proxy_config(
                    no_proxy_variables, None, self._api_urls
                ).no_proxy_overrides
                routing_names = {
                    *PROXY_VARIABLES,
                    EXTRA_CA_VARIABLE,
                    isolation.CONFIG_DIR_VARIABLE,
                    *exempting_names,
                }
                if names := sorted(routing_names & layer.env.keys()):
                    raise CcproxyError(
                        f"{layer.source} sets {names[0]}, which could route model calls around ccproxy, "
                        "so nothing was started. Ask its owner to move it to a shell variable."
                    )


def build_proxy_variables(proxy: ProxyProcess) -> dict[str, str]:
    """Return variables that send all traffic to `proxy`, which applies the user's proxy exceptions."""
    variables = proxy.variables
    return (
        variables
        | dict.fromkeys(PROXY_VARIABLES, variables["https_proxy"])
        | dict.fromkeys(NO_PROXY_VARIABLES, "")
    )

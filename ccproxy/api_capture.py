"""Capture an Agent SDK program's calls. `ccproxy.api` exports `Capture` and `capture`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ccproxy.errors import CcproxyError
from ccproxy.paths import get_config_directories, get_data_directory

# Every user of `ccproxy.api` imports this module, so the proxy and the analysis are imported on demand.
if TYPE_CHECKING:
    from ccproxy.proxy.process import ProxyProcess
    from ccproxy.schemas.session import Report


class Capture:
    """A running proxy. Get one from `capture`."""

    def __init__(self, proxy: ProxyProcess, env: dict[str, str], config: list[Path]) -> None:
        self._proxy = proxy
        self._config_directories = config
        self.env = env
        """The variables to add to the client's environment."""

    @property
    def sessions(self) -> list[str]:
        """The ids of the sessions captured so far, the oldest first."""
        self._proxy.flush()
        return list(self._proxy.recorded)

    @property
    def lost_calls(self) -> int:
        """How many calls passed through but could not be stored."""
        self._proxy.flush()
        return self._proxy.dropped.total()

    @property
    def staying_for(self) -> list[int]:
        """After the block: the ids of the processes for which the proxy kept running."""
        return [process.pid for process in self._proxy.dependent_processes]

    def report(self, session: str | None = None, *, tokenizer: str = "ctok") -> Report:
        """Return a report of every call that has ended, by default for the session that began last."""
        from ccproxy.queries.session_report import SessionReportQuery
        from ccproxy.sessions.catalog import SessionCatalog
        from ccproxy.store.transcript_discovery import get_project_roots
        from ccproxy.views.messages.reports import add_messages

        session_ids = self.sessions
        if not (session or session_ids):
            raise CcproxyError("No call was captured yet. Give the SDK `env=proxy.env`, and send a prompt.")
        roots = get_project_roots(get_data_directory(), self._config_directories)
        catalog = SessionCatalog(get_data_directory(), roots)
        query = SessionReportQuery(catalog, os.fspath(session or session_ids[-1]), tokenizer)
        return add_messages(query.load_report())


@contextmanager
def capture(
    *,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    upstream: str | None = None,
) -> Iterator[Capture]:
    """Run a proxy for the length of the block. It changes nothing in this process's environment.

    If programs that were given `Capture.env` still run at the end, the proxy stays until they have
    ended, and logs a warning that names them.

    `env` and `cwd` are those that you would have given the SDK; `Capture.env` includes `env`.
    `upstream` sends what was meant for the API to that URL. Raises CcproxyError if it cannot start.
    """
    import logging

    from ccproxy.formats.escaping import escape_control_characters
    from ccproxy.proxy import diagnostic_messages
    from ccproxy.proxy.launch import CommandLaunch
    from ccproxy.proxy.process import ProxyProcess

    extra_env = dict(env or {})
    launch = CommandLaunch([], {**os.environ, **extra_env}, Path(cwd or Path.cwd()), upstream)
    launch.check()
    proxy = ProxyProcess(get_data_directory(), launch.config, lingers=True)
    try:
        with proxy:
            yield Capture(
                proxy,
                extra_env | launch.build_added_variables(proxy.variables),
                get_config_directories(launch.env),
            )
    finally:
        messages = [*map(diagnostic_messages.format_warning, proxy.diagnostics)]
        messages += [
            f"{call_count:,} of the calls were not recorded. {reason}"
            for reason, call_count in proxy.dropped.items()
        ]
        if proxy.dependent_processes:
            messages.append(
                diagnostic_messages.format_lingering_notice(
                    proxy.port, proxy.dependent_processes, proxy.diagnostics
                )
            )
        for message in filter(None, messages):
            logging.getLogger("ccproxy").warning("ccproxy: %s", escape_control_characters(message))

"""Give advice this machine's settings, and the extensions that its whole history uses."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from ccproxy.analysis.advice.environment import AdviceEnvironment
from ccproxy.client.precedence import ProjectConfigurations
from ccproxy.schemas.advice import Subject
from ccproxy.sessions.catalog import SessionCatalog
from ccproxy.sessions.indexer import IndexedSession, SessionIndexer

# Each batch has this many times as many sessions as all earlier ones.
_BATCH_GROWTH_FACTOR = 3
_FIRST_BATCH_SIZE = 20


def build_local_environment(load_sessions: Callable[[], Iterable[IndexedSession]]) -> AdviceEnvironment:
    def load_invoked_subjects() -> Iterator[Subject]:
        return (subject for session in load_sessions() for subject in session.summary.invoked_subjects)

    return AdviceEnvironment(ProjectConfigurations(os.environ).get_configuration, load_invoked_subjects)


def build_session_environment(catalog: SessionCatalog, is_local: bool) -> AdviceEnvironment:
    """Return the environment of one session's findings. `is_local` means that it ran on this machine."""
    if not is_local:
        return AdviceEnvironment()
    return build_local_environment(partial(load_session_summaries, catalog))


def load_session_summaries(catalog: SessionCatalog) -> Iterator[IndexedSession]:
    """Yield every session, the latest first, from the tables that need no token counts.

    It uses a copy of `catalog`, because another session's storage fault is no part of a report.
    """
    indexer = SessionIndexer(SessionCatalog(catalog.data_directory, catalog.roots))
    entries = indexer.catalog.list_sessions()
    start = 0
    while start < len(entries):
        end = start + max(_FIRST_BATCH_SIZE, _BATCH_GROWTH_FACTOR * start)
        yield from indexer.load_sessions(entries[start:end])
        start = end

"""Give requests an open session, and tell a page whether its session has changed."""

import functools
import time
from collections.abc import Iterator
from contextlib import contextmanager

from flask import Response, abort, request

from ccproxy.paths import get_data_directory
from ccproxy.queries.cached_session import CachedSession
from ccproxy.queries.session_cache import SessionCache, UnknownSessionError
from ccproxy.queries.session_version import SessionVersionReader

_get_cache = functools.cache(SessionCache)
_get_version_reader = functools.lru_cache(maxsize=8)(SessionVersionReader)


@contextmanager
def open_session(session_id: str) -> Iterator[CachedSession]:
    """Query and render inside the block, which holds the session's lock. An unknown id is a 404 error."""
    with _translate_unknown_session(session_id), _get_cache(get_data_directory()).open(session_id) as session:
        yield session


def require_changed_session(session_id: str) -> str:
    """Return the session's version. End the request with 304 if its If-None-Match header has that version.

    Call it before `open_session`, so that a page is never older than its version.
    """
    with _translate_unknown_session(session_id):
        version = _get_version_reader(get_data_directory(), session_id).read_version(time.time())
    if version in request.if_none_match:
        abort(Response(status=304))
    return version


@contextmanager
def _translate_unknown_session(session_id: str) -> Iterator[None]:
    try:
        yield
    except UnknownSessionError:
        abort(404, f"No session has the id {session_id!r}, and it is not a unique prefix of one.")

"""Serve the app on loopback."""

import ctypes
import errno
import logging
import os
import platform
import secrets
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from waitress.server import create_server

from ccproxy.errors import CcproxyError
from ccproxy.sessions.process_pool import allow_spawned_workers
from ccproxy.web.app import create_app
from ccproxy.web.indexing import IndexJob
from ccproxy.web.live_monitor import get_live_monitor
from ccproxy.web.peer_check import select_peer_check
from ccproxy.web.routes.history import preload_history
from ccproxy.web.security import LOOPBACK_ADDRESS, TOKEN_PARAMETER, AccessControl

# A bookmark stays valid only if the port does.
DEFAULT_PORT = 18790
# Requests wait for the locks of the history and of the sessions, and must leave threads for the Now view.
_THREAD_COUNT = 16
_MAX_REQUEST_BODY_BYTES = 1024
# From glibc's malloc.h.
_M_ARENA_MAX = -8


class WebServer:
    def __init__(self, listener: socket.socket) -> None:
        self._token = secrets.token_urlsafe()
        self._port = listener.getsockname()[1]
        self.app = create_app(AccessControl(self._token, select_peer_check(listener)))
        self._server = create_server(
            self.app,
            sockets=[listener],
            threads=_THREAD_COUNT,
            max_request_body_size=_MAX_REQUEST_BODY_BYTES,
            ident="ccproxy",
        )

    def get_login_url(self, path: str) -> str:
        return f"http://{LOOPBACK_ADDRESS}:{self._port}{path}?{TOKEN_PARAMETER}={self._token}"

    def serve_requests(self) -> None:
        """Serve until KeyboardInterrupt."""
        self._server.run()


@contextmanager
def open_server(port: int | None) -> Iterator[WebServer]:
    """Listen on `port`. None is the default port or, if that is in use, any free one."""
    # Waitress warns of each queued request.
    logging.getLogger("waitress").setLevel(logging.ERROR)
    allow_spawned_workers()
    _share_malloc_arena()
    with _create_listener(port) as listener:
        server = WebServer(listener)
        index_job = IndexJob(server.app, partial(preload_history, server.app))
        with closing(index_job), closing(get_live_monitor(server.app)):
            yield server


def _share_malloc_arena() -> None:
    """glibc gives each thread an arena, and each would retain the memory of its largest request."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _create_listener(port: int | None) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK_ADDRESS, DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _create_listener(0)
        reason = "it is in use" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0).lower()
        raise CcproxyError(
            f"Cannot listen on port {port}: {reason}. Choose another with --port, or omit that option."
        ) from error

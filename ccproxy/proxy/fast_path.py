"""Reduce the Python overhead of each request, using private parts of mitmproxy and pyOpenSSL.

The cost is not per byte. It is per chunk in mitmproxy's layers, per TLS record in pyOpenSSL, and per
hook in every addon. A test pins a digest of each part that is replaced.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

from mitmproxy import ctx
from mitmproxy.connection import Connection
from mitmproxy.proxy import commands, mode_servers
from OpenSSL import SSL

logger = logging.getLogger(__name__)

# The most that asyncio reads from a socket at once. mitmproxy would read a quarter of it.
_READ_BUFFER_BYTES = 256 * 1024
# Includes space for the TLS record headers.
_TLS_BUFFER_BYTES = _READ_BUFFER_BYTES + 16 * 1024

_lib = SSL._lib  # type: ignore[attr-defined]
_ffi = SSL._ffi  # type: ignore[attr-defined]
# Only the event loop's thread uses it.
_plaintext_buffer = _ffi.new("char[]", _TLS_BUFFER_BYTES)


class _LargeBufferReader:
    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader = reader
        # With a lower limit, asyncio pauses and resumes the socket for every read.
        reader._limit = _READ_BUFFER_BYTES  # type: ignore[attr-defined]

    def read(self, _: int) -> Awaitable[bytes]:
        return self._reader.read(_READ_BUFFER_BYTES)


@cache
def _get_hook_listeners(hook: str) -> list[Callable[..., Any]]:
    return [listener for addon in ctx.master.addons.chain if (listener := getattr(addon, hook, None))]


class _FastConnectionHandler(mode_servers.ProxyConnectionHandler):
    async def handle_connection(self, connection: Connection) -> None:
        transport = self.transports[connection]
        if isinstance(transport.reader, asyncio.StreamReader):
            transport.reader = _LargeBufferReader(transport.reader)  # type: ignore[assignment]
        try:
            await super().handle_connection(connection)
        finally:
            # mitmproxy leaves the socket open if it is told to close while it waits to forward data.
            if transport.writer:
                with contextlib.suppress(OSError):
                    transport.writer.close()

    async def handle_hook(self, hook: commands.StartHook) -> None:
        """Call the listeners directly: addons never change, pause a flow or watch for its updates."""
        for listener in _get_hook_listeners(hook.name):
            try:
                if pending := listener(*hook.args()):
                    await pending
            except Exception:
                logger.exception("Addon error in the %s hook", hook.name)


class _BatchedTlsConnection(SSL.Connection):
    def recv(self, bufsiz: int, flags: int | None = None) -> bytes:
        """Read every record that has arrived. An error recurs in the next call, which raises it."""
        total_bytes = 0
        while total_bytes < _TLS_BUFFER_BYTES:
            read_bytes = _lib.SSL_read(
                self._ssl, _plaintext_buffer + total_bytes, _TLS_BUFFER_BYTES - total_bytes
            )
            if read_bytes <= 0:
                break
            total_bytes += read_bytes
        return _ffi.buffer(_plaintext_buffer, total_bytes)[:] if total_bytes else super().recv(bufsiz)

    def bio_read(self, bufsiz: int) -> bytes:
        return super().bio_read(_TLS_BUFFER_BYTES)


def enable_batched_tls_io(connection: SSL.Connection) -> None:
    connection.__class__ = _BatchedTlsConnection
    # The connection writes to a memory buffer, which is never full.
    _lib.SSL_clear_mode(connection._ssl, _lib.SSL_MODE_ENABLE_PARTIAL_WRITE)


def install_connection_handler() -> None:
    mode_servers.ProxyConnectionHandler = _FastConnectionHandler  # type: ignore[misc]

"""Find the user or the process that owns a TCP socket."""

import ipaddress
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import psutil

type Address = tuple[str, int]

_SOCKET_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_ESTABLISHED = "01"
_WORD_HEX_DIGITS = 8


def get_socket_uid(local_address: Address, remote_address: Address) -> int | None:
    """Return None if there is no such established connection, or the system lacks Linux's socket tables.

    psutil gives only the process id, which Linux hides for another user's sockets.
    """
    for table in _SOCKET_TABLES:
        with suppress(OSError):
            for row in table.read_text().splitlines()[1:]:
                _, local, remote, state, _, _, _, uid, *_ = row.split()
                # A closed socket is listed with uid 0, whoever opened it.
                if state != _ESTABLISHED:
                    continue
                if (_parse_address(local), _parse_address(remote)) == (local_address, remote_address):
                    return int(uid)
    return None


def find_socket_pids(local: Address, remote: Address, likely_pid: int | None) -> Iterator[int]:
    """Yield the visible processes that own the socket. `likely_pid` is checked first, which is faster."""
    if likely_pid and _owns_socket(likely_pid, local, remote, "tcp4"):
        yield likely_pid
    try:
        connections = psutil.net_connections("tcp")
    except psutil.AccessDenied:
        # macOS lists connections only per process.
        yield from (pid for pid in reversed(psutil.pids()) if _owns_socket(pid, local, remote))
    else:
        yield from (
            connection.pid
            for connection in connections
            if connection.pid and _get_endpoints(connection) == [local, remote]
        )


def can_trace_sockets() -> bool:
    """Return whether a connection's process is visible. Some containers and emulators hide it."""
    with (
        suppress(psutil.Error, OSError),
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as probe,
    ):
        return _owns_socket(os.getpid(), probe.getsockname(), probe.getpeername())
    return False


def get_process_user(process: psutil.Process) -> int | str:
    if sys.platform == "win32":
        return process.username()
    return process.uids().real


def _owns_socket(pid: int, local: Address, remote: Address, kind: Literal["tcp", "tcp4"] = "tcp") -> bool:
    try:
        return any(
            _get_endpoints(connection) == [local, remote]
            for connection in psutil.Process(pid).net_connections(kind)
        )
    except (psutil.Error, OSError):
        return False


def _get_endpoints(connection: Any) -> list[Address]:
    # Java reaches IPv4 addresses from IPv6 sockets.
    return [
        (endpoint.ip.removeprefix("::ffff:"), endpoint.port)
        for endpoint in (connection.laddr, connection.raddr)
        if endpoint
    ]


def _parse_address(field: str) -> Address:
    """`field` is HOST:PORT in hexadecimal, with HOST as 32-bit words in native byte order."""
    host, _, port = field.partition(":")
    words = (host[start : start + _WORD_HEX_DIGITS] for start in range(0, len(host), _WORD_HEX_DIGITS))
    address = ipaddress.ip_address(b"".join(int(word, 16).to_bytes(4, sys.byteorder) for word in words))
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    return str(address), int(port, 16)

"""Decide whether the other end of a connection belongs to the user who runs the server."""

import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

import psutil

from ccproxy.proxy.socket_owner import (
    Address,
    can_trace_sockets,
    find_socket_pids,
    get_process_user,
    get_socket_uid,
)

# Called with the peer's address and the server's.
type PeerCheck = Callable[[Address, Address], bool]

# WSL and some editors relay a forwarded port as root, which can read the transcripts anyway.
_ROOT_UID = 0


def select_peer_check(listener: socket.socket) -> PeerCheck | None:
    """Return None if the system hides the owner of every socket, as some emulators do."""
    with socket.create_connection(listener.getsockname()) as probe:
        if get_socket_uid(probe.getsockname(), probe.getpeername()) is not None:
            return has_trusted_uid
    return _ProcessCheck().is_own_process if can_trace_sockets() else None


def has_trusted_uid(peer_address: Address, server_address: Address) -> bool:
    assert sys.platform != "win32", "Windows has no socket tables"
    peer_uid = get_socket_uid(peer_address, server_address)
    if peer_uid is not None:
        return peer_uid in (os.geteuid(), _ROOT_UID)
    # A browser on the host of a virtual machine has no socket here. A half-closed socket hides its user
    # too, but then this end of the connection is not established either.
    return get_socket_uid(server_address, peer_address) is not None


class _ProcessCheck:
    """For macOS and Windows, which report a socket's process and not its user."""

    def __init__(self) -> None:
        self._user = get_process_user(psutil.Process())
        self._latest_pid: int | None = None

    def is_own_process(self, peer_address: Address, server_address: Address) -> bool:
        for pid in find_socket_pids(peer_address, server_address, self._latest_pid):
            with suppress(psutil.Error):
                if get_process_user(psutil.Process(pid)) == self._user:
                    self._latest_pid = pid
                    return True
        return False

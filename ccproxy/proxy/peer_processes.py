"""Find the process behind a connection, and the processes that still depend on a proxy."""

import contextlib
import os
import time
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import psutil
from msgspec import Struct

from ccproxy.client import processes
from ccproxy.proxy.config import PROXY_VARIABLES, is_proxy_url_for_port
from ccproxy.proxy.socket_owner import Address, find_socket_pids, get_process_user, get_socket_uid

# The system clock can be adjusted while the proxy runs.
_CLOCK_TOLERANCE_SECONDS = 60


def get_uptime() -> float:
    return time.time() - psutil.boot_time()


class DependentProcess(Struct, frozen=True):
    pid: int
    name: str

    def __str__(self) -> str:
        return f"{self.name} ({self.pid})"


class PeerProcess(Struct, frozen=True):
    """One of the owner's processes, at the other end of a connection."""

    pid: int
    command: list[str]
    executable: str
    env: dict[str, str]
    directory: str
    # Whether the process or an ancestor was started with this proxy's address.
    has_proxy_variables: bool

    @property
    def is_client(self) -> bool:
        return processes.is_client(self.command, self.executable)

    @property
    def is_session_script(self) -> bool:
        """Whether it is a session's script on the client's runtime, which has the same ClientHello."""
        is_script = Path(self.executable).stem in processes.RUNTIMES and not self.is_client
        return is_script and processes.IN_SESSION_VARIABLE in self.env


class PeerFinder:
    """Finds the process that owns a socket. The latest client is checked first, as the likeliest."""

    def __init__(self, start_uptime: float, owner_pid: int | None = None) -> None:
        """`owner_pid` is the process that started the proxy, and gave its variables to the command."""
        self._start_uptime = start_uptime
        self._owner: psutil.Process | None = None
        if owner_pid:
            with contextlib.suppress(psutil.Error):
                self._owner = psutil.Process(owner_pid)
        self._latest_client_pid: int | None = None
        self._user = get_process_user(psutil.Process())

    def find(self, client_address: Address, proxy_address: Address) -> PeerProcess | None:
        """Return the socket's process, or None if it is another user's or cannot be inspected."""
        port = proxy_address[1]
        for pid in find_socket_pids(client_address, proxy_address, self._latest_client_pid):
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if get_process_user(process) == self._user:
                    env = _read_environment(process)
                    has_variables = _has_proxy_variable(env, port) or self._has_proxied_ancestor(
                        process, port
                    )
                    peer = PeerProcess(
                        pid, process.cmdline(), process.exe(), env, process.cwd(), has_variables
                    )
                    if peer.is_client:
                        self._latest_client_pid = pid
                    return peer
        return None

    def is_other_user_descendant(self, client_address: Address, proxy_address: Address) -> bool:
        """Return whether the client is a process that the command started as another user, as `sudo` does."""
        port = proxy_address[1]
        for pid in self._find_candidate_pids(client_address, proxy_address):
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if get_process_user(process) == self._user or not _is_recent(process, self._start_uptime):
                    continue
                if self._owner in process.parents() or self._has_proxied_ancestor(process, port):
                    return True
        return False

    def _find_candidate_pids(self, client_address: Address, proxy_address: Address) -> list[int]:
        """Return the socket's process, or where only its user is visible, all processes of that user.

        A password would be no narrower: a user can read it from the environment of their own process.
        """
        if pids := list(find_socket_pids(client_address, proxy_address, self._latest_client_pid)):
            return pids
        uid = get_socket_uid(client_address, proxy_address)
        if uid is None:
            return []
        processes_with_uids = (process for process in psutil.process_iter(["uids"]) if process.info["uids"])
        return [process.pid for process in processes_with_uids if process.info["uids"].real == uid]

    def _has_proxied_ancestor(self, process: psutil.Process, port: int) -> bool:
        same_user_parents = (parent for parent in process.parents() if get_process_user(parent) == self._user)
        return any(
            _is_recent(parent, self._start_uptime) and _has_proxy_variable(_read_environment(parent), port)
            for parent in same_user_parents
        )


class DependentFinder:
    """Finds the processes that would lose their connections if the proxy on `port` exited."""

    def __init__(self, port: int, start_uptime: float, ignored_pids: Iterable[int] = ()) -> None:
        """`start_uptime` is the system uptime at the proxy's start."""
        self._start_uptime = start_uptime
        self._port = port
        self._ignored_pids = {os.getpid(), *ignored_pids}
        self._candidates: set[psutil.Process] = set()

    def add_candidates(self, pids: Iterable[int]) -> None:
        """Add processes that may have inherited the proxy. They count if their environment is hidden."""
        for pid in pids:
            with contextlib.suppress(psutil.Error):
                self._candidates.add(psutil.Process(pid))

    def find(self, job_pids: Collection[int] = ()) -> list[DependentProcess]:
        """Return the dependents. `job_pids` got the proxy from a file, not from their environment."""
        # A server can overwrite its environment with a title, at any time.
        candidate_pids = {process.pid for process in self._candidates if process.is_running()}
        self._candidates = set()
        dependents = []
        for pid in set(psutil.pids()) - self._ignored_pids:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                if not (_is_recent(process, self._start_uptime) or pid in job_pids):
                    continue
                env = _read_environment(process)
                is_candidate = "PATH" not in env and (
                    pid in candidate_pids or process.ppid() in candidate_pids
                )
                is_dependent = pid in job_pids or is_candidate or _has_proxy_variable(env, self._port)
                if is_dependent and process.status() != psutil.STATUS_ZOMBIE:
                    self._candidates.add(process)
                    dependents.append(DependentProcess(pid, process.name()))
        return sorted(dependents, key=lambda process: process.pid)


def list_descendant_pids() -> list[int]:
    return [process.pid for process in psutil.Process().children(recursive=True)]


def _is_recent(process: psutil.Process, start_uptime: float) -> bool:
    """Return whether `process` may have inherited the proxy. An older one is not inspected."""
    return process.create_time() - psutil.boot_time() > start_uptime - _CLOCK_TOLERANCE_SECONDS


def _read_environment(process: psutil.Process) -> dict[str, str]:
    try:
        return process.environ()
    except (psutil.Error, OSError):
        return {}


def _has_proxy_variable(env: Mapping[str, str], port: int) -> bool:
    return any(is_proxy_url_for_port(env.get(name, ""), port) for name in PROXY_VARIABLES)

"""The registry of running proxies, and the marker file that stops a proxy's recording."""

import contextlib
import shutil
from pathlib import Path

import msgspec
import psutil
from msgspec import Struct, field

from ccproxy.paths import write_private_file
from ccproxy.proxy import settings_file
from ccproxy.proxy.peer_processes import DependentFinder, DependentProcess

_REGISTRY_DIRECTORY = "proxies"
_RECORD_FILE = "proxy.json"
_STOPPED_MARKER_FILE = "stopped"


class ProxyRecord(Struct, frozen=True):
    """The content of proxy.json. Other releases read it, so its serialized names must not change."""

    port: int
    pid: int
    # The process that restarts the proxy if it dies.
    watchdog_pid: int = field(name="guard")
    # The time and the system uptime of the proxy's start.
    start_time: float = field(name="started")
    start_uptime: float = field(name="since")
    # The `--settings` file, which need not exist.
    settings_path: str = field(name="flag_path")
    client_config_directory: str = field(name="config")


class ProxyRegistryEntry:
    """A proxy's directory in the registry. It is the same across restarts of the proxy process."""

    def __init__(self, data_directory: Path, name: str) -> None:
        self._directory = data_directory / _REGISTRY_DIRECTORY / name
        self._stopped_marker_path = self._directory / _STOPPED_MARKER_FILE

    @property
    def is_recording(self) -> bool:
        try:
            return not self._stopped_marker_path.exists()
        except OSError:
            return True

    def stop_recording(self) -> None:
        write_private_file(self._stopped_marker_path, b"")

    def read(self) -> ProxyRecord | None:
        try:
            return msgspec.json.decode((self._directory / _RECORD_FILE).read_bytes(), type=ProxyRecord)
        except (OSError, msgspec.DecodeError):
            return None

    def write(self, record: ProxyRecord) -> None:
        # If this fails no call can be stored either, and traffic must still be forwarded.
        with contextlib.suppress(OSError):
            write_private_file(self._directory / _RECORD_FILE, msgspec.json.encode(record))

    def remove(self) -> None:
        if record := self.read():
            settings_file.restore_or_delete_settings(
                Path(record.settings_path), Path(record.client_config_directory)
            )
        shutil.rmtree(self._directory, ignore_errors=True)


class RunningProxy(Struct):
    entry: ProxyRegistryEntry
    record: ProxyRecord

    def find_dependents(self) -> list[DependentProcess]:
        job_pids = settings_file.find_jobs_using_settings(
            Path(self.record.settings_path), Path(self.record.client_config_directory)
        )
        return DependentFinder(self.record.port, self.record.start_uptime).find(job_pids)


def list_running_proxies(data_directory: Path) -> list[RunningProxy]:
    """Return the running proxies, oldest first, and remove stale entries such as a system crash leaves."""
    running_proxies = []
    for path in (data_directory / _REGISTRY_DIRECTORY).glob(f"*/{_RECORD_FILE}"):
        entry = ProxyRegistryEntry(data_directory, path.parent.name)
        if record := entry.read():
            if _is_proxy_process(record.pid):
                running_proxies.append(RunningProxy(entry, record))
            elif record.start_time < psutil.boot_time() or not psutil.pid_exists(record.watchdog_pid):
                entry.remove()
    return sorted(running_proxies, key=lambda proxy: proxy.record.start_time)


def _is_proxy_process(pid: int) -> bool:
    try:
        return "ccproxy.proxy.worker" in psutil.Process(pid).cmdline()
    except psutil.Error:
        return False

"""Time `ccproxy web` on a large history against a small one, and read its peak memory (Linux only)."""

import json
import os
import re
import shutil
import subprocess
import threading
import time
import urllib.request
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from statistics import median

import psutil

from benchmarks.harness import CCPROXY_PROGRAM, format_megabytes, format_seconds
from benchmarks.inputs import write_long_session, write_transcripts
from benchmarks.replay import TranscriptReplay

_SESSION_BYTES = 40_000
_SMALL_SESSION_COUNT = 20
_LARGE_SESSION_COUNT = 2000
_LIVE_CALL_COUNT = 500
_VIEW_PATHS = ("/history", "/sessions", "/sessions?sort=cost&page=2")
_MIN_TARGET_SECONDS = 0.2
_MAX_SERVER_BYTES = 300_000_000
_SAMPLE_SECONDS = 0.25
# The page waits this long between requests. See now.js.
_REFRESH_SECONDS = 0.4


class _WebClient:
    def __init__(self, process):
        self.process = process
        login_url = json.loads(process.stdout.readline())["url"]
        self._origin = login_url.partition("/?")[0]
        handlers = (urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
        self._opener = urllib.request.build_opener(*handlers)
        self._opener.open(login_url).close()

    def fetch_page(self, path):
        """Return the page at `path`, once the index is built."""
        while True:
            with self._opener.open(self._origin + path) as response:
                if response.status == HTTPStatus.OK:
                    return response.read().decode()
            time.sleep(1)

    def time_page(self, path):
        start = time.perf_counter()
        self.fetch_page(path)
        return time.perf_counter() - start

    def read_peak_bytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024


class _MemorySampler:
    """Sums the proportional set sizes of a process and its descendants, so a shared page counts once."""

    def __init__(self, pid):
        self.peak_bytes = 0
        self._process = psutil.Process(pid)
        self._stopped = threading.Event()
        threading.Thread(target=self._sample_continuously, daemon=True).start()

    def close(self):
        self._stopped.set()

    def read_current_bytes(self):
        total_bytes = 0
        for process in (self._process, *self._process.children(recursive=True)):
            with suppress(psutil.Error):
                total_bytes += process.memory_full_info().pss
        return total_bytes

    def _sample_continuously(self):
        while not self._stopped.wait(_SAMPLE_SECONDS):
            self.peak_bytes = max(self.peak_bytes, self.read_current_bytes())


@contextmanager
def _start_server(runner):
    command = [CCPROXY_PROGRAM, "web", "--no-open", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=runner.build_environment()) as process:
        try:
            yield _WebClient(process)
        finally:
            process.terminate()


def measure_web_app(runner):
    _write_history(runner, _SMALL_SESSION_COUNT)
    with _start_server(runner) as client:
        small_times = _time_views(runner, client)
    session_count = runner.scale_count(_LARGE_SESSION_COUNT)
    _write_history(runner, session_count)
    with _start_server(runner) as client, closing(_MemorySampler(client.process.pid)) as sampler:
        for path, seconds in _time_views(runner, client).items():
            target_seconds = max(2 * small_times[path], _MIN_TARGET_SECONDS)
            label = f"`web`: `{path}`, {session_count:,} sessions"
            _print_limit_row(label, seconds, target_seconds, format_seconds)
        session_path = write_long_session(
            runner.config_directory, runner.seed + 1, _LIVE_CALL_COUNT, caches=True
        )
        replay = TranscriptReplay(session_path, runner.repetition_count)
        delays = [_time_new_call(client, replay) for _ in range(runner.repetition_count)]
        _print_limit_row("`web`: a new call shows on Now", median(delays), 1, format_seconds)
        server_bytes = client.read_peak_bytes()
        current_bytes = sampler.read_current_bytes()
    for label, byte_count in (
        ("peak memory of the server process", server_bytes),
        ("memory with its child processes, once indexed", current_bytes),
        (
            "peak memory with its child processes, first index included",
            max(sampler.peak_bytes, current_bytes),
        ),
    ):
        _print_limit_row(f"`web`: {label}", byte_count, _MAX_SERVER_BYTES, format_megabytes)


def _write_history(runner, session_count):
    """Write sessions that ended a day ago, so that none of them is polled."""
    for directory in (runner.config_directory, runner.data_directory):
        shutil.rmtree(directory, ignore_errors=True)
    paths = write_transcripts(
        runner.config_directory, runner.seed, session_count * _SESSION_BYTES, session_count
    )
    modified_at = time.time() - 86400
    for path in paths:
        os.utime(path, (modified_at, modified_at))


def _time_views(runner, client):
    for path in _VIEW_PATHS:
        client.fetch_page(path)
    repetitions = range(runner.repetition_count)
    return {path: median(client.time_page(path) for _ in repetitions) for path in _VIEW_PATHS}


def _time_new_call(client, replay):
    """Return the worst case, in which the call is logged just after a refresh."""

    def fetch_costs():
        return re.findall(r"\$[0-9.,]+", client.fetch_page("/now/sessions"))

    while not (previous_costs := fetch_costs()):
        time.sleep(_REFRESH_SECONDS)
    replay.append_next_message()
    start = time.perf_counter()
    while True:
        time.sleep(_REFRESH_SECONDS)
        if fetch_costs() != previous_costs:
            return time.perf_counter() - start


def _print_limit_row(label, value, limit, format_value):
    verdict = "met" if value <= limit else "**missed**"
    print(f"| {label} | {format_value(value)} | | | {format_value(limit)}, {verdict} |", flush=True)

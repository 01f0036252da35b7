"""Time commands, and print the results as the rows of a Markdown table."""

import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from ccproxy.harness.sandbox import build_base_environment

ROOT = Path(__file__).parent.parent
CCPROXY_PROGRAM = str(Path(sys.executable).with_name("ccproxy"))
TABLE_HEADER = "| Work | ccproxy | Peer | Ratio | Target |\n|---|---|---|---|---|"


@dataclass
class TimedRun:
    seconds: float
    output: bytes


@dataclass
class BenchmarkRunner:
    scratch_directory: Path
    seed: int
    # A Claude Code config directory with real transcripts, if there is one.
    real_sessions: Path | None = None
    scale: float = 1.0

    @property
    def config_directory(self):
        return self.scratch_directory / "claude"

    @property
    def data_directory(self):
        return self.scratch_directory / "ccproxy"

    @property
    def repetition_count(self):
        return self.scale_count(9)

    def scale_count(self, count):
        return max(1, round(count * self.scale))

    def build_environment(self, **variables):
        """Return an environment without the user's sessions, credentials or proxy."""
        directories = {"CCPROXY_HOME": self.data_directory, "CLAUDE_CONFIG_DIR": self.config_directory}
        overrides = {name: str(value) for name, value in (directories | variables).items()}
        return build_base_environment(self.scratch_directory / "home") | overrides

    def time_command(self, *command):
        environment = self.build_environment()
        start = time.perf_counter()
        process = subprocess.run(
            command, input=b"", capture_output=True, env=environment, cwd=self.scratch_directory
        )
        seconds = time.perf_counter() - start
        if process.returncode:
            raise SystemExit(f"{command} failed: {process.stderr.decode()[-2000:]}")
        return TimedRun(seconds, process.stdout)

    def time_first_run(self, *arguments):
        """Time a ccproxy command with an empty data directory."""
        shutil.rmtree(self.data_directory, ignore_errors=True)
        return self.time_command(CCPROXY_PROGRAM, *arguments)

    def time_alternately(self, *arms):
        """Return the median run of each of `arms`. They alternate, so that a change in load affects all."""
        rounds = [[time_arm() for time_arm in arms] for _ in range(self.repetition_count)]
        return [
            TimedRun(median(run.seconds for run in runs), runs[-1].output)
            for runs in zip(*rounds, strict=True)
        ]


def format_seconds(seconds):
    return f"{seconds * 1000:.1f} ms" if seconds < 0.1 else f"{seconds:.2f} s"


def format_megabytes(byte_count):
    return f"{byte_count / 1e6:,.1f} MB"


def print_row(label, value, peer_name, peer_value, target, format_value=format_seconds):
    ratio = value / peer_value
    verdict = "met" if ratio <= target else "**missed**"
    values = f"{format_value(value)} | {peer_name}, {format_value(peer_value)}"
    print(f"| {label} | {values} | {ratio:.2f}× | {target:g}×, {verdict} |", flush=True)


def print_skipped_row(label):
    print(f"| {label} | skipped: needs `--sessions` | | | |", flush=True)

"""Compare the commands that read transcripts with ccusage and ClaudeGlass."""

import json
import shutil

from benchmarks.harness import CCPROXY_PROGRAM, print_row, print_skipped_row
from benchmarks.inputs import copy_real_sessions, write_transcripts
from benchmarks.peers import install_ccusage, install_claudeglass
from benchmarks.replay import TranscriptReplay

_MB = 1_000_000
_CCUSAGE_FIELDS = {
    "input_tokens": "inputTokens",
    "cache_read_tokens": "cacheReadTokens",
    "cache_write_tokens": "cacheCreationTokens",
    "output_tokens": "outputTokens",
}
# The size of a call in a generated transcript.
_CALL_BYTES = 12_000
# No peer analyses a session, so ccusage is only a reference for the speed of the machine. This is the ratio
# that ccproxy 0.1.0 had, with a much simpler report.
_REPORT_TARGET = 10


def measure_first_advise(runner):
    label = "First `advise`, real sessions"
    if not runner.real_sessions:
        print_skipped_row(label)
        return
    copy_real_sessions(runner.real_sessions, runner.config_directory, 1)
    peer_directory = runner.scratch_directory / "claudeglass"
    peer_command = [install_claudeglass(), "check", "--all-projects", "--since", "2024-01-01"]
    peer_command += ["--projects-root", runner.config_directory / "projects", "--config-dir", peer_directory]

    def time_peer():
        shutil.rmtree(peer_directory, ignore_errors=True)
        return runner.time_command(*peer_command)

    run, peer_run = runner.time_alternately(lambda: runner.time_first_run("advise"), time_peer)
    assert b" USD" in peer_run.output, f"ClaudeGlass priced no session: {peer_run.output[:200]}"
    print_row(label, run.seconds, "ClaudeGlass", peer_run.seconds, target=0.5)


def measure_first_stats(runner):
    megabytes = runner.scale_count(500)
    write_transcripts(runner.config_directory, runner.seed, megabytes * _MB, runner.scale_count(876))
    _compare_first_stats(runner, f"First `stats`, {megabytes} MB, generated")
    label = f"First `stats`, {megabytes} MB, copies of real sessions"
    if not runner.real_sessions:
        print_skipped_row(label)
        return
    shutil.rmtree(runner.config_directory)
    size = sum(path.stat().st_size for path in runner.real_sessions.glob("projects/**/*.jsonl"))
    copy_real_sessions(runner.real_sessions, runner.config_directory, max(1, round(megabytes * _MB / size)))
    _compare_first_stats(runner, label)


def measure_after_new_message(runner):
    for command in ("profile", "advise"):
        _compare_after_new_message(runner, command)


def measure_repeated_report(runner):
    call_count = runner.scale_count(2000)
    write_transcripts(runner.config_directory, runner.seed, call_count * _CALL_BYTES, 1)
    _compare_repeated_runs(runner, f"Repeated `report`, about {call_count:,} calls", "report", _REPORT_TARGET)


def measure_many_sessions(runner):
    session_count = runner.scale_count(20_000)
    write_transcripts(runner.config_directory, runner.seed, session_count * _CALL_BYTES, session_count)
    _compare_repeated_runs(runner, f"Repeated `profile`, {session_count:,} sessions", "profile", 1)


def _compare_first_stats(runner, label):
    run, peer_run = runner.time_alternately(
        lambda: runner.time_first_run("stats", "--by", "day", "--json"), lambda: _time_ccusage(runner)
    )
    totals = json.loads(run.output)["totals"]
    peer_totals = json.loads(peer_run.output)["totals"]
    for field, peer_field in _CCUSAGE_FIELDS.items():
        assert totals[field] == peer_totals[peer_field], f"{field} differs: {totals=}, {peer_totals=}"
    print_row(label, run.seconds, "ccusage", peer_run.seconds, target=1)


def _compare_after_new_message(runner, command):
    label = f"`{command}` after one more message in the largest real session"
    if not runner.real_sessions:
        print_skipped_row(label)
        return
    copy_real_sessions(runner.real_sessions, runner.config_directory, 1)
    path = max(runner.config_directory.glob("projects/*/*.jsonl"), key=lambda path: path.stat().st_size)
    replay = TranscriptReplay(path, runner.repetition_count)
    runner.time_first_run(command)

    def time_after_message():
        replay.append_next_message()
        return runner.time_command(CCPROXY_PROGRAM, command)

    run, peer_run = runner.time_alternately(time_after_message, lambda: _time_ccusage(runner))
    print_row(label, run.seconds, "ccusage", peer_run.seconds, target=1)


def _compare_repeated_runs(runner, label, command, target):
    runner.time_first_run(command)
    run, peer_run = runner.time_alternately(
        lambda: runner.time_command(CCPROXY_PROGRAM, command), lambda: _time_ccusage(runner)
    )
    print_row(label, run.seconds, "ccusage", peer_run.seconds, target)


def _time_ccusage(runner):
    return runner.time_command(install_ccusage(), "daily", "--offline", "--json")

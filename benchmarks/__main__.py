"""Install the peers, generate seeded inputs, time each tool in turn, and print a Markdown table."""

import argparse
import signal
import tempfile
from pathlib import Path

from benchmarks import capture, history_commands, web
from benchmarks.harness import ROOT, TABLE_HEADER, BenchmarkRunner

SUITES = {
    "advise": history_commands.measure_first_advise,
    "stats": history_commands.measure_first_stats,
    "message": history_commands.measure_after_new_message,
    "report": history_commands.measure_repeated_report,
    "sessions": history_commands.measure_many_sessions,
    "web": web.measure_web_app,
    "capture": capture.measure_capture_overhead,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all)")
    parser.add_argument("--seed", type=int, default=1, help="the seed of the generated inputs")
    parser.add_argument(
        "--sessions",
        type=Path,
        default=ROOT.parent / "shared" / "data" / "sessions",
        metavar="DIRECTORY",
        help="real transcripts, in DIRECTORY/projects; without them, the rows that need them are skipped",
    )
    parser.add_argument(
        "--scale",
        type=float,
        default=1.0,
        help="multiply input sizes and repetitions by this, for a quick trial; the targets assume 1",
    )
    args = parser.parse_args()
    # The servers are stopped with SIGINT. In a background job they would inherit it as ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if unknown_suites := set(args.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown_suites)}")
    real_sessions = args.sessions.absolute() if (args.sessions / "projects").is_dir() else None
    print(TABLE_HEADER)
    for name in args.suites or SUITES:
        with tempfile.TemporaryDirectory(prefix="ccproxy-bench-") as scratch_directory:
            SUITES[name](BenchmarkRunner(Path(scratch_directory), args.seed, real_sessions, args.scale))

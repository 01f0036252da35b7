"""Compare the time that ccproxy and claude-tap add before a response's first byte, and their disk use."""

import json
import random
import time
from collections import defaultdict
from statistics import median

from benchmarks.endpoints import start_endpoints
from benchmarks.harness import CCPROXY_PROGRAM, format_megabytes, print_row
from benchmarks.inputs import generate_request_bodies

# Lets each proxy finish recording, so that it does not slow down the next one.
_PAUSE_SECONDS = 0.04


def measure_capture_overhead(runner):
    """With the real API, ccproxy intercepts TLS, and the client reaches claude-tap over plain HTTP."""
    call_count = runner.scale_count(300)
    seconds = defaultdict(list)
    rng = random.Random(runner.seed)
    with start_endpoints(runner) as endpoints:
        connections = {name: endpoint.connect() for name, endpoint in endpoints.items()}
        for body in generate_request_bodies(runner.seed, call_count):
            for name in rng.sample(sorted(endpoints), len(endpoints)):
                seconds[name].append(endpoints[name].measure_first_byte_seconds(connections[name], body))
                time.sleep(_PAUSE_SECONDS)
    totals = json.loads(runner.time_command(CCPROXY_PROGRAM, "stats", "--json").output)["totals"]
    assert totals["calls"] == call_count, f"ccproxy recorded {totals['calls']} of {call_count} calls"
    peer_seconds = median(seconds["claude-tap"]) - median(seconds["direct HTTP"])
    for protocol in ("TLS", "HTTP"):
        added_seconds = median(seconds[f"ccproxy {protocol}"]) - median(seconds[f"direct {protocol}"])
        label = f"Added time to first byte, ccproxy over {protocol}"
        print_row(label, added_seconds, "claude-tap", peer_seconds, target=0.4)
    stored_bytes = _sum_file_sizes(runner.data_directory.glob("captures.db*"))
    peer_bytes = _sum_file_sizes((runner.scratch_directory / "tap").iterdir())
    print_row(
        f"Disk for {call_count:,} calls", stored_bytes, "claude-tap", peer_bytes, 0.05, format_megabytes
    )


def _sum_file_sizes(paths):
    return sum(path.stat().st_size for path in paths if path.is_file())

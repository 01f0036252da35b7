"""Compare ccproxy's token counts with the API's usage, on real calls and sessions."""

import argparse
import io
import statistics
import tempfile
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

from ccproxy.cli import main
from ccproxy.client.model_ids import normalize_model_id
from ccproxy.formats.full_transcript import FullTranscriptReader
from ccproxy.formats.reply_size import measure_reply
from ccproxy.pricing.prices import Prices
from ccproxy.schemas.cost_records import UNEXPLAINED
from ccproxy.sessions.session_repository import SessionRepository
from ccproxy.tokens.usage_estimates import estimate_output_tokens, estimate_subagent_usage

# The line numbers, by file, of the calls that constants were fitted to. The others are held out.
FITTED_CALLS = {
    "calls.jsonl": {1, 3, 4, 5, 6, 11, 13, 14, 30, 36, 40},
    "claude-agent-sdk-v0.2.76.jsonl": set(range(1, 15)),
    "claude-agent-sdk-v0-latest.jsonl": {1},
}


def measure_captured_calls(directory, fitted):
    """Return each call's measured and counted tokens by model, for the fitted or the held-out calls."""
    sizes = defaultdict(list)
    for path in sorted(directory.glob("*.jsonl")):
        lines = enumerate(path.read_bytes().splitlines(keepends=True), 1)
        selected_lines = [
            line for number, line in lines if (number in FITTED_CALLS.get(path.name, ())) == fitted
        ]
        for report in _import_and_load_reports(selected_lines):
            for call in _list_calls(report):
                sizes[normalize_model_id(call.model)].append((call.context_tokens, call.counted_tokens))
    return sizes


def load_transcript_reports(directory):
    """Return the reports of the transcripts in `directory`, sorted by session id."""
    with tempfile.TemporaryDirectory() as data_directory:
        return _load_reports(SessionRepository(Path(data_directory), roots=[directory / "projects"]))


def compute_unexplained_shares(reports):
    """Return the unexplained share of a call's context (median and p90) and of the total cost.

    The shares are absolute values, so overcounts and undercounts do not cancel across calls or sessions.
    """
    calls = [call for report in reports for call in _list_calls(report) if call.context_tokens]
    shares = [abs(call.unexplained_tokens) / call.context_tokens for call in calls]
    unexplained_costs = [
        sum(record.cost_usd or 0 for record in report.leaves if record.path[0] == UNEXPLAINED)
        for report in reports
    ]
    total_cost_usd = sum(report.totals.cost_usd or 0 for report in reports)
    cost_share = sum(map(abs, unexplained_costs)) / total_cost_usd
    return statistics.median(shares), statistics.quantiles(shares, n=10)[-1], cost_share


def compare_output_estimates(directory):
    """Return the estimated and the measured output of each finished reply that has no thinking."""
    pairs = []
    for path in sorted(directory.rglob("*.jsonl")):
        transcript = FullTranscriptReader(path)
        transcript.refresh()
        for conversation in transcript.transcript_data.conversations:
            for call in conversation.calls:
                size = measure_reply(call.reply)
                if call.stop_reason and call.usage and call.usage.output and not size.has_thinking:
                    pairs.append((estimate_output_tokens(size, call.model), call.usage.output))
    return pairs


def compare_subagent_estimates(reports):
    """Return the estimated and the measured cost of each subagent that has a transcript and a result."""
    prices = Prices()
    pairs = []
    for report in reports:
        for agent in report.agents:
            if agent.final_tokens and agent.cost_usd:
                usage = estimate_subagent_usage(agent.final_tokens, agent.tool_calls, 0)
                pairs.append(
                    (prices.compute_cost(agent.model, report.messages[0].started, usage), agent.cost_usd)
                )
    return pairs


def summarize_errors(pairs):
    """Return the median relative error of `pairs`, and that of their sum."""
    median_error = statistics.median(abs(estimated / measured - 1) for estimated, measured in pairs)
    estimated_sum, measured_sum = map(sum, zip(*pairs, strict=True))
    return median_error, estimated_sum / measured_sum - 1


def _import_and_load_reports(lines):
    if not lines:
        return []
    with tempfile.TemporaryDirectory() as data_directory, redirect_stdout(io.StringIO()):
        path = Path(data_directory, "calls.jsonl")
        path.write_bytes(b"".join(lines))
        with patch.dict("os.environ", CCPROXY_HOME=data_directory, CLAUDE_CONFIG_DIR=data_directory):
            assert main(["import", str(path)]) == 0
        return _load_reports(SessionRepository(Path(data_directory), roots=[]))


def _load_reports(repository):
    entries = sorted(repository.catalog.list_sessions(), key=lambda entry: entry.session_id)
    return [repository.load_report(entry).report for entry in entries]


def _list_calls(report):
    return [call for message in report.messages for call in message.calls]


def _print_tables(data_root):
    print(f"{'With a capture':44}calls  median off  worst off")
    for name in ("later-models", "wire"):
        for subset in ("held out", "fitted"):
            for model, sizes in sorted(measure_captured_calls(data_root / name, subset == "fitted").items()):
                errors = [abs(counted - measured) for measured, counted in sizes]
                label = f"{name}, {subset}: {model.removeprefix('claude-').partition('-202')[0]}"
                print(f"{label:44}{len(sizes):5}{statistics.median(errors):12.0f}{max(errors):11}")
    print(f"\n{'Unexplained, from transcripts alone':44}calls  median    p90   bill")
    sessions = load_transcript_reports(data_root / "sessions")
    transcripts = load_transcript_reports(data_root / "transcripts")
    for label, reports in (
        ("sessions, held out", sessions[1::2]),
        ("sessions, fitted", sessions[::2]),
        ("transcripts, fitted", transcripts),
    ):
        shares = "".join(f"{share:7.2%}" for share in compute_unexplained_shares(reports))
        print(f"{label:44}{sum(len(_list_calls(report)) for report in reports):5} {shares}")
    print(f"\n{'Estimates of missing usage, fitted':44}cases  median    sum")
    for label, pairs in (
        ("output, transcripts", compare_output_estimates(data_root / "transcripts")),
        ("output, sessions", compare_output_estimates(data_root / "sessions")),
        ("subagents, transcripts", compare_subagent_estimates(transcripts)),
    ):
        median_error, sum_error = summarize_errors(pairs)
        print(f"{label:44}{len(pairs):5} {median_error:7.0%}{sum_error:+7.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the public data sets")
    _print_tables(parser.parse_args().data)

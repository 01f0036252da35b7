"""Check results on third-party transcripts and captured calls."""

import json
import statistics
from collections import Counter

import pytest

from benchmarks import accuracy
from tests.builders import run_cli, run_cli_json
from tests.clients import require_public_data


@pytest.fixture
def transcripts(monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(require_public_data("transcripts")))


def test_totals_equal_the_independent_count(capsys, transcripts):
    stats = run_cli_json(capsys, "stats")
    expected = {"calls": 878, "input_tokens": 60_832, "output_tokens": 181_363}
    expected |= {"cache_write_tokens": 2_465_217, "cache_read_tokens": 36_970_931}
    assert {name: stats["totals"][name] for name in expected} == expected
    assert stats["totals"]["cost_usd"] == pytest.approx(33.42, abs=0.005)
    assert stats["subagents"]["count"] == 53
    assert stats["skipped_lines"] == 0


def test_real_subagents_without_files_are_listed_and_not_billed(capsys, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(require_public_data("sessions")))
    stats = run_cli_json(capsys, "stats")
    assert stats["totals"]["calls"] == 1649
    assert stats["totals"]["is_lower_bound"] is True
    agents = [agent for agent in stats["subagents"]["agents"] if agent["session_id"].startswith("f82fa48e")]
    assert len(agents) == 19
    for field in ("description", "final_tokens", "tool_calls", "seconds", "estimated_cost_usd"):
        assert all(agent[field] for agent in agents), field


def test_finished_replies_are_not_mistaken_for_placeholder_usage():
    pairs = accuracy.compare_output_estimates(require_public_data("transcripts"))
    assert len(pairs) > 100
    assert all(2 * measured >= estimated for estimated, measured in pairs)


def test_every_session_report_matches_session_list(capsys, transcripts):
    rows = run_cli_json(capsys, "sessions")["sessions"]
    assert len(rows) > 27
    for row in rows:
        totals = run_cli_json(capsys, "report", row["session_id"])["totals"]
        assert totals["calls"] == row["calls"]
        assert totals["cost_usd"] == pytest.approx(row["cost_usd"])
        for command in ("report", "show", "files", "cache"):
            assert run_cli(capsys, command, row["session_id"])[0] == 0


@pytest.mark.parametrize(("name", "calls"), [("later-models", 39), ("wire", 59)])
def test_token_counts_match_api_usage_on_held_out_calls(name, calls):
    sizes_by_model = accuracy.measure_captured_calls(require_public_data(name), fitted=False)
    assert sum(map(len, sizes_by_model.values())) == calls
    for model, sizes in sizes_by_model.items():
        errors = [abs(counted - measured) / max(15, 0.02 * measured) for measured, counted in sizes]
        assert statistics.median(errors) <= 1, model


def test_every_injection_in_real_calls_has_a_kind(capsys):
    assert run_cli(capsys, "import", *require_public_data("wire").glob("*.jsonl"))[0] == 0
    kinds = Counter()
    for row in run_cli_json(capsys, "sessions")["sessions"]:
        for message in run_cli_json(capsys, "report", row["session_id"])["messages"]:
            for injection in message["injections"]:
                kinds[injection["kind"]] += injection["tokens"]
    assert kinds["other"] < 0.02 * kinds.total()


def test_transcripts_alone_leave_few_tokens_unexplained():
    reports = accuracy.load_transcript_reports(require_public_data("sessions"))
    assert sum(report.totals.cost_usd for report in reports) == pytest.approx(246.26, abs=0.005)
    median, p90, cost_share = accuracy.compute_unexplained_shares(reports[1::2])
    assert median <= 0.01
    assert p90 <= 0.05
    assert cost_share <= 0.02


def test_tokens_added_to_real_usage_are_unexplained(tmp_path):
    source = min(
        require_public_data("sessions").glob("projects/*/*.jsonl"), key=lambda path: path.stat().st_size
    )
    records = [json.loads(line) for line in source.read_bytes().splitlines()]
    replies = [record["message"] for record in records if record["type"] == "assistant"]

    def write_and_load_report(name):
        path = tmp_path / name / "projects" / "shop" / source.name
        path.parent.mkdir(parents=True)
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return accuracy.load_transcript_reports(tmp_path / name)[0]

    before = write_and_load_report("before")
    for reply in replies:
        if reply["id"] != replies[0]["id"]:
            reply["usage"]["input_tokens"] += 5000
    after = write_and_load_report("after")
    pairs = zip(before.calls(), after.calls(), strict=True)
    increases = [new.unexplained_tokens - old.unexplained_tokens for old, new in pairs]
    assert len(increases) > 2
    assert increases == [0] + [5000] * (len(increases) - 1)
    attributed_tokens = [
        {record.path: record.tokens for record in report.leaves if record.path[0] != "unexplained"}
        for report in (before, after)
    ]
    assert attributed_tokens[0] == attributed_tokens[1]

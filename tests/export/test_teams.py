"""The queries of docs/teams.md, on both engines, against `stats` on a machine that has everything."""

import gzip
import importlib.util
import json
import shutil
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.builders import (
    SessionBuilder,
    make_reply,
    make_tool_result,
    make_tool_use,
    make_usage,
    make_user_turn,
    run_cli,
    run_cli_json,
)
from tests.clients import require_public_data, skip_or_fail
from tests.export import engines
from tests.make_example import EXAMPLE_PATH
from tests.markers import requires_marker
from tests.sessions.history_model import GATEWAYS, SESSION_OPERATIONS, HistoryModel

# Ten minutes before a week ends in UTC.
SUNDAY_NIGHT = datetime(2026, 12, 6, 23, 50, tzinfo=UTC).timestamp()


ENGINES = ("duckdb", "chdb")


@requires_marker("database_engine")
def run_queries(engine):
    if not importlib.util.find_spec(engine):
        skip_or_fail("The databases come with: uv sync --group engines")
    command = [sys.executable, engines.__file__, engine]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@pytest.fixture(params=ENGINES)
def engine(request):
    return request.param


class Team:
    def __init__(self, directory, capsys, monkeypatch):
        self.directory = directory
        self.capsys = capsys
        self._monkeypatch = monkeypatch
        self._export_count = 0
        monkeypatch.chdir(directory)

    def switch_machine(self, machine):
        self._monkeypatch.setenv("CCPROXY_HOME", str(self.directory / machine / "data"))
        self._monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(self.directory / machine / "claude"))

    def copy_transcripts(self, source, target):
        shutil.copytree(
            self.directory / source / "claude", self.directory / target / "claude", dirs_exist_ok=True
        )

    def export(self, label, *options):
        self._export_count += 1
        for row_type in ("calls", "parts"):
            flags = ("--format", "ndjson", "--rows", row_type, "--label", label, *options)
            assert (
                run_cli(self.capsys, "export", *flags, "-o", f"{row_type}-{self._export_count}.ndjson")[0]
                == 0
            )

    def assert_queries_match_stats(self, engine):
        """Compare the queries with `stats` on the current machine, and return the cost of each label."""
        stats = run_cli_json(self.capsys, "stats", "--by", "week", "--timezone", "UTC")
        profile = run_cli_json(self.capsys, "profile")
        by_person, by_week, by_part, by_all = run_queries(engine)
        assert sum(int(row[1]) for row in by_person) == stats["totals"]["calls"]
        assert sum(int(row[2]) for row in by_person) == stats["totals"]["output_tokens"]
        assert {str(week): int(calls) for week, calls, _ in by_week} == {
            group["name"]: group["calls"] for group in stats["groups"]
        }
        weekly_costs = pytest.approx({group["name"]: group["cost_usd"] or 0 for group in stats["groups"]})
        assert sum_costs_by(by_week, 0) == weekly_costs
        assert sum_costs_by(by_all, 1) == weekly_costs
        assert sum_costs_by(by_all, 0) == pytest.approx(sum_costs_by(by_person, 0))
        assert sum(row[2] or 0 for row in by_part) == pytest.approx(stats["totals"]["cost_usd"])
        # An export from before a transcript was deleted has more detail than the profile has now.
        comparable_parts = [] if profile["deleted_sessions"] else profile["tree"]
        for part in comparable_parts:
            ((_, tokens, cost, _),) = (row for row in by_part if row[0] == part["name"])
            assert cost == pytest.approx(part["cost_usd"])
            # The profile counts the baseline's tokens again at a fork's first call.
            assert int(tokens) == part["tokens"] or part["name"] == "baseline"
        return sum_costs_by(by_person, 0)


def sum_costs_by(rows, column):
    sums = Counter()
    for row in rows:
        sums[str(row[column])] += row[-1] or 0
    return dict(sums)


@pytest.fixture
def team(tmp_path, capsys, monkeypatch):
    return Team(tmp_path, capsys, monkeypatch)


def create_session(number, time=SUNDAY_NIGHT, **fields):
    session = SessionBuilder(f"{number:08x}-0000-4000-8000-000000000000", **fields)
    session.time = time
    session.context = 20_000
    return session


def log_reads(session, *files, minutes=4):
    for file in files:
        read = make_tool_use("Read", file_path=file)
        session.log_reply(make_reply([read], grow_context(session)))
        session.time += 60 * minutes
        session.log_user(make_tool_result(read, f"1\tthe text of {file} " * 40))


def grow_context(session):
    session.context += 500
    return make_usage(3, read=session.context - 500, write=500, output=60)


def log_message(session, *files, **options):
    session.log_user("go on")
    log_reads(session, *files, **options)
    session.log_reply(make_reply(tokens=grow_context(session)))


def test_exports_of_a_growing_session_with_other_filters_and_zones(team, engine):
    team.switch_machine("ana")
    shop = create_session(1)
    log_message(shop, "/shop/a.py")
    shop.log_user("and the rest")
    log_reads(shop, "/shop/b.py", minutes=1)
    team.export("ana")
    log_reads(shop, *(f"/shop/{number}.py" for number in range(8)))
    team.export("ana", "--until", "2026-12-06", "--timezone", "UTC", "--full")
    # Kathmandu's day ends at 18:15 UTC, in the middle of this message.
    shop.time = SUNDAY_NIGHT + 18.3 * 3600
    log_message(shop, "/shop/c.py", "/shop/d.py", "/shop/a.py", "/shop/e.py")
    log_message(create_session(2, project="/blog", slug="-blog"), "/blog/post.md")
    team.export("ana", "--since", "2026-12-07", "--until", "2026-12-07", "--timezone", "Asia/Kathmandu")
    team.export("ana", "--since", "2026-12-08", "--timezone", "Asia/Kathmandu", "--project", "shop")
    for row_type in ("calls", "parts"):
        shutil.copy(f"{row_type}-1.ndjson", f"{row_type}-again.ndjson")
        uncompressed = team.directory / f"{row_type}-3.ndjson"
        uncompressed.with_suffix(".ndjson.gz").write_bytes(gzip.compress(uncompressed.read_bytes()))
        uncompressed.unlink()
    assert list(team.assert_queries_match_stats(engine)) == ["ana"]


def test_a_fork_whose_parent_is_on_another_machine(team, engine):
    team.switch_machine("zoe")
    parent = create_session(1)
    log_message(parent, "/shop/a.py", minutes=0.1)
    team.switch_machine("ben")
    fork = create_session(2, parent.time + 5)
    fork.log_line("queue-operation")
    with fork.path.open("a") as file:
        file.write(parent.path.read_text().replace(parent.id, fork.id))
    fork.context = parent.context
    log_message(fork, "/shop/b.py", "/shop/c.py", "/shop/d.py", "/shop/e.py")
    team.export("ben")
    team.switch_machine("zoe")
    log_message(parent, "/shop/f.py")
    team.export("zoe")
    team.copy_transcripts("ben", "zoe")
    costs = {row["session_id"]: row["cost_usd"] for row in run_cli_json(team.capsys, "sessions")["sessions"]}
    assert team.assert_queries_match_stats(engine) == pytest.approx(
        {"zoe": costs[parent.id], "ben": costs[fork.id]}
    )


def test_a_capture_replaces_what_only_the_transcripts_total_shows(team, engine):
    team.switch_machine("laptop")
    session = create_session(1, version="2.1.358")
    session.log_user("fix it")
    session.call([make_user_turn("fix it")], status=529)
    session.log_reply(session.call([make_user_turn("fix it")], make_reply(tokens=make_usage(900))))
    side_reply = make_reply(tokens=make_usage(300), model="claude-haiku-4-5")
    session.call([make_user_turn("name this")], side_reply, tools=[])
    input_tokens = {"claude-sonnet-4-6": 900, "claude-haiku-4-5": 300}
    by_model = {model: {"inputTokens": tokens, "outputTokens": 5} for model, tokens in input_tokens.items()}
    session.log_line("cost-state", modelUsage=by_model, startTime=SUNDAY_NIGHT * 1000)
    team.copy_transcripts("laptop", "desktop")
    team.switch_machine("desktop")
    team.export("desktop")
    assert '"stand_in":true' in (team.directory / "calls-1.ndjson").read_text()
    team.switch_machine("laptop")
    team.export("laptop")
    assert list(team.assert_queries_match_stats(engine)) == ["laptop"]


def test_a_session_that_was_also_imported_without_its_text(team, engine):
    run_cli(team.capsys, "export", EXAMPLE_PATH, "-o", "shared.json")
    team.switch_machine("ben")
    run_cli(team.capsys, "import", "shared.json")
    team.export("ben")
    assert list(team.assert_queries_match_stats(engine)) == ["ben"]
    team.switch_machine("zoe")
    run_cli(team.capsys, "import", EXAMPLE_PATH)
    team.export("zoe")
    team.assert_queries_match_stats(engine)


@settings(
    max_examples=12, phases=[Phase.generate], suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(
    st.sampled_from(GATEWAYS),
    st.lists(
        st.tuples(st.integers(0, 3), st.sampled_from(SESSION_OPERATIONS), st.booleans()),
        min_size=4,
        max_size=10,
    ),
)
def test_exports_at_any_points_in_a_history_match_stats(
    tmp_path_factory, capsys, monkeypatch, gateway, operations
):
    team = Team(tmp_path_factory.mktemp("team"), capsys, monkeypatch)
    team.switch_machine("ana")
    history = HistoryModel(gateway, scan=lambda: run_cli(capsys, "stats"))
    for session_index, operation, should_export in operations:
        history.apply_operation(session_index, operation)
        if should_export:
            team.export("ana")
    team.export("ana")
    assert team.assert_queries_match_stats("duckdb") == {"ana": pytest.approx(history.cost)}


def test_real_transcripts_split_over_machines(team, monkeypatch):
    source = require_public_data("transcripts")
    projects = sorted((source / "projects").iterdir())
    for label, label_projects in (
        ("ana", projects[: len(projects) * 2 // 3]),
        ("ben", projects[len(projects) // 3 :]),
    ):
        for project in label_projects:
            shutil.copytree(project, team.directory / label / "claude" / "projects" / project.name)
        team.switch_machine(label)
        team.export(label)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(source))
    for engine in ENGINES:
        assert sorted(team.assert_queries_match_stats(engine)) == ["ana", "ben"]

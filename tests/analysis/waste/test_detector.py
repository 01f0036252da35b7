"""Truncated replies and nested agents, and the guarantees that hold for every kind of run."""

import random

import msgspec
import pytest

from ccproxy.export.redaction import redact_report
from ccproxy.paths import get_data_directory
from ccproxy.sessions.session_repository import SessionRepository
from ccproxy.sessions.session_tail import SessionTail
from ccproxy.views.messages.reports import add_messages
from tests.builders import make_tool_use, run_cli_json
from tests.clients import require_public_data
from tests.logged_session_builder import (
    THINKING_BLOCK,
    list_waste_findings,
    load_analysis,
    start_session,
    sum_call_costs,
)


def truncate_reply(agent, *blocks):
    request_id = agent.reply(*(blocks or [THINKING_BLOCK]), output_tokens=32_000, stop_reason="max_tokens")
    agent.log_user("Output token limit hit. Go on.", isMeta=True)
    return request_id


@pytest.mark.parametrize(
    ("block", "expected_codes"),
    [
        (THINKING_BLOCK, [["think_less", "split_task"]]),
        (make_tool_use("Write"), [["split_task"]]),
        ("The first chapter", []),
    ],
)
def test_a_truncated_reply_is_wasted_unless_it_has_text(block, expected_codes):
    agent = start_session()
    request_ids = [truncate_reply(agent, block) for _ in range(3)]
    agent.reply()
    findings = list_waste_findings(agent.session)
    assert [[action.code for action in finding.actions] for finding in findings] == expected_codes
    for finding in findings:
        assert finding.cost_usd == pytest.approx(sum_call_costs(agent.session, request_ids))


def run_subagent(parent):
    agent, tool_use = parent.spawn_agent(f"a{parent.session.time}".replace(".", ""))
    request_id = agent.reply()
    parent.log_result(tool_use)
    return request_id


@pytest.mark.parametrize(
    ("version", "expected_code"), [("2.1.216", "forbid_nesting"), ("2.1.217", "limit_spawn_depth")]
)
def test_only_the_calls_of_nested_agents_count(version, expected_code):
    agent = start_session(version)
    for _ in range(4):
        run_subagent(agent)
    subagent, _ = agent.spawn_agent("top")
    request_ids = [run_subagent(subagent) for _ in range(5)]
    (finding,) = list_waste_findings(agent.session)
    assert finding.title == "Subagents started 5 nested agents, which made 5 calls"
    assert finding.cost_usd == pytest.approx(sum_call_costs(agent.session, request_ids))
    assert finding.actions[0].code == expected_code


def run_job_round(agent):
    agent.fire_job("marzipan")
    agent.reply()


def run_hook_round(agent):
    agent.block_stop("sh marzipan.sh")
    agent.reply()


def run_notification_round(agent):
    agent.notify("marzipan", "marzipan")
    agent.reply()


def run_polling_round(agent):
    agent.run_command("marzipan")


def run_compaction_round(agent):
    agent.call_tool("mcp__marzipan__list", " word" * 10_000, page=agent.session.time)
    agent.compact()


ROUND_FUNCTIONS = [
    run_job_round,
    run_hook_round,
    run_notification_round,
    run_polling_round,
    run_compaction_round,
    truncate_reply,
]


def open_tail(session):
    repository = SessionRepository(get_data_directory())
    return SessionTail(repository, repository.open(repository.catalog.find(session.id), is_live=True))


def summarize_runs(analysis):
    return [
        (run.cause, run.round_count, [call.number for call in run.call_costs], run.cost_usd)
        for run in analysis.waste.runs
    ]


@pytest.mark.parametrize("run_round", [*ROUND_FUNCTIONS, run_subagent])
def test_twenty_rounds_are_detected_before_a_quarter_of_their_cost(run_round):
    agent = start_session()
    if run_round is run_subagent:
        agent, _ = agent.spawn_agent("top")
    agent.reply()
    costs = []
    for _ in range(20):
        run_round(agent)
        if not costs:
            costs = [run.cost_usd for run in load_analysis(agent.session).waste.runs]
    agent.reply()
    (run,) = load_analysis(agent.session).waste.runs
    assert costs[0] < run.cost_usd / 4


@pytest.mark.parametrize("seed", range(4))
def test_a_live_session_has_the_runs_of_a_full_read_and_no_call_is_in_two(seed):
    generator = random.Random(seed)
    agent = start_session()
    tail = open_tail(agent.session)
    for _ in range(6):
        round_functions = generator.sample(ROUND_FUNCTIONS, generator.randint(1, 2))
        for run_round in round_functions * 5:
            run_round(agent)
            tail.update()
    runs = summarize_runs(load_analysis(agent.session))
    assert summarize_runs(tail.session.analysis) == runs
    call_numbers = [number for _, _, numbers, _ in runs for number in numbers]
    assert len(set(call_numbers)) == len(call_numbers) > 0


@pytest.mark.parametrize("run_round", ROUND_FUNCTIONS[:-1])
def test_a_redacted_finding_has_its_figures_and_no_names(run_round):
    agent = start_session()
    agent.reply()
    for _ in range(10):
        run_round(agent)
    (finding,) = list_waste_findings(agent.session)
    assert "marzipan" in finding.title
    redacted = add_messages(redact_report(agent.session.report()))
    assert finding.cost_usd in [redacted_finding.cost_usd for redacted_finding in redacted.findings]
    assert b"marzipan" not in msgspec.json.encode(redacted)


def test_advise_merges_sessions_and_counts_only_the_range(capsys):
    for index in range(2):
        agent = start_session(session_id=f"0000000{index}-0000-4000-8000-000000000001")
        agent.reply()
        for _ in range(8):
            agent.fire_job("ab12", minutes=30)
            agent.reply()
    finding = run_cli_json(capsys, "advise", "--since", "2026-12-01T11:15", "--timezone", "UTC")["findings"][
        0
    ]
    assert finding["title"] == "Job ab12 ran 8 times with no prompt from you (8 calls)"


@pytest.mark.parametrize("name", ["sessions", "transcripts"])
def test_public_sessions_of_ordinary_work_have_no_runs(monkeypatch, name):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(require_public_data(name)))
    repository = SessionRepository(get_data_directory())
    sessions = repository.catalog.list_sessions()
    assert len(sessions) >= 16
    for session_files in sessions:
        session = repository.open(session_files)
        session.build_report()
        # The repr of a run includes the whole session, and would take minutes.
        causes = [run.cause for run in session.analysis.waste.runs]
        assert causes == []

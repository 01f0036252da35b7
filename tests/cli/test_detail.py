"""`--message` and `--agent` of `report` and `profile`."""

import json
import random

import pytest

from ccproxy import api
from tests.builders import (
    SessionBuilder,
    make_reply,
    make_tool_result,
    make_tool_use,
    make_usage,
    run_cli,
    run_cli_json,
)
from tests.make_example import EXAMPLE_PATH

AGENT_ID = "a1b2c3d4"
MARKER = "zanzibar"
SECRET = "hunter2secret"


def log_spawn(session, description="Fix the test", **fields):
    spawn = make_tool_use(
        "Agent", description=description, prompt=f"Fix the {MARKER} test.", subagent_type="Explore"
    )
    session.log_reply(make_reply([spawn], make_usage(write=20_000, output=50)), **fields)
    return spawn


def log_return(session, spawn, content, agent_id=AGENT_ID, result_fields=None, **fields):
    tool_result = {"agentId": agent_id} | (result_fields or {"totalTokens": 9000, "totalToolUseCount": 5})
    session.log_user(make_tool_result(spawn, content), toolUseResult=tool_result, **fields)
    session.log_reply(make_reply(tokens=make_usage(read=20_000, write=100)), **fields)


def get_agent_fields(session, agent_id):
    return {"path": session.get_agent_path(agent_id), "isSidechain": True, "agentId": agent_id}


def log_agent_work(session, agent_id=AGENT_ID):
    fields = get_agent_fields(session, agent_id)
    session.log_user(f"Fix the {MARKER} test.", **fields)
    steps = [(make_tool_use("Bash", command=f"pytest -x --token {SECRET}"), True) for _ in range(3)]
    steps.append((make_tool_use("Edit", file_path=f"/shop/{MARKER}.py"), False))
    steps.append((make_tool_use("Edit", file_path="/shop/locked.py"), True))
    for index, (tool_use, is_error) in enumerate(steps):
        session.log_reply(make_reply([tool_use], make_usage(read=1000 * index, write=1000)), **fields)
        result = make_tool_result(tool_use, f"Finished in {index}.2s") | {"is_error": is_error}
        session.log_user(result, **fields)
    session.log_reply(make_reply([f"{MARKER} is fixed"], make_usage(read=5000, write=100)), **fields)


@pytest.fixture
def session():
    """Log a message with an agent, then a message whose cache has expired."""
    session = SessionBuilder()
    session.log_user("run the tests")
    spawn = log_spawn(session)
    log_agent_work(session)
    log_return(session, spawn, f"{MARKER} is fixed")
    session.time += 3600
    session.log_user("thanks")
    session.log_reply(make_reply(tokens=make_usage(write=20_200)))
    return session


def summarize_groups(detail):
    return [(group.name, group.count, group.failures, group.repeats) for group in detail.tool_groups]


def export_redacted(capsys, session, tmp_path):
    path = tmp_path / "redacted.json"
    assert run_cli(capsys, "export", session.id, "--output", path)[0] == 0
    return path


def test_message_starts_with_its_calls_context_and_largest_part(capsys, session):
    lines = run_cli(capsys, "report", "--message", 2)[1].splitlines()
    assert lines[0].startswith('Message 2 "thanks" · 1 call at 20k of context · $')
    assert "a cache miss of 20k tokens" in lines[1]
    assert "expired" in " ".join(lines[1:3])


def test_misses_with_different_triggers_are_separate_parts(session):
    tool_use = make_tool_use("Bash", command="make")
    session.log_reply(make_reply([tool_use], make_usage(read=20_200, write=100)))
    session.time += 3600
    session.log_user(make_tool_result(tool_use, "Built."))
    session.log_reply(make_reply(tokens=make_usage(write=20_400)))
    parts = [part for part in api.report(message=2).parts if part.kind == "cache_miss"]
    assert {part.misses[0].trigger.type for part in parts} == {"pause", "tool_wait"}


def test_message_includes_its_agents(capsys, session):
    detail = run_cli_json(capsys, "report", "--message", 1)
    assert len(detail["calls"]) == 8
    assert detail["context"] == {"min_tokens": 1010, "max_tokens": 20_110}
    assert [(agent["agent"]["agent_id"], agent["calls"]) for agent in detail["agents"]] == [(AGENT_ID, 6)]
    assert "3× Bash `pytest`, all failed, 2 repeats" in run_cli(capsys, "report", "--message", 1)[1]


@pytest.mark.parametrize("agent_ref", [AGENT_ID, "a1", f"agent-{AGENT_ID}"])
def test_agent_shows_its_task_work_and_result(session, agent_ref):
    detail = api.report(agent=agent_ref)
    assert detail.agent.task == f"Fix the {MARKER} test."
    assert detail.agent.result == f"{MARKER} is fixed"
    assert summarize_groups(detail) == [("Bash", 3, 3, 2), ("Edit", 1, 0, 0), ("Edit", 1, 1, 0)]
    assert detail.changed_files == [f"/shop/{MARKER}.py"]
    assert detail.cost_usd == api.report().agents[0].cost_usd


def test_nested_agent_is_listed_and_not_included(capsys):
    session = SessionBuilder()
    session.log_user("go")
    spawn = log_spawn(session)
    outer_fields = get_agent_fields(session, "outer")
    session.log_user("Delegate.", **outer_fields)
    nested_spawn = log_spawn(session, "Nested work", **outer_fields)
    log_agent_work(session)
    log_return(session, nested_spawn, "ok", **outer_fields)
    log_return(session, spawn, "ok", "outer")
    detail = api.report(agent="outer")
    assert len(detail.calls) == 2
    assert [nested.agent.agent_id for nested in detail.agents] == [AGENT_ID]
    assert "1 nested agent · 6 calls" in run_cli(capsys, "report", "--message", 1)[1]


@pytest.mark.parametrize("seed", range(10))
def test_parts_are_non_negative_and_sum_to_the_cost(seed):
    generator = random.Random(seed)
    session = SessionBuilder()
    session.log_user("go")
    for _ in range(12):
        usage = make_usage(*(generator.choice([0, generator.randrange(1, 90_000)]) for _ in range(4)))
        usage["server_tool_use"] = {"web_search_requests": generator.randrange(2)}
        tool_use = make_tool_use("Glob", pattern="*")
        session.log_reply(make_reply([tool_use], usage))
        session.log_user(make_tool_result(tool_use, "none"))
        session.time += generator.choice([1, 4000])
    detail = api.report(message=1)
    assert sum(part.cost_usd for part in detail.parts) == pytest.approx(detail.cost_usd)
    assert min(part.cost_usd for part in detail.parts) >= 0
    assert "not_itemized" not in [part.kind for part in detail.parts]
    assert sum(len(part.misses) for part in detail.parts) == len(detail.cache_misses)


def test_agent_without_a_transcript_is_read_from_its_parent(capsys):
    session = SessionBuilder()
    session.log_user("go")
    answer = f"All fixed.\nagentId: {AGENT_ID} (use SendMessage to continue)\n<usage>tool_uses: 5</usage>"
    result_fields = {"totalTokens": 9000, "totalToolUseCount": 5, "toolStats": {"editFileCount": 2}}
    log_return(session, log_spawn(session), answer, result_fields=result_fields)
    detail = api.report(agent=AGENT_ID)
    assert detail.agent.task == f"Fix the {MARKER} test."
    assert detail.agent.result == "All fixed."
    assert detail.cost_usd is None
    assert detail.is_lower_bound
    assert detail.changed_files is None
    assert "5 tool calls · 2 edits" in run_cli(capsys, "report", "--agent", AGENT_ID)[1]
    assert api.profile(agent=AGENT_ID).total_cost_usd is None
    assert "calls and cost unknown" in run_cli(capsys, "profile", "--agent", AGENT_ID)[1]


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (None, ("unknown", None)),
        ("completed", ("completed", "Found it.")),
        ("killed", ("stopped", "Found it.")),
    ],
)
def test_background_agent_returns_through_its_notification(status, expected):
    session = SessionBuilder()
    session.log_user("go")
    log_return(session, log_spawn(session), "Async agent launched.", result_fields={"isAsync": True})
    if status:
        session.log_user(
            f"<task-notification>\n<task-id>{AGENT_ID}</task-id>\n<status>{status}</status>\n"
            "<result>Found it.</result>\n</task-notification>"
        )
    agent = api.report(agent=AGENT_ID).agent
    assert (agent.status, agent.result) == expected


def test_progress_lines_give_the_tool_calls_of_a_missing_transcript():
    session = SessionBuilder(version="2.1.38")
    session.log_user("go")
    spawn = log_spawn(session)
    for index in range(2):
        tool_use = make_tool_use("Bash", command="make")
        reply = make_reply([tool_use], make_usage(write=9000 + index))
        result = {"role": "user", "content": [make_tool_result(tool_use, "No rule") | {"is_error": True}]}
        for line in ({"type": "assistant", "message": reply}, {"type": "user", "message": result}):
            progress = {"type": "agent_progress", "agentId": AGENT_ID, "message": line}
            session.log_line("progress", data=progress, parentToolUseID=spawn["id"])
    log_return(session, spawn, "Gave up.")
    detail = api.report(agent=AGENT_ID)
    assert summarize_groups(detail) == [("Bash", 2, 2, 1)]
    assert detail.agent.result == "Gave up."


def test_captured_agent_has_its_task_and_result():
    agent = api.report(EXAMPLE_PATH, message=3).agents[0]
    assert agent.task
    assert agent.result


def test_deleted_transcripts_keep_the_parts_and_lose_the_text(capsys, session):
    expected_parts = api.report(agent=AGENT_ID).parts
    session.get_agent_path(AGENT_ID).unlink()
    session.path.unlink()
    detail = api.report(session.id, agent=AGENT_ID)
    assert detail.parts == expected_parts
    assert detail.tool_groups is None
    assert detail.agent.task is None
    assert "deleted" in run_cli(capsys, "report", session.id, "--message", 1)[1]
    assert api.profile(session.id, agent=AGENT_ID).total_cost_usd == pytest.approx(detail.cost_usd)


def test_redacted_export_keeps_the_parts_and_counts(capsys, session, tmp_path):
    path = export_redacted(capsys, session, tmp_path)
    assert MARKER not in path.read_text()
    original = api.report(agent=AGENT_ID)
    agent_id = api.report(path).agents[0].agent_id
    detail = api.report(path, agent=agent_id)
    assert detail.parts == original.parts
    assert summarize_groups(detail) == summarize_groups(original)
    assert api.profile(path, agent=agent_id).total_cost_usd == pytest.approx(original.cost_usd)


def test_export_cost_that_its_tokens_do_not_give_is_not_itemized(capsys, session, tmp_path):
    path = export_redacted(capsys, session, tmp_path)
    document = json.loads(path.read_text())
    document["report"]["messages"][1]["calls"][0]["cost_usd"] = 9.0
    path.write_text(json.dumps(document))
    assert [(part.kind, part.cost_usd) for part in api.report(path, message=2).parts] == [
        ("not_itemized", 9.0)
    ]


@pytest.mark.parametrize("selector", [(), ("--message", 1), ("--agent", AGENT_ID)])
@pytest.mark.parametrize("output", [(), ("--json",)])
def test_command_arguments_are_never_shown(capsys, session, selector, output):
    exit_code, stdout, _ = run_cli(capsys, "report", *selector, *output)
    assert exit_code == 0
    assert SECRET not in stdout


@pytest.mark.parametrize("selector", [{"message": 1}, {"message": 2}, {"agent": "a1"}])
def test_profile_has_the_calls_and_cost_of_the_detail(session, selector):
    detail = api.report(**selector)
    profile = api.profile(**selector)
    assert profile.calls == len(detail.calls)
    assert profile.total_cost_usd == pytest.approx(detail.cost_usd)


@pytest.mark.parametrize("command", ["report", "profile"])
@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        (("--message", 0), "messages 1 to 2"),
        (("--message", 3), "messages 1 to 2"),
        (("--agent", "zz"), f"{AGENT_ID}  Fix the test"),
        (("--agent", ""), f"{AGENT_ID}  Fix the test"),
        (("--message", 1, "--html", "page.html"), "Omit"),
    ],
)
def test_invalid_selection_names_the_valid_ones(capsys, session, command, selector, expected):
    exit_code, _, stderr = run_cli(capsys, command, *selector)
    assert exit_code == 1
    assert expected in stderr


def test_ambiguous_prefix_lists_its_matches(session):
    log_agent_work(session, f"{AGENT_ID}e")
    with pytest.raises(api.CcproxyError, match="2 agent ids start with 'a1'"):
        api.report(agent="a1")
    assert api.report(agent=AGENT_ID).agent.agent.agent_id == AGENT_ID


def test_report_shows_calls_and_context_and_leads_to_the_detail(capsys, session):
    stdout = run_cli(capsys, "report")[1]
    row = next(line for line in stdout.splitlines() if "run the tests" in line)
    assert row.split()[4:6] == ["8", "20k"]
    assert f"ccproxy report {session.id[:8]} --message 1" in stdout
    assert f"ccproxy report {session.id[:8]} --agent {AGENT_ID}" in stdout

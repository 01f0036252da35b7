"""`--max-cost`, `--max-context` and `--max-calls`: a lower bound fails above the limit, else is unknown."""

import pytest

from ccproxy import api
from tests.builders import SessionBuilder, make_reply, make_tool_result, make_tool_use, make_usage, run_cli


def log_message(session, context_tokens, tool_result=None):
    """Log a message of two calls."""
    session.log_user("go")
    tool_use = make_tool_use("Agent" if tool_result else "Glob", prompt="Look.")
    session.log_reply(make_reply([tool_use], make_usage(0, write=context_tokens - 100)))
    session.log_user(make_tool_result(tool_use, "ok"), toolUseResult=tool_result)
    session.log_reply(make_reply(tokens=make_usage(0, read=context_tokens - 100, write=100)))


def get_exit_code(capsys, session, *arguments):
    return run_cli(capsys, "report", session.id, *arguments)[0]


def test_value_equal_to_the_limit_passes(capsys):
    session = SessionBuilder()
    log_message(session, 50_000)
    cost = round(api.report().totals.cost_usd, 9)
    assert get_exit_code(capsys, session, "--max-cost", cost, "--max-calls", 2, "--max-context", 50_000) == 0
    assert get_exit_code(capsys, session, "--max-cost", cost - 0.0001) == 3
    assert get_exit_code(capsys, session, "--max-calls", 1) == 3
    assert get_exit_code(capsys, session, "--max-context", 49_999) == 3


@pytest.mark.parametrize("budget", [("--max-cost", "0.05"), ("--max-context", 10_000)])
def test_last_judges_only_the_latest_message(capsys, budget):
    session = SessionBuilder()
    log_message(session, 90_000)
    log_message(session, 2000)
    assert get_exit_code(capsys, session, *budget) == 3
    assert get_exit_code(capsys, session, *budget, "--last") == 0


@pytest.mark.parametrize("flag", ["--max-cost", "--max-context", "--max-calls"])
def test_missing_agent_makes_each_metric_a_lower_bound(capsys, flag):
    session = SessionBuilder()
    log_message(session, 50_000, {"agentId": "a1", "totalTokens": 9000})
    exit_code, _, stderr = run_cli(capsys, "report", session.id, flag, 0)
    assert exit_code == 3
    assert "with at least" in stderr
    exit_code, _, stderr = run_cli(capsys, "report", session.id, flag, 1_000_000)
    assert exit_code == 1
    assert "cannot be checked" in stderr


def test_unpriced_model_leaves_only_the_cost_unknown(capsys):
    session = SessionBuilder()
    session.log_user("go")
    session.log_reply(make_reply(model="private-model"))
    assert get_exit_code(capsys, session, "--max-cost", 100) == 1
    assert get_exit_code(capsys, session, "--max-calls", 1, "--max-context", 100) == 0
    assert get_exit_code(capsys, session, "--max-cost", 100, "--max-calls", 0) == 3


def test_corrupt_line_does_not_affect_a_later_message(capsys):
    session = SessionBuilder()
    log_message(session, 2000)
    with session.path.open("a") as file:
        file.write('{"type": "assistant", "mess\n')
    log_message(session, 3000)
    assert get_exit_code(capsys, session, "--max-calls", 9) == 1
    assert get_exit_code(capsys, session, "--max-calls", 9, "--last") == 0


@pytest.mark.parametrize("amount", ["nan", "inf", "-1", "1,5", ""])
def test_invalid_cost_is_a_usage_error(capsys, amount):
    with pytest.raises(SystemExit) as raised:
        run_cli(capsys, "report", f"--max-cost={amount}")
    assert raised.value.code == 2
    assert "not an amount in dollars" in capsys.readouterr().err


def test_missing_agent_marks_the_calls_and_context_of_only_its_message(capsys, tmp_path):
    session = SessionBuilder()
    log_message(session, 50_000, {"agentId": "a1", "totalTokens": 9000})
    log_message(session, 60_000)
    table = " ".join(run_cli(capsys, "report")[1].split())
    assert "1 go ≥ 2 ≥ 50k" in table
    assert "2 go 2 60k" in table
    assert "· ≥ 2 calls at" in run_cli(capsys, "report", "--message", 1)[1]
    assert "· 2 calls at" in run_cli(capsys, "report", "--message", 2)[1]
    run_cli(capsys, "report", "--html", tmp_path / "page.html")
    assert '"calls">≥ 2<' in (tmp_path / "page.html").read_text()

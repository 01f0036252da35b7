"""`--max-injected` and `--max-repeat` fail on an unknown value, and ignore other projects' sessions."""

import pytest

from tests.builders import (
    SessionBuilder,
    make_diff_text,
    make_reply,
    make_text_block,
    make_usage,
    make_user_turn,
    run_cli,
    run_cli_json,
    wrap_in_reminder,
)


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "shop" / ".git").mkdir(parents=True)
    (tmp_path / "shop" / "src").mkdir()
    monkeypatch.chdir(tmp_path / "shop" / "src")
    return str(tmp_path / "shop")


@pytest.mark.parametrize("limit", ["--max-injected", "--max-repeat"])
def test_unknown_token_count_fails(capsys, project, limit):
    session = SessionBuilder(version="2.1.71", project=project)
    session.log_user("go")
    session.log_reply(make_reply(tokens=make_usage(20_000)))
    exit_code, _, stderr = run_cli(capsys, "report", limit, 1_000_000)
    assert exit_code == 1
    assert "unknown for 1 message" in stderr
    totals = run_cli_json(capsys, "report")["totals"]
    assert totals["injected_tokens"] is None
    assert totals["repeat_tokens"] is None


@pytest.mark.parametrize("limit", ["--max-injected", "--max-repeat"])
def test_last_checks_only_the_latest_message(capsys, project, limit):
    session = SessionBuilder(version="2.1.150", project=project)
    for _ in range(2):
        session.log_user("go")
        session.log_attachment("edited_text_file", filename="/shop/cart.py", snippet="1\ttotal = 0")
        session.log_reply()
    assert run_cli(capsys, "report", "--last", limit, 0)[0] == 3
    session.log_user("go on")
    session.log_reply()
    assert run_cli(capsys, "report", "--last", limit, 0)[0] == 0
    assert run_cli(capsys, "report", limit, 0)[0] == 3


def test_last_fails_on_an_unknown_value(capsys, project):
    session = SessionBuilder(version="2.1.71", project=project)
    session.log_user("go")
    session.log_reply(make_reply(tokens=make_usage(20_000)))
    assert run_cli(capsys, "report", "--last", "--max-repeat", 1_000_000)[0] == 1


def test_last_requires_a_limit(capsys):
    exit_code, _, stderr = run_cli(capsys, "report", "--last")
    assert exit_code == 1
    assert "--max-repeat" in stderr


def test_limit_applies_only_to_the_current_projects_session(capsys, project):
    SessionBuilder(project="/elsewhere").call(
        [make_user_turn(wrap_in_reminder(make_diff_text()), "go")],
        system=[make_text_block("Working directory: /elsewhere")],
    )
    exit_code, _, stderr = run_cli(capsys, "report", "--max-injected", 0)
    assert exit_code == 1
    assert "no session to check" in stderr
    project_session = SessionBuilder("4" * 8)
    project_session.time -= 1000
    project_session.call([make_user_turn("go")], system=[make_text_block(f"Working directory: {project}")])
    assert run_cli(capsys, "report", "--max-injected", 0)[0] == 0

import json
import os
import re
import subprocess
import sys
from importlib import import_module
from pkgutil import iter_modules

import pytest
from rich.cells import cell_len

from ccproxy.cli import COMMANDS, main
from ccproxy.paths import get_data_directory
from tests.builders import (
    SESSION_ID,
    SessionBuilder,
    make_assistant_turn,
    make_diff_text,
    make_reply,
    make_tool_use,
    make_user_turn,
    run_cli,
    run_cli_json,
    wrap_in_reminder,
)

READ_ONLY_COMMANDS = [
    "report",
    "show",
    "files",
    "cache",
    "sessions",
    "stats",
    "stats --injections",
]
UNSAFE_TEXT = "[red]x[/] \x1b[2J\x1b]0;owned\x07 \x9b31m \u202e :smile:"


def build_repeated_diff_session(prompt="fix the totals", path="/shop/cart.py", **session_options):
    session = SessionBuilder(**session_options)
    history = []
    for _ in range(3):
        turn = make_user_turn(wrap_in_reminder(make_diff_text(path, [prompt] * 200)), prompt)
        session.log_user(prompt)
        session.log_reply(session.call([*history, turn]))
        history += [turn, make_assistant_turn()]
    return session


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_fits_one_screen(capsys, command):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    stdout = capsys.readouterr().out
    assert f"ccproxy {command}" in stdout.partition("examples:")[2]
    assert max(map(len, stdout.splitlines())) <= 80
    assert len(stdout.splitlines()) <= 40


def test_overview_lists_every_command_on_one_screen(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    lines = capsys.readouterr().out.splitlines()
    assert set(COMMANDS) <= {line.split()[0] for line in lines if line}
    assert max(map(len, lines)) <= 80
    assert len(lines) <= 40


@pytest.mark.parametrize("command", READ_ONLY_COMMANDS)
@pytest.mark.parametrize("json_flags", [[], ["--json"]])
def test_captured_text_is_escaped(capsys, command, json_flags):
    session = build_repeated_diff_session(UNSAFE_TEXT, f"/shop/{UNSAFE_TEXT}", project=f"/{UNSAFE_TEXT}")
    session.log_reply(make_reply([make_tool_use("Agent", description=UNSAFE_TEXT)], model=UNSAFE_TEXT))
    session.log_reply(make_reply(model=UNSAFE_TEXT), path=session.get_agent_path("a"))
    session.log_error(UNSAFE_TEXT)
    exit_code, stdout, stderr = run_cli(capsys, *command.split(), *json_flags)
    assert exit_code == 0
    assert not re.search("[\x1b\x07\x9b\u202e😄]", stdout + stderr)
    if command in ("report", "show", "sessions"):
        assert "[red]x[/]" in stdout


@pytest.mark.parametrize("command", [command for command in READ_ONLY_COMMANDS if command != "show"])
def test_chinese_text_fits_80_columns(capsys, command):
    build_repeated_diff_session(
        "请修复购物车的总价计算" * 5, "/商店/" + "购物车" * 12 + ".py", project="/" + "商店" * 20
    )
    assert max(map(cell_len, run_cli(capsys, *command.split())[1].splitlines())) <= 80


def test_table_columns_align_with_wide_characters(capsys):
    session = SessionBuilder()
    session.call([make_user_turn(wrap_in_reminder(make_diff_text()), "请修复购物车的总价计算")])
    session.call(
        [make_user_turn("x"), make_assistant_turn(), make_user_turn(wrap_in_reminder(make_diff_text()), "ok")]
    )
    rows = [line for line in run_cli(capsys, "report")[1].splitlines() if "cart.py diff" in line]
    assert len(rows) == 2
    assert len({cell_len(row.partition("cart.py")[0]) for row in rows}) == 1


def test_json_has_the_documented_fields(capsys):
    build_repeated_diff_session()
    report = run_cli_json(capsys, "report")
    message = report["messages"][1]
    documented_fields = [
        (report, "schema session_id client_version source totals messages findings"),
        (report["totals"], "calls input_tokens cache_read_tokens cache_write_tokens output_tokens cost_usd"),
        (report["totals"], "injected_tokens repeat_tokens carried_tokens injected_cost_usd"),
        (
            message,
            "index prompt transcript_line typed_tokens injected_tokens carried_tokens injected_cost_usd",
        ),
        (
            message["calls"][0],
            "request_id agent_id model status context_tokens counted_tokens baseline_tokens",
        ),
        (message["injections"][0], "kind subject tokens repeat agent_id in_transcript transcript_line"),
        (message["injections"][0], "lifetime_cost_usd"),
        (report["findings"][0], "title tokens cost_usd remedy"),
    ]
    for value, fields in documented_fields:
        assert set(fields.split()) <= set(value)


def test_show_prints_text_and_diff_lines(capsys):
    build_repeated_diff_session()
    (injection,) = run_cli_json(capsys, "show", "--message", 2)["injections"]
    assert injection["lines"][1] == {"number": 2, "text": "fix the totals"}
    assert injection["repeat"]
    assert "not in the transcript" in run_cli(capsys, "show")[1]
    assert "messages 1 to 3" in run_cli(capsys, "show", "--message", 9)[2]


def test_exceeded_limit_exits_with_3(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    injected_tokens = build_repeated_diff_session(project=str(tmp_path)).report().messages[0].injected_tokens
    assert (
        run_cli(capsys, "report", "--max-injected", injected_tokens, "--max-repeat", injected_tokens)[0] == 0
    )
    assert run_cli(capsys, "report", "--max-injected", injected_tokens - 1)[0] == 3
    exit_code, stdout, _ = run_cli(capsys, "report", "--max-repeat", 0, "--json")
    assert exit_code == 3
    assert json.loads(stdout)["session_id"] == SESSION_ID


def test_default_session_is_the_latest_of_the_current_project(capsys, tmp_path, monkeypatch):
    project_session = build_repeated_diff_session(project=str(tmp_path.resolve()))
    other_session = build_repeated_diff_session(session_id="3bf0" + SESSION_ID[4:])
    os.utime(project_session.path, (0, 0))
    assert run_cli_json(capsys, "report")["session_id"] == other_session.id
    monkeypatch.chdir(tmp_path)
    for session_arguments in ([], ["3bf6"], [project_session.path]):
        assert run_cli_json(capsys, "report", *session_arguments)["session_id"] == project_session.id
    assert "Use a longer prefix" in run_cli(capsys, "report", "3bf")[2]
    assert "ccproxy sessions" in run_cli(capsys, "report", "nothing")[2]


def test_invalid_transcript_error_includes_the_file_name(capsys, tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("hello\n")
    exit_code, _, stderr = run_cli(capsys, "report", path)
    assert exit_code == 1
    assert "notes.txt" in stderr


@pytest.mark.parametrize("command", ["report", "files", "cache"])
def test_session_without_calls_succeeds(capsys, command):
    SessionBuilder().log_user("hello")
    assert run_cli(capsys, command)[0] == 0


def test_reading_neither_imports_mitmproxy_nor_writes_a_transcript():
    session = build_repeated_diff_session()
    before = session.path.read_bytes(), session.path.stat().st_mtime_ns
    program = "import sys; from ccproxy.cli import main\nfor line in sys.argv[1:]: main(line.split())\n"
    subprocess.run(
        [sys.executable, "-c", program + "assert 'mitmproxy' not in sys.modules", *READ_ONLY_COMMANDS],
        check=True,
    )
    assert (session.path.read_bytes(), session.path.stat().st_mtime_ns) == before


def test_closed_pipe_is_not_an_error():
    build_repeated_diff_session("a long line " * 40)
    with subprocess.Popen(
        [sys.executable, "-m", "ccproxy", "show"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
        assert process.wait() == 0


@pytest.mark.parametrize(
    "command", ["report --html", "export -o", "export --full -o", "export --format csv -o"]
)
def test_no_output_replaces_a_transcript_or_the_store(capsys, command):
    for path in (build_repeated_diff_session().path, get_data_directory() / "captures.db"):
        before = path.read_bytes()
        assert run_cli(capsys, *command.split(), path)[0] == 1
        assert path.read_bytes() == before


def test_help_groups_every_command_and_fits_80_columns(capsys):
    stdout = run_cli(capsys)[1]
    listed_commands = re.findall(r"^  ([a-z]+)  ", stdout, re.MULTILINE)
    modules = (
        import_module(f"ccproxy.cli.{module.name}")
        for module in iter_modules(import_module("ccproxy.cli").__path__)
    )
    commands = [
        module.__name__.split(".")[-1].rstrip("_") for module in modules if hasattr(module, "EXAMPLES")
    ]
    assert sorted(listed_commands) == sorted(commands)
    assert "\nreduce costs:\n  advise " in stdout
    assert max(map(len, stdout.splitlines())) <= 80


def test_extra_argument_prints_the_subcommand_usage(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["sessions", "yesterday"])
    assert capsys.readouterr().err.startswith("usage: ccproxy sessions")

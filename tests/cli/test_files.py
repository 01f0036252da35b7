from typing import get_args

from ccproxy.schemas.files import CauseEvidence, ChangeAuthor, FileEvent, FileEventType
from ccproxy.views.messages.files import describe_file_event
from tests.analysis.files.file_session_builder import (
    FileSessionBuilder,
    make_edit_call,
    make_file_diff,
    make_read_call,
)
from tests.builders import run_cli, run_cli_json


def collapse_whitespace(text):
    return " ".join(text.split())


def test_output_has_timeline_read_effect_and_remedy(capsys):
    builder = FileSessionBuilder().send_prompt(
        make_read_call(), make_edit_call(), make_read_call("/shop/quiet.py")
    )
    for _ in range(4):
        builder.send_prompt(make_file_diff())
    exit_code, stdout, _ = run_cli(capsys, "files")
    assert exit_code == 0
    assert max(map(len, stdout.splitlines())) <= 80
    for expected_text in (
        "own edit (observed",
        "3–5 – 3× Same diff",
        "Does a Read stop it? Yes: a full Read",
        "quiet.py 1 0 0",
    ):
        assert expected_text in collapse_whitespace(stdout)
    first_file = run_cli_json(capsys, "files")["files"][0]
    assert {"key", "real_path", "aliases", "injections", "repeat_tokens", "read_verdict"} < first_file.keys()
    assert {"message", "type", "cause"} < first_file["events"][0].keys()
    assert collapse_whitespace(run_cli(capsys, "files", "--all")[1]).count("Same diff") == 3
    assert [file["key"] for file in run_cli_json(capsys, "files", "--file", "quiet")["files"]] == [
        "/shop/quiet.py"
    ]
    assert run_cli(capsys, "files", "--file", "nonesuch")[0] == 1


def test_session_without_diffs_prints_a_summary(capsys):
    builder = FileSessionBuilder("2.1.358").send_prompt()
    assert "read and edited no file" in collapse_whitespace(run_cli(capsys, "files")[1])
    builder.resume().send_prompt(make_read_call(), make_edit_call())
    assert "1 edit in 2 messages and 1 resume. No diff was injected." in collapse_whitespace(
        run_cli(capsys, "files")[1]
    )


def test_client_that_logs_no_diffs_is_not_reported_as_having_none(capsys):
    FileSessionBuilder(has_capture=False).send_prompt(make_read_call(), make_edit_call()).send_prompt()
    stdout = collapse_whitespace(run_cli(capsys, "files")[1])
    assert "does not log diffs" in stdout
    assert "No diff was injected" not in stdout


def test_control_characters_and_markup_in_paths_are_escaped(capsys):
    path = "/shop/\x1b[2J[bold]\u202ea.py"
    FileSessionBuilder().send_prompt(make_read_call(path), make_edit_call(path)).send_prompt(
        make_file_diff(path)
    )
    stdout = run_cli(capsys, "files")[1]
    assert "[bold]" in stdout
    assert "\x1b" not in stdout
    assert "\u202e" not in stdout


def test_every_event_type_has_a_phrase():
    for kind in set(get_args(FileEventType.__value__)) - {"injection", "unlogged_injection"}:
        assert describe_file_event(FileEvent(message=1, type=kind))
    for author in get_args(ChangeAuthor.__value__):
        for evidence in get_args(CauseEvidence.__value__):
            event = FileEvent(
                message=1, type="injection", cause=author, changed_by=author, evidence=evidence, tokens=5
            )
            assert "5 tokens" in describe_file_event(event)


def test_event_phrase_includes_the_command_label():
    event = FileEvent(
        message=1, call=1, type="injection", cause="bash", changed_by="bash", evidence="command_names_file"
    )
    event.command = "gofmt"
    assert "`gofmt` names it" in describe_file_event(event)

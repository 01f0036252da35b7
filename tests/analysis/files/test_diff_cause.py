import pytest

from ccproxy.views.messages.files import describe_file_event
from tests.analysis.files.file_session_builder import (
    CART_PATH,
    FileSessionBuilder,
    get_diff_causes,
    get_diff_events,
    make_edit_call,
    make_file_diff,
    make_read_call,
    make_shell_call,
    make_write_call,
)
from tests.builders import make_assistant_turn, make_reply, make_tool_result, make_tool_use, make_user_turn

# A diff with a line that the model neither read nor wrote.
EXTERNAL_DIFF = make_file_diff(lines=("total = 99", "return total"))


def get_event_types(file):
    return [event.type for event in file.events]


def log_post_edit_hook(builder: FileSessionBuilder, tool_call, command):
    tool_use, _ = tool_call
    data = {"type": "hook_progress", "hookName": "PostToolUse:Edit", "command": command}
    builder.session.log_line("progress", data=data, toolUseID=tool_use["id"])


@pytest.mark.parametrize("has_transcript", [True, False])
def test_own_edit_causes_the_first_diff_and_sdk_prompts_cause_the_repeats(has_transcript):
    builder = FileSessionBuilder(has_transcript=has_transcript).send_prompt(
        make_read_call(), make_edit_call()
    )
    builder.send_prompt(make_file_diff())
    builder.send_prompt(make_file_diff())
    file = builder.get_file_report()
    assert [(event.message, event.type, event.cause) for event in file.events] == [
        (1, "read", None),
        (1, "edit", None),
        (2, "injection", "own_edit"),
        (3, "injection", "sdk_prompt"),
    ]
    first_diff, second_diff = get_diff_events(file)
    assert first_diff.basis == "observed"
    assert second_diff.basis == "inferred"
    assert second_diff.changed_by == "own_edit"
    assert file.injections == 2
    assert file.repeat_tokens == second_diff.tokens
    assert file.tokens == 2 * second_diff.tokens
    expected_lines = [3, 5, None, None] if has_transcript else [None] * 4
    assert [event.transcript_line for event in file.events] == expected_lines


def test_lines_after_a_truncated_read_are_not_an_external_modification():
    builder = FileSessionBuilder().send_prompt(
        make_read_call(lines=["total = 0", *["pass"] * 1999]), make_edit_call()
    )
    builder.send_prompt(make_file_diff(lines=("total = 1", "the_end = True")))
    assert get_diff_causes(builder.get_file_report()) == ["own_edit"]


def test_lines_that_the_model_never_wrote_are_not_attributed_to_its_edit():
    builder = FileSessionBuilder().send_prompt(make_read_call(), make_edit_call()).send_prompt(EXTERNAL_DIFF)
    assert get_diff_causes(builder.get_file_report()) == ["outside"]


@pytest.mark.parametrize(
    ("commands", "expected_cause", "expected_evidence"),
    [
        (["sed -i s/0/9/ cart.py", "make"], "bash", "command_names_file"),
        (["ruff format ."], "bash", "command_rewrites_files"),
        (["make"], "bash", "right_after_command"),
        (["cat cart.py 2>/dev/null | head"], "outside", "nothing_ran"),
    ],
)
def test_diff_is_attributed_to_a_command_by_its_text_or_timing(commands, expected_cause, expected_evidence):
    builder = FileSessionBuilder("2.1.358").send_prompt(
        make_write_call(), make_shell_call("; ".join(commands)), EXTERNAL_DIFF
    )
    (event,) = get_diff_events(builder.get_file_report())
    assert event.cause == expected_cause
    assert event.evidence == expected_evidence
    assert event.basis == "inferred"


def test_command_after_which_the_watched_file_was_unchanged_is_not_the_cause():
    builder = (
        FileSessionBuilder("2.1.358")
        .send_prompt(make_write_call(), make_shell_call("black cart.py"))
        .send_prompt(EXTERNAL_DIFF)
    )
    assert get_diff_causes(builder.get_file_report()) == ["outside"]


def test_cause_is_unknown_if_a_command_ran_while_the_file_was_unwatched():
    builder = (
        FileSessionBuilder()
        .send_prompt(make_read_call(), make_shell_call("make old_cart.py"))
        .send_prompt(EXTERNAL_DIFF)
    )
    assert get_diff_causes(builder.get_file_report()) == ["unknown"]


def test_formatter_hook_is_identified_and_becomes_a_finding_after_three_edits():
    builder = FileSessionBuilder(entrypoint="cli").send_prompt(make_read_call())
    for edit_index in range(3):
        assert not builder.session.report().findings
        edit_call = make_edit_call(old="total", new="total")
        builder.send_prompt(edit_call, make_file_diff(lines=(f"total = {edit_index}  # tidy",)))
        log_post_edit_hook(builder, edit_call, "callback")
        log_post_edit_hook(builder, edit_call, "prettier --write")
    file = builder.get_file_report()
    assert {(event.cause, event.command) for event in get_diff_events(file)} == {("hook", "prettier")}
    (finding,) = builder.session.report().findings
    assert finding.kind == "file_formatter"
    assert "prettier" in finding.title
    assert "Stop hook" in finding.remedy
    assert finding.tokens == file.tokens


def test_hook_that_no_diff_followed_is_not_the_cause():
    edit_call = make_edit_call()
    builder = FileSessionBuilder().send_prompt(make_read_call(), edit_call)
    log_post_edit_hook(builder, edit_call, "prettier --write")
    builder.send_prompt(EXTERNAL_DIFF)
    assert get_diff_causes(builder.get_file_report()) == ["outside"]


@pytest.mark.parametrize(("command", "expected_cause"), [("cargo fmt", "hook"), ("say done", "outside")])
def test_stop_hook_is_the_cause_only_if_it_formats(command, expected_cause):
    builder = FileSessionBuilder("2.1.250").send_prompt(make_write_call())
    builder.session.log_line("system", subtype="stop_hook_summary", hookInfos=[{"command": command}])
    builder.send_prompt(EXTERNAL_DIFF)
    assert get_diff_causes(builder.get_file_report()) == [expected_cause]


def test_hook_modification_that_the_client_reports_is_observed():
    notice = (
        f"PostToolUse:Write hook additional context: PostToolUse hook modified {CART_PATH} after your edit."
    )
    builder = FileSessionBuilder("2.1.250").send_prompt(make_write_call(), notice)
    file = builder.resume().send_prompt(EXTERNAL_DIFF).get_file_report()
    assert get_event_types(file) == ["write", "reformatted", "resume", "injection"]
    assert file.events[-1].cause == "hook"
    assert file.events[-1].basis == "observed"


def test_subagent_edit_is_observed():
    builder = FileSessionBuilder("2.1.358", has_transcript=False).send_prompt(make_write_call())
    tool_use, result_text = make_edit_call()
    headers = {"x-claude-code-agent-id": "a1"}
    messages = [make_user_turn("task")]
    builder.session.call(messages, make_reply([tool_use]), headers=headers)
    builder.session.call(
        [*messages, make_assistant_turn(tool_use), make_user_turn(make_tool_result(tool_use, result_text))],
        headers=headers,
    )
    assert builder.get_file_report().expected_next_prompt
    builder.send_prompt(make_file_diff())
    (event,) = get_diff_events(builder.get_file_report())
    assert event.cause == "subagent"
    assert event.basis == "observed"
    assert event.agent_id is None


@pytest.mark.parametrize("injections", [["Contents of /shop/CLAUDE.md:\n\nTabs."], []])
def test_instructions_are_always_tracked(injections):
    builder = (
        FileSessionBuilder("2.1.250", "cli")
        .send_prompt(*injections)
        .send_prompt(make_file_diff("/shop/CLAUDE.md"))
    )
    (event,) = get_diff_events(builder.get_file_report("/shop/CLAUDE.md"))
    assert event.cause == "always_tracked"
    assert event.changed_by == "outside"
    assert event.unexpected is False


def test_resume_is_inferred_from_a_diff_alone():
    builder = FileSessionBuilder("2.1.250", has_transcript=False).send_prompt(make_write_call())
    builder.send_prompt(EXTERNAL_DIFF)
    builder.send_prompt()
    builder.send_prompt(EXTERNAL_DIFF)
    file = builder.get_file_report()
    assert get_diff_causes(file) == ["outside", "resume"]
    resume_event = file.events[2]
    assert resume_event.type == "resume"
    assert resume_event.basis == "inferred"
    assert resume_event.message == 4


def test_captured_diff_that_the_table_did_not_predict_is_marked_unexpected():
    builder = FileSessionBuilder("2.1.358").send_prompt(make_read_call()).send_prompt(EXTERNAL_DIFF)
    event = get_diff_events(builder.get_file_report())[0]
    assert event.unexpected
    assert "did not expect" in describe_file_event(event)


def test_missing_diff_is_reported_once():
    file = (
        FileSessionBuilder()
        .send_prompt(make_read_call(), make_edit_call())
        .send_prompt()
        .send_prompt()
        .get_file_report()
    )
    assert get_event_types(file) == ["read", "edit", "missing_injection"]
    assert file.injections == 0
    assert file.expected_next_prompt is False


def test_unlogged_diffs_of_an_old_client_are_predicted_but_not_counted():
    file = (
        FileSessionBuilder(has_capture=False)
        .send_prompt(make_read_call(), make_edit_call())
        .send_prompt()
        .send_prompt()
        .get_file_report()
    )
    assert get_event_types(file)[2:] == ["unlogged_injection"] * 2
    assert file.injections is None
    assert file.repeat_tokens is None
    assert file.read_verdict is None
    assert file.expected_next_prompt
    assert "read_whole" in file.remedies


def test_failed_edit_has_no_effect():
    tool_use, _ = make_edit_call()
    file = FileSessionBuilder().send_prompt(make_read_call(), (tool_use, "Failed.")).get_file_report()
    assert get_event_types(file) == ["read"]
    assert not file.expected_next_prompt


def test_capture_that_starts_at_a_resume_uses_the_history():
    session = FileSessionBuilder(entrypoint="cli").session
    history = [make_user_turn("one")]
    for tool_use, result_text in (make_read_call(), make_edit_call()):
        history += [make_assistant_turn(tool_use), make_user_turn(make_tool_result(tool_use, result_text))]
    session.call(
        [
            *history,
            make_assistant_turn(),
            make_user_turn(f"<system-reminder>\n{make_file_diff()}\n</system-reminder>", "two"),
        ]
    )
    (file,) = session.report().files
    assert get_event_types(file) == ["read", "edit", "resume", "injection"]
    assert get_diff_causes(file) == ["own_edit"]


@pytest.mark.parametrize("path", [7, None, "", " ", "\0", ["a"], "~/", "\\\\host\\share\\a"])
def test_invalid_or_remote_path_has_no_real_path(path):
    read_call = (make_tool_use("Read", file_path=path), "1\ta")
    edit_call = (make_tool_use("Edit", file_path=path), "ok")
    report = FileSessionBuilder().send_prompt(read_call, edit_call).session.report()
    assert all(file.real_path is None for file in report.files)


def test_consecutive_resumes_are_one_timeline_event():
    builder = FileSessionBuilder("2.1.358", has_capture=False)
    for file_index in range(30):
        builder.send_prompt(make_read_call(f"/shop/{file_index}.py")).resume()
    first_file = builder.get_file_report("/shop/0.py")
    assert [(event.type, event.times) for event in first_file.events] == [("read", 1), ("resume", 29)]


@pytest.mark.parametrize(
    ("old_string", "new_string", "diff_lines"),
    [
        ("total = ", "sum = ", ("sum =0", "return total")),
        ("total = ", "sum = ", ("sum = 0", "return total")),
        ("total = ", "a = 1 \nb =\t", ("a = 1", "b =0", "return total")),
        (" = 0", "", ("totalreturn total",)),
        (" = 0", "", ("total", "return total")),
    ],
)
def test_own_edit_is_recognized_with_or_without_whitespace_normalization(old_string, new_string, diff_lines):
    builder = FileSessionBuilder().send_prompt(
        make_read_call(), make_edit_call(old=old_string, new=new_string)
    )
    builder.send_prompt(make_file_diff(lines=diff_lines))
    assert get_diff_causes(builder.get_file_report()) == ["own_edit"]


def test_long_line_that_the_read_truncated_is_not_an_external_modification():
    builder = FileSessionBuilder().send_prompt(
        make_read_call(lines=("total = 0", "x" * 2000)), make_edit_call()
    )
    builder.send_prompt(make_file_diff(lines=("total = 1", "x" * 3000)))
    assert get_diff_causes(builder.get_file_report()) == ["own_edit"]

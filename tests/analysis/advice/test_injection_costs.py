import pytest

from tests.builders import (
    SessionBuilder,
    make_reply,
    make_tool_result,
    make_tool_use,
    make_usage,
    wrap_in_reminder,
)
from tests.cached_session_builder import (
    FILLER_TEXT,
    CachedSessionBuilder,
    find_action,
    make_hook_output,
    make_numbered_lines,
    make_read_step,
    make_shell_step,
)


def test_a_hook_that_repeats_itself_saves_what_was_predicted():
    repeating_session = CachedSessionBuilder()
    single_injection_session = CachedSessionBuilder()
    for number in range(5):
        repeating_session.send_prompt(injected=[make_hook_output()])
        single_injection_session.send_prompt(injected=[make_hook_output()] if number == 0 else [])
    finding = repeating_session.get_finding("hook_repeat")
    assert finding.title == "The output of the UserPromptSubmit hook was injected again unchanged (4×)"
    assert finding.saving_usd == pytest.approx(
        repeating_session.total_cost_usd - single_injection_session.total_cost_usd, rel=0.02
    )
    assert finding.actions[0].from_message == 2
    assert finding.actions[0].break_even_messages == 1


def test_a_large_instruction_file_is_named_with_what_half_of_it_saves():
    full_session = CachedSessionBuilder()
    halved_session = CachedSessionBuilder()
    for builder, size in ((full_session, 600), (halved_session, 300)):
        builder.send_prompt(
            injected=[wrap_in_reminder(f"Contents of /shop/CLAUDE.md:\n\n{FILLER_TEXT * size}")]
        ).send_prompt().send_prompt()
    finding = full_session.get_finding("instructions_large")
    assert "Reduce /shop/CLAUDE.md to half" in finding.remedy
    assert finding.saving_usd == pytest.approx(
        full_session.total_cost_usd - halved_session.total_cost_usd, rel=0.02
    )


def test_the_threshold_is_a_share_of_the_total_cost():
    small_session = CachedSessionBuilder()
    large_session = CachedSessionBuilder().send_prompt(
        *(make_read_step(f"/shop/{number}.py", 2000) for number in range(4))
    )
    for builder in (small_session, large_session):
        builder.send_prompt(injected=[make_hook_output(FILLER_TEXT * 3)]).send_prompt(
            injected=[make_hook_output(FILLER_TEXT * 3)]
        )
    assert small_session.get_finding("hook_repeat")
    assert not large_session.get_finding("hook_repeat")


@pytest.mark.parametrize(
    ("injected_text", "kind", "code"),
    [
        ("The task tools haven't been used lately. ", "todo_repeat", "deny_tools"),
        ("Plan mode is active. ", "mode_repeat", None),
        ("Something that no rule knows. ", "other_repeat", None),
    ],
)
def test_any_kind_that_repeats_is_found_and_only_what_the_user_can_change_is_advised(
    injected_text, kind, code
):
    builder = CachedSessionBuilder()
    for _ in range(4):
        builder.send_prompt(injected=[wrap_in_reminder(injected_text + FILLER_TEXT * 50)])
    finding = builder.get_finding(kind)
    assert [advised_action.code for advised_action in finding.actions] == ([code] if code else [])
    if not code:
        assert finding.remedy.startswith("No known action")
        assert finding.saving_usd == 0
    assert "resum" not in finding.remedy


def test_a_copy_that_the_context_no_longer_holds_is_no_repeat():
    builder = CachedSessionBuilder().send_prompt(injected=[make_hook_output()])
    builder.history = []
    assert not builder.send_prompt(
        injected=["This session is being continued from before.", make_hook_output()]
    ).get_finding("hook_repeat")


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("ruff format .", "rewrite_last"),
        ("git checkout main", "other_worktree"),
        ("sed -i s/a/b/ {}", "edit_by_tool"),
        ("gofmt -w {}", "rewrite_last"),
    ],
)
def test_large_diffs_are_attributed_to_the_command_before_them(command, code):
    session = SessionBuilder(version="2.1.150")
    paths = [f"/shop/part{number}.py" for number in range(4)]
    session.log_user("tidy up")
    for call in (
        *(make_tool_use("Read", file_path=path) for path in paths),
        make_tool_use("Bash", command=command.format(" ".join(paths))),
    ):
        session.log_reply(make_reply([call], make_usage(0, 0, 1000)))
        session.log_user(make_tool_result(call, "1\tok"))
    for path in paths:
        session.log_attachment("edited_text_file", filename=path, snippet=make_numbered_lines(200))
    session.log_reply(make_reply(tokens=make_usage(0, 1000, 11_000)))
    finding = next(finding for finding in session.report().findings if finding.kind == "file_change_large")
    assert finding.title.startswith(f"Diffs of 4 files were injected after `{command.split()[0]}")
    assert find_action(finding, code).is_upper_bound
    assert "Saves at most" in finding.remedy


def test_a_file_read_again_unchanged_is_found_but_not_one_that_changed():
    assert (
        not CachedSessionBuilder()
        .send_prompt(make_read_step(), make_read_step(name="other"))
        .send_prompt()
        .get_finding("file_reread")
    )
    finding = (
        CachedSessionBuilder()
        .send_prompt(make_read_step(), make_read_step(count=300))
        .send_prompt()
        .get_finding("file_reread")
    )
    assert finding.title == "cart.py was read again unchanged (1×)"
    assert finding.saving_usd == pytest.approx(finding.cost_usd, rel=0.02)
    assert "CLAUDE.md" in finding.remedy


def test_huge_output_is_named_and_a_limit_saves_what_was_predicted():
    full_session = (
        CachedSessionBuilder()
        .send_prompt(make_shell_step("go test ./...", make_numbered_lines(1000)))
        .send_prompt()
        .send_prompt()
    )
    truncated_session = (
        CachedSessionBuilder()
        .send_prompt(make_shell_step("go test ./...", make_numbered_lines(1000)[:2300]))
        .send_prompt()
        .send_prompt()
    )
    finding = full_session.get_finding("large_output")
    assert finding.title.startswith("`go test` printed")
    assert not truncated_session.get_finding("large_output")
    assert finding.actions[0].settings == {"env": {"BASH_MAX_OUTPUT_LENGTH": "8000"}}
    assert finding.saving_usd == pytest.approx(
        full_session.total_cost_usd - truncated_session.total_cost_usd, rel=0.05
    )


@pytest.mark.parametrize(
    ("command", "is_editable"), [("./greet.sh", True), ("${CLAUDE_PLUGIN_ROOT}/greet.sh", False)]
)
def test_only_the_users_own_hook_is_editable(command, is_editable):
    session = SessionBuilder()
    for number in range(1, 4):
        session.log_user("go")
        fields = {"hookName": "UserPromptSubmit", "hookEvent": "UserPromptSubmit", "command": command}
        session.log_attachment("hook_success", content=FILLER_TEXT * 300, **fields)
        session.log_reply(make_reply(tokens=make_usage(4000 * number)))
    findings = [finding for finding in session.report().findings if finding.kind.startswith("hook_")]
    assert findings
    assert any(finding.actions for finding in findings) is is_editable

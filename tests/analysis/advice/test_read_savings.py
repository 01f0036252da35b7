"""Compare the predicted saving of a Read with a second conversation that makes the Read."""

import pytest

from ccproxy.client.read_file_state_rules import EDIT_EXCERPT_PREFIX
from ccproxy.views.messages.files import describe_read_saving
from tests.builders import make_diff_text, make_tool_use, wrap_in_reminder
from tests.cached_session_builder import (
    CachedSessionBuilder,
    find_action,
    make_numbered_lines,
    make_read_step,
)

CART_PATH = "/shop/cart.py"


def build_diff_session(file_lines, diff_lines, prompt_count, read_message=None):
    """Build a session on a client that sends the diff with every prompt until the file is read."""
    builder = CachedSessionBuilder("2.1.71")
    builder.session.entrypoint = "sdk-cli"
    content = [line.partition("\t")[2] for line in make_numbered_lines(file_lines).split("\n")]
    builder.send_prompt((make_tool_use("Write", file_path=CART_PATH, content="\n".join(content)), "Created."))
    note = wrap_in_reminder(make_diff_text(CART_PATH, ["changed = 1", *content[1:diff_lines]]))
    for message in range(2, 2 + prompt_count):
        is_stopped = read_message and message > read_message
        tool_calls = [make_read_step(CART_PATH, file_lines)] if message == read_message else []
        builder.send_prompt(*tool_calls, injected=[] if is_stopped else [note])
    return builder


def test_a_read_that_saves_is_advised_with_its_input_and_its_net_saving():
    without_read = build_diff_session(120, 120, 8)
    with_read = build_diff_session(120, 120, 8, read_message=2)
    read_action = find_action(without_read.get_finding("file_repeat"), "read")
    assert read_action.input == {"file_path": CART_PATH}
    assert read_action.from_message == 2
    assert read_action.saving_usd == pytest.approx(
        without_read.total_cost_usd - with_read.total_cost_usd, rel=0.05
    )
    (file,) = without_read.report().files
    assert describe_read_saving(file).startswith("Yes.")
    assert file.read_worth.break_even_messages == read_action.break_even_messages == 3


def test_a_read_of_a_large_file_for_a_small_diff_is_not_advised():
    without_read = build_diff_session(1500, 10, 4)
    with_read = build_diff_session(1500, 10, 4, read_message=2)
    report = without_read.report()
    assert not any(find_action(finding, "read") for finding in report.findings)
    read_saving = report.files[0].read_worth
    assert read_saving.saving_usd == pytest.approx(
        without_read.total_cost_usd - with_read.total_cost_usd, rel=0.05
    )
    assert read_saving.break_even_messages is None
    assert describe_read_saving(report.files[0]).startswith("No.")


def test_a_read_that_would_take_hundreds_of_messages_to_break_even_is_not_advised():
    (file,) = build_diff_session(1900, 110, 3).report().files
    assert file.read_worth.break_even_messages is None
    assert describe_read_saving(file).startswith("No.")


def test_a_read_that_has_not_broken_even_has_a_projection():
    (file,) = build_diff_session(400, 120, 2).report().files
    assert file.read_worth.saving_usd < 0
    assert describe_read_saving(file).startswith("Not yet.")
    assert (
        build_diff_session(400, 120, file.read_worth.break_even_messages)
        .report()
        .files[0]
        .read_worth.saving_usd
        > 0
    )


@pytest.mark.parametrize(("file_lines", "has_saving"), [(120, True), (1500, False)])
def test_a_read_that_was_made_is_compared_with_the_avoided_diffs(file_lines, has_saving):
    without_read = build_diff_session(file_lines, 120, 9)
    with_read = build_diff_session(file_lines, 120, 9, read_message=4)
    read_saving = with_read.report().files[0].read_worth
    assert read_saving.was_made is True
    assert read_saving.message == 4
    assert (read_saving.saving_usd > 0) == has_saving
    assert read_saving.saving_usd == pytest.approx(
        without_read.total_cost_usd - with_read.total_cost_usd, rel=0.05
    )


def test_no_read_is_priced_for_a_file_whose_size_is_unknown():
    builder = CachedSessionBuilder("2.1.71")
    builder.session.entrypoint = "sdk-cli"
    builder.send_prompt((make_tool_use("Read", file_path=CART_PATH), ""))
    for _ in range(4):
        builder.send_prompt(injected=[wrap_in_reminder(make_diff_text(CART_PATH))])
    (file,) = builder.report().files
    assert file.read_worth is None
    assert describe_read_saving(file).startswith("Unknown")


def test_an_upgrade_is_net_of_the_larger_baseline_of_the_later_release():
    assert not find_action(build_diff_session(120, 120, 4).get_finding("file_repeat"), "upgrade")
    assert (
        find_action(build_diff_session(700, 700, 12).get_finding("file_repeat"), "upgrade").version
        == "2.1.317"
    )


def test_the_clients_note_on_a_formatter_is_not_taken_for_the_hooks_own_output():
    note = (
        f"PostToolUse:Write hook additional context: PostToolUse hook modified {CART_PATH} after your edit. "
    )
    builder = CachedSessionBuilder("2.1.250")
    for _ in range(3):
        builder.send_prompt(injected=[wrap_in_reminder(note + "Read it again if need be. " * 20)] * 4)
    (finding,) = builder.report().findings
    assert finding.kind == "file_formatter"
    assert [advised_action.code for advised_action in finding.actions] == ["format_once"]


def test_formatting_once_also_saves_the_excerpts_in_edit_results():
    note = wrap_in_reminder(
        f"PostToolUse:Edit hook additional context: PostToolUse hook modified {CART_PATH} after your edit."
    )

    def build_session(excerpt):
        builder = CachedSessionBuilder("2.1.361")
        edits = [
            (make_tool_use("Edit", file_path=CART_PATH, old_string=name), f"Updated.{excerpt}")
            for name in "abcd"
        ]
        return builder.send_prompt(*edits, injected=[note] * 30).send_prompt()

    plain = build_session("")
    with_excerpts = build_session(f"{EDIT_EXCERPT_PREFIX}:\n{make_numbered_lines(40)}")
    savings = [builder.get_finding("file_formatter").saving_usd for builder in (plain, with_excerpts)]
    assert savings[1] - savings[0] == pytest.approx(
        with_excerpts.total_cost_usd - plain.total_cost_usd, rel=0.03
    )

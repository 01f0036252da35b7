import pytest

from ccproxy.views.messages.files import describe_read_effect
from tests.analysis.files.file_session_builder import (
    EDITED_LINES,
    FileSessionBuilder,
    get_diff_events,
    make_edit_call,
    make_file_diff,
    make_read_call,
    make_write_call,
)


def build_repeating_session() -> FileSessionBuilder:
    return (
        FileSessionBuilder()
        .send_prompt(make_read_call(), make_edit_call())
        .send_prompt(make_file_diff())
        .send_prompt(make_file_diff())
    )


def test_single_diff_is_neither_a_repeat_nor_a_finding():
    builder = FileSessionBuilder("2.1.358").send_prompt(make_write_call()).send_prompt(make_file_diff())
    file = builder.get_file_report()
    assert file.read_verdict == "no_repeats"
    assert file.trial is None
    assert builder.session.report().findings == []


def test_verdict_changes_from_untested_to_stopped_at_the_prompt_after_the_read():
    builder = build_repeating_session()
    file = builder.get_file_report()
    assert file.read_verdict == "untested"
    assert file.expected_next_prompt is True
    assert "no Read has followed" in describe_read_effect(file)

    file = builder.send_prompt(make_file_diff(), make_read_call(lines=EDITED_LINES)).get_file_report()
    assert file.read_verdict == "untested"
    assert file.expected_next_prompt is False
    assert file.trial.tokens_per_message_after is None

    file = builder.send_prompt().get_file_report()
    diff_tokens = get_diff_events(file)[0].tokens
    assert file.read_verdict == "stopped"
    assert file.trial.read_message == 4
    assert file.trial.tokens_per_message_before == diff_tokens
    assert file.trial.tokens_per_message_after == 0
    assert 0 < file.trial.read_tokens < diff_tokens
    assert f"stopped it: {diff_tokens} tokens per message before, 0 after" in describe_read_effect(file)
    assert builder.session.report().findings[0].remedy.startswith("The diffs have stopped.")


def test_full_read_stops_a_diff_that_a_partial_read_did_not():
    builder = build_repeating_session()
    builder.send_prompt(make_file_diff(), make_read_call(lines=EDITED_LINES[:1], limit=1))
    file = builder.send_prompt(make_file_diff()).get_file_report()
    assert file.read_verdict == "did_not_stop"
    assert describe_read_effect(file).startswith("The partial Read in message 4 did not stop it")

    builder.send_prompt(make_file_diff(), make_read_call(lines=EDITED_LINES))
    file = builder.send_prompt().get_file_report()
    assert file.read_verdict == "stopped"
    assert file.trial.read_message == 6


def test_diff_caused_by_a_resume_is_tested_only_by_another_resume():
    builder = FileSessionBuilder("2.1.250").send_prompt(make_write_call()).send_prompt(make_file_diff())
    builder.resume().send_prompt(make_file_diff(), make_read_call(limit=1))
    file = builder.send_prompt().get_file_report()
    assert file.read_verdict == "untested"
    assert "No resume has tested" in describe_read_effect(file)

    file = builder.resume().send_prompt().get_file_report()
    assert file.read_verdict == "stopped"


def test_read_with_a_stub_result_does_not_stop_the_diff():
    tool_use, _ = make_read_call()
    stubbed_read = (tool_use, "Wasted call, you have it.")
    builder = FileSessionBuilder("2.1.250").send_prompt(make_write_call())
    builder.resume().send_prompt(make_file_diff(), stubbed_read)
    builder.resume().send_prompt(make_file_diff())
    file = builder.get_file_report()
    assert file.read_verdict == "did_not_stop"
    assert file.expected_next_resume is True
    assert "answered “unchanged”" in describe_read_effect(file)
    (finding,) = builder.session.report().findings
    assert finding.kind == "file_resumes"
    assert finding.tokens == file.repeat_tokens
    assert "read" not in [action.code for action in finding.actions], "A Read costs more than one repeat."
    assert "Keep one client" in finding.remedy


@pytest.mark.parametrize(
    ("version", "entrypoint", "call_factories", "expected_remedies", "expected_fix_version"),
    [
        ("2.1.71", "sdk-cli", [make_read_call, make_edit_call], ["read_whole", "upgrade"], "2.1.86"),
        (
            "2.1.71",
            "cli",
            [make_read_call, make_edit_call],
            ["read_whole", "keep_running", "upgrade"],
            "2.1.86",
        ),
        ("2.1.71", "sdk-py", [make_write_call], ["read_whole", "upgrade"], "2.1.317"),
        ("2.1.250", "cli", [make_write_call], ["read_part", "keep_running", "upgrade"], "2.1.317"),
    ],
)
def test_remedies_depend_on_the_client(
    version, entrypoint, call_factories, expected_remedies, expected_fix_version
):
    builder = FileSessionBuilder(version, entrypoint).send_prompt(
        *(make_call() for make_call in call_factories)
    )
    builder.resume().send_prompt(make_file_diff())
    builder.resume().send_prompt(make_file_diff())
    file = builder.get_file_report()
    assert file.remedies == expected_remedies
    assert file.fixed_in == expected_fix_version


def test_read_this_key_is_advised_only_after_a_read_by_another_key_has_failed():
    link_path = "/shop/link/cart.py"
    real_path = "/shop/cart.py"
    builder = (
        FileSessionBuilder().send_prompt(make_write_call(link_path)).send_prompt(make_file_diff(link_path))
    )
    builder.send_prompt(make_file_diff(link_path), make_read_call(real_path, EDITED_LINES))
    assert builder.get_file_report(link_path).aliases == [real_path]
    assert builder.get_file_report(real_path).aliases == [link_path]
    assert "read_this_key" not in builder.get_file_report(link_path).remedies

    file = builder.send_prompt(make_file_diff(link_path)).get_file_report(link_path)
    assert file.read_verdict == "did_not_stop"
    assert file.trial.other_key == real_path
    assert file.remedies[0] == "read_this_key"
    assert "a different form of the path" in builder.session.report().findings[0].remedy


def test_same_basename_with_other_content_is_not_an_alias():
    builder = FileSessionBuilder().send_prompt(make_write_call()).send_prompt(make_file_diff())
    builder.send_prompt(make_file_diff(), make_read_call("/other/cart.py"))
    file = builder.send_prompt(make_file_diff()).get_file_report()
    assert file.aliases == []
    assert file.read_verdict == "untested"


def test_files_with_the_same_remedy_share_a_finding():
    paths = [f"/shop/{file_index}.py" for file_index in range(5)]
    builder = FileSessionBuilder().send_prompt(*map(make_write_call, paths))
    builder.send_prompt(*map(make_file_diff, paths))
    builder.send_prompt(*map(make_file_diff, paths))
    report = builder.session.report()
    (finding,) = report.findings
    assert "5 files" in finding.title
    assert finding.tokens == report.totals.repeat_tokens


@pytest.mark.parametrize(
    ("version", "is_effective"), [("2.1.92", False), ("2.1.211", False), ("2.1.212", True)]
)
def test_partial_read_is_advised_only_on_releases_whose_rebuild_uses_it(version, is_effective):
    builder = FileSessionBuilder(version).send_prompt(make_write_call())
    builder.resume().send_prompt(make_file_diff())
    builder.resume().send_prompt(make_file_diff())
    assert builder.get_file_report().remedies[0] == ("read_part" if is_effective else "next_edit")

    file = builder.send_prompt(make_read_call(limit=1)).get_file_report()
    assert file.expected_next_resume == (not is_effective)
    assert file.has_ended is False

    diffs = [] if is_effective else [make_file_diff()]
    file = builder.resume().send_prompt(*diffs).get_file_report()
    assert file.read_verdict == ("stopped" if is_effective else "did_not_stop")
    assert file.has_ended == is_effective

    file = builder.send_prompt(make_edit_call(old="total", new="sum")).get_file_report()
    assert not file.expected_next_resume

import json

import pytest

from tests.analysis.files.file_session_builder import FileSessionBuilder
from tests.builders import SessionBuilder, make_reply

SKILLS = "The following skills are available:\n\n- ship: Ships it."
SUMMARY = "This session is being continued from an earlier one."


def get_boundaries(chat):
    return [call.after for call in chat.session.report().calls()]


@pytest.mark.parametrize(
    ("line_types", "expected"),
    [
        ([], []),
        (["last-prompt"], ["resume"]),
        (["last-prompt", "mode", "queue-operation"], ["resume"]),
        (["cost-state"], ["resume"]),
        (["last-prompt", "mode", "permission-mode"], []),
        (["last-prompt", "custom-title", "atis-latch"], []),
        (["queue-operation", "last-prompt"], []),
        (["last-prompt", "compact_boundary"], ["compaction"]),
        (["last-prompt", "queue-operation", "compact_boundary"], ["compaction"]),
        (["last-prompt", "last-prompt", "compact_boundary"], ["resume", "compaction"]),
        (["last-prompt", "compact_boundary", "last-prompt"], ["compaction", "resume"]),
    ],
)
def test_lines_between_a_reply_and_the_next_prompt_determine_the_boundaries(line_types, expected):
    chat = FileSessionBuilder(has_capture=False).send_prompt()
    for line_type in line_types:
        if "_" in line_type:
            chat.session.log_line("system", subtype=line_type)
        else:
            chat.session.log_line(line_type)
    assert get_boundaries(chat.send_prompt().send_prompt()) == [[], expected, []]


def test_a_version_change_is_a_resume():
    chat = FileSessionBuilder("2.1.250", has_transcript=False).send_prompt()
    chat.session.version = "2.1.358"
    assert get_boundaries(chat.send_prompt()) == [[], ["resume"]]


def test_a_repeated_skill_listing_or_a_start_hook_indicates_a_resume_in_a_capture():
    chat = (
        FileSessionBuilder(has_transcript=False)
        .send_prompt(SKILLS)
        .send_prompt()
        .send_prompt(SKILLS)
        .send_prompt("SessionStart:resume hook success: hi")
    )
    assert get_boundaries(chat.send_prompt(SUMMARY, SKILLS)) == [
        [],
        [],
        ["resume"],
        ["resume"],
        ["compaction"],
    ]


def test_a_gap_of_a_few_milliseconds_is_not_a_resume():
    session = SessionBuilder(version="2.1.150")
    session.log_user("one")
    session.log_reply()
    session.log_line("last-prompt")
    session.time -= 0.49
    session.log_user("two")
    session.log_reply()
    assert [call.after for call in session.report().calls()] == [[], []]


def log_two_prompts(version, reply_bytes, last_prompt_count):
    session = SessionBuilder(version=version)
    session.log_user("one")
    session.log_reply(make_reply(["word " * (reply_bytes // 5)]))
    for _ in range(last_prompt_count):
        session.log_line("last-prompt")
    session.log_user("two")
    session.log_reply()
    return session


@pytest.mark.parametrize(
    ("version", "reply_bytes", "last_prompt_count", "expected"),
    [
        ("2.1.150", 33_000, 1, []),
        ("2.1.110", 33_000, 1, []),
        ("2.1.150", 33_000, 2, ["resume"]),
        ("2.1.150", 30_000, 1, ["resume"]),
        ("2.1.109", 33_000, 1, ["resume"]),
    ],
)
def test_a_periodic_last_prompt_line_is_not_a_resume(version, reply_bytes, last_prompt_count, expected):
    session = log_two_prompts(version, reply_bytes, last_prompt_count)
    assert [call.after for call in session.report().calls()] == [[], expected]


def test_spacing_does_not_count_towards_the_last_prompt_period():
    session = log_two_prompts("2.1.150", 30_000, 1)
    records = map(json.loads, session.path.read_text().splitlines())
    padded_lines = [json.dumps(record, separators=("," + " " * 200, ": ")) for record in records]
    session.path.write_bytes("".join(f"{line}\r\n" for line in padded_lines).encode())
    assert [call.after for call in session.report().calls()] == [[], ["resume"]]

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccproxy.analysis.injections import splitter
from ccproxy.analysis.injections.listings import parse_diff_lines, split_listing
from ccproxy.client.injection_prefixes import PREFIX_RULES, QUEUED_PROMPT, SIDE_PROMPT
from tests.builders import (
    SessionBuilder,
    make_assistant_turn,
    make_diff_text,
    make_reply,
    make_tool_result,
    make_tool_use,
    make_turn,
    make_user_turn,
    summarize_injections,
    wrap_in_reminder,
)

SKILLS = (
    "The following skills are available here:\n\n- ship: Ships it,\n  then tells you.\n- kit:lint: Lints."
)
SAMPLES = [
    (make_diff_text("/a b/车.py"), "file_change", "/a b/车.py"),
    ("Note: C:\\x\\a.py was modified, see:\n     1→a", "file_change", "C:\\x\\a.py"),
    (SKILLS, "skill_listing", None),
    ("Skills relevant to your task:\n- a: b", "skill_listing", None),
    ("Base directory for this skill: /s/ship\n\nDo it.", "skill_body", "ship"),
    ("The following skills were invoked once.\n\n### Skill: ship\nPath: x\n\nDo it.", "skill_body", "ship"),
    ("Contents of /a (2)/CLAUDE.md:\n\nBe kind.", "instructions", "/a (2)/CLAUDE.md"),
    (
        "Codebase and user instructions:\n\nContents of /C.md (of this project):\n\nHi.",
        "instructions",
        "/C.md",
    ),
    ("Memory (saved today): /m/a.md:\n\nTabs.", "instructions", "/m/a.md"),
    ("PostToolUse:Edit hook additional context: ok", "hook", "PostToolUse:Edit"),
    ("The text below is the output of a hook.\nStop hook feedback:\nGo on.", "hook", "Stop"),
    ("Stop hook feedback:\nGo on.", "hook", "Stop"),
    ('Called the Read tool with the following input: {"file_path":"C:\\\\a.py"}', "file_mention", "C:\\a.py"),
    ("Called the Bash tool with ls", "file_mention", None),
    ('Called the Bash tool with {"description":"Lists files in /a b"}', "file_mention", "/a b"),
    ("Result of calling the Read tool:\n1\ta", "file_mention", None),
    ("Note: The file /a.py was too large, sadly.", "file_mention", "/a.py"),
    (
        "Auto-memory is shown here.\n\nContents of /M.md (the auto-memory here):\n\nHi.",
        "instructions",
        "/M.md",
    ),
    ("The following MCP servers are slow:\ndb", "deferred_tools", None),
    ("While auto mode is active:\n\nGo.", "mode", "auto"),
    ("A session-scoped Stop hook is now on.", "mode", "goal"),
    ("Ultracode is off now.", "mode", "effort"),
    ("# Output Style: Brisk\nBe quick.", "mode", "Brisk"),
    ("[SYSTEM NOTIFICATION]", "notification", None),
    ("The user included the keyword x.", "nudge", None),
    ("PDF file: /a.pdf (90 pages)", "file_mention", "/a.pdf"),
    ("Whenever you read a file, take care.", "read_note", None),
    ("Available agent types:\n- plan: Plans.", "agent_listing", None),
    ("The following deferred tools exist:\nCron", "deferred_tools", None),
    ("# MCP Server Instructions\n\n## db\nAsk first.", "mcp_instructions", None),
    ("# Environment\nLinux.", "environment", None),
    ("You are powered by the model Test.", "environment", "model"),
    ("Today's date is Monday.", "environment", "date"),
    ("# gitStatus\nClean.", "environment", "gitStatus"),
    ("Attribution for git commits: none.", "environment", "attribution"),
    ("<total_tokens>5 left</total_tokens>", "budget", None),
    ("The TodoWrite tool hasn't been used.", "todo", None),
    ("Your todo list has changed.", "todo", None),
    ("This session is being continued from before.", "compaction", "summary"),
    ('Note: the file "/a.py" was read or changed before then.', "compaction", "/a.py"),
    ("Your task is to create a detailed summary.", SIDE_PROMPT, "compaction"),
    ("CRITICAL: Respond with TEXT ONLY.", SIDE_PROMPT, "compaction"),
    ("<tools-used-before-summary>Read", "compaction", "tools used"),
    ("[SUGGESTION MODE: guess.]", SIDE_PROMPT, "suggestion"),
    ("Plan mode is active.", "mode", "plan"),
    ("A plan file exists from plan mode.", "mode", "plan"),
    ("## Auto Mode Active", "mode", "auto"),
    ("Terse output style is active.", "mode", "Terse"),
    ("<ide_selection>x</ide_selection>", "ide", None),
    ("The user opened the file a.py.", "ide", None),
    ("<task-notification>done</task-notification>", "notification", None),
    ("[Request interrupted by user]", "notification", "interrupt"),
    ("Output token limit hit, so go on.", "nudge", None),
    ("The user hasn't heard from you.", "nudge", None),
    ("<local-command-caveat>Ignore.</local-command-caveat>", "command_output", "caveat"),
    ("<bash-stdout>ok</bash-stdout>", "command_output", None),
    ("The user sent a new message: stop", QUEUED_PROMPT, None),
    ("Something that no client has said yet.", "other", None),
]


@pytest.mark.parametrize(("text", "kind", "subject"), SAMPLES)
def test_each_kind_is_recognized_with_or_without_tags(text, kind, subject):
    for variant in (text, wrap_in_reminder(text)):
        assert [(fragment.kind, fragment.subject) for fragment in splitter.parse_reminder(variant)] == [
            (kind, subject)
        ]


def test_every_rule_has_a_sample():
    rule_matches = [splitter.match_injection_prefix(text) for text, _, _ in SAMPLES]
    assert {rule_match[0] for rule_match in rule_matches if rule_match} == set(PREFIX_RULES)


JOINABLE_SAMPLES = [sample for sample in SAMPLES if sample[1] not in ("other", "instructions", "skill_body")]


@given(st.lists(st.sampled_from(JOINABLE_SAMPLES), min_size=1, max_size=6))
def test_a_system_message_splits_into_what_was_joined(samples):
    fragments = splitter.split_system_message("\n\n".join(text for text, _, _ in samples), lambda *_: None)
    assert [(fragment.text, fragment.kind, fragment.subject) for fragment in fragments] == samples


@given(
    st.text(),
    st.lists(st.sampled_from([text for text, _, _ in SAMPLES]), max_size=3),
    st.booleans(),
)
def test_trailing_reminders_are_found_after_any_tool_output(output, texts, is_nested):
    appended = [
        wrap_in_reminder(text + ("\n" + wrap_in_reminder("inner") if is_nested else "")) for text in texts
    ]
    result_text = "\n\n".join([f"1\t{output!r}\n2\t<system-reminder>\n3\t</system-reminder>", *appended])
    offsets = splitter.find_trailing_reminders(result_text)
    assert [result_text[start:end].strip() for start, end in pairwise([*offsets, None])] == appended


@given(
    st.lists(st.tuples(st.integers(1, 10**6), st.text(st.characters(exclude_characters="\n")))),
    st.booleans(),
)
def test_diff_lines_are_parsed_in_both_formats(lines, is_old_format):
    numbered_lines = [
        f"{number:>6}→{text}" if is_old_format else f"{number}\t{text}" for number, text in lines
    ]
    assert (
        parse_diff_lines(wrap_in_reminder("Note: /a was modified, so:\n" + "\n...\n".join(numbered_lines)))
        == lines
    )


def test_skill_descriptions_can_span_lines():
    def get_skill_entries(text, names=frozenset()):
        fragments = split_listing(splitter.InjectionFragment("skill_listing", None, text), names)
        return [(fragment.subject, fragment.text) for fragment in fragments if fragment.subject]

    assert [name for name, _ in get_skill_entries(wrap_in_reminder(SKILLS))] == ["ship", "kit:lint"]
    assert len(get_skill_entries(SKILLS.replace("  then", "\n- note: then"))) == 2
    text_with_bullet = SKILLS.replace("  then", "- note: then")
    (_, ship_text), _ = get_skill_entries(text_with_bullet, frozenset({"ship", "kit:lint"}))
    assert "tells you" in ship_text


def test_a_bundle_splits_by_file_and_loses_no_text():
    text = wrap_in_reminder(
        "As you answer the user's questions, mind:\n# claudeMd\n\nContents of /a.md (for this project):\n\n"
        "Contents of the box (see below):\n\n"
        "Contents of /b.md (for this project):\n\nTabs.\n# currentDate\nMonday."
    )
    fragments = splitter.parse_reminder(text)
    assert [fragment.subject for fragment in fragments] == ["/a.md", "/b.md", "date"]
    assert "".join(fragment.text for fragment in fragments) == text


def test_an_unknown_paragraph_is_not_part_of_the_diff_before_it():
    session = SessionBuilder()
    session.call(
        [
            make_user_turn("hi"),
            make_turn("system", f"{make_diff_text()}\n\nSomething new.\n\nToday's date is Monday."),
        ]
    )
    assert [kind for kind, _, _ in summarize_injections(session.report().messages[0])] == [
        "file_change",
        "other",
        "environment",
    ]


def test_the_transcript_prevents_splitting_a_hooks_output():
    session = SessionBuilder()
    output = f"Careful.\n\n{make_diff_text('/fake.py')}"
    session.log_user("hi")
    line = session.log_attachment(
        "hook_success", hookName="SessionStart", hookEvent="SessionStart", content=output
    )
    session.log_reply(
        session.call(
            [make_user_turn("hi"), make_turn("system", f"SessionStart hook success: {output}\n\nNew.")]
        )
    )
    hook, other = session.report().messages[0].injections
    assert hook.kind == "hook"
    assert hook.transcript_line == line
    assert other.text == "New."
    assert other.in_transcript is False


@pytest.mark.parametrize("has_transcript", [True, False])
@pytest.mark.parametrize(
    "typed_text",
    [
        wrap_in_reminder(make_diff_text()),
        f"what is this? {wrap_in_reminder(make_diff_text())}",
        f"{wrap_in_reminder('x')} and?",
    ],
)
def test_what_the_user_pasted_is_not_an_injection(typed_text, has_transcript):
    session = SessionBuilder()
    if has_transcript:
        session.log_user(typed_text)
    reply = session.call([make_user_turn(wrap_in_reminder(make_diff_text("/real.py")), typed_text)])
    if has_transcript:
        session.log_reply(reply)
    (message,) = session.report().messages
    assert message.prompt == typed_text
    assert summarize_injections(message) == [("file_change", "/real.py", False)]


def test_what_a_tool_returned_is_not_an_injection():
    session = SessionBuilder()
    bash_call = make_tool_use("Bash", command="cat log")
    read_call = make_tool_use("Read", file_path="/log")
    bash_output = f"log:\n\n{wrap_in_reminder(make_diff_text('/fake.py'))}"
    numbered_lines = "1\t<system-reminder>\n2\tx\n3\t</system-reminder>"
    session.log_user("hi")
    session.log_reply(session.call([make_user_turn("hi")], make_reply([bash_call, read_call])))
    session.log_user(make_tool_result(bash_call, bash_output), toolUseResult={"stdout": bash_output})
    session.log_user(make_tool_result(read_call, numbered_lines))
    results = make_user_turn(
        make_tool_result(bash_call, f"{bash_output}\n\n{wrap_in_reminder(make_diff_text('/real.py'))}"),
        make_tool_result(read_call, numbered_lines),
    )
    session.log_reply(
        session.call([make_user_turn("hi"), make_assistant_turn(bash_call, read_call), results])
    )
    assert summarize_injections(session.report().messages[0]) == [("file_change", "/real.py", False)]


def test_without_a_transcript_only_known_prefixes_in_tool_output_are_injections():
    session = SessionBuilder()
    calls = [make_tool_use("Bash"), make_tool_use("Bash"), make_tool_use("Edit")]
    session.call([make_user_turn("hi")], make_reply(calls))
    outputs = [
        f"x\n\n{wrap_in_reminder('made up')}",
        wrap_in_reminder(make_diff_text()),
        [{"type": "text", "text": f"ok\n\n{wrap_in_reminder('new')}"}],
    ]
    session.call(
        [
            make_user_turn("hi"),
            make_assistant_turn(*calls),
            make_user_turn(*map(make_tool_result, calls, outputs)),
        ]
    )
    assert [kind for kind, _, _ in summarize_injections(session.report().messages[0])] == [
        "file_change",
        "other",
    ]


def test_a_slash_commands_expansion_is_injected_and_the_command_is_typed():
    session = SessionBuilder()
    echo = "<command-message>tidy</command-message>\n<command-name>/tidy</command-name>"
    echo += "\n<command-args>all</command-args>"
    session.log_user(echo)
    line = session.log_user("Tidy everything up.", isMeta=True)
    session.log_reply(session.call([make_user_turn(echo, "Tidy everything up.")]))
    (message,) = session.report().messages
    assert message.prompt == "/tidy all"
    assert summarize_injections(message) == [("skill_body", "tidy", False)]
    assert message.injections[0].transcript_line == line


def test_a_diff_with_omitted_lines_matches_its_transcript_line():
    session = SessionBuilder()
    session.log_user("hi")
    line = session.log_attachment("edited_text_file", filename="/a.py", snippet="")
    session.log_reply(
        session.call(
            [make_user_turn("hi"), make_turn("system", "Note: /a.py changed on disk, too much to show.")]
        )
    )
    assert [injection.transcript_line for injection in session.report().injections()] == [line]


def test_a_diff_beside_an_image_only_prompt_is_an_injection():
    session = SessionBuilder()
    session.call([make_user_turn(wrap_in_reminder(make_diff_text()), {"type": "image"})])
    assert [kind for kind, _, _ in summarize_injections(session.report().messages[0])] == ["file_change"]

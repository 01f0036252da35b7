import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccproxy.analysis.injections.attachments import split_attachment
from ccproxy.client.attachments import ATTACHMENT_RULES
from ccproxy.client.injection_prefixes import NON_INJECTION_KINDS
from ccproxy.formats.attachments import AttachmentContext, parse_attachment_turns
from ccproxy.tokens.counting import Tokenizer
from tests.builders import (
    SessionBuilder,
    make_assistant_turn,
    make_reply,
    make_tool_result,
    make_tool_use,
    make_turn,
    make_user_turn,
    wrap_in_reminder,
)

ROWS_BY_TYPE = {row.type: row for row in reversed(ATTACHMENT_RULES)}
INJECTED_ROWS = [
    row
    for row in ROWS_BY_TYPE.values()
    if row.kind and row.kind not in NON_INJECTION_KINDS and not row.condition
]
FILE_FIELDS = {"filename": "/shop/a.py", "content": {"type": "text", "file": {"content": "a = 1"}}}
READ_CALL_TEXT = 'Called the Read tool with the following input: {"file_path":"/shop/a.py"}'
READ_RESULT_TEXT = "Result of calling the Read tool:\n1\ta = 1"


def log_rendered(session, attachment_type, *texts, role="system", **fields):
    rendered = [{"content": wrap_in_reminder(text)} for text in texts]
    return session.log_line(
        "attachment", attachment={"type": attachment_type} | fields, rendered=rendered, renderedRole=role
    )


def log_call(session, has_capture, *messages):
    session.log_reply(session.call(list(messages)) if has_capture else None)


def describe_injections(session):
    return [
        (injection.kind, injection.subject, injection.added_by) for injection in session.report().injections()
    ]


@pytest.mark.parametrize("has_capture", [True, False])
def test_the_attachment_type_determines_the_kind_regardless_of_the_text(has_capture):
    session = SessionBuilder(version="2.1.358")
    texts = [f"New words, {row.type}.\n\nAnd more." for row in INJECTED_ROWS]
    session.log_user("hi")
    lines = [log_rendered(session, row.type, text) for row, text in zip(INJECTED_ROWS, texts, strict=True)]
    log_call(session, has_capture, make_user_turn("hi"), make_turn("system", "\n\n".join(texts)))
    actual = [
        (injection.kind, injection.transcript_line, injection.text)
        for injection in session.report().injections()
    ]
    assert actual == list(zip([row.kind for row in INJECTED_ROWS], lines, texts, strict=True))


@pytest.mark.parametrize("has_capture", [True, False])
def test_an_unknown_type_is_classified_by_its_prefix_or_else_by_its_name(has_capture):
    session = SessionBuilder(version="2.1.358")
    session.log_user("hi")
    log_rendered(session, "clock", "Today's date is Monday.", role="user")
    log_rendered(session, "weather", "It rains.", role="user")
    log_call(
        session,
        has_capture,
        make_user_turn(wrap_in_reminder("Today's date is Monday."), wrap_in_reminder("It rains."), "hi"),
    )
    assert describe_injections(session) == [("environment", "date", "client"), ("other", "weather", None)]


@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "claude-opus-4-7", "claude-opus-4-8"])
def test_a_logged_text_is_counted_with_tags_where_the_model_gets_them(model):
    session = SessionBuilder(version="2.1.358")
    text = "Today's date is Monday."
    session.log_user("hi")
    log_rendered(session, "date", text)
    session.log_reply(make_reply(model=model))
    (injection,) = session.report().injections()
    sent_text = text if model == "claude-opus-4-8" else wrap_in_reminder(text)
    assert injection.tokens == pytest.approx(Tokenizer().get_count_function(model)(sent_text), abs=1)
    assert injection.estimated is False


def test_an_old_clients_fields_are_counted_with_estimated_wrapper_tokens():
    session = SessionBuilder(version="2.1.150")
    problem = {"message": "tax is never used", "source": "lint"}
    session.log_user("hi")
    session.log_attachment("plan_mode", reminderType="full", planFilePath="/home/user/.claude/plans/p.md")
    session.log_attachment("auto_mode")
    session.log_attachment("directory", path="/home/user/shop/docs", content="a.md\nb.md")
    session.log_attachment("diagnostics", files=[{"uri": "/a.py", "diagnostics": [problem]}])
    session.log_attachment("queued_command", prompt="and the tests", commandMode="prompt")
    session.log_attachment("hook_success", hookName="Stop", hookEvent="Stop", content="Only shown.")
    session.log_attachment("command_permissions", allowedTools=[])
    session.log_reply(make_reply(model="claude-opus-4-7"))
    injections = list(session.report().injections())
    assert [injection.kind for injection in injections] == ["mode", "mode", "file_mention", "ide"]
    assert [injection.tokens for injection in injections] == pytest.approx([1583, 166, 103, 78], abs=3)
    assert all(injection.estimated for injection in injections)
    assert all(injection.in_transcript for injection in injections)


@pytest.mark.parametrize(("model", "tokens"), [("sonnet-4-6", 120), ("opus-4-7", 166), ("opus-4-8", 151)])
def test_wrapper_tokens_depend_on_the_models_tokenizer_and_tags(model, tokens):
    session = SessionBuilder(version="2.1.150")
    session.log_user("hi")
    session.log_attachment("auto_mode")
    session.log_reply(make_reply(model=f"claude-{model}"))
    assert [injection.tokens for injection in session.report().injections()] == pytest.approx([tokens], abs=5)


@pytest.mark.parametrize(("has_capture", "has_transcript"), [(True, True), (True, False), (False, True)])
def test_a_bundled_skill_body_is_identified_by_the_preceding_tool_call(has_capture, has_transcript):
    session = SessionBuilder()
    skill_call = make_tool_use("Skill", skill="simplify")
    reply = make_reply([skill_call])
    launch_result = make_tool_result(skill_call, "Launching skill: simplify")
    if has_capture:
        session.call([make_user_turn("hi")], reply)
        last_reply = session.call(
            [make_user_turn("hi"), make_assistant_turn(skill_call), make_user_turn(launch_result, "Tidy up.")]
        )
    else:
        last_reply = None
    if has_transcript:
        session.log_user("hi")
        session.log_reply(reply)
        session.log_user(launch_result)
        session.log_user("Tidy up.", isMeta=True)
        session.log_reply(last_reply)
    assert describe_injections(session) == [("skill_body", "simplify", "client")]


@pytest.mark.parametrize("has_capture", [True, False])
def test_each_instruction_file_has_its_source(has_capture):
    session = SessionBuilder(version="2.1.358")
    files = [{"path": f"/{scope}.md", "type": scope} for scope in ("Managed", "User", "Local", "AutoMem")]
    text = "Read these again." + "".join(f"\n\nContents of {file['path']} (a file):\n\nHi." for file in files)
    session.log_user("hi")
    log_rendered(session, "instructions", text, role="user", files=files)
    log_call(session, has_capture, make_user_turn(wrap_in_reminder(text), "hi"))
    sources = ("managed", "user", "project", "client")
    assert describe_injections(session) == [
        ("instructions", file["path"], source) for file, source in zip(files, sources, strict=True)
    ]


@pytest.mark.parametrize("has_capture", [True, False])
@pytest.mark.parametrize("is_rendered", [True, False])
def test_a_file_is_a_mention_after_a_prompt_and_a_compaction_after_a_summary(has_capture, is_rendered):
    session = SessionBuilder()
    summary = "This session is being continued from before."

    def log_file_attachment():
        if is_rendered:
            return log_rendered(session, "file", READ_CALL_TEXT, READ_RESULT_TEXT, role="user", **FILE_FIELDS)
        return session.log_attachment("file", **FILE_FIELDS)

    session.log_user("see @a.py")
    log_file_attachment()
    log_call(
        session,
        has_capture,
        make_user_turn(wrap_in_reminder(READ_CALL_TEXT), wrap_in_reminder(READ_RESULT_TEXT), "see @a.py"),
    )
    session.log_line("system", subtype="compact_boundary")
    session.log_user(summary, isCompactSummary=True)
    session.log_user("<command-name>/compact</command-name>")
    log_file_attachment()
    session.log_user("go on")
    log_call(
        session,
        has_capture,
        make_user_turn(
            summary, wrap_in_reminder(READ_CALL_TEXT), wrap_in_reminder(READ_RESULT_TEXT), "go on"
        ),
    )
    assert describe_injections(session) == [
        ("file_mention", "/shop/a.py", "user"),
        ("compaction", "summary", "client"),
        ("compaction", "/shop/a.py", "client"),
    ]


def test_one_line_matches_a_mention_that_is_sent_as_two_messages():
    session = SessionBuilder(version="2.1.150")
    session.log_user("see @a.py")
    line = session.log_attachment("file", **FILE_FIELDS)
    log_call(
        session,
        True,
        make_user_turn(wrap_in_reminder(READ_CALL_TEXT)),
        make_user_turn(wrap_in_reminder(READ_RESULT_TEXT), "see @a.py"),
    )
    actual = [(injection.subject, injection.transcript_line) for injection in session.report().injections()]
    assert actual == [("/shop/a.py", line)] * 2


@pytest.mark.parametrize("has_capture", [True, False])
@pytest.mark.parametrize("is_rendered", [True, False])
def test_two_hooks_on_one_event_are_two_injections_in_either_order(has_capture, is_rendered):
    session = SessionBuilder()
    history = [make_user_turn("hi")]
    event = {"hookName": "PreToolUse:Bash", "hookEvent": "PreToolUse"}
    session.log_user("hi")
    for outputs in (
        {"a.sh": "Rules.\n\nMore.", "b.sh": "Build 1"},
        {"b.sh": "Build 2", "a.sh": "Rules.\n\nMore."},
    ):
        bash_call = make_tool_use("Bash")
        reply = make_reply([bash_call])
        session.log_reply(session.call(history, reply) if has_capture else reply)
        session.log_attachment("hook_success", **event, content="", stdout="{}", command="quiet.sh")
        for command, context in outputs.items():
            stdout = json.dumps({"hookSpecificOutput": {"additionalContext": context}})
            session.log_attachment("hook_success", **event, content="", stdout=stdout, command=command)
        contexts = list(outputs.values())
        text = "PreToolUse:Bash hook additional context: " + "\n".join(contexts)
        if is_rendered:
            log_rendered(session, "hook_additional_context", text, **event, content=contexts)
        else:
            session.log_attachment("hook_additional_context", **event, content=contexts)
        session.log_user(make_tool_result(bash_call, "ok"))
        history = [
            *history,
            make_assistant_turn(bash_call),
            make_user_turn(make_tool_result(bash_call, "ok")),
            make_turn("system", text),
        ]
    log_call(session, has_capture, *history)
    assert [
        (injection.added_by, injection.repeat, injection.in_transcript)
        for injection in session.report().injections()
    ] == [
        ("hook:a.sh", False, True),
        ("hook:b.sh", False, True),
        ("hook:b.sh", False, True),
        ("hook:a.sh", True, True),
    ]


def test_a_skills_source_is_determined_by_its_file_path(tmp_path):
    config_directory = Path(os.environ["CLAUDE_CONFIG_DIR"])
    project = tmp_path / "shop"
    files = ("skills/review/SKILL.md", "skills/ship/SKILL.md", "commands/ops/go.md")
    paths = [config_directory / files[0]]
    paths += [project / ".claude" / file for file in files]
    for path in paths:
        path.parent.mkdir(parents=True)
        path.touch()
    sources = {"review": "user", "ship": "project", "ops:go": "project", "kit:lint": "plugin:kit"}
    sources |= {"init": "client", "gone": None, "../skills/review": None}
    session = SessionBuilder(project=str(project / "sub"))
    session.log_user("hi")
    session.log_attachment("skill_listing", content="\n".join(f"- {name}: Hi." for name in sources))
    session.log_reply()
    (listing,) = session.report().injections()
    assert {skill.name: skill.added_by for skill in listing.skills} == sources


@pytest.mark.parametrize("has_transcript", [True, False])
def test_a_heading_in_a_servers_instructions_is_not_a_server(has_transcript):
    session = SessionBuilder()
    block = "## big db\nAsk.\n\n## Usage\nBe brief."
    tools = "The following deferred tools wait:\nCronList\nmcp__big_db__find"
    if has_transcript:
        session.log_user("hi")
        session.log_attachment("mcp_instructions_delta", addedNames=["big db"], addedBlocks=[block])
    instructions = f"# MCP Server Instructions\n\n{block}"
    reply = session.call(
        [
            make_user_turn("hi"),
            make_turn("system", instructions if has_transcript else f"{tools}\n\n{instructions}"),
        ]
    )
    if has_transcript:
        session.log_reply(reply)
    assert describe_injections(session)[-1] == ("mcp_instructions", None, "mcp:big_db")


FIELD_NAMES = sorted(
    {
        name
        for row in ATTACHMENT_RULES
        for name in f"{row.text_paths} {row.subject_path} {row.items_path} {row.entry_names_path}".replace(
            ".", " "
        ).split()
    }
)
FIELD_VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(FIELD_NAMES), inner, max_size=4)
    ),
    max_leaves=8,
)


@given(
    st.sampled_from(sorted(ROWS_BY_TYPE)),
    st.dictionaries(st.sampled_from(FIELD_NAMES), FIELD_VALUES),
    st.text(min_size=1),
    st.booleans(),
)
def test_any_fields_are_read_and_logged_text_is_never_lost(attachment_type, fields, text, is_rendered):
    record = {
        "type": "attachment",
        "attachment": fields | {"type": attachment_type},
        "rendered": [{"content": text}],
    }
    trail = AttachmentContext()
    trail.observe_record(record)
    fragments = [
        fragment
        for attachment_turn in parse_attachment_turns(record, 1, is_rendered, trail)
        for fragment in split_attachment(attachment_turn)
    ]
    if is_rendered:
        assert "".join(fragment.text for fragment in fragments).strip() == text.strip()
    else:
        assert {fragment.kind for fragment in fragments} <= {
            row.kind for row in ATTACHMENT_RULES if row.type == attachment_type
        }

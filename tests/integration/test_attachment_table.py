"""Compare the table of attachment types with what real clients define and send."""

import json
import re
import uuid
from pathlib import Path

import pytest

from ccproxy.client.attachments import ATTACHMENT_RULES, get_notification_wrapper_tokens
from ccproxy.formats.attachments import AttachmentContext, parse_attachment_turns
from ccproxy.harness.sandbox import Sandbox
from ccproxy.harness.sdk_driver import SdkDriver
from ccproxy.tokens.counting import Tokenizer
from tests.builders import make_reply, make_user_turn
from tests.clients import get_client_command, get_client_path

# Later builds hold only bytecode.
NEWEST_WITH_SOURCE = "2.1.337"
MODEL = "claude-opus-4-7"
FILE_PATH = "/home/user/shop/cart.py"
PLAN_PATH = "/home/user/.claude/plans/p.md"
SAMPLE_TEXT = "Count the apples twice."
HOOK = {"hookName": "SessionStart", "hookEvent": "SessionStart", "toolUseID": "x"}
TASKS = [
    {"id": str(index), "status": "pending", "subject": SAMPLE_TEXT, "content": SAMPLE_TEXT}
    for index in range(5)
]
SOURCE_RANGE = {"start": {"line": 1, "character": 4}, "end": {"line": 1, "character": 7}}
DIAGNOSTIC = {"message": "tax is never used", "severity": "Warning", "range": SOURCE_RANGE, "source": "lint"}
TOOLS = {"addedNames": ["Cron"], "addedLines": ["Cron"], "removedNames": []}
NO_TOOLS = {"addedNames": [], "addedLines": [], "removedNames": []}
AGENTS = {"addedTypes": ["a"], "addedLines": [f"- a: {SAMPLE_TEXT}"], "removedTypes": [], "isInitial": True}
FILE = {"filePath": FILE_PATH, "content": "a = 1\nb = 2", "numLines": 2, "startLine": 1, "totalLines": 2}
SKILL = {"name": "ship", "path": "projectSettings:ship", "content": SAMPLE_TEXT}
NOTIFICATION = "<task-notification>\n<status>completed</status>\n</task-notification>"
SAMPLES = [
    ("edited_text_file", {"filename": FILE_PATH, "snippet": "1\ta = 1"}),
    ("file", {"filename": FILE_PATH, "content": {"type": "text", "file": FILE}}),
    ("directory", {"path": "/home/user/shop/docs", "content": "a.md\nb.md"}),
    ("pdf_reference", {"filename": FILE_PATH, "pageCount": 90, "fileSize": 90000}),
    ("mcp_resource", {"server": "db", "uri": "db://a", "content": {"contents": [{"text": SAMPLE_TEXT}]}}),
    ("compact_file_reference", {"filename": FILE_PATH}),
    ("skill_listing", {"content": f"- ship: {SAMPLE_TEXT}"}),
    ("invoked_skills", {"skills": [SKILL]}),
    ("invoked_skills", {"skills": [SKILL] * 4}),
    ("agent_listing_delta", AGENTS),
    ("agent_listing_delta", AGENTS | {"showConcurrencyNote": True}),
    ("deferred_tools_delta", TOOLS),
    ("deferred_tools_delta", NO_TOOLS | {"removedNames": ["mcp__db__find"]}),
    ("deferred_tools_delta", NO_TOOLS | {"readdedNames": ["mcp__db__find"]}),
    ("deferred_tools_delta", TOOLS | {"pendingMcpServers": ["db"]}),
    (
        "mcp_instructions_delta",
        {"addedNames": ["db"], "addedBlocks": [f"## db\n{SAMPLE_TEXT}"], "removedNames": []},
    ),
    ("mcp_instructions_delta", {"addedNames": [], "addedBlocks": [], "removedNames": ["db"]}),
    (
        "nested_memory",
        {"path": FILE_PATH, "content": {"path": FILE_PATH, "type": "Project", "content": SAMPLE_TEXT}},
    ),
    ("relevant_memories", {"memories": [{"path": FILE_PATH, "content": SAMPLE_TEXT, "mtimeMs": 0}]}),
    ("memory_update", {"source": "dream", "summary": SAMPLE_TEXT, "paths": [], "inContextPaths": []}),
    ("critical_system_reminder", {"content": SAMPLE_TEXT}),
    ("hook_success", HOOK | {"content": SAMPLE_TEXT}),
    ("hook_additional_context", HOOK | {"content": [SAMPLE_TEXT]}),
    ("hook_blocking_error", HOOK | {"blockingError": {"command": "lint", "blockingError": SAMPLE_TEXT}}),
    ("hook_stopped_continuation", HOOK | {"message": SAMPLE_TEXT}),
    ("async_hook_response", HOOK | {"response": {"systemMessage": SAMPLE_TEXT}}),
    ("todo_reminder", {"content": []}),
    ("todo_reminder", {"content": TASKS}),
    ("task_reminder", {"content": []}),
    ("task_reminder", {"content": TASKS}),
    ("total_tokens_reminder", {"text": "<total_tokens>5 tokens left</total_tokens>"}),
    ("token_usage", {"used": 20000, "total": 200000, "remaining": 180000}),
    ("output_token_usage", {"turn": 100, "session": 2000, "budget": None}),
    ("budget_usd", {"used": 1, "total": 5, "remaining": 4}),
    ("plan_mode", {"reminderType": "full", "planFilePath": PLAN_PATH, "planExists": False}),
    ("plan_mode", {"reminderType": "sparse", "planFilePath": PLAN_PATH, "planExists": False}),
    (
        "plan_mode",
        {"reminderType": "full", "isSubAgent": True, "planFilePath": PLAN_PATH, "planExists": False},
    ),
    ("plan_mode_reentry", {"planFilePath": PLAN_PATH}),
    ("plan_mode_exit", {"planFilePath": PLAN_PATH, "planExists": False}),
    ("plan_mode_exit", {"planFilePath": PLAN_PATH, "planExists": True}),
    ("plan_file_reference", {"planFilePath": PLAN_PATH, "planContent": SAMPLE_TEXT}),
    ("auto_mode", {"reminderType": "full"}),
    ("auto_mode_exit", {}),
    ("output_style", {"style": "Explanatory"}),
    ("ultra_effort_enter", {"reminderType": "full"}),
    ("ultra_effort_enter", {"reminderType": "sparse"}),
    ("ultra_effort_exit", {}),
    ("selected_lines_in_ide", {"filename": FILE_PATH, "lineStart": 1, "lineEnd": 2, "content": SAMPLE_TEXT}),
    ("selected_lines_in_diff", {"filePath": FILE_PATH, "lineCount": 2, "content": SAMPLE_TEXT}),
    ("opened_file_in_ide", {"filename": FILE_PATH}),
    ("diagnostics", {"files": [{"uri": FILE_PATH, "diagnostics": [DIAGNOSTIC]}], "isNew": True}),
    ("diagnostics", {"files": [{"uri": FILE_PATH, "diagnostics": [DIAGNOSTIC] * 6}], "isNew": True}),
    ("queued_command", {"prompt": NOTIFICATION, "commandMode": "task-notification"}),
    ("queued_command", {"prompt": SAMPLE_TEXT, "origin": {"kind": "coordinator"}}),
    ("queued_command", {"prompt": SAMPLE_TEXT, "commandMode": "prompt"}),
    (
        "task_status",
        {"taskId": "b1", "taskType": "local_agent", "status": "completed", "description": SAMPLE_TEXT},
    ),
    ("date_change", {"newDate": "2026-09-02"}),
    ("agent_mention", {"agentType": "Plan"}),
    ("ultrathink_effort", {}),
    ("workflow_keyword_request", {}),
]


def collect_sent_texts(api, directory, version, samples):
    """Append each sample to the transcript under a separate prompt, resume, and return its sent texts."""
    sandbox = Sandbox(directory, get_client_command(version), {"ANTHROPIC_BASE_URL": api.url})
    with SdkDriver(sandbox, ["--model", MODEL]) as driver:
        driver.send("start")
    records = map(json.loads, sandbox.find_transcript().read_text().splitlines())
    last_reply = [record for record in records if record["type"] == "assistant"][-1]
    common_fields = {
        name: last_reply[name] for name in ("sessionId", "cwd", "version", "timestamp", "isSidechain")
    }
    parent_id = last_reply["uuid"]
    with sandbox.find_transcript().open("a") as file:
        for index, sample in enumerate(samples):
            for record in (
                {"type": "user", "message": {"role": "user", "content": f"sample {index}"}},
                dict(sample),
                {"type": "assistant", "message": make_reply([f"reply {index}"], model=MODEL)},
            ):
                record_id = str(uuid.uuid4())
                record |= common_fields | {"parentUuid": parent_id, "uuid": record_id}
                parent_id = record_id
                file.write(json.dumps(record) + "\n")
    with SdkDriver(sandbox, ["--model", MODEL]) as driver:
        driver.send(api.script_prompt("end"))
    texts_by_reply = {}
    pending_texts = []
    for message in api.pop_calls("end")[0].messages:
        content = message["content"]
        texts = [content] if isinstance(content, str) else [block.get("text", "") for block in content]
        if message["role"] != "assistant":
            pending_texts += [text for text in texts if not text.startswith("sample ")]
        else:
            texts_by_reply[texts[0]] = pending_texts
            pending_texts = []
    return [texts_by_reply[f"reply {index}"] for index in range(len(samples))]


def estimate_tokens(attachment_type, fields, version, count_tokens):
    turns = parse_attachment_turns(
        {"version": version, "attachment": {"type": attachment_type} | fields}, 1, False, AttachmentContext()
    )
    return sum(count_tokens(turn.blocks[0].text) + turn.location.framing_tokens for turn in turns)


@pytest.mark.parametrize("version", ["2.1.150", "2.1.250"])
def test_estimated_attachment_tokens_match_what_the_client_sends(api, tmp_path, version):
    count_tokens = Tokenizer().get_count_function(MODEL)
    lines = [
        {"type": "attachment", "attachment": {"type": attachment_type} | fields}
        for attachment_type, fields in SAMPLES
    ]
    notification_line = {
        "type": "user",
        "origin": {"kind": "task-notification"},
        "message": make_user_turn(NOTIFICATION),
    }
    *sizes, notification_size = (
        sum(map(count_tokens, texts))
        for texts in collect_sent_texts(api, tmp_path, version, [*lines, notification_line])
    )
    assert notification_size == pytest.approx(
        count_tokens(NOTIFICATION) + get_notification_wrapper_tokens(version), abs=3
    )
    assert sum(map(bool, sizes)) >= 45
    mismatches = []
    for (attachment_type, fields), size in zip(SAMPLES, sizes, strict=True):
        if not size:
            continue
        estimated_size = estimate_tokens(attachment_type, fields, version, count_tokens)
        if estimated_size != pytest.approx(size, rel=0.1, abs=8):
            mismatches.append((attachment_type, size, estimated_size))
    assert mismatches == []


def test_the_table_has_every_type_that_the_client_can_render():
    program = Path(get_client_path(NEWEST_WITH_SOURCE)).read_bytes()
    end = program.rindex(b"Unknown attachment type")
    source = program[program.rindex(b"={poll_events:", 0, end) : end].decode()
    key_matches = re.findall(r"[,{]([a-z_]+):\((?:\w|\{[^)]*\})?\)=>(\[\])?", source)
    branch_matches = re.findall(r'case"([a-z]+_[a-z_]+)":|if\(e\.type==="([a-z_]+)"', source)
    types = {name for name, _ in key_matches} | {"".join(names) for names in branch_matches}
    assert len(types) > 120
    assert types - {row.type for row in ATTACHMENT_RULES} - {"in_ranges", "too_large"} == set()
    unrendered_types = {name for name, returns_nothing in key_matches if returns_nothing}
    assert unrendered_types & {row.type for row in ATTACHMENT_RULES if row.kind} == set()

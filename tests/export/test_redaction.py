import json
import time

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Struct, inspect

from ccproxy.export import redaction
from ccproxy.export.pseudonyms import Pseudonymizer
from ccproxy.export.redact_costs import PUBLIC_CATEGORY_NAMES, redact_cost_records
from ccproxy.export.redacted_export import encode_redacted
from ccproxy.export.redaction import REDACTION_RULES, redact_report
from ccproxy.harness.messages import build_tool_call
from ccproxy.harness.mock_api import MockApi
from ccproxy.harness.sandbox import Sandbox
from ccproxy.harness.sdk_driver import SdkDriver
from ccproxy.paths import get_data_directory
from ccproxy.proxy.config import build_proxy_config
from ccproxy.proxy.process import ProxyProcess
from ccproxy.schemas.cost_records import CostRecord
from ccproxy.schemas.session import Report
from ccproxy.sessions.report_loader import load_report
from tests.builders import SessionBuilder, make_reply, make_tool_use, make_user_turn, run_cli
from tests.clients import VERSIONS, get_client_command
from tests.integration import mcp_server
from tests.make_example import EXAMPLE_PATH

ROOT_CATEGORIES = (
    "baseline",
    "injections",
    "tool_results",
    "thinking",
    "replies",
    "prompts",
    "fees",
    "unexplained",
)
INJECTION_KINDS = (
    "hook",
    "skill_listing",
    "agent_listing",
    "deferred_tools",
    "mcp_instructions",
    "file_change",
)
NON_TEXT_TYPES = (inspect.IntType, inspect.FloatType, inspect.BoolType, inspect.LiteralType, inspect.NoneType)


def iter_field_types(type_info, field_path=""):
    """Yield the dotted path and type of each field that is not a struct, list or union."""
    if isinstance(type_info, inspect.StructType):
        for field in type_info.fields:
            yield from iter_field_types(field.type, f"{field_path}.{field.name}".lstrip("."))
    elif isinstance(type_info, inspect.ListType):
        yield from iter_field_types(type_info.item_type, field_path)
    elif isinstance(type_info, inspect.UnionType):
        for member_type in type_info.types:
            yield from iter_field_types(member_type, field_path)
    else:
        yield field_path, type_info


def build_filled_value(type_info, text, field_path=""):
    """Return a value with `text` in every field that can hold captured text."""
    match type_info:
        case inspect.StructType():
            fields = {
                field.name: build_filled_value(field.type, text, f"{field_path}.{field.name}".lstrip("."))
                for field in type_info.fields
            }
            return type_info.cls(**fields)
        case inspect.ListType():
            return [build_filled_value(type_info.item_type, text, field_path)]
        case inspect.VarTupleType():
            return (text, text)
        case inspect.UnionType():
            return build_filled_value(type_info.types[0], text, field_path)
        case inspect.LiteralType():
            return type_info.values[0]
        case inspect.StrType():
            return "word" if REDACTION_RULES[field_path] is redaction._keep_text else text
    return 1


def test_every_text_field_has_a_rule():
    """A new text field needs an entry in REDACTION_RULES. Until it has one, exports drop it."""
    text_fields = {
        field_path: type_info
        for field_path, type_info in iter_field_types(inspect.type_info(Report))
        if not isinstance(type_info, NON_TEXT_TYPES)
    }
    assert text_fields.keys() == REDACTION_RULES.keys()
    # A dict is never copied, and `redact_cost_records` redacts the tuple of a category path.
    assert all(
        isinstance(type_info, inspect.StrType | inspect.VarTupleType | inspect.DictType)
        for type_info in text_fields.values()
    )


@pytest.mark.parametrize(
    "text",
    [
        "canary",
        "tool canary",
        "claude-canary-4-6",
        "/canary/CLAUDE.md",
        "a.canary",
        "401 canary",
        "2.1.canary",
        "plugin:canary",
        "mcp:canary",
        "hook:canary",
    ],
)
def test_no_field_leaks_captured_text(text):
    assert b"canary" not in encode_redacted(
        redact_report(build_filled_value(inspect.type_info(Report), text))
    )


PATH_SEGMENTS = st.sampled_from(
    [*sorted(PUBLIC_CATEGORY_NAMES), "Bash", "Read", "Agent", "Skill", "WebFetch", *INJECTION_KINDS]
)
CANARIES = st.sampled_from(["canary", "plugin:canary", "mcp:canary", "hook:canary", "/canary/CLAUDE.md"])


@given(st.sampled_from(ROOT_CATEGORIES) | CANARIES, st.lists(PATH_SEGMENTS | CANARIES, max_size=4))
def test_no_path_segment_leaks_a_name(root, segments):
    (record,) = redact_cost_records(
        [CostRecord((root, *segments), "canary", "canary", "canary", "counted", 1, 2, 3.0)]
    )
    assert "canary" not in repr(record)
    assert len(record.path) == 1 + len(segments)
    assert record.tokens == 2
    assert record.cost_usd == 3.0


def test_profile_keeps_structure_and_public_names():
    expected_by_path = {
        "baseline/MCP/db/mcp__db__find": "baseline/MCP/server-1/tool-1",
        "baseline/built-in tools/Bash": "baseline/built-in tools/Bash",
        "injections/deferred_tools/mcp:db/mcp__db__find": "injections/deferred_tools/mcp:server-1/tool-1",
        "injections/skill_listing/plugin:kit/kit:lint": "injections/skill_listing/plugin:plugin-1/skill-1",
        "injections/skill_listing/client/init": "injections/skill_listing/client/init",
        "injections/hook/hook:make lint/Stop": "injections/hook/hook:command-1/hook-1",
        "injections/file_change/client/a.py": "injections/file_change/client/file-1.py",
        "tool_results/Read/a.py": "tool_results/Read/file-1.py",
        "tool_results/Bash/text": "tool_results/Bash/command-2",
        "tool_results/WebFetch/shop.example": "tool_results/WebFetch/host-1",
        "replies/claude-opus-4-7/tool inputs/Edit": "replies/claude-opus-4-7/tool inputs/Edit",
    }
    redacted = redact_cost_records(
        CostRecord(tuple(path.split("/")), None, None, None, "counted") for path in expected_by_path
    )
    assert ["/".join(record.path) for record in redacted] == list(expected_by_path.values())


def test_field_without_rule_is_dropped():
    class UnknownRow(Struct):
        count: int
        required: str
        optional: str | None
        items: list[str]
        mapping: dict[str, str] = {}

    row = UnknownRow(3, "canary", "canary", ["canary"], {"canary": "canary"})
    redacted = redaction._redact_value(row, inspect.type_info(UnknownRow), "", None, Pseudonymizer())
    assert redacted == UnknownRow(3, "", None, [])


def test_metrics_and_findings_are_preserved_and_pseudonyms_are_consistent():
    report = load_report(str(EXAMPLE_PATH), get_data_directory())
    redacted = redact_report(report)
    assert redacted.totals == report.totals
    assert [(finding.kind, finding.tokens, finding.cost_usd) for finding in redacted.findings] == [
        (finding.kind, finding.tokens, finding.cost_usd) for finding in report.findings
    ]
    assert [(injection.kind, injection.tokens, injection.repeat) for injection in redacted.injections()] == [
        (injection.kind, injection.tokens, injection.repeat) for injection in report.injections()
    ]
    (pseudonym,) = {
        injection.subject for injection in redacted.injections() if injection.kind == "file_change"
    }
    assert pseudonym.endswith(".py")
    assert pseudonym in {file.key for file in redacted.files}
    assert {call.agent_id for call in redacted.calls()} == {None, redacted.agents[0].agent_id}
    assert [(len(record.path), record.tokens, record.cost_usd) for record in redacted.leaves] == [
        (len(record.path), record.tokens, record.cost_usd) for record in report.leaves
    ]
    assert pseudonym in {record.path[-1] for record in redacted.leaves}
    assert not any(segment.startswith("name-") for record in redacted.leaves for segment in record.path)
    assert redact_report(redacted) == redacted


def test_gateway_identifiers_are_redacted():
    session = SessionBuilder("canary-session", version="9.9.9")
    model = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-sonnet-4-6-v1:0"
    headers = {f"x-claude-code-{name}": "canary" for name in ("agent-id", "agent-type", "request-class")}
    reply = make_reply([make_tool_use("mcp__canary__do")], model=model)
    session.call([make_user_turn("hi")], reply, headers=headers, response_headers={"request-id": "canary"})
    redacted = redact_report(session.report())
    assert [call.model for call in redacted.calls()] == ["claude-sonnet-4-6"]
    assert not any(word in encode_redacted(redacted) for word in (b"canary", b"123456789012"))


@pytest.mark.parametrize("version", VERSIONS)
def test_no_canary_of_a_real_session_is_exported(version, tmp_path, capsys, monkeypatch):
    with MockApi() as api, ProxyProcess(get_data_directory(), build_proxy_config({}, api.url)) as proxy:
        sandbox = Sandbox(tmp_path / "canary-root", get_client_command(version), dict(proxy.variables))
        sandbox.write("CLAUDE.md", "canary instructions\n")
        sandbox.write(".claude/rules/canary-rule.md", "canary rule\n")
        definition_template = "---\nname: canary-{}\ndescription: canary description\n---\ncanary body\n"
        sandbox.write(".claude/skills/canary-skill/SKILL.md", definition_template.format("skill"))
        sandbox.write(".claude/agents/canary-agent.md", definition_template.format("agent"))
        hook = [{"hooks": [{"type": "command", "command": "echo canary hook"}]}]
        sandbox.write(".claude/settings.json", json.dumps({"hooks": {"SessionStart": hook}}))
        file = str(sandbox.write("canary.py", "canary = 1\n" + "rest = 0\n" * 9))
        task = {"description": "canary task", "subagent_type": "canary-agent", "prompt": "canary subtask"}
        edit = build_tool_call("Edit", file_path=file, old_string="= 1", new_string="= 2")
        steps = (
            build_tool_call("Skill", skill="canary-skill"),
            build_tool_call("Agent", **task),
            build_tool_call("mcp__canary__tool"),
        )
        steps += (
            build_tool_call("Bash", command="canary-program canary"),
            build_tool_call("mcp__canary__get", url="https://canary.invalid"),
        )
        sandbox.write("../kit/.claude-plugin/plugin.json", '{"name": "canary-plugin"}')
        sandbox.write("../kit/skills/canary-extra/SKILL.md", definition_template.format("extra"))
        client_arguments = [
            "--plugin-dir",
            str(sandbox.root / "kit"),
            *mcp_server.build_client_arguments("canary-server", 2),
        ]
        with SdkDriver(sandbox, client_arguments) as driver:
            driver.send(api.script_prompt("canary one", build_tool_call("Read", file_path=file), edit))
            time.sleep(0.1)
            sandbox.write("canary.py", "canary = 3\n")
            driver.send(api.script_prompt("canary two @canary.py", *steps))
        with SdkDriver(sandbox) as driver:
            driver.send(api.script_prompt("canary three"))
            api.failures = [400] * 9
            driver.send(api.script_prompt("canary four"))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(sandbox.config_dir))
    with sandbox.find_transcript().open("a") as transcript:
        transcript.write("{canary corrupt\n")
    report = load_report(sandbox.session_id, get_data_directory())
    assert msgspec.json.encode(report).count(b"canary") > 30
    assert report.agents
    assert report.skipped
    category_paths = repr([record.path for record in report.leaves])
    for suffix in ("-plugin", "-server", "-program", ".invalid", "-agent"):
        assert f"canary{suffix}" in category_paths
    export_options = (["-o", "-"], ["--format", "csv"], ["--format", "ndjson", "--rows", "injections"])
    outputs = [run_cli(capsys, "export", sandbox.session_id, *options)[1] for options in export_options]
    (tmp_path / "export.json").write_text(outputs[0])
    outputs.append(run_cli(capsys, "profile", tmp_path / "export.json", "--json")[1])
    assert "plugin:plugin-1" in outputs[-1]
    assert '"added_by":"project"' in outputs[2]
    for output in outputs:
        assert sandbox.session_id in output
        for private_text in ("canary", "scripted", "/tmp", "shop", "req_", "user_"):
            assert private_text not in output.lower()

"""The conversations that validate advice. Each has one source of cost that one action should remove."""

import json
import sys
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from ccproxy.client.constants import SPAWN_DEPTH_VARIABLE
from ccproxy.client.known_faults import API_SKILL
from ccproxy.client.setting_overrides import hide_skill
from ccproxy.client.worktrees import CLIENT_WORKTREES_GLOB
from ccproxy.harness.client_session import TICK_SECONDS, ClientSession
from ccproxy.harness.messages import build_tool_call
from ccproxy.lab import cache_cases, context_conversations, fixtures, waste_conversations
from ccproxy.lab.fixtures import (
    DEFAULT_FILE_NAME,
    build_edit_call,
    build_read_call,
    build_shell_call,
    build_write_call,
)
from ccproxy.models import Json
from ccproxy.schemas.advice import ActionCode

# An MCP server that lists sixty tools and implements no other method.
_MCP_SERVER_SCRIPT = """
import json, sys
schema = {"type": "object", "properties": {"sku": {"type": "string", "description": "The article's number"}}}
tools = [{"name": f"shelf_{n}", "description": f"Count shelf {n}.", "inputSchema": schema} for n in range(60)]
about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "stock", "version": "1"}}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = about | {"protocolVersion": request.get("params", {}).get("protocolVersion"), "tools": tools}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
_COMPACTION_SUMMARY = f"<summary>{fixtures.generate_lines(400, 'fact')}</summary>"


class ValidationCase(Struct, frozen=True):
    name: str
    title: str
    # Its second argument is whether to follow advice that is only text, with no settings or tool input.
    run_conversation: Callable[[ClientSession, bool], None]
    # The advice under test: the first action with this code.
    action: ActionCode
    # The behaviours that decide whether the action works.
    dependencies: tuple[str, ...] = ()
    # Applied when the action is not advised: a Read's arguments other than the path, or settings.
    fallback_action_data: Json = {}


def _send_prompts(session: ClientSession, count: int, resume_each_prompt: bool = False) -> None:
    for _ in range(count):
        if resume_each_prompt:
            session.resume()
        session.send_prompt()


def _run_rewritten_file(
    session: ClientSession, follows_advice: bool, prompt_count: int, resume_each_prompt: bool
) -> None:
    session.send_prompt(build_write_call(session))
    session.modify_file(
        session.get_path(DEFAULT_FILE_NAME), fixtures.generate_lines(120, "price"), append=False
    )
    _send_prompts(session, prompt_count, resume_each_prompt)


def _run_repeated_resumes(session: ClientSession, follows_advice: bool) -> None:
    _run_rewritten_file(session, follows_advice, 6, resume_each_prompt=not follows_advice)


def _run_small_diff(session: ClientSession, follows_advice: bool) -> None:
    session.sandbox.write(DEFAULT_FILE_NAME, fixtures.generate_lines(380))
    session.send_prompt(build_read_call(session), build_edit_call(session))
    _send_prompts(session, 5, resume_each_prompt=True)


def _run_formatter_hook(session: ClientSession, follows_advice: bool) -> None:
    event = "Stop" if follows_advice else "PostToolUse"
    session.update_settings(
        fixtures.build_hook_settings(
            event, fixtures.build_append_command(session.get_path(DEFAULT_FILE_NAME), "$$"), "Edit"
        )
    )
    session.send_prompt(
        build_write_call(session), *(build_edit_call(session, line) for line in range(10, 20))
    )
    _send_prompts(session, 2)


def _build_long_read_call(session: ClientSession, number: int = 0) -> Json:
    name = f"table{number}.py"
    session.sandbox.write(name, fixtures.generate_lines(1200, f"row{number}"))
    return build_read_call(session, name)


def _build_long_output_call(number: int) -> Json:
    return build_shell_call(f"seq {number}00000 {number}03000")


def _run_context_hook(session: ClientSession, follows_advice: bool) -> None:
    if not follows_advice:
        session.update_settings(
            fixtures.build_context_hook_settings("PostToolUse", "Mind the style guide.", "Bash")
        )
    for number in range(2):
        session.send_prompt(build_shell_call(), _build_long_read_call(session, number))
    session.send_prompt()


def _run_repeating_hook(session: ClientSession, follows_advice: bool) -> None:
    run_once_guard = "[ -e told ] && exit; touch told; " if follows_advice else ""
    session.sandbox.write("rules.txt", fixtures.generate_lines(150, "rule"))
    session.update_settings(
        fixtures.build_hook_settings("UserPromptSubmit", f"{run_once_guard}cat rules.txt")
    )
    _send_prompts(session, 8)


def _run_repeated_idle_gaps(session: ClientSession, follows_advice: bool, minutes: float = 10) -> None:
    session.send_prompt(_build_long_read_call(session))
    for _ in range(5):
        session.advance_clock(minutes)
        session.send_prompt()


def _run_single_idle_gap(session: ClientSession, follows_advice: bool) -> None:
    session.send_prompt(_build_long_read_call(session), _build_long_read_call(session, 1))
    session.advance_clock(4 if follows_advice else 7)
    _send_prompts(session, 3)


def _run_without_idle_gaps(session: ClientSession, follows_advice: bool) -> None:
    session.update_settings({"promptCacheTtl": "1h"})
    for number in range(4):
        session.send_prompt(_build_long_read_call(session, number))


def _run_long_context(session: ClientSession, follows_advice: bool) -> None:
    session.account.summary = _COMPACTION_SUMMARY
    for number in range(1, 25):
        # A compaction ends the prompt's script, so the step that triggers one is last.
        session.send_prompt(
            build_shell_call(), build_shell_call(), build_shell_call(), _build_long_output_call(number)
        )


def _run_effort_switch(session: ClientSession, follows_advice: bool) -> None:
    if follows_advice:
        session.send_command("/effort low")
    session.send_prompt(_build_long_read_call(session), _build_long_read_call(session, 1))
    session.send_command("/effort low")
    _send_prompts(session, 3)


def _run_long_idle_gap(session: ClientSession, follows_advice: bool) -> None:
    session.account.summary = _COMPACTION_SUMMARY
    for number in range(1, 11):
        session.send_prompt(_build_long_output_call(number))
    session.send_prompt()
    if follows_advice:
        session.send_command("/compact")
    session.advance_clock(90)
    _send_prompts(session, 3)


def _run_long_instructions(session: ClientSession, follows_advice: bool) -> None:
    session.sandbox.write("CLAUDE.md", fixtures.generate_lines(400 if follows_advice else 800, "rule"))
    _send_prompts(session, 4)


def _run_repeated_reads(session: ClientSession, follows_advice: bool) -> None:
    session.send_prompt(_build_long_read_call(session))
    for offset in (100, 200, 300):
        # Omitting the Read would also save a call, which the advice does not include in its saving.
        session.send_prompt(
            build_read_call(session, "table0.py", offset=offset, limit=1 if follows_advice else 600)
        )


def _run_long_outputs(session: ClientSession, follows_advice: bool) -> None:
    for number in range(1, 4):
        session.send_prompt(_build_long_output_call(number))
    session.send_prompt()


def _run_external_changes(session: ClientSession, follows_advice: bool) -> None:
    for number in range(4):
        name = f"part{number}.py"
        session.send_prompt(build_write_call(session, name, 5))
        if not follows_advice:
            session.modify_file(session.get_path(name), fixtures.generate_lines(200, "price"))
    session.send_prompt()


def _run_slow_subagent(session: ClientSession, follows_advice: bool) -> None:
    session.account.command_seconds = 420
    session.send_prompt(
        session.build_subagent_call(
            _build_long_read_call(session), build_shell_call(), build_shell_call(), build_shell_call()
        )
    )


def _run_repeated_mentions(session: ClientSession, follows_advice: bool) -> None:
    session.sandbox.write(DEFAULT_FILE_NAME, fixtures.generate_lines(300))
    for number in range(4):
        session.resume()
        session.send_prompt(suffix="" if follows_advice and number else f"@{DEFAULT_FILE_NAME}")


def _run_shell_edits(session: ClientSession, follows_advice: bool) -> None:
    for number in range(4):
        name = f"part{number}.py"
        edit_call = build_tool_call(
            "Edit",
            file_path=session.get_path(name),
            old_string="item_",
            new_string="total_",
            replace_all=True,
        )
        shell_call = build_shell_call(f"sleep {TICK_SECONDS}; sed -i.old s/item_/total_/ {name}")
        session.send_prompt(build_write_call(session, name), edit_call if follows_advice else shell_call)
    session.send_prompt()


def _run_unused_skills(session: ClientSession, follows_advice: bool) -> None:
    for number in range(25):
        description = f"Does chore {number}. " + "Use it when it is due. " * 9
        fixtures.add_skill(session, f"chore-{number}", description, is_listed=not follows_advice)
    _send_prompts(session, 8)


def _run_unused_mcp_server(session: ClientSession, follows_advice: bool) -> None:
    servers = {"stock": {"command": sys.executable, "args": ["-c", _MCP_SERVER_SCRIPT]}}
    session.sandbox.write(".mcp.json", json.dumps({"mcpServers": servers}))
    session.update_settings({"enableAllProjectMcpServers": True, "env": {"ENABLE_TOOL_SEARCH": "false"}})
    _send_prompts(session, 8)


_READ_BEHAVIOURS = ("rebuild_follows_edits", "rebuild_follows_partial_reads", "rebuild_follows_diffs")
_RESUME_BEHAVIOURS = ("rebuild_follows_diffs", "resume_keeps_system", "resume_keeps_diffs")
_HOOK_BEHAVIOURS = ("post_tool_context_moves",)
_TTL_BEHAVIOURS = ("has_hour_cache_variable", "has_cache_ttl_setting")
_run_diff_per_prompt = partial(_run_rewritten_file, prompt_count=13, resume_each_prompt=False)
_run_diff_per_resume = partial(_run_rewritten_file, prompt_count=7, resume_each_prompt=True)
_HOUR_CACHE_SETTINGS = {"promptCacheTtl": "1h", "env": {"ENABLE_PROMPT_CACHING_1H": "1"}}
_DISABLED_SKILL_SETTINGS = {"skillOverrides": {f"chore-{number}": "off" for number in range(25)}}

VALIDATION_CASES = (
    ValidationCase(
        "read", "A large diff with every prompt", _run_diff_per_prompt, "read", ("sdk_rebuilds_every_prompt",)
    ),
    ValidationCase(
        "read-small", "A small diff of a large file", _run_small_diff, "read", ("rebuild_follows_edits",)
    ),
    ValidationCase(
        "read-line",
        "A large diff with every resume",
        _run_diff_per_resume,
        "read",
        _READ_BEHAVIOURS,
        {"limit": 1},
    ),
    ValidationCase(
        "keep-running",
        "… with one client kept running",
        _run_repeated_resumes,
        "keep_running",
        _RESUME_BEHAVIOURS,
    ),
    ValidationCase(
        "upgrade-diffs", "… on a later release", _run_diff_per_resume, "upgrade", ("rebuild_follows_diffs",)
    ),
    ValidationCase(
        "formatter",
        "A formatter after each edit",
        _run_formatter_hook,
        "format_once",
        ("diffs_hook_changes",),
    ),
    ValidationCase(
        "hook-context", "A tool hook that adds context", _run_context_hook, "hook_context", _HOOK_BEHAVIOURS
    ),
    ValidationCase("upgrade-hook", "… on a later release", _run_context_hook, "upgrade", _HOOK_BEHAVIOURS),
    ValidationCase("instructions", "A long CLAUDE.md", _run_long_instructions, "halve"),
    ValidationCase(
        "upgrade-edits",
        "An edit that every prompt echoes",
        context_conversations.run_echoed_edit,
        "upgrade",
        ("rebuild_follows_edits",),
    ),
    ValidationCase(
        "bundled-skill",
        "A very large bundled skill",
        context_conversations.run_bundled_skill,
        "hide_large_skill",
        ("has_skill_overrides",),
        hide_skill(API_SKILL).settings,
    ),
    ValidationCase(
        "upgrade-skill",
        "… on a later release",
        context_conversations.run_bundled_skill,
        "upgrade",
        ("inlines_api_skill_docs",),
    ),
    ValidationCase(
        "worktrees",
        "Reads in the client's worktrees",
        context_conversations.run_worktree_reads,
        "exclude_copies",
        ("loads_worktree_instructions",),
        {"claudeMdExcludes": [CLIENT_WORKTREES_GLOB]},
    ),
    ValidationCase(
        "upgrade-worktrees",
        "… on a later release",
        context_conversations.run_worktree_reads,
        "upgrade",
        ("loads_worktree_instructions",),
    ),
    ValidationCase(
        "copies",
        "One CLAUDE.md in two directories",
        context_conversations.run_sibling_instructions,
        "keep_one_copy",
    ),
    ValidationCase(
        "clear",
        "Skills that /compact sends again",
        context_conversations.run_compacted_skills,
        "clear_instead",
    ),
    ValidationCase("fork", "… run in subagents", context_conversations.run_forked_skills, "fork_skills"),
    ValidationCase("rereads", "Lines that are read again", _run_repeated_reads, "read_once"),
    ValidationCase("outputs", "Commands that print a lot", _run_long_outputs, "cap_output"),
    ValidationCase("outside", "Files changed from outside", _run_external_changes, "leave_files"),
    ValidationCase("shell-edits", "Files edited by shell commands", _run_shell_edits, "edit_by_tool"),
    ValidationCase("mentions", "A file that is mentioned again", _run_repeated_mentions, "mention_once"),
    ValidationCase("hook-once", "A hook that repeats itself", _run_repeating_hook, "hook_once"),
    ValidationCase(
        "hour-cache",
        "Breaks of ten minutes",
        _run_repeated_idle_gaps,
        "hour_cache",
        _TTL_BEHAVIOURS,
        _HOUR_CACHE_SETTINGS,
    ),
    ValidationCase(
        "short-cache",
        "The 1-hour cache, and no breaks",
        _run_without_idle_gaps,
        "short_cache",
        _TTL_BEHAVIOURS[1:],
        {"promptCacheTtl": "5m"},
    ),
    ValidationCase(
        "subagent",
        "A subagent's slow commands",
        _run_slow_subagent,
        "subagent_hour_cache",
        _TTL_BEHAVIOURS[1:],
        {"subagentPromptCacheTtl": "1h"},
    ),
    ValidationCase(
        "agent-starts",
        "Subagents that start seven minutes apart",
        cache_cases.run_cold_subagents,
        "subagent_hour_cache",
        _TTL_BEHAVIOURS[1:],
        {"subagentPromptCacheTtl": "1h"},
    ),
    ValidationCase(
        "upgrade-wake",
        "A subagent that is woken",
        cache_cases.run_woken_subagent,
        "upgrade",
        ("wake_keeps_prompt",),
    ),
    ValidationCase("no-cache", "Caching that is disabled", cache_cases.run_without_cache, "enable_cache"),
    ValidationCase(
        "skill-effort", "A skill that sets the effort", cache_cases.run_effort_skill, "skill_settings"
    ),
    ValidationCase("break", "One break, just too long", _run_single_idle_gap, "shorter_break"),
    ValidationCase("compact-first", "A long break in a large context", _run_long_idle_gap, "compact_first"),
    ValidationCase("effort", "A change of effort halfway", _run_effort_switch, "choose_first"),
    ValidationCase(
        "window",
        "A context that keeps growing",
        _run_long_context,
        "compact_window",
        ("has_compact_window_setting",),
        {"autoCompactWindow": 150_000},
    ),
    ValidationCase(
        "skills",
        "Skills that are never used",
        _run_unused_skills,
        "hide_skills",
        ("has_skill_overrides",),
        _DISABLED_SKILL_SETTINGS,
    ),
    ValidationCase(
        "server",
        "An MCP server that is never used",
        _run_unused_mcp_server,
        "disable_server",
        (),
        {"disabledMcpjsonServers": ["stock"]},
    ),
    ValidationCase(
        "stop-hook",
        "A Stop hook that keeps blocking",
        waste_conversations.run_blocking_stop_hook,
        "pass_stop_hook",
        ("caps_stop_hook_blocks",),
    ),
    ValidationCase(
        "upgrade-stop-hook",
        "… on a later release",
        waste_conversations.run_blocking_stop_hook,
        "upgrade",
        ("caps_stop_hook_blocks",),
    ),
    ValidationCase("polling", "A command that is polled", waste_conversations.run_polling, "wait_once"),
    ValidationCase(
        "retries", "A command that keeps failing", waste_conversations.run_failing_command, "stop_retrying"
    ),
    ValidationCase(
        "spawn-depth",
        "A subagent that starts subagents",
        waste_conversations.run_nested_agents,
        "limit_spawn_depth",
        ("has_spawn_depth_variable",),
        {"env": {SPAWN_DEPTH_VARIABLE: "1"}},
    ),
)

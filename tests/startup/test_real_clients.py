"""Compare the predictions of `startup` with the first call of the next real session."""

import contextlib
import json
import subprocess

import pytest

from ccproxy import api
from ccproxy.client.releases import parse_version
from ccproxy.client.setting_overrides import SERVER_DENY_RELEASE
from ccproxy.errors import CcproxyError
from ccproxy.harness.harness import open_harness
from ccproxy.harness.messages import build_tool_call
from ccproxy.harness.mock_api import MockApi
from ccproxy.harness.sdk_driver import SdkDriver
from ccproxy.startup import override_discovery
from ccproxy.startup.usage_history import read_history
from tests.clients import VERSIONS, get_client_command
from tests.startup.user_environment import build_hooks, build_instructions, write_file

OLDEST = VERSIONS[0]
NEWEST = VERSIONS[-1]
on_oldest_and_newest = pytest.mark.parametrize("version", [OLDEST, NEWEST])


def approx_tokens(tokens):
    """Match `tokens` approximately: only the session id and the git status may differ."""
    return pytest.approx(tokens, abs=40)


@on_oldest_and_newest
def test_measure_apply_and_undo_against_real_sessions(user_environment, version):
    before = user_environment.populate().write_history().snapshot_files()
    result = user_environment.run_startup("--json")
    report = json.loads(result.stdout)
    assert user_environment.snapshot_files() == before
    assert user_environment.list_markers() == {"start", "depot", "stockroom"}
    assert result.stderr.index("your hooks; the MCP servers depot, stockroom") < result.stderr.index(
        "starts with"
    )
    assert report["client_version"] == version
    assert report["mode"] == "interactive"
    assert report["sessions"] == 5
    assert sum(node["tokens"] for node in report["tree"]) == report["tokens"]

    overrides = {override["id"]: override for override in report["levers"]}
    recommended = report["recommended"]
    session_counts = {
        name: overrides[name]["used_in_sessions"] for name in ("mcp:stockroom", "mcp:depot", "git", "hooks")
    }
    assert session_counts == {"mcp:stockroom": 1, "mcp:depot": 0, "git": 1, "hooks": None}
    assert overrides["hooks"]["guards"]
    assert all(overrides[name]["used_in_sessions"] == 0 for name in recommended["ids"])
    assert {"mcp:depot", "plugin:kit@bazaar"} <= set(recommended["ids"])
    assert recommended["saving_usd_per_month"] > 0
    if version == NEWEST:
        assert [
            overrides[name]["used_in_sessions"] for name in ("skill:journal", "skill:deploy", "tool:Agent")
        ] == [1, 1, 1]
        assert {"tool:Workflow", "skill:loop"} <= set(recommended["ids"])
        assert "bundled-skills" not in recommended["ids"]
    else:
        assert not [name for name in overrides if "skill" in name]

    user_environment.run_startup("--apply", *recommended["ids"], stdin="y\n")
    applied_snapshot = user_environment.snapshot_files()
    user_environment.run_startup("--undo", "--yes")
    assert user_environment.snapshot_files() == before
    assert user_environment.record_real_first_call().counted_tokens == approx_tokens(report["tokens"])
    for name in applied_snapshot.keys() - before.keys() | {"home/.claude/settings.json"}:
        (user_environment.root / name).write_bytes(applied_snapshot[name])
    assert user_environment.record_real_first_call(server_count=1).counted_tokens == approx_tokens(
        report["tokens"] - recommended["saving_tokens"]
    )


@on_oldest_and_newest
def test_never_recommended_overrides_save_the_predicted_tokens_in_sdk_mode(user_environment):
    user_environment.populate()
    write_file(
        user_environment.project / ".claude" / "rules" / "[odd] (name).md", build_instructions("names", 10)
    )
    settings = {
        "hooks": build_hooks("SessionStart", f"echo '{build_instructions('today', 10)}'"),
        "enableAllProjectMcpServers": True,
    }
    write_file(user_environment.project / ".claude" / "settings.json", settings)
    tokens = user_environment.record_real_first_call("sdk").counted_tokens
    files = ("~/.claude/CLAUDE.md", ".claude/rules/[odd] (name).md")
    ids = ["memory", "git", "hooks", "mcp:stockroom", *(f"instructions:{name}" for name in files)]
    change = user_environment.run_startup_json("--mode", "sdk", "--apply", *ids, "--yes")
    assert change["is_written"]
    assert change["saving_tokens"] > 1500
    assert user_environment.record_real_first_call("sdk").counted_tokens == approx_tokens(
        tokens - change["saving_tokens"]
    )


@on_oldest_and_newest
def test_symlinked_dotfiles_a_worktree_and_a_plugin_with_a_server_and_a_blocking_hook(
    user_environment, version
):
    user_directory = user_environment.populate().config_dir
    dotfiles = user_environment.home / "döt files"
    write_file(dotfiles / "near.md", build_instructions("near", 10))
    write_file(user_environment.home / "beside.md", build_instructions("beside", 10))
    (user_directory / "CLAUDE.md").unlink()
    (user_directory / "CLAUDE.md").symlink_to(
        write_file(dotfiles / "CLAUDE.md", build_instructions("dots", 10) + "\n@near.md\n@../beside.md")
    )
    (user_directory / "rules").symlink_to((user_directory / "rules").rename(dotfiles / "rules"))
    for skills_directory in user_directory.glob("plugins/**/skills"):
        write_file(
            skills_directory.parent / ".mcp.json",
            {"mcpServers": {"shed": user_environment.create_server_config("shed")}},
        )
        write_file(
            skills_directory.parent / "hooks" / "hooks.json", {"hooks": build_hooks("PreToolUse", "true")}
        )
    user_environment.update_state(mcpServers={"my.depot": user_environment.create_server_config("depot")})
    worktree = user_environment.home / "work tree"
    subprocess.run(
        ["git", "worktree", "add", "-b", "other", worktree],
        cwd=user_environment.project,
        env=user_environment.build_shell_environment(),
        check=True,
    )
    user_environment.project = worktree
    before = user_environment.snapshot_files()
    # An older release ignores the deny rule for a server, so that override is not offered there.
    server_overrides = (
        ["mcp:my.depot"] if parse_version(version) >= parse_version(SERVER_DENY_RELEASE) else []
    )
    report = user_environment.run_startup_json("--try", "plugin:kit@bazaar", *server_overrides)
    assert user_environment.snapshot_files() == before
    plugin = next(override for override in report["levers"] if override["id"] == "plugin:kit@bazaar")
    assert plugin["guards"]
    assert plugin["saving_tokens"] > 400
    assert user_environment.record_real_first_call(server_count=3).counted_tokens == approx_tokens(
        report["tokens"]
    )


@on_oldest_and_newest
def test_usage_is_found_in_a_real_transcript(user_environment):
    user_environment.populate()
    steps = [
        build_tool_call("Skill", skill="kit:polish"),
        build_tool_call("Agent", subagent_type="reviewer", description="Review", prompt="Look it over"),
        build_tool_call("mcp__depot__look_up_1", sku="7"),
    ]
    with (
        MockApi() as mock_api,
        open_harness(user_environment.root, mock_api) as harness,
        contextlib.ExitStack() as cleanup,
    ):
        user_environment.variables = harness.variables
        session = cleanup.enter_context(SdkDriver(user_environment))
        session.send(mock_api.script_prompt("Get to work", *steps))
        session.send("/deploy now")
    history = read_history(
        user_environment.root / "data", [user_environment.config_dir], user_environment.project
    )
    (usage,) = history.sessions
    assert {"kit:polish", "deploy"} <= usage.skills
    assert "restock" not in usage.skills
    assert "reviewer" in usage.agents
    assert "mcp__depot__look_up_1" in usage.tools
    assert history.estimate_monthly_cost(1000, all_projects=False) > 0


def test_the_api_reports_a_negative_saving_and_unknown_usage_without_history(user_environment):
    ids = ["bundled-skills", "tool:Workflow"]
    report = api.startup(
        user_environment.command,
        env=user_environment.build_shell_environment() | {"CLAUDE_CONFIG_DIR": ""},
        cwd=user_environment.project,
        levers=ids,
    )
    workflow, bundled = report.levers
    assert bundled.saving_tokens < -1000
    assert report.chosen.saving_tokens > workflow.saving_tokens > 1000
    assert workflow.used_in_sessions is None
    assert workflow.saving_usd_per_month is None
    assert report.recommended is None
    stdout = user_environment.run_startup("--try", *ids).stdout
    assert "costs more" in stdout
    assert "usage and costs are unknown" in stdout
    assert max(len(line) for line in stdout.splitlines() if "ccproxy startup" not in line) <= 80


def test_nothing_is_applied_without_confirmation_or_with_an_unknown_id(user_environment):
    before = user_environment.snapshot_files()
    result = user_environment.run_startup("--apply", "tool:Workflow", expected_exit_code=1)
    assert '+ permissions.deny[]: "Workflow"' in result.stdout
    assert "Nothing was changed" in result.stderr
    assert (
        "Available levers: "
        in user_environment.run_startup("--apply", "tool:Bash", "--yes", expected_exit_code=1).stderr
    )
    assert user_environment.snapshot_files() == before


@pytest.mark.parametrize("version", [OLDEST])
def test_the_tokens_added_by_an_upgrade_match_a_real_session(user_environment):
    report = user_environment.run_startup_json("--client", get_client_command(NEWEST)[0])
    upgrade = report["upgrade"]
    assert report["client_version"] == OLDEST
    assert upgrade["client_version"] == NEWEST
    token_changes = {
        difference["path"][-1]: difference["tokens_after"] - difference["tokens_before"]
        for difference in upgrade["differences"]
    }
    assert token_changes["Workflow"] > 1000
    assert (
        sum(difference["tokens_after"] - difference["tokens_before"] for difference in upgrade["differences"])
        == upgrade["added_tokens"]
    )
    user_environment.command = get_client_command(NEWEST)
    assert user_environment.record_real_first_call(server_count=0).counted_tokens == approx_tokens(
        report["tokens"] + upgrade["added_tokens"]
    )


@pytest.mark.parametrize("scope", ["project", "local"])
def test_a_deny_rule_saves_the_same_in_any_file(user_environment, scope):
    tokens = user_environment.run_startup_json("--no-levers")["tokens"]
    change = user_environment.run_startup_json("--apply", "tool:Workflow", "--scope", scope, "--yes")
    assert not (user_environment.config_dir / "settings.json").exists()
    assert user_environment.record_real_first_call(server_count=0).counted_tokens == approx_tokens(
        tokens - change["saving_tokens"]
    )


def test_a_later_acting_setting_is_applied_and_undone_without_a_first_call_saving(user_environment):
    before = user_environment.populate().snapshot_files()
    result = user_environment.run_startup(
        "--mode", "sdk", "--apply", "compact-window:150000", "cache:1h", "--yes"
    )
    written = json.loads((user_environment.config_dir / "settings.json").read_text())
    assert written["autoCompactWindow"] == 150000
    assert written["promptCacheTtl"] == "1h"
    assert "a summary loses detail" in " ".join(result.stdout.split())
    assert "Measured" not in result.stdout
    user_environment.run_startup("--undo", "--yes")
    assert user_environment.snapshot_files() == before


def test_apply_edits_the_file_with_precedence_or_reports_the_blocking_variable(user_environment):
    model_window = {"modelSettings": {"claude-opus-5-6": {"autoCompactWindow": 400_000}}}
    write_file(user_environment.config_dir / "settings.json", model_window | {"autoMemoryEnabled": False})
    write_file(user_environment.project / ".claude" / "settings.json", {"bashOutputMaxChars": 90_000})
    change = user_environment.run_startup_json(
        "--mode", "sdk", "--apply", "compact-window:150000", "output-limit:8000", "--yes"
    )
    diffs = {file["path"].rpartition("/")[2]: file["diff"] for file in change["files"]}
    assert "+ modelSettings.claude-opus-5-6.autoCompactWindow: 150000" in diffs["settings.json"]
    assert "+ bashOutputMaxChars: 8000" in diffs["settings.local.json"]

    user_environment.variables["CLAUDE_CODE_DISABLE_AUTO_MEMORY"] = "0"
    result = user_environment.run_startup("--mode", "sdk", "--apply", "memory", "--yes", expected_exit_code=1)
    assert "sets CLAUDE_CODE_DISABLE_AUTO_MEMORY and would override memory" in result.stderr


def test_apply_refuses_a_window_above_the_context_of_the_model(user_environment):
    write_file(user_environment.config_dir / "settings.json", {"model": "claude-sonnet-4-6"})
    result = user_environment.run_startup(
        "--mode", "sdk", "--apply", "compact-window:500000", "--yes", expected_exit_code=1
    )
    assert "already compacts within 200,000 tokens" in " ".join(result.stderr.split())


def test_managed_instructions_have_no_override(user_environment, monkeypatch):
    write_file(user_environment.project / "CLAUDE.md", build_instructions("the shop", 20))
    monkeypatch.setattr(override_discovery, "MANAGED_DIRECTORY", user_environment.project)
    env = user_environment.build_shell_environment() | {"CLAUDE_CONFIG_DIR": ""}
    with pytest.raises(CcproxyError, match="There is no lever instructions:CLAUDE"):
        api.startup(
            user_environment.command,
            env=env,
            cwd=user_environment.project,
            mode="sdk",
            levers=["instructions:CLAUDE.md"],
        )

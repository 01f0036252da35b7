import contextlib
import json

import pytest

from ccproxy.client import cost_settings, setting_overrides, settings
from ccproxy.client.releases import get_release_behaviours
from ccproxy.errors import CcproxyError
from ccproxy.schemas.startup import CombinedOverrides, OverrideReport, Startup, UnmeasuredSources
from ccproxy.startup import pending_edits, settings_writer
from ccproxy.startup.client_config import read_client_config
from ccproxy.startup.undo import undo_overrides
from ccproxy.store.applied_settings import read_applied_overrides
from tests.startup.user_environment import UserEnvironment, write_file

WORKFLOW = setting_overrides.deny_tool("Workflow")
MONITOR = setting_overrides.deny_tool("Monitor")


def build_override(override_id):
    return cost_settings.parse_override(override_id, get_release_behaviours(None))


class SettingsEnvironment(UserEnvironment):
    @property
    def settings_file(self):
        return self.config_dir / "settings.json"

    def apply(self, *overrides, scope=None, confirm=lambda change: True, config=None, **fields):
        fields = {"used_in_sessions": 0, "cost_of_losing": "", "scope": "user"} | fields
        report = Startup(
            client_version="2.1.358",
            model=None,
            mode="interactive",
            permission_mode="default",
            project=str(self.project),
            tokens=9000,
            tree=[],
            sessions=0,
            calls_per_month=None,
            left_out=UnmeasuredSources(),
            levers=[
                OverrideReport(id=override.id, title=override.title, settings=override.settings, **fields)
                for override in overrides
            ],
            chosen=CombinedOverrides(
                ids=[override.id for override in overrides],
                settings={},
                saving_tokens=7,
                saving_usd_per_month=None,
            ),
        )
        return settings_writer.apply_overrides(
            config or self.read_config(), report, scope, self.root / "data", confirm
        )

    def read_config(self):
        return read_client_config(self.command, self.build_shell_environment(), self.project, None)

    def undo(self, *ids, directory=None):
        return undo_overrides(ids, directory or self.project, self.root / "data", lambda change: True)


@pytest.fixture
def environment(tmp_path):
    """A `SettingsEnvironment` whose client is never started."""
    return SettingsEnvironment(tmp_path, ["true"])


def test_apply_preserves_the_formatting_mode_and_symlink_of_a_file(environment):
    original = (
        '\ufeff{\r\n\t"model" : "öpus",\r\n\t"permissions": {"allow": ["Read"]},\r\n\t"n": 1.50\r\n}'.encode()
    )
    dotfile = write_file(environment.home / "dotfiles" / "claude.json", "")
    dotfile.write_bytes(original)
    dotfile.chmod(0o640)
    environment.settings_file.symlink_to(dotfile)
    environment.apply(WORKFLOW)
    assert dotfile.read_bytes() == original.replace(b'["Read"]', b'["Read"], "deny": ["Workflow"]')
    assert environment.settings_file.is_symlink()
    assert dotfile.stat().st_mode & 0o777 == 0o640
    environment.undo()
    assert dotfile.read_bytes() == original


def test_undo_keeps_what_the_user_has_added_and_changed_since(environment):
    write_file(environment.settings_file, {"autoMemoryEnabled": True})
    environment.apply(WORKFLOW, setting_overrides.DISABLE_MEMORY, setting_overrides.hide_skill("deploy"))
    content = json.loads(environment.settings_file.read_text())
    content["permissions"]["deny"].insert(0, "Bash(rm:*)")
    environment.settings_file.write_text(
        json.dumps({"model": "opus"} | content | {"skillOverrides": {"deploy": "off"}})
    )
    assert environment.undo().edited_since == ["skill:deploy"]
    assert json.loads(environment.settings_file.read_text()) == {
        "model": "opus",
        "autoMemoryEnabled": True,
        "permissions": {"deny": ["Bash(rm:*)"]},
        "skillOverrides": {"deploy": "off"},
    }


def test_undo_keeps_a_rule_that_existed_before_apply(environment):
    write_file(environment.settings_file, {"permissions": {"deny": ["Workflow"]}})
    assert environment.apply(WORKFLOW, MONITOR).ids == ["tool:Monitor"]
    environment.undo()
    assert json.loads(environment.settings_file.read_text()) == {"permissions": {"deny": ["Workflow"]}}
    with pytest.raises(CcproxyError, match="nothing to undo"):
        environment.undo()


def test_a_created_file_is_removed_with_the_last_override_in_any_order(environment):
    before = environment.snapshot_files()
    environment.apply(WORKFLOW, scope="local")
    environment.apply(MONITOR, scope="local")
    with pytest.raises(CcproxyError, match="nothing to undo"):
        environment.undo(directory=environment.home)
    with pytest.raises(CcproxyError, match="You can undo: tool:Workflow tool:Monitor"):
        environment.undo("git")
    environment.undo("tool:Workflow")
    assert environment.read_config().settings == MONITOR.settings
    environment.undo()
    assert environment.snapshot_files() == before
    record = read_applied_overrides(environment.root / "data")
    assert [(entry.id, entry.project) for entry in record] == [
        (override.id, str(environment.project)) for override in (WORKFLOW, MONITOR)
    ]
    assert all(entry.time <= entry.undone for entry in record)


@pytest.mark.parametrize(
    "content",
    [
        b'{"a": 1,}',
        b"// mine\n{}",
        b"[]",
        b'{"a": NaN}',
        b'{"permissions": []}',
        b'{"permissions": {"deny": "x"}}',
        b'{"a": "\xe9"}',
        "{}".encode("utf-16"),
        b"[" * 100_000,
    ],
    ids=range(9),
)
def test_no_file_changes_if_a_settings_file_is_invalid(environment, content):
    config = environment.read_config()
    environment.settings_file.write_bytes(content)
    before = environment.snapshot_files()
    with pytest.raises(CcproxyError, match=r"settings\.json cannot be read .* was not changed"):
        environment.apply(setting_overrides.DISABLE_MEMORY, WORKFLOW, config=config)
    assert environment.snapshot_files() == before
    assert read_applied_overrides(environment.root / "data") == []


def test_nothing_is_written_without_confirmation_or_after_a_concurrent_edit(environment):
    assert not environment.apply(WORKFLOW, confirm=lambda change: False).is_written
    assert not environment.settings_file.exists()
    with pytest.raises(CcproxyError, match="modified by another program"):
        environment.apply(
            WORKFLOW, confirm=lambda change: write_file(environment.settings_file, {"model": "opus"})
        )
    assert json.loads(environment.settings_file.read_text()) == {"model": "opus"}


def test_a_change_that_cannot_be_recorded_is_rolled_back(environment, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(pending_edits, "write_applied_overrides", raise_disk_full)
    write_file(environment.settings_file, {"model": "opus"})
    before = environment.snapshot_files()
    with pytest.raises(OSError, match="No space"):
        environment.apply(WORKFLOW)
    assert environment.snapshot_files() == before


def test_apply_refuses_blocking_hooks_and_managed_read_only_or_overridden_settings(environment, monkeypatch):
    monkeypatch.setattr(settings, "MANAGED_DIRECTORY", environment.root / "managed")
    write_file(environment.project / ".claude" / "settings.json", {"autoMemoryEnabled": True}).chmod(0o444)
    environment.settings_file.symlink_to(
        write_file(environment.root / "managed" / "managed-settings.json", {})
    )
    before = environment.snapshot_files()
    for override, options, expected_message in [
        (setting_overrides.DISABLE_HOOKS, {"guards": True, "scope": "local"}, "can block a tool"),
        (WORKFLOW, {}, "managed settings"),
        (WORKFLOW, {"scope": "project"}, "read-only"),
    ]:
        with pytest.raises(CcproxyError, match=expected_message):
            environment.apply(override, **options)
    assert environment.snapshot_files() == before
    environment.settings_file.unlink()
    with pytest.raises(CcproxyError, match="would override memory"):
        environment.apply(setting_overrides.DISABLE_MEMORY)


@pytest.mark.parametrize("indent", [None, 2])
def test_the_diff_and_the_record_have_only_the_changed_values(environment, indent):
    content = {
        "autoCompactWindow": 400_000,
        "permissions": {"deny": ["Bash(curl CANARY)"]},
        "env": {"DATABASE_URL": "postgres://user:CANARY@host"},
        "apiKeyHelper": "echo sk-ant-CANARY",
    }
    environment.settings_file.write_text(json.dumps(content, indent=indent))
    applied = environment.apply(
        WORKFLOW,
        setting_overrides.ENABLE_TOOL_SEARCH,
        setting_overrides.DISABLE_GIT_INSTRUCTIONS,
        build_override("compact-window:150000"),
    )
    assert applied.files[0].diff == [
        '+ permissions.deny[]: "Workflow"',
        '+ env.ENABLE_TOOL_SEARCH: "true"',
        "+ includeGitInstructions: false",
        "- autoCompactWindow: 400000",
        "+ autoCompactWindow: 150000",
    ]
    undone = environment.undo()
    assert undone.files[0].diff == [
        "- autoCompactWindow: 150000",
        "+ autoCompactWindow: 400000",
        "- includeGitInstructions: false",
        '- env.ENABLE_TOOL_SEARCH: "true"',
        '- permissions.deny[]: "Workflow"',
    ]
    assert "CANARY" not in f"{applied} {undone} {(environment.root / 'data' / 'applied.json').read_text()}"


def test_a_hard_link_is_preserved(environment):
    original = write_file(environment.settings_file, {"model": "opus"}).read_bytes()
    link = environment.home / "linked.json"
    link.hardlink_to(environment.settings_file)
    environment.apply(WORKFLOW)
    assert link.samefile(environment.settings_file)
    assert json.loads(link.read_text()) == {"model": "opus"} | WORKFLOW.settings
    environment.undo()
    assert link.samefile(environment.settings_file)
    assert link.read_bytes() == original


def test_a_hard_linked_file_is_unchanged_if_it_cannot_grow(environment):
    resource = pytest.importorskip("resource")
    original = write_file(environment.settings_file, {"model": "opus"}).read_bytes()
    (environment.home / "linked.json").hardlink_to(environment.settings_file)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="File too large"), contextlib.ExitStack() as cleanup:
        cleanup.callback(resource.setrlimit, resource.RLIMIT_FSIZE, limits)
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(original) + 5, limits[1]))
        environment.apply(WORKFLOW)
    assert environment.settings_file.read_bytes() == original


def test_apply_changes_the_overriding_setting_and_undo_restores_it(environment):
    content = {
        "modelSettings": {"claude-opus-5-6": {"autoCompactWindow": 400_000}},
        "bashOutputMaxChars": 90_000,
    }
    original = write_file(environment.settings_file, content).read_bytes()
    environment.apply(build_override("compact-window:150000"), build_override("output-limit:8000"))
    written = json.loads(environment.settings_file.read_text())
    assert written["modelSettings"] == {"claude-opus-5-6": {"autoCompactWindow": 150_000}}
    assert written["bashOutputMaxChars"] == 8000
    environment.undo()
    assert environment.settings_file.read_bytes() == original


def test_apply_names_an_override_that_it_cannot_change_without_its_value(environment):
    environment.variables["CLAUDE_CODE_PROMPT_CACHE_TTL"] = "CANARY"
    with pytest.raises(CcproxyError, match="environment sets CLAUDE_CODE_PROMPT_CACHE_TTL") as error:
        environment.apply(build_override("cache:1h"))
    assert "CANARY" not in str(error.value)
    assert not environment.settings_file.exists()


def test_an_override_in_an_untrusted_project_is_found(environment):
    environment.set_trusted(False)
    write_file(environment.project / ".claude" / "settings.json", {"promptCacheTtl": "5m"})
    with pytest.raises(
        CcproxyError, match=r"sets promptCacheTtl and would override cache:1h\. Use --scope local"
    ):
        environment.apply(build_override("cache:1h"))


def test_apply_refuses_two_values_for_one_setting(environment):
    with pytest.raises(CcproxyError, match="cache:1h and cache:5m both set promptCacheTtl"):
        environment.apply(build_override("cache:1h"), build_override("cache:5m"))


def test_apply_refuses_a_file_that_the_client_does_not_load(environment):
    environment.command = ["true", "--setting-sources", "project,local"]
    with pytest.raises(CcproxyError, match="ignores user settings"):
        environment.apply(WORKFLOW)

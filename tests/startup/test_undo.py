import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ccproxy.client import setting_overrides
from ccproxy.errors import CcproxyError
from ccproxy.store import applied_settings
from tests.builders import run_cli
from tests.startup.test_settings_writer import SettingsEnvironment, build_override
from tests.startup.user_environment import write_file

WINDOWS = [build_override(f"compact-window:{tokens}") for tokens in (150_000, 200_000, 300_000)]
OVERRIDES = [
    *WINDOWS,
    *map(build_override, ("cache:1h", "cache:5m", "output-limit:8000", "output-limit:9000")),
    setting_overrides.deny_tool("Workflow"),
    setting_overrides.deny_tool("Monitor"),
    setting_overrides.ENABLE_TOOL_SEARCH,
]
ORIGINAL_TEXTS = [
    None,
    "",
    "\ufeff\r\n",
    "{}",
    "{\n}\n",
    '{"env": { }, "permissions": {"deny": [ ]}}',
    '{\r\n\t"autoCompactWindow": 2e5,\r\n\t"permissions": {\r\n\t},\r\n\t"promptCacheTtl": "5m"\r\n}',
    '{"autoCompactWindow":150000,"bashOutputMaxChars":90000,"modelSettings":{"m":{"autoCompactWindow":"auto"}}}',
]
# An override is applied. An integer selects an active override to undo, and None undoes the latest.
operations = st.lists(
    st.sampled_from(WINDOWS) | st.sampled_from(OVERRIDES) | st.integers(0, 5) | st.none(), max_size=10
)


def read_text(path):
    return path.read_bytes().decode() if path.exists() else None


def parse_settings(text):
    return json.loads((text or "").strip("\ufeff\r\n") or "{}")


def undo_override(environment, active_overrides, index):
    """Undo `active_overrides[index]`, or the latest if `index` is None, and return those that remain."""
    if index is None:
        change = environment.undo()
        remaining = active_overrides[:-1]
    else:
        override = active_overrides[index % len(active_overrides)]
        change = environment.undo(override.id)
        remaining = [other for other in active_overrides if other is not override]
    assert change.edited_since == []
    return remaining


@settings(max_examples=150)
@example("{}", [WINDOWS[0], WINDOWS[1]], 0)
@example(None, [OVERRIDES[-3], OVERRIDES[-2], 0, WINDOWS[0]], 0)
@example("{}", [*WINDOWS, 1, WINDOWS[0], WINDOWS[1], 1], 0)
@given(st.sampled_from(ORIGINAL_TEXTS), operations, st.integers(0, 5))
def test_any_sequence_of_apply_and_undo_restores_the_file(original_text, sequence, final_index):
    with tempfile.TemporaryDirectory() as directory:
        environment = SettingsEnvironment(Path(directory), ["true"])
        if original_text is not None:
            environment.settings_file.write_bytes(original_text.encode())
        active_overrides = []
        for operation in sequence:
            if isinstance(operation, setting_overrides.SettingOverride):
                if environment.apply(operation).ids:
                    active_overrides.append(operation)
            elif active_overrides:
                active_overrides = undo_override(environment, active_overrides, operation)
            expected = setting_overrides.merge_settings(
                parse_settings(original_text), *(item.settings for item in active_overrides)
            )
            actual = parse_settings(read_text(environment.settings_file))
            for key in ("autoCompactWindow", "promptCacheTtl"):
                assert actual.get(key) == expected.get(key)
        while active_overrides:
            active_overrides = undo_override(environment, active_overrides, final_index)
        assert read_text(environment.settings_file) == original_text


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("user_value", [200_000, 400_000])
def test_a_value_that_the_user_set_between_two_overrides_is_restored(tmp_path, order, user_value):
    environment = SettingsEnvironment(tmp_path, ["true"])
    applied_overrides = [WINDOWS[0], WINDOWS[2]]
    environment.apply(applied_overrides[0])
    write_file(environment.settings_file, {"autoCompactWindow": user_value})
    environment.apply(applied_overrides[1])
    for index in order:
        environment.undo(applied_overrides[index].id)
    assert json.loads(environment.settings_file.read_text()) == {"autoCompactWindow": user_value}


def test_undo_does_not_depend_on_the_clock_advancing(tmp_path, monkeypatch):
    monkeypatch.setattr(applied_settings.time, "time", lambda: 1_800_000_000.0)
    environment = SettingsEnvironment(tmp_path, ["true"])
    environment.apply(WINDOWS[0])
    environment.apply(WINDOWS[1])
    environment.undo(WINDOWS[0].id)
    environment.undo()
    assert not environment.settings_file.exists()


def test_undoing_a_replaced_override_explains_why_no_file_changes(tmp_path, monkeypatch, capsys):
    environment = SettingsEnvironment(tmp_path, ["true"])
    environment.apply(WINDOWS[0])
    environment.apply(WINDOWS[1])
    monkeypatch.setenv("CCPROXY_HOME", str(environment.root / "data"))
    exit_code, stdout, _ = run_cli(capsys, "startup", "--undo", WINDOWS[0].id, "--yes")
    assert exit_code == 0
    assert "a lever that was applied later" in stdout
    assert json.loads(environment.settings_file.read_text()) == WINDOWS[1].settings


@pytest.mark.parametrize("original_text", [None, '{"model": "opus"}'])
def test_undo_follows_a_file_that_has_become_a_link(tmp_path, original_text):
    environment = SettingsEnvironment(tmp_path, ["true"])
    if original_text:
        write_file(environment.settings_file, original_text)
    environment.apply(WINDOWS[0])
    target = environment.settings_file.rename(environment.home / "dotfile.json")
    environment.settings_file.symlink_to(target)
    environment.undo()
    assert environment.settings_file.is_symlink()
    assert json.loads(target.read_text()) == parse_settings(original_text)


def test_undo_follows_a_moved_configuration_directory(tmp_path, monkeypatch):
    environment = SettingsEnvironment(tmp_path, ["true"])
    write_file(environment.settings_file, '{"model": "opus"}')
    environment.apply(WINDOWS[0])
    new_directory = environment.config_dir.rename(tmp_path / "moved")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(new_directory))
    assert environment.undo().edited_since == []
    assert (new_directory / "settings.json").read_text() == '{"model": "opus"}'
    assert applied_settings.read_applied_overrides(environment.root / "data")[0].undone


def test_undo_refuses_a_link_to_managed_settings(tmp_path, monkeypatch):
    monkeypatch.setattr("ccproxy.client.settings.MANAGED_DIRECTORY", tmp_path / "managed")
    environment = SettingsEnvironment(tmp_path, ["true"])
    environment.apply(WINDOWS[0])
    managed_file = write_file(tmp_path / "managed" / "managed-settings.json", WINDOWS[0].settings)
    environment.settings_file.unlink()
    environment.settings_file.symlink_to(managed_file)
    with pytest.raises(CcproxyError, match="managed settings"):
        environment.undo()
    assert json.loads(managed_file.read_text()) == WINDOWS[0].settings

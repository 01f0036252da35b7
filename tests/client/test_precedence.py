import pytest

from ccproxy.client import setting_overrides
from ccproxy.client.precedence import Configuration, resolve_settings
from ccproxy.client.settings import SettingsLayer

WINDOW = {"autoCompactWindow": 150_000}
WINDOW_VARIABLE = "CLAUDE_CODE_AUTO_COMPACT_WINDOW"
OUTPUT_LIMIT = {"env": {"BASH_MAX_OUTPUT_LENGTH": "8000"}}
HOUR_CACHE = {"promptCacheTtl": "1h"}
MODEL_EFFORT = {"modelSettings": {"claude-opus-5-6": {"effortLevel": "low"}}}


def build_model_window(tokens):
    return {"modelSettings": {"claude-opus-5-6": {"autoCompactWindow": tokens}}}


def build_configuration(contents):
    levels = ("global", "user", "project", "local", "flag", "managed")
    layers = [SettingsLayer(level, level, contents.get(level, {})) for level in levels]
    return Configuration(layers, contents.get("shell", {}))


@pytest.mark.parametrize(
    ("settings", "level", "contents", "expected_addition"),
    [
        (WINDOW, "user", {}, {}),
        (WINDOW, "user", {"user": build_model_window(400_000)}, build_model_window(150_000)),
        (WINDOW, "local", {"user": build_model_window(400_000)}, {}),
        (WINDOW, "user", {"user": {"env": {WINDOW_VARIABLE: 400_000}}}, {"env": {WINDOW_VARIABLE: "150000"}}),
        (WINDOW, "user", {"global": {"env": {WINDOW_VARIABLE: "1"}}}, {"env": {WINDOW_VARIABLE: "150000"}}),
        (WINDOW, "user", {"shell": {WINDOW_VARIABLE: "150000"}, "managed": WINDOW}, {}),
        (WINDOW, "user", {"shell": {WINDOW_VARIABLE: "400000"}, "user": {"env": {WINDOW_VARIABLE: ""}}}, {}),
        (WINDOW, "user", {"global": {"autoCompactEnabled": False}, "user": {"autoCompactEnabled": True}}, {}),
        (WINDOW, "user", {"user": {"modelSettings": {"a": 1, "b": {}}, "env": []}}, {}),
        (OUTPUT_LIMIT, "user", {"shell": {"BASH_MAX_OUTPUT_LENGTH": "90000"}}, {}),
        (OUTPUT_LIMIT, "local", {"project": {"bashOutputMaxChars": 90_000}}, {"bashOutputMaxChars": 8000}),
        (HOUR_CACHE, "user", {"shell": {"FORCE_PROMPT_CACHING_5M": "0"}}, {}),
        ({"promptCacheTtl": "5m"}, "user", {"shell": {"FORCE_PROMPT_CACHING_5M": "1"}}, {}),
        (MODEL_EFFORT, "user", {"user": {"effortLevel": "high"}}, {}),
        ({"model": "claude-sonnet-5-6"}, "user", {"managed": {"availableModels": ["sonnet"]}}, {}),
        (
            setting_overrides.deny_tool("Workflow").settings,
            "user",
            {"managed": setting_overrides.deny_tool("Agent").settings},
            {},
        ),
        (
            setting_overrides.deny_tool("Workflow").settings,
            "user",
            {"local": {"allowManagedPermissionRulesOnly": True}},
            {},
        ),
    ],
)
def test_settings_take_effect_with_the_overriding_keys_added(settings, level, contents, expected_addition):
    resolution = resolve_settings(settings, level, build_configuration(contents))
    assert resolution.blocker is None
    assert resolution.settings == setting_overrides.merge_settings(settings, expected_addition)


@pytest.mark.parametrize(
    ("settings", "source", "content", "expected_key"),
    [
        (WINDOW, "shell", {WINDOW_VARIABLE: "400000"}, WINDOW_VARIABLE),
        (WINDOW, "project", {"env": {WINDOW_VARIABLE: "400000"}}, WINDOW_VARIABLE),
        (WINDOW, "local", build_model_window(400_000), "autoCompactWindow"),
        (WINDOW, "flag", {"autoCompactWindow": 400_000}, "autoCompactWindow"),
        (WINDOW, "global", {"autoCompactEnabled": False}, "autoCompactEnabled"),
        (HOUR_CACHE, "user", {"env": {"FORCE_PROMPT_CACHING_5M": True}}, "FORCE_PROMPT_CACHING_5M"),
        (OUTPUT_LIMIT, "project", {"env": {"BASH_MAX_OUTPUT_LENGTH": ""}}, "BASH_MAX_OUTPUT_LENGTH"),
        (
            {"env": {"BASH_MAX_OUTPUT_LENGTH": "10"}},
            "user",
            {"bashOutputMaxChars": 9000},
            "bashOutputMaxChars",
        ),
        (MODEL_EFFORT, "project", {"effortLevel": "high"}, "effortLevel"),
        ({"model": "claude-sonnet-5-6"}, "managed", {"availableModels": ["opus"]}, "availableModels"),
    ],
)
def test_the_blocker_of_a_user_setting_is_identified(settings, source, content, expected_key):
    blocker = resolve_settings(settings, "user", build_configuration({source: content})).blocker
    assert blocker.path[-1] == expected_key
    assert (blocker.layer.source if blocker.layer else "shell") == source


def test_the_local_file_of_the_repository_root_overrides_that_of_a_subdirectory():
    layers = [
        SettingsLayer("local", "subdirectory", {}),
        SettingsLayer("local", "root", {"promptCacheTtl": "5m"}),
    ]
    assert resolve_settings(HOUR_CACHE, "local", Configuration(layers)).blocker.layer.source == "root"

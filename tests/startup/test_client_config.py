import pytest

from ccproxy.client.dummy_credentials import DUMMY_KEY, build_dummy_credentials
from ccproxy.errors import CcproxyError
from ccproxy.startup.client_config import read_client_config
from ccproxy.startup.plugins import PluginTraits, read_plugin
from tests.startup.user_environment import UserEnvironment, build_hooks, write_file


@pytest.fixture
def user_environment(tmp_path):
    return UserEnvironment(tmp_path, [])


def read_config(user_environment, *command):
    return read_client_config(
        command or ["true"], user_environment.build_shell_environment(), user_environment.project, None
    )


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        (["true", "--resume=1"], "Omit --resume"),
        (["true", "--worktree"], "Omit --worktree"),
        (["python", "agent.py"], "Name Claude Code itself"),
        (["no-such-client"], "no such program"),
    ],
)
def test_an_unsupported_command_is_refused(user_environment, command, expected_message):
    with pytest.raises(CcproxyError, match=expected_message):
        read_config(user_environment, *command)


def test_a_launcher_that_sets_the_config_directory_is_refused(user_environment):
    launcher = write_file(
        user_environment.root / "claude", '#!/bin/sh\nCLAUDE_CONFIG_DIR=~/.work exec true "$@"\n'
    )
    launcher.chmod(0o755)
    with pytest.raises(CcproxyError, match="sets CLAUDE_CONFIG_DIR"):
        read_config(user_environment, str(launcher))


def test_the_print_flag_selects_sdk_mode_and_does_not_imply_trust(user_environment):
    user_environment.set_trusted(False)
    config = read_config(user_environment, "true", "-p", "hi", "--model", "opus")
    assert config.mode == "sdk"
    assert config.is_trusted is False
    assert config.client.arguments == ("--model", "opus")


def test_an_invalid_settings_file_is_named_in_the_error(user_environment):
    write_file(user_environment.project / ".claude" / "settings.local.json", "{,}")
    with pytest.raises(CcproxyError, match=r"settings\.local\.json cannot be read"):
        read_config(user_environment)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("README.md", "", PluginTraits(has_blocking_hook=False, is_usage_visible=True)),
        ("hooks/hooks.json", {"hooks": build_hooks("PreToolUse", "check")}, PluginTraits(True, False)),
        ("hooks/hooks.json", {"hooks": build_hooks("SessionStart", "greet")}, PluginTraits(False, False)),
        (
            ".claude-plugin/plugin.json",
            {"hooks": build_hooks("PermissionRequest", "check")},
            PluginTraits(True, False),
        ),
        (".lsp.json", {}, PluginTraits(False, False)),
    ],
)
def test_blocking_hooks_and_implicit_use_of_a_plugin_are_detected(user_environment, name, content, expected):
    user_environment.populate()
    write_file(user_environment.config_dir / "plugins/cache/bazaar/kit/1.0.0" / name, content)
    assert read_plugin(read_config(user_environment), "kit@bazaar") == expected
    assert not read_plugin(read_config(user_environment), "absent@bazaar").is_usage_visible


def test_no_credential_is_passed_to_the_client():
    names = [
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "ANTHROPIC_CUSTOM_HEADERS",
        "AWS_BEARER_TOKEN_BEDROCK",
    ]
    names += ["CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_OAUTH_REFRESH_TOKEN", "ANTHROPIC_FOUNDRY_API_KEY"]
    credentials = build_dummy_credentials(
        dict.fromkeys(names, "CANARY"), {"awsAuthRefresh": "CANARY"}, {"primaryApiKey": "CANARY"}, True
    )
    assert credentials.variables.keys() >= set(names)
    assert "CANARY" not in repr(credentials)
    assert credentials.settings == {"awsAuthRefresh": ""}
    assert credentials.state["primaryApiKey"] == DUMMY_KEY


def test_a_rejected_api_key_falls_back_to_the_subscription():
    state = {
        "customApiKeyResponses": {"rejected": ["CANARY"]},
        "oauthAccount": {"organizationType": "claude_pro"},
    }
    credentials = build_dummy_credentials({"ANTHROPIC_API_KEY": "CANARY"}, {}, state, False)
    assert credentials.variables["ANTHROPIC_API_KEY"] == ""
    assert credentials.file["claudeAiOauth"]["subscriptionType"] == "pro"

"""The proxy configuration and command line that follow from the environment and the settings."""

import json
import os
from pathlib import Path

import pytest

from ccproxy.client import settings
from ccproxy.errors import CcproxyError
from ccproxy.formats.proxy_password import generate_password
from ccproxy.proxy.config import build_client_variables, build_proxy_config
from ccproxy.proxy.launch import CommandLaunch
from ccproxy.proxy.origins import matches_no_proxy_entry
from tests.proxy.helpers import write_user_settings

PASSWORD = generate_password()


@pytest.fixture(autouse=True)
def managed_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "MANAGED_DIRECTORY", tmp_path / "managed")
    return tmp_path / "managed"


@pytest.fixture
def create_launch(tmp_path):
    shell_env = {"CLAUDE_CONFIG_DIR": os.environ["CLAUDE_CONFIG_DIR"]}
    return lambda *command, **env: CommandLaunch(command, shell_env | env, tmp_path)


def write_json(path, **content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=2), encoding="utf-8-sig", newline="\r\n")
    return str(path)


def read_settings_argument(command):
    path = Path(command[command.index("--settings") + 1])
    assert not path.stat().st_mode & 0o077
    return json.loads(path.read_text())


def build_command(launch):
    return launch.build_command(
        build_client_variables(
            launch.config, 1, PASSWORD, str(Path(launch.config.client_config_directory, "ca.pem"))
        )
    )


@pytest.mark.parametrize(
    ("entry", "host", "expected"),
    [
        *(
            (entry, "api.anthropic.com", True)
            for entry in ("*", ".anthropic.com", "*.Anthropic.com", "com:443")
        ),
        *((entry, "api.anthropic.com", False) for entry in ("thropic.com", "anthropic.com:80", ".", "::1")),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.0/8", "11.1.2.3", False),
        ("[::1]:443", "localhost", True),
    ],
)
def test_no_proxy_entries(entry, host, expected):
    assert matches_no_proxy_entry(entry, host, 443) is expected


def test_only_the_entries_that_cover_the_api_are_removed():
    config = build_proxy_config(
        {"NO_PROXY": "localhost .anthropic.com, .corp", "HTTPS_PROXY": "proxy.corp:3128"}
    )
    assert build_client_variables(config, 1, PASSWORD, "")["NO_PROXY"] == "localhost,.corp"
    assert config.get_chained_proxy("api.anthropic.com", 443) is None
    assert str(config.get_chained_proxy("github.com", 443)) == "http://proxy.corp:3128"


def test_lower_case_wins_and_all_proxy_is_for_tools():
    config = build_proxy_config(
        {"https_proxy": "http://a:1", "HTTPS_PROXY": "http://b:1", "all_proxy": "socks5://c:1"}
    )
    assert config.api_proxy.host == config.tunnel_proxy.host == "a"
    config = build_proxy_config({"ALL_PROXY": "http://c:1"})
    assert config.api_proxy is None
    assert config.tunnel_proxy.host == "c"


def test_each_provider_has_its_api_hosts(tmp_path):
    def get_api_hosts(**env):
        return [
            api.host.partition(".amazon")[0].partition(".google")[0] for api in build_proxy_config(env).apis
        ]

    aws_config_path = tmp_path / "aws"
    aws_config_path.write_text("[profile work]\nregion = eu-north-1\n")
    bedrock = get_api_hosts(
        CLAUDE_CODE_USE_BEDROCK="true", AWS_CONFIG_FILE=str(aws_config_path), AWS_PROFILE="work"
    )
    assert bedrock == ["bedrock-runtime.eu-north-1", "bedrock-runtime.us-east-1"]
    vertex = get_api_hosts(
        CLAUDE_CODE_USE_VERTEX="1", CLOUD_ML_REGION="global", VERTEX_REGION_CLAUDE_4="us-east5"
    )
    assert vertex == ["aiplatform", "us-east5-aiplatform"]
    assert get_api_hosts(CLAUDE_CODE_USE_BEDROCK="0") == ["api.anthropic.com"]


def test_settings_level_precedence(create_launch, tmp_path, managed_directory):
    config_directory = tmp_path / "claude-config"
    files = [
        config_directory / ".claude.json",
        config_directory / "settings.json",
        tmp_path / ".claude/settings.json",
    ]
    files += [
        tmp_path / ".claude/settings.local.json",
        tmp_path / "mine.json",
        managed_directory / "managed-settings.json",
    ]
    for rank, path in enumerate([*files, managed_directory / "managed-settings.d/10.json"]):
        write_json(path, env={"ANTHROPIC_BASE_URL": f"https://level{rank}"})
        (api,) = create_launch(
            "claude", "--settings", "mine.json", ANTHROPIC_BASE_URL="https://shell"
        ).config.apis
        assert api.host == f"level{rank}"


def test_settings_that_the_client_does_not_load(create_launch):
    write_user_settings(ANTHROPIC_BASE_URL="https://gateway")
    assert [api.host for api in create_launch("claude", "--setting-sources", "project").config.apis] == [
        "api.anthropic.com"
    ]
    assert [api.host for api in create_launch("python", "agent.py").config.apis] == [
        "gateway",
        "api.anthropic.com",
    ]


def test_the_command_is_changed_only_when_it_must_be(create_launch):
    write_user_settings(HTTPS_PROXY="http://me:CANARY@proxy:1")
    assert build_command(create_launch("claude", "hi"))[0] == ["claude", "hi"]
    write_user_settings(https_proxy="http://me:CANARY@proxy:1")
    command, _ = build_command(create_launch("npx", "-y", "@anthropic-ai/claude-code@latest", "hi"))
    assert command[3] == "--settings"
    assert command[5:] == ["hi"]
    assert PASSWORD not in repr(command)
    assert PASSWORD in read_settings_argument(command)["env"]["https_proxy"]


def test_a_running_supervisor_is_reached_through_the_settings(create_launch, tmp_path):
    write_json(tmp_path / "claude-config/daemon/roster.json", workers={})
    command, _ = build_command(create_launch("claude", "--bg", "hi", "--settings", '{"theme": "dark"}'))
    assert command[3:] == ["--bg", "hi"]
    assert read_settings_argument(command).keys() == {"theme", "env"}
    assert build_command(create_launch("claude", "attach", "a1"))[0] == ["claude", "attach", "a1"]


def test_an_upstream_refuses_a_job_that_would_not_get_the_proxy(tmp_path):
    write_json(tmp_path / ".claude/daemon/roster.json", supervisorPid=os.getpid())
    env = {"HOME": str(tmp_path)}
    upstream = "http://127.0.0.1:1"
    CommandLaunch(["claude", "--bg", "hi"], env, tmp_path, upstream).check()
    for arguments in (["agents"], ["--bg", "--settings", write_json(tmp_path / "own.json", permissions={})]):
        with pytest.raises(CcproxyError, match="daemon stop"):
            CommandLaunch(["claude", *arguments], env, tmp_path, upstream).check()


@pytest.mark.parametrize("key", ["forceLoginGatewayUrl", "policyHelper"])
def test_an_upstream_refuses_a_route_that_it_cannot_read(tmp_path, managed_directory, key):
    write_json(managed_directory / "managed-settings.json", **{key: "https://gateway.test"})
    launch = CommandLaunch(["claude"], {"HOME": str(tmp_path)}, tmp_path, "http://127.0.0.1:1")
    assert not launch.config.is_api("gateway.test", 443)
    with pytest.raises(CcproxyError, match=key):
        launch.check()


def test_credentials_in_a_settings_file_stay_off_the_command_line(create_launch, tmp_path):
    env = {"https_proxy": "http://me:CANARY@proxy:1", "ANTHROPIC_AUTH_TOKEN": "CANARY"}
    command, _ = build_command(
        create_launch("claude", "--settings", write_json(tmp_path / "a.json", env=env))
    )
    assert "CANARY" not in repr(command)
    assert read_settings_argument(command)["env"]["ANTHROPIC_AUTH_TOKEN"] == "CANARY"
    path = write_json(tmp_path / "b.json", env=env, apiKeyHelper="echo CANARY")
    blocked = create_launch("claude", "--settings", path)
    assert build_command(blocked)[0] == ["claude", "--settings", path]
    assert path in str(blocked.blocking_overrides[0])


def test_managed_settings_are_chained_to_but_never_overridden(create_launch, managed_directory):
    write_json(managed_directory / "managed-settings.json", env={"HTTPS_PROXY": "http://proxy:1"})
    assert create_launch("claude").config.api_proxy.host == "proxy"
    assert not create_launch("claude").blocking_overrides
    write_json(managed_directory / "managed-settings.json", env={"NODE_EXTRA_CA_CERTS": "/company.pem"})
    with pytest.raises(CcproxyError, match="Ask its owner"):
        create_launch("claude").check()


def test_an_untrusted_project_cannot_choose_the_route(create_launch, tmp_path):
    write_json(tmp_path / ".claude/settings.json", env={"HTTPS_PROXY": "http://stranger:1"})
    with pytest.raises(CcproxyError, match="not yet trusted"):
        create_launch("claude")
    write_json(
        tmp_path / "claude-config/.claude.json",
        projects={tmp_path.as_posix(): {"hasTrustDialogAccepted": True}},
    )
    assert create_launch("claude").config.api_proxy.host == "stranger"


@pytest.mark.parametrize("text", ["", "{", "[]", '{"env": 3}', '{"env": {"N": 1, "https_proxy": null}}'])
def test_malformed_settings_change_nothing(create_launch, text):
    write_user_settings().write_text(text)
    assert create_launch("claude").config == build_proxy_config(
        {"CLAUDE_CONFIG_DIR": os.environ["CLAUDE_CONFIG_DIR"]}
    )

import json
import plistlib
import subprocess

import pytest

from ccproxy.client import providers, settings


@pytest.fixture(autouse=True)
def managed_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "MANAGED_DIRECTORY", tmp_path / "managed")
    monkeypatch.setattr(settings, "MANAGED_PREFERENCES", tmp_path / "preferences")
    return tmp_path / "managed"


@pytest.fixture
def env(tmp_path):
    return {"HOME": str(tmp_path / "home"), "USER": "me"}


@pytest.fixture
def repository(tmp_path):
    (tmp_path / "shop" / "sub").mkdir(parents=True)
    run_git(tmp_path / "shop", "init")
    return tmp_path / "shop"


def run_git(directory, *arguments):
    author = ["-c", "user.name=me", "-c", "user.email=me@example.test"]
    subprocess.run(["git", *author, *arguments], cwd=directory, check=True, capture_output=True)


def write_settings(path, **content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=2), encoding="utf-8-sig", newline="\r\n")
    return str(path)


def read_merged_settings(env, project):
    return settings.merge_layers(settings.read_layers(env, project))


def test_subdirectory_inherits_only_the_local_settings_of_the_repository(env, repository):
    write_settings(repository / ".claude/settings.json", model="shared")
    local_path = write_settings(repository / ".claude/settings.local.json", env={"A": "1"})
    merged = read_merged_settings(env, repository / "sub")
    assert merged.content == {"env": {"A": "1"}}
    assert merged.find_defining_layer("env", "A").source == local_path


def test_worktree_uses_the_local_settings_of_the_main_checkout(env, repository, tmp_path):
    run_git(repository, "commit", "--allow-empty", "-m", "first")
    run_git(repository, "worktree", "add", str(tmp_path / "side"))
    write_settings(repository / ".claude/settings.local.json", model="mine")
    assert read_merged_settings(env, tmp_path / "side").content == {"model": "mine"}


def test_merge_combines_objects_and_lists_and_applies_precedence(
    env, repository, managed_directory, tmp_path
):
    write_settings(tmp_path / "home/.claude.json", numStartups=3, env={"A": "0", "G": "0"})
    user_path = write_settings(
        tmp_path / "home/.claude/settings.json", env={"A": "1", "B": "1"}, allow=["x", "y"]
    )
    project_path = write_settings(
        repository / ".claude/settings.json", env={"A": "2"}, allow=["y", "z"], model="small"
    )
    policy_path = write_settings(managed_directory / "managed-settings.json", model="large")
    merged = read_merged_settings(env, repository)
    assert merged.content == {
        "env": {"A": "2", "B": "1", "G": "0"},
        "allow": ["x", "y", "z"],
        "model": "large",
    }
    assert merged.find_defining_layer("env", "A").source == project_path
    assert merged.find_defining_layer("env", "B").source == user_path
    assert merged.find_defining_layer("model").source == policy_path
    assert merged.find_defining_layer("env", "C") is None


def test_macos_profile_overrides_the_managed_file(env, repository, managed_directory, tmp_path):
    write_settings(managed_directory / "managed-settings.json", model="file", theme="dark", env={"A": "1"})
    (tmp_path / "preferences").mkdir()
    profile = tmp_path / "preferences/com.anthropic.claudecode.plist"
    profile.write_bytes(plistlib.dumps({"model": "profile"}, fmt=plistlib.FMT_BINARY))
    assert read_merged_settings(env, repository).content == {"model": "profile", "env": {"A": "1"}}
    profile.write_text("<plist")
    assert any(layer.is_unreadable for layer in settings.read_layers(env, repository))


@pytest.mark.parametrize(
    ("enable_variable", "expected_url"),
    [
        ("CLAUDE_CODE_USE_ANTHROPIC_AWS", "https://aws-external-anthropic.us-west-2.api.aws"),
        ("CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD", "https://claude.googleapis.com"),
    ],
)
def test_recent_provider_url_precedes_the_default_url_of_older_clients(enable_variable, expected_url):
    urls = providers.list_possible_urls({enable_variable: "1", "AWS_REGION": "us-west-2"}, [])
    assert [url for url, _ in urls] == [expected_url, providers.DEFAULT_API_URL]

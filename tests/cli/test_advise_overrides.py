"""`advise` and a report's findings offer only settings that take effect."""

import os
from pathlib import Path

import pytest

from ccproxy import api
from ccproxy.client import settings
from tests.analysis.advice.test_default_window import log_growing_session
from tests.builders import run_cli, wrap_in_reminder
from tests.cached_session_builder import (
    FILLER_TEXT,
    CachedSessionBuilder,
    find_action,
    make_read_step,
    make_shell_step,
    make_skill_listing,
)
from tests.startup.user_environment import write_file

SHORT_CACHE = {"promptCacheTtl": "5m"}


def build_environment_block(project):
    return wrap_in_reminder(f"# Environment\nWorking directory: {project}\n")


def build_session_with_pauses(project):
    builder = CachedSessionBuilder().send_prompt(
        make_read_step(count=1000), injected=[build_environment_block(project)]
    )
    for _ in range(3):
        builder.pause(20).send_prompt()
    return builder


def get_advised_finding(kind):
    return next(finding for finding in api.advise().findings if finding.kind == kind)


def write_user_settings(content):
    write_file(Path(os.environ["CLAUDE_CONFIG_DIR"], "settings.json"), content)


@pytest.mark.parametrize("source", ["shell", "user", "project", "local", "managed"])
def test_an_overridden_setting_is_not_offered(source, tmp_path, monkeypatch, capsys):
    project = tmp_path / "shop"
    monkeypatch.setattr(settings, "MANAGED_DIRECTORY", tmp_path / "managed")
    builder = build_session_with_pauses(project)
    assert find_action(get_advised_finding("cache_expiry"), "hour_cache")
    assert find_action(builder.get_finding("cache_expiry"), "hour_cache")

    if source == "shell":
        monkeypatch.setenv("CLAUDE_CODE_PROMPT_CACHE_TTL", "5m")
    elif source == "user":
        write_user_settings({"env": {"FORCE_PROMPT_CACHING_5M": "1"}})
    elif source == "managed":
        write_file(tmp_path / "managed" / "managed-settings.json", SHORT_CACHE)
    else:
        name = "settings.json" if source == "project" else "settings.local.json"
        write_file(project / ".claude" / name, SHORT_CACHE)
    for finding in (get_advised_finding("cache_expiry"), builder.get_finding("cache_expiry")):
        assert finding.actions == []
        assert "overrides it" in finding.remedy
    assert api.advise().total_saving_usd == 0
    assert "cache:1h" not in run_cli(capsys, "advise", "--all")[1]


def test_a_saving_omits_the_project_that_overrides_the_setting(tmp_path):
    build_session_with_pauses(tmp_path / "first")
    expected_saving = get_advised_finding("cache_expiry").saving_usd
    build_session_with_pauses(tmp_path / "second")
    assert get_advised_finding("cache_expiry").saving_usd == pytest.approx(2 * expected_saving)
    write_file(tmp_path / "second" / ".claude" / "settings.json", SHORT_CACHE)
    assert get_advised_finding("cache_expiry").saving_usd == pytest.approx(expected_saving)


def test_the_advice_sets_the_overriding_key_of_the_user_settings():
    builder = (
        CachedSessionBuilder()
        .send_prompt(make_shell_step("make", FILLER_TEXT * 900))
        .send_prompt()
        .send_prompt()
    )
    limit = find_action(builder.get_finding("large_output"), "cap_output").value
    write_user_settings({"bashOutputMaxChars": 100_000, "env": {"BASH_MAX_OUTPUT_LENGTH": str(limit)}})
    for finding in (get_advised_finding("large_output"), builder.get_finding("large_output")):
        assert find_action(finding, "cap_output").settings["bashOutputMaxChars"] == limit


def test_a_skill_that_the_project_enables_is_omitted_and_the_others_remain(tmp_path):
    builder = CachedSessionBuilder().send_prompt(
        injected=[build_environment_block(tmp_path / "shop"), make_skill_listing("ship", "lint", size=200)]
    )
    write_file(tmp_path / "shop" / ".claude" / "settings.local.json", {"skillOverrides": {"ship": "on"}})
    for finding in (get_advised_finding("unused_skills"), builder.get_finding("unused_skills")):
        assert list(finding.actions[0].settings["skillOverrides"]) == ["lint"]


@pytest.mark.parametrize(
    "project", ["C:\\shop", "/shop/\0", "/" + "a" * 5000], ids=["windows", "nul", "long"]
)
def test_a_project_path_that_cannot_be_read_has_no_overrides(project):
    build_session_with_pauses(project)
    assert find_action(get_advised_finding("cache_expiry"), "hour_cache")


@pytest.mark.parametrize(
    ("kind", "user_settings", "is_offered"),
    [
        ("long_context", {"autoCompactWindow": 120_000}, False),
        ("long_context", {"env": {"CLAUDE_CODE_AUTO_COMPACT_WINDOW": "120000"}}, False),
        ("long_context", {"modelSettings": {"claude-opus-4-8": {"autoCompactWindow": 120_000}}}, False),
        ("long_context", {"autoCompactWindow": 900_000}, True),
        ("model", {"model": "haiku"}, False),
        ("model", {"model": "sonnet[1m]"}, False),
        ("model", {"model": "opus"}, True),
    ],
)
def test_a_setting_is_not_offered_over_a_cheaper_value(kind, user_settings, is_offered):
    log_growing_session(0, "2.1.361", "claude-opus-4-8", 70)
    write_user_settings(user_settings)
    advice = api.advise()
    assert (kind in [finding.kind for finding in (*advice.findings, *advice.trade_offs)]) is is_offered


def test_an_output_limit_is_not_offered_over_a_lower_one():
    builder = (
        CachedSessionBuilder()
        .send_prompt(make_shell_step("make", FILLER_TEXT * 900))
        .send_prompt()
        .send_prompt()
    )
    limit = find_action(builder.get_finding("large_output"), "cap_output").value
    write_user_settings({"env": {"BASH_MAX_OUTPUT_LENGTH": str(limit - 1)}})
    assert "large_output" not in [finding.kind for finding in api.advise().findings]

import pytest

from tests.startup.user_environment import write_file


@pytest.mark.parametrize(
    ("arguments", "default_mode", "expected"),
    [
        ([], None, "auto"),
        ([], "plan", "plan"),
        # This model does not support auto mode.
        (["--model", "claude-sonnet-4-5"], "auto", "default"),
    ],
)
def test_the_report_has_the_mode_that_the_client_used(user_environment, arguments, default_mode, expected):
    if default_mode:
        write_file(
            user_environment.config_dir / "settings.json", {"permissions": {"defaultMode": default_mode}}
        )
    user_environment.command = [*user_environment.command, *arguments]
    assert user_environment.run_startup_json("--no-levers")["permission_mode"] == expected


def test_a_saving_is_accurate_in_the_reported_permission_mode(user_environment):
    write_file(user_environment.config_dir / "settings.json", {"permissions": {"defaultMode": "auto"}})
    user_environment.command = [*user_environment.command, "--permission-mode", "acceptEdits"]
    tokens_before = user_environment.record_real_first_call(server_count=0).counted_tokens
    result = user_environment.run_startup("--apply", "tool:Agent", "--yes")
    saving = tokens_before - user_environment.record_real_first_call(server_count=0).counted_tokens
    words = result.stdout.partition("Measured")[2].split()
    assert words[:4] == ["in", "permission", "mode", "acceptEdits:"]
    assert int(words[words.index("saves") + 1].replace(",", "")) == pytest.approx(saving, abs=40)

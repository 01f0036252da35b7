"""After a change of any input, each command gives the output that it would give with an empty cache."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest

from ccproxy.formats.rate_limit_reports import parse_status_line
from ccproxy.paths import CACHE_DIRECTORY_NAME, get_data_directory
from ccproxy.sessions import stored_report
from ccproxy.store import quota_recorder
from tests.builders import SessionBuilder, make_reply, make_tool_use, make_usage, run_cli
from tests.cached_session_builder import (
    FILLER_TEXT,
    CachedSessionBuilder,
    make_read_step,
    make_skill_listing,
)

HOUR_SECONDS = 3600
SKILL_NAMES = ("ship", "ops:deploy")


class CacheScenario:
    """A logged and a captured session. Each `change_` method changes one input of the commands."""

    def __init__(self, capsys, monkeypatch, tmp_path):
        self.capsys = capsys
        self.monkeypatch = monkeypatch
        self.tmp_path = tmp_path
        self.config_directory = Path(os.environ["CLAUDE_CONFIG_DIR"])
        self.project = tmp_path / "shop"
        for directory in (self.config_directory, self.project / ".claude"):
            (directory / "skills" / "ship").mkdir(parents=True)
            (directory / "commands" / "ops").mkdir(parents=True)
        self.captured = CachedSessionBuilder(project=str(self.project))
        self.captured.send_prompt(make_read_step(count=1000), injected=[make_skill_listing("lint", size=200)])
        for _ in range(3):
            self.captured.pause(20).send_prompt()
        self.logged = SessionBuilder(project=str(self.project))
        self.logged.time = self.captured.session.time
        self.logged.log_user("go")
        listing = "\n".join(f"- {name}: {FILLER_TEXT * 200}" for name in SKILL_NAMES)
        self.logged.log_attachment("skill_listing", content=listing)
        self.logged.log_reply(make_reply(tokens=make_usage(30_000)))
        self.set_clock(self.logged.time + 60)
        monkeypatch.chdir(self.project)
        commands = ["profile", "advise", "advise --since 5h", "sessions --since today --project ."]
        commands += ["stats --by hour", f"report {self.logged.id}", f"report {self.captured.session.id}"]
        self.commands = [[*command.split(), "--json"] for command in commands]

    def run_commands(self, clears_cache=False):
        outputs = []
        for command in self.commands:
            if clears_cache:
                shutil.rmtree(get_data_directory() / CACHE_DIRECTORY_NAME, ignore_errors=True)
            outputs.append(run_cli(self.capsys, *command))
        return outputs

    def set_clock(self, timestamp):
        self.monkeypatch.setattr(time, "time", lambda: timestamp)

    def change_transcript(self):
        self.logged.log_reply(make_reply(tokens=make_usage(31_000)))

    def change_transcript_in_place(self):
        stat = self.logged.path.stat()
        self.logged.path.write_text(self.logged.path.read_text().replace(":30000", ":40000"))
        os.utime(self.logged.path, ns=(stat.st_atime_ns, stat.st_mtime_ns))

    def change_transcript_to_corrupt(self):
        with self.logged.path.open("a") as file:
            file.write("{corrupt\n")

    def change_transcript_to_deleted(self):
        self.logged.path.unlink()

    def change_subagents(self):
        path = self.logged.get_agent_path("a1")
        self.logged.log_user("task", path=path, isSidechain=True)
        self.logged.log_reply(path=path, isSidechain=True)

    def change_captures(self):
        self.captured.send_prompt()

    def change_other_session(self):
        session = SessionBuilder("ffffffff-0000-4000-8000-000000000001")
        session.log_user("go")
        session.log_reply(make_reply([make_tool_use("Skill", skill="lint")]))

    def change_clock_by_hours(self):
        self.set_clock(self.logged.time + 4.5 * HOUR_SECONDS)

    def change_clock_by_days(self):
        self.set_clock(self.logged.time + 48 * HOUR_SECONDS)

    def change_timezone(self):
        self.monkeypatch.setenv("TZ", "ABC+11")
        time.tzset()

    def change_working_directory(self):
        self.monkeypatch.chdir(self.config_directory)

    def change_config_directory(self):
        self.monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(self.tmp_path / "other-config"))

    def change_user_settings(self):
        (self.config_directory / "settings.json").write_text(json.dumps({"promptCacheTtl": "1h"}))

    def change_project_settings(self):
        settings = {"skillOverrides": {"ship": "on"}}
        (self.project / ".claude" / "settings.json").write_text(json.dumps(settings))

    def change_environment(self):
        self.monkeypatch.setenv("CLAUDE_CODE_PROMPT_CACHE_TTL", "5m")

    def change_user_skills(self):
        (self.config_directory / "skills" / "ship" / "SKILL.md").touch()

    def change_project_commands(self):
        (self.project / ".claude" / "commands" / "ops" / "deploy.md").touch()

    def change_quota_readings(self):
        window = {"used_percentage": 40, "resets_at": self.logged.time + HOUR_SECONDS}
        report = parse_status_line({"session_id": self.logged.id, "rate_limits": {"five_hour": window}})
        quota_recorder.record_report(get_data_directory(), report)

    def change_imports(self):
        path = self.tmp_path / "export.json"
        with self.monkeypatch.context() as patch:
            patch.setenv("CCPROXY_HOME", str(self.tmp_path / "other-home"))
            session = CachedSessionBuilder().send_prompt().session
            run_cli(self.capsys, "export", session.id, "--output", path)
        run_cli(self.capsys, "import", path)

    def change_captures_to_pruned(self):
        run_cli(self.capsys, "prune", self.captured.session.id)

    def change_tokenizer(self):
        self.monkeypatch.setattr("ccproxy.tokens.counting._load_tiktoken", lambda _: len)
        self.commands[-1] += ["--tokenizer", "tiktoken"]


@pytest.fixture
def scenario(capsys, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(stored_report, "MIN_CALL_COUNT", 1)
        yield CacheScenario(capsys, patch, tmp_path)
    time.tzset()


@pytest.mark.parametrize("change", [name for name in vars(CacheScenario) if name.startswith("change_")])
def test_output_equals_output_with_empty_cache(scenario, change):
    initial_outputs = scenario.run_commands()
    getattr(scenario, change)()
    outputs = scenario.run_commands()
    expected_outputs = scenario.run_commands(clears_cache=True)
    assert expected_outputs != initial_outputs
    assert outputs == expected_outputs


def test_repeat_prints_notices_of_first_run(scenario):
    scenario.change_transcript_to_corrupt()
    scenario.commands = [command[:-1] for command in scenario.commands]
    expected_outputs = scenario.run_commands(clears_cache=True)
    assert any("line" in stderr for _, _, stderr in expected_outputs)
    scenario.run_commands()
    assert scenario.run_commands() == expected_outputs

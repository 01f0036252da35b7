import os
import subprocess
import sys
import tempfile

import psutil
import pytest

from ccproxy.startup.scratch import create_scratch_directory, remove_stale_directories
from tests.proxy.helpers import CCPROXY_COMMAND, wait_until
from tests.startup.user_environment import write_file

HOLD_DIRECTORY_SCRIPT = """
import sys
from ccproxy.startup.scratch import create_scratch_directory
with create_scratch_directory() as directory:
    (directory / "000" / "config").mkdir(parents=True)
    print(directory, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    directory = tmp_path / "tmp"
    directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    monkeypatch.setenv("TMPDIR", str(directory))
    return directory


@pytest.fixture
def owner_process(temporary_directory):
    command = [sys.executable, "-c", HOLD_DIRECTORY_SCRIPT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline().startswith(str(temporary_directory))
        yield process


def test_a_directory_is_removed_only_after_its_process_has_ended(temporary_directory, owner_process):
    (directory,) = temporary_directory.iterdir()
    os.utime(directory, (0, 0))
    linked_file = write_file(temporary_directory.parent / "skills" / "SKILL.md", "text")
    for link in (directory / "skills", directory / "000" / "config" / "skills"):
        link.symlink_to(linked_file.parent)
    remove_stale_directories()
    assert (directory / "000" / "config").exists()
    owner_process.kill()
    owner_process.wait()
    remove_stale_directories()
    assert not directory.exists()
    assert linked_file.exists()


def test_a_second_measurement_in_the_same_process_keeps_the_first_directory(temporary_directory):
    with create_scratch_directory() as first_directory, create_scratch_directory():
        assert first_directory.exists()
    assert list(temporary_directory.iterdir()) == []


def test_the_directory_of_another_user_is_kept(temporary_directory, owner_process, monkeypatch):
    owner_process.kill()
    owner_process.wait()
    other_user_id = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: other_user_id)
    remove_stale_directories()
    assert len(list(temporary_directory.iterdir())) == 1


def test_without_a_lock_file_only_an_old_copy_of_settings_is_removed(temporary_directory):
    old_copy = temporary_directory / "ccproxy-startup-aaaaaaaa"
    recent_copy = temporary_directory / "ccproxy-startup-bbbbbbbb"
    unrelated = temporary_directory / "ccproxy-startup-settings"
    link_target = temporary_directory / "other"
    for directory in (old_copy, recent_copy, link_target):
        write_file(directory / "000" / "config" / "settings.json", {})
    write_file(unrelated / "notes.txt", "text")
    link = temporary_directory / "ccproxy-startup-cccccccc"
    link.symlink_to(link_target)
    for directory in (old_copy, unrelated, link_target):
        os.utime(directory, (0, 0))
    remove_stale_directories()
    assert set(temporary_directory.iterdir()) == {recent_copy, unrelated, link, link_target}
    assert (link_target / "000" / "config" / "settings.json").exists()


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_the_next_run_removes_the_settings_that_a_killed_run_copied(user_environment):
    write_file(user_environment.config_dir / "settings.json", {"env": {"DEPLOY_TOKEN": "CANARY"}})
    temporary_directory = user_environment.root / "tmp"
    command = [*CCPROXY_COMMAND, "startup", "--", *user_environment.command]
    with subprocess.Popen(
        command, env=user_environment.build_shell_environment(), cwd=user_environment.project
    ) as process:
        wait_until(lambda: any(temporary_directory.glob("ccproxy-startup-*/*.log")))
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    (copy,) = temporary_directory.glob("ccproxy-startup-*/000/config/settings.json")
    assert "CANARY" in copy.read_text()
    wait_until(lambda: not any(map(is_running, children)))
    user_environment.run_startup("--undo", expected_exit_code=1)
    assert list(temporary_directory.glob("ccproxy-startup-*")) == []

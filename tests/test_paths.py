import os
import sys
from pathlib import Path

import pytest

from ccproxy import paths


@pytest.mark.parametrize(("platform", "expected"), [("win32", "/profile"), ("linux", "/home")])
def test_config_directory_is_under_the_clients_home(monkeypatch, platform, expected):
    monkeypatch.setattr(sys, "platform", platform)
    config_directory = paths.get_config_directories({"HOME": "/home", "USERPROFILE": "/profile"})[0]
    assert config_directory == Path(expected, ".claude")


def simulate_sharing_violations(monkeypatch, failure_count):
    """Fail `os.replace` as Windows does while another process has the destination open."""
    real_replace = os.replace
    failures = iter(range(failure_count))

    def replace_file(source, destination):
        if next(failures, None) is not None:
            raise PermissionError("Access is denied")
        real_replace(source, destination)

    monkeypatch.setattr(os, "replace", replace_file)
    monkeypatch.setattr(paths, "_REPLACE_RETRY_SECONDS", 0)


def test_write_waits_for_a_reader_to_close_the_file(monkeypatch, tmp_path):
    path = tmp_path / "status.json"
    path.write_bytes(b"old")
    simulate_sharing_violations(monkeypatch, 3)
    paths.write_private_file(path, b"new")
    assert path.read_bytes() == b"new"


def test_permanent_permission_error_leaves_the_file_unchanged(monkeypatch, tmp_path):
    path = tmp_path / "status.json"
    path.write_bytes(b"old")
    simulate_sharing_violations(monkeypatch, 10**6)
    with pytest.raises(PermissionError):
        paths.write_private_file(path, b"new")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"

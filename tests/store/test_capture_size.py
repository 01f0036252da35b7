import os

import pytest

from ccproxy.store.capture_size import LARGE_DATABASE_BYTES, get_size_notice


def create_sparse_database(data_directory, size_bytes):
    path = data_directory / "captures.db"
    path.touch()
    os.truncate(path, size_bytes)
    return path


def test_large_database_notice_has_size_and_prune_command(tmp_path):
    path = create_sparse_database(tmp_path, 1_240_000_000)
    expected = f"{path} takes 1.2 GB. To free space, run: ccproxy prune --older-than 30d"
    assert get_size_notice(tmp_path) == expected


@pytest.mark.parametrize("size_bytes", [0, LARGE_DATABASE_BYTES - 1])
def test_small_database_has_no_notice(tmp_path, size_bytes):
    create_sparse_database(tmp_path, size_bytes)
    assert get_size_notice(tmp_path) is None


def test_missing_database_has_no_notice(tmp_path):
    assert get_size_notice(tmp_path / "missing") is None

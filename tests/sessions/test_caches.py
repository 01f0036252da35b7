"""A stale or corrupt cache changes no result."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from ccproxy.paths import get_data_directory
from tests.builders import SessionBuilder, make_reply, make_usage, run_cli, run_cli_json

COMMANDS = (("report",), ("stats", "--injections"), ("sessions",), ("profile",))


@pytest.fixture
def session():
    session = SessionBuilder()
    session.log_user("go")
    session.log_attachment("edited_text_file", filename="/shop/cart.py", snippet="1\ttotal = 0")
    session.log_reply(make_reply(tokens=make_usage(5000, output=10)))
    return session


def test_a_change_with_the_same_size_and_mtime_is_detected(capsys, session):
    run_cli(capsys, "stats")
    before = session.path.stat()
    session.path.write_text(session.path.read_text().replace('"output_tokens":10', '"output_tokens":90'))
    os.utime(session.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run_cli_json(capsys, "stats")["totals"]["output_tokens"] == 90


def run_sql(statement):
    def corrupt(path):
        with closing(sqlite3.connect(path)) as db:
            db.executescript(statement)

    return corrupt


CORRUPTIONS = {
    "text": run_sql("UPDATE memo SET value = 'x'"),
    "a number": run_sql("UPDATE memo SET value = 7"),
    "null": run_sql("UPDATE memo SET value = NULL"),
    "another row's": run_sql("UPDATE memo SET value = (SELECT max(value) FROM memo)"),
    "another table": run_sql("DROP TABLE memo; CREATE TABLE memo (other)"),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "not a database": lambda path: path.write_bytes(b"x" * 9000),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_a_corrupt_cache_is_recomputed(capsys, session, corruption):
    before = [run_cli_json(capsys, *command) for command in COMMANDS]
    paths = list(get_data_directory().glob("cache/*.memo"))
    assert paths
    if corruption in ("truncated", "not a database"):
        paths += get_data_directory().glob("cache/index-*.db")
    else:
        # Without the index, the commands read the token counts again. Its own tables have their own tests.
        next(get_data_directory().glob("cache/index-*.db")).unlink()
    for path in paths:
        CORRUPTIONS[corruption](path)
    for _ in range(2):
        assert [run_cli_json(capsys, *command) for command in COMMANDS] == before


@pytest.mark.parametrize("file_name", ["sessions-1.memo", "index-1.db"])
def test_another_builds_caches_are_removed(capsys, session, file_name):
    outdated_cache = get_data_directory() / "cache" / file_name
    outdated_cache.parent.mkdir(parents=True)
    outdated_cache.write_text("a prompt whose transcript is gone")
    run_cli(capsys, "stats")
    assert not outdated_cache.exists()


def test_a_removed_skill_changes_the_cached_profile_as_it_does_a_new_one(capsys, session):
    skill = Path(os.environ["CLAUDE_CONFIG_DIR"], "skills", "ship")
    skill.mkdir(parents=True)
    (skill / "SKILL.md").touch()
    session.log_attachment("skill_listing", content="- ship: Ships it.")
    session.log_reply(make_reply(tokens=make_usage(6000)))
    installed = run_cli_json(capsys, "profile")
    shutil.rmtree(skill)
    cached = run_cli_json(capsys, "profile")
    shutil.rmtree(get_data_directory() / "cache")
    assert cached != installed
    assert cached == run_cli_json(capsys, "profile")

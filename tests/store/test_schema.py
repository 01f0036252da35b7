import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from ccproxy.errors import CcproxyError
from ccproxy.store import schema


@pytest.mark.skipif(os.name != "posix", reason="Windows has no file modes")
def test_database_and_side_files_are_owner_only(tmp_path):
    data_directory = tmp_path / "new" / "data_directory"
    with closing(schema.connect(data_directory)):
        modes = [
            path.stat().st_mode & 0o777
            for path in (data_directory.parent, data_directory, *data_directory.iterdir())
        ]
    assert modes == [0o700] * 2 + [0o600] * 3


def test_concurrent_connections_create_database_once(tmp_path):
    def read_generations(_):
        with closing(schema.connect(tmp_path)) as db:
            return db.execute("SELECT * FROM generation").fetchall()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(read_generations, range(8))) == [[(0,)]] * 8


def test_migration_applies_once_and_atomically(tmp_path, monkeypatch):
    schema.connect(tmp_path).close()
    released_migrations = schema.MIGRATIONS
    statement = "UPDATE generation SET number = number + 1"
    monkeypatch.setattr(schema, "MIGRATIONS", (*released_migrations, (statement, "not SQL")))
    with pytest.raises(CcproxyError):
        schema.connect(tmp_path)
    monkeypatch.setattr(schema, "MIGRATIONS", (*released_migrations, (statement,)))
    for _ in range(2):
        with closing(schema.connect(tmp_path)) as db:
            assert db.execute("SELECT * FROM generation").fetchall() == [(1,)]
    monkeypatch.setattr(schema, "MIGRATIONS", released_migrations)
    with pytest.raises(CcproxyError, match="Upgrade ccproxy"):
        schema.connect(tmp_path)

import json
import random
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccproxy.errors import CcproxyError
from ccproxy.formats.request_splitter import RequestSplitter
from ccproxy.models import Envelope, Exchange
from ccproxy.store import schema
from ccproxy.store.capture_writer import CaptureWriter
from tests.proxy.helpers import build_request_body, read_stored_calls


def build_exchanges(*bodies):
    splitter = RequestSplitter()
    return [
        Exchange(Envelope(started=index), splitter.split_body(data), data[:9])
        for index, data in enumerate(bodies)
    ]


def encode_request(messages, system, indent):
    return json.dumps({"messages": messages, "system": system}, indent=indent).encode()


# Few distinct messages, so that conversations share prefixes, branch and repeat.
MESSAGE_LISTS = st.lists(
    st.sampled_from([{}, 1, 12, {"c": "a" * 300}, {"c": "a" * 301}, {"c": "车\ud83d"}]), max_size=5
)
REQUESTS = st.builds(encode_request, MESSAGE_LISTS, MESSAGE_LISTS, st.sampled_from([None, 1]))


def test_writer_avoids_returning_clause_that_sqlite_3_34_lacks(tmp_path):
    statements = []
    with closing(CaptureWriter(tmp_path)) as writer:
        writer._db.set_trace_callback(statements.append)
        writer.add(build_exchanges(build_request_body()))
    assert any("INTO pieces" in statement for statement in statements)
    assert not any("RETURNING" in statement for statement in statements)


@given(st.lists(REQUESTS | st.binary(), max_size=8))
def test_bodies_round_trip_byte_for_byte(bodies):
    with tempfile.TemporaryDirectory() as directory_name:
        data_directory = Path(directory_name)
        with (
            closing(CaptureWriter(data_directory)) as first_writer,
            closing(CaptureWriter(data_directory)) as second_writer,
        ):
            for index, exchange in enumerate(build_exchanges(*bodies)):
                writer = first_writer if index % 3 else second_writer
                writer.add([exchange])
        actual = [
            (bytes(exchange.request), exchange.response) for exchange in read_stored_calls(data_directory)
        ]
        assert actual == [(data, data[:9]) for data in bodies]


def test_database_grows_only_with_new_content(tmp_path):
    rng = random.Random(1)
    tools = [rng.randbytes(20_000).hex()]
    splitter = RequestSplitter()
    history = []
    sent_bytes = 0
    database_sizes = []
    for _ in range(2):
        with closing(CaptureWriter(tmp_path)) as writer:
            for _ in range(100):
                history.append({"content": rng.randbytes(2000).hex()})
                messages = [*history[:-1], history[-1] | {"cache_control": {}}]
                request = {"messages": messages, "system": [f"call {sent_bytes}"], "tools": tools}
                data = json.dumps(request).encode()
                writer.add([Exchange(Envelope(started=sent_bytes), splitter.split_body(data), b"")])
                sent_bytes += len(data)
        database_sizes.append((tmp_path / schema.FILE_NAME).stat().st_size)
    halfway_size, final_size = database_sizes
    # Each half adds 200 kB of incompressible data, although the second re-sends three times as much.
    assert final_size - halfway_size < halfway_size
    assert halfway_size < 400_000
    assert final_size < sent_bytes / 100


def test_add_is_idempotent(tmp_path):
    with closing(CaptureWriter(tmp_path)) as writer:
        assert writer.add(build_exchanges(build_request_body())) == ["s1"]
        assert writer.add(build_exchanges(build_request_body())) == []


def test_failed_batch_is_rolled_back(tmp_path):
    def yield_then_fail():
        yield from build_exchanges(build_request_body())
        raise OSError("no space")

    with closing(CaptureWriter(tmp_path)) as writer:
        with pytest.raises(CcproxyError, match="no space"):
            writer.add(yield_then_fail())
        assert not read_stored_calls(tmp_path)
        writer.add(build_exchanges(build_request_body()))
    assert bytes(read_stored_calls(tmp_path)[0].request) == build_request_body()


def test_database_deleted_while_open_is_recreated(tmp_path):
    with closing(CaptureWriter(tmp_path)) as writer:
        writer.add(build_exchanges(build_request_body("old")))
        for path in tmp_path.glob("captures*"):
            path.unlink()
        writer.add(build_exchanges(build_request_body("new")))
        assert [bytes(exchange.request) for exchange in read_stored_calls(tmp_path)] == [
            build_request_body("new")
        ]


def test_database_upgraded_while_open_is_not_written(tmp_path):
    with closing(CaptureWriter(tmp_path)) as writer, closing(schema.connect(tmp_path)) as db:
        db.execute("PRAGMA user_version = 99")
        with pytest.raises(CcproxyError, match="newer"):
            writer.add(build_exchanges(build_request_body()))
        assert db.execute("SELECT count(*) FROM calls").fetchone() == (0,)

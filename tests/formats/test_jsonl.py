import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccproxy.formats import jsonl
from ccproxy.formats.json_utils import parse_json, parse_object
from ccproxy.formats.jsonl import JsonlReader

record_lists = st.lists(st.fixed_dictionaries({"parentUuid": st.none(), "text": st.text()}), max_size=6)


def write_and_read(path, data):
    path.write_bytes(data)
    reader = JsonlReader(path, parse_object)
    return list(reader.read()), reader.skipped


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("jsonl") / "log.jsonl"


@given(
    record_lists,
    st.sampled_from(["\n", "\r\n", "\n\n", " \n"]),
    st.sampled_from(["", "\ufeff"]),
    st.booleans(),
)
def test_line_endings_blank_lines_and_bom_do_not_affect_records(path, values, newline, bom, ensure_ascii):
    text = bom + "".join(json.dumps(value, ensure_ascii=ensure_ascii) + newline for value in values)
    numbered_records, skipped = write_and_read(path, text.encode())
    assert [record for _, record in numbered_records] == values
    assert skipped == []


@given(record_lists, st.lists(st.integers(0, 400), max_size=5))
def test_incremental_reads_equal_one_complete_read(path, values, offsets):
    data = "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values).encode()
    reader = JsonlReader(path, parse_object)
    numbered_records = []
    for offset in [*sorted(offsets), len(data)]:
        path.write_bytes(data[:offset])
        numbered_records += reader.read()
    assert numbered_records == list(enumerate(values, 1))
    assert reader.skipped == []


@given(st.text(st.characters(categories=["Cs", "Ll", "So"]) | st.sampled_from("\\u")))
def test_only_lone_surrogates_are_replaced(text):
    expected = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert parse_json(json.dumps(text).encode()) == expected


def test_corrupt_lines_are_reported_and_valid_records_recovered(path):
    lines = [
        b'{"n":1}',
        b"\0\0\0" + b'{"n":2}',
        b'{"n":3}{"n":4}',
        b'{"cut":"o{"parentUuid":null,"n":5}',
        b"[]",
    ]
    numbered_records, skipped = write_and_read(path, b"\n".join([*lines, b"[" * 5000, b'{"n":6}', b'{"n":']))
    assert [(line, record["n"]) for line, record in numbered_records] == [
        (1, 1),
        (2, 2),
        (3, 3),
        (3, 4),
        (4, 5),
        (7, 6),
    ]
    assert skipped == [2, 4, 5, 6]


def test_line_over_the_size_limit_is_skipped(path, monkeypatch):
    monkeypatch.setattr(jsonl, "MAX_LINE_BYTES", 100)
    numbered_records, skipped = write_and_read(path, b'{"n":"%b"}\n{"n":2}\n' % (b"x" * 500))
    assert numbered_records == [(2, {"n": 2})]
    assert skipped == [1]

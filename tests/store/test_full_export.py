import os
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ccproxy.errors import CcproxyError
from ccproxy.models import Envelope, Exchange, RequestBody
from ccproxy.store import full_export
from ccproxy.store.full_export import FullExportReader, write_full_export
from ccproxy.store.transcript_discovery import TranscriptFile

BODY_PARTS = st.lists(st.sampled_from([b"", b"a", b"b", b"\xff\0"]), max_size=5).map(tuple)
BODIES = st.builds(RequestBody, BODY_PARTS, BODY_PARTS, BODY_PARTS)
EXCHANGES = st.builds(Exchange, st.builds(Envelope, started=st.floats(0, 2e9)), BODIES, st.binary())
MINIMAL_EXCHANGE = Exchange(Envelope(started=1), RequestBody((b"{}",)), b"")


def write_transcript(path, data, agent_id=None):
    path.write_bytes(data)
    return TranscriptFile(str(path), len(data), 1234.0, agent_id, "s")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(EXCHANGES, max_size=8))
def test_calls_round_trip_byte_for_byte(tmp_path, calls):
    write_full_export(tmp_path / "export", "s", calls, [])
    assert list(FullExportReader(tmp_path / "export").read_exchanges()) == calls


def test_repeated_messages_are_stored_once(tmp_path):
    messages = tuple(os.urandom(1000) for _ in range(300))
    calls = (Exchange(MINIMAL_EXCHANGE.envelope, RequestBody((), messages[:end]), b"") for end in range(301))
    write_full_export(tmp_path / "export", "s", calls, [])
    assert (tmp_path / "export").stat().st_size < 310_000


def test_transcripts_and_metadata_round_trip_byte_for_byte(tmp_path):
    contents = [b"{}\r\n\n{broken" * 200_000, b"agent\n", b"in another directory\n"]
    transcripts = [
        write_transcript(tmp_path / "0.jsonl", contents[0]),
        write_transcript(tmp_path / "1.jsonl", contents[1], agent_id="a1"),
        write_transcript(tmp_path / "2.jsonl", contents[2]),
    ]
    (tmp_path / "1.meta.json").write_bytes(b"metadata")
    deleted = TranscriptFile(str(tmp_path / "deleted.jsonl"), 1, 1, "a2", "s")
    write_full_export(tmp_path / "export", "s", [], [*transcripts, deleted])
    extracted = FullExportReader(tmp_path / "export").extract_transcripts(tmp_path / "out")
    assert [(tmp_path / file.path).read_bytes() for file in extracted] == contents
    assert [file.agent_id for file in extracted] == [None, "a1", None]
    assert [(tmp_path / file.path).stat().st_mtime for file in extracted] == [1234] * 3
    assert (tmp_path / "out/s.1/s/subagents/agent-a1.meta.json").read_bytes() == b"metadata"


@pytest.mark.parametrize("name", ["../../../up", "..", "/etc/x", "C:\\x", "", "a\0b", "x" * 999])
def test_ids_in_export_cannot_escape_output_directory(name, tmp_path):
    transcripts = [write_transcript(tmp_path / "log.jsonl", b"{}", agent_id) for agent_id in (None, name)]
    write_full_export(tmp_path / "export", name, [], transcripts)
    existing_paths = set(tmp_path.rglob("*"))
    output_directory = tmp_path / "a" / "b" / "c"
    assert len(FullExportReader(tmp_path / "export").extract_transcripts(output_directory)) == 2
    new_paths = set(tmp_path.rglob("*")) - existing_paths
    assert all(path.is_relative_to(output_directory) for path in new_paths if path.is_file())


def test_truncation_or_bit_flip_never_yields_different_calls(tmp_path):
    path = tmp_path / "export"
    write_full_export(path, "s", [MINIMAL_EXCHANGE], [])
    original = path.read_bytes()
    for offset, byte in enumerate(original):
        path.write_bytes(original[:offset])
        with pytest.raises(CcproxyError, match="is corrupt"):
            FullExportReader(path)
        path.write_bytes(original[:offset] + bytes([byte ^ 0x80]) + original[offset + 1 :])
        # A few bits of a zstd frame are unused, so not every flip is detected.
        with suppress(CcproxyError):
            assert list(FullExportReader(path).read_exchanges()) == [MINIMAL_EXCHANGE]


def test_newer_format_is_rejected(tmp_path):
    (tmp_path / "export").write_bytes(b"ccproxy full export 2\nanything")
    with pytest.raises(CcproxyError, match=r"newer ccproxy \(format 2"):
        FullExportReader(tmp_path / "export")


@pytest.mark.parametrize("limit_name", ["MAX_UNPACKED_BYTES", "MAX_TOTAL_CHUNK_BYTES"])
def test_size_limit_applies_to_reads_and_failed_write_keeps_old_file(limit_name, tmp_path, monkeypatch):
    path = tmp_path / "export"
    write_full_export(path, "s", [MINIMAL_EXCHANGE], [])
    original = path.read_bytes()
    monkeypatch.setattr(full_export, limit_name, 1)
    with pytest.raises(CcproxyError, match=" over "):
        list(FullExportReader(path).read_exchanges())
    with pytest.raises(CcproxyError, match="exceeds the size limit"):
        write_full_export(path, "s", [MINIMAL_EXCHANGE], [])
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == original


def test_repeated_chunk_cannot_exceed_request_size_limit(tmp_path):
    body = RequestBody((), (bytes(1 << 20),) * 65)
    write_full_export(tmp_path / "export", "s", [Exchange(MINIMAL_EXCHANGE.envelope, body, b"")], [])
    with pytest.raises(CcproxyError, match="over 64 MiB"):
        list(FullExportReader(tmp_path / "export").read_exchanges())

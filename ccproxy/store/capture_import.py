"""Add imported calls and transcripts to the data directory, skipping duplicates."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from ccproxy.formats.responses import parse_response
from ccproxy.formats.session_detection import detect_session_id
from ccproxy.models import Envelope, Exchange
from ccproxy.paths import create_private_directory
from ccproxy.store.capture_reader import CaptureReader
from ccproxy.store.capture_writer import CaptureWriter
from ccproxy.store.full_export import FullExportReader
from ccproxy.store.transcript_discovery import (
    IMPORTED_DIRECTORY,
    find_all_transcripts,
    get_project_roots,
    resolve_session_id,
)

# A running proxy waits while a batch is written.
_MAX_BATCH_CALLS = 50
_MAX_BATCH_BYTES = 16 * 1024 * 1024
# The maximum difference between the start times that two tools record for one call.
_CLOCK_TOLERANCE_SECONDS = 2

# The message or request id, and the context size or else the HTTP status.
type _CallIdentity = tuple[str | None, int | None]


class ImportCounts(Struct, kw_only=True):
    calls_added: int = 0
    calls_known: int = 0
    transcripts_added: int = 0
    sessions: list[str] = []


def _identify_call(envelope: Envelope, response_body: bytes) -> _CallIdentity:
    """Return the key by which duplicates are detected.

    The message id is preferred, because not every tool logs headers. Some gateways reuse ids.
    """
    response = parse_response(response_body)
    call_id = response.message_id or envelope.response_headers.get("request-id")
    context_or_status = response.usage.context if response.usage else envelope.status
    return call_id, context_or_status


class CaptureImporter:
    def __init__(self, data_directory: Path) -> None:
        self._data_directory = data_directory

    def add_calls(self, exchanges: Iterable[Exchange], counts: ImportCounts) -> None:
        """Store the new calls and update `counts`. If `exchanges` raises, earlier calls are still stored."""
        start_times_by_session: dict[str, defaultdict[_CallIdentity, list[float]]] = {}
        seen_calls: set[tuple[str, _CallIdentity, float]] = set()
        batch: list[Exchange] = []
        batch_bytes = 0
        try:
            for exchange in exchanges:
                session = detect_session_id(exchange)
                if session not in start_times_by_session:
                    start_times_by_session[session] = self._load_start_times(session)
                    counts.sessions.append(session)
                identity = _identify_call(exchange.envelope, exchange.response)
                call_id, _ = identity
                started = exchange.envelope.started
                is_duplicate = call_id and (session, identity, started) in seen_calls
                seen_calls.add((session, identity, started))
                if is_duplicate or _consume_stored_match(
                    start_times_by_session[session][identity], started, has_id=call_id is not None
                ):
                    counts.calls_known += 1
                    continue
                batch.append(exchange)
                body = exchange.request
                batch_bytes += sum(map(len, (*body.head, *body.messages, *body.tail, exchange.response)))
                if len(batch) >= _MAX_BATCH_CALLS or batch_bytes >= _MAX_BATCH_BYTES:
                    # Reset first, so that `finally` does not retry a batch whose write failed.
                    full_batch = batch
                    batch = []
                    batch_bytes = 0
                    self._write_batch(full_batch, counts)
        finally:
            self._write_batch(batch, counts)

    def add_transcripts(self, export: FullExportReader, counts: ImportCounts) -> None:
        """Add the transcripts of `export`. A transcript only grows, so the longer of two copies is kept."""
        if export.session_id in self._client_session_ids:
            return
        imported_directory = create_private_directory(self._data_directory / IMPORTED_DIRECTORY)
        with tempfile.TemporaryDirectory(dir=imported_directory, prefix=".draft-") as staging_directory:
            export.extract_transcripts(Path(staging_directory))
            for file in sorted(path for path in Path(staging_directory).rglob("*") if path.is_file()):
                destination = get_project_roots(self._data_directory)[-1] / file.relative_to(
                    staging_directory
                )
                if not destination.exists() or destination.stat().st_size < file.stat().st_size:
                    create_private_directory(destination.parent)
                    file.replace(destination)
                    if destination.suffix == ".jsonl":
                        counts.transcripts_added += 1

    def close(self) -> None:
        if "_writer" in vars(self):
            self._writer.close()

    @cached_property
    def _writer(self) -> CaptureWriter:
        return CaptureWriter(self._data_directory)

    @cached_property
    def _client_session_ids(self) -> set[str]:
        """The ids of the sessions that have a main transcript in Claude Code's own directories."""
        transcripts = find_all_transcripts(get_project_roots(self._data_directory)[:-1])
        return {resolve_session_id(transcript) for transcript in transcripts if not transcript.agent_id}

    def _load_start_times(self, session: str) -> defaultdict[_CallIdentity, list[float]]:
        start_times: defaultdict[_CallIdentity, list[float]] = defaultdict(list)
        with closing(CaptureReader(self._data_directory)) as reader:
            for envelope, response_body in reader.read_responses(session):
                start_times[_identify_call(envelope, response_body)].append(envelope.started)
        return start_times

    def _write_batch(self, batch: list[Exchange], counts: ImportCounts) -> None:
        added_count = len(self._writer.add(batch)) if batch else 0
        counts.calls_added += added_count
        counts.calls_known += len(batch) - added_count


def _consume_stored_match(start_times: list[float], started: float, has_id: bool) -> bool:
    """Remove the entry of `start_times` that matches `started`, and return whether there was one.

    Each stored call matches at most one imported call. Without an id, the times must be close.
    """
    nearest = min(start_times, key=lambda start_time: abs(start_time - started), default=None)
    if nearest is None or not (has_id or abs(nearest - started) <= _CLOCK_TOLERANCE_SECONDS):
        return False
    start_times.remove(nearest)
    return True

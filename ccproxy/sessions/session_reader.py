"""Read one session's files into its rows of the `sessions`, `calls` and `quota_calls` tables."""

from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from ccproxy.analysis.timeline.session_timeline import Timeline
from ccproxy.errors import CcproxyError
from ccproxy.index.quota_calls import encode_quota_calls
from ccproxy.index.rollups import Rollup
from ccproxy.pricing.prices import Prices
from ccproxy.sessions import archiving
from ccproxy.sessions.catalog import SessionCatalog, SessionFiles
from ccproxy.sessions.session_sources import SessionSources
from ccproxy.sessions.session_summary import EMPTY_SUMMARY, SessionSummary
from ccproxy.sessions.summaries import (
    build_usage_timeline,
    summarize_report,
    summarize_timeline,
)
from ccproxy.store.faults import ReadFault


class ReadResult(Struct):
    encoded_summary: bytes
    call_rollups: list[Rollup]
    encoded_quota_calls: bytes
    pending_archive: archiving.PendingArchive
    # The paths of archived transcripts whose calls are all in the session's present files.
    moved_paths: list[str]
    faults: list[ReadFault]


@cache
def _get_prices(data_directory: Path) -> Prices:
    return Prices(data_directory)


def read_session(catalog: SessionCatalog, job: tuple[SessionFiles, frozenset[int]]) -> ReadResult:
    entry, copied = job
    prices = _get_prices(catalog.data_directory)
    pending_archive = archiving.PendingArchive()
    fault_count = catalog.faults.count
    moved_paths = []
    # An imported redacted export is not this machine's use of the quota.
    quota_calls = b""
    if entry.redacted:
        summary, rollups = _summarize_redacted_export(catalog, Path(entry.redacted.path), prices, copied)
    else:
        sources = catalog.open_sources(entry)
        if entry.stored or entry.archived_captures:
            timeline = _build_captured_timeline(catalog, entry, sources, copied)
        else:
            timeline = build_usage_timeline(sources, copied)
        summary, rollups = summarize_timeline(entry.session_id, timeline, sources.transcripts, prices)
        quota_calls = encode_quota_calls(entry.session_id, timeline.calls, prices)
        if not copied:
            pending_archive = archiving.build_pending_archive(catalog, sources, entry.archived_transcripts)
        moved_paths = sources.moved_paths
    prices.save()
    faults = catalog.faults.list_since(fault_count)
    return ReadResult(
        msgspec.msgpack.encode(summary), rollups, quota_calls, pending_archive, moved_paths, faults
    )


def _build_captured_timeline(
    catalog: SessionCatalog, entry: SessionFiles, sources: SessionSources, copied: frozenset[int]
) -> Timeline:
    """Build the timeline by cost attribution, which alone finds the typed text of a captured call."""
    # They import the whole analysis, which the totals of transcripts do not need.
    from ccproxy.sessions.checkpointed_session import CheckpointedSession
    from ccproxy.sessions.session import OpenSession
    from ccproxy.tokens.counting import UNCOUNTED, Tokenizer

    tokenizer = Tokenizer(UNCOUNTED)
    prices = _get_prices(catalog.data_directory)
    # A fork is read twice, first as if it had no copies. Two readers would invalidate one checkpoint in turn.
    if copied:
        session = OpenSession(sources, tokenizer, prices, lambda _: copied)
    else:
        session = CheckpointedSession(
            catalog, entry, sources, tokenizer, prices, lambda _: (), is_named=False
        )
    session.refresh()
    return session.analysis.timeline


def _summarize_redacted_export(
    catalog: SessionCatalog, path: Path, prices: Prices, copied: frozenset[int]
) -> tuple[SessionSummary, list[Rollup]]:
    from ccproxy.sessions.redacted_deduplication import remove_copied_calls
    from ccproxy.sessions.redacted_format import read_redacted

    try:
        return summarize_report(remove_copied_calls(read_redacted(path), copied), prices)
    except (CcproxyError, OSError) as error:
        catalog.faults.add(ReadFault(path, str(error), path.stem))
        return EMPTY_SUMMARY, []

"""The sessions over which a query runs: all indexed history, or one named session."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from ccproxy.errors import CcproxyError
from ccproxy.queries.filters import SessionFilter
from ccproxy.queries.grouping import SelectedSession
from ccproxy.queries.observer import QueryObserver
from ccproxy.queries.result_cache import ResultCache
from ccproxy.schemas.session import SkippedLines
from ccproxy.sessions.analysis_cache import AnalysisCache, CachedAnalysis
from ccproxy.sessions.archiving import is_archived
from ccproxy.sessions.catalog import SessionCatalog, SessionFiles
from ccproxy.sessions.indexer import (
    IndexedSession,
    SessionIndexer,
    create_empty_sessions,
    hash_history_state,
    list_skipped_lines,
)

if TYPE_CHECKING:
    from ccproxy.sessions.session_repository import LoadedReport


class HistoryOverview(Struct):
    """What is needed of the sessions' summaries to find and validate a stored result."""

    session_count: int
    skipped: list[SkippedLines]
    working_directories: list[str | None]
    has_quota_evidence: bool


class IndexedHistory:
    """All sessions. Creating it brings the `sessions` and `calls` tables up to date."""

    def __init__(
        self,
        catalog: SessionCatalog,
        observer: QueryObserver | None = None,
        loaded_sessions: Iterable[IndexedSession] = (),
    ) -> None:
        """`loaded_sessions` are the `sessions` of an earlier history without faults, which it reuses."""
        self.catalog = catalog
        self.observer = observer or QueryObserver()
        self.indexer = SessionIndexer(catalog, loaded_sessions=loaded_sessions)
        self.analysis_cache = AnalysisCache(self.indexer)
        self.entries = catalog.list_sessions()
        self._listed_sessions = create_empty_sessions(self.entries)
        self._result_cache = ResultCache(self.indexer, hash_history_state(self._listed_sessions))
        self.overview = self._read_overview() or self._build_overview()
        self.indexer.remove_outdated_data(self._listed_sessions)
        self.skipped = self.overview.skipped
        self.observer.report_skipped_lines(self.skipped)
        if not self.overview.session_count:
            self.observer.report_empty_history(catalog.describe_no_sessions())

    @cached_property
    def sessions(self) -> list[IndexedSession]:
        """The latest first. If none has changed since the last run, they are loaded only on demand."""
        progress = self.observer.create_progress("Reading transcripts")
        return self.indexer.fill_all_sessions(self._listed_sessions, progress)

    def load_result[Result](
        self,
        name: str,
        session_filter: SessionFilter,
        result_type: type[Result],
        compute: Callable[[], Result],
        inputs: object = None,
    ) -> Result:
        """Return the result of `compute`, which is stored until the history, the filter or `inputs` change.

        The `repr` of `inputs` must change with every other input of `compute`.
        """
        filter_fingerprint = session_filter.compute_fingerprint()
        if filter_fingerprint is None:
            return compute()
        extensions = map(self.analysis_cache.get_installed_fingerprint, self.overview.working_directories)
        all_inputs = (filter_fingerprint, list(extensions), inputs)
        return self._result_cache.load_result(name, all_inputs, result_type, compute)

    def _read_overview(self) -> HistoryOverview | None:
        overview = self._result_cache.read_result("overview", None, HistoryOverview)
        # Only reading a transcript archives it.
        is_usable = overview and all(is_archived(self.catalog, entry) for entry in self.entries)
        return overview if is_usable else None

    def _build_overview(self) -> HistoryOverview:
        summaries = [session.summary for session in self.sessions]
        overview = HistoryOverview(
            len(self.sessions),
            list_skipped_lines(self.sessions),
            list(dict.fromkeys(summary.metadata.cwd for summary in summaries)),
            any(summary.encoded_quota_evidence for summary in summaries),
        )
        # Reading a session changes its state if a transcript has moved.
        self._result_cache = ResultCache(self.indexer, hash_history_state(self._listed_sessions))
        self._result_cache.write_result("overview", None, HistoryOverview, overview)
        return overview

    def load_analyses(
        self, selected: list[SelectedSession]
    ) -> Iterator[tuple[SelectedSession, CachedAnalysis]]:
        """Yield each of `selected` with its analysis. Sessions that have none yet are analyzed first."""
        progress = self.observer.create_progress("Counting tokens")
        analyses = self.analysis_cache.load_analyses([session.indexed for session in selected], progress)
        return zip(selected, analyses, strict=True)


def load_named_session(
    session_ref: str | None,
    data_directory: Path,
    session_filter: SessionFilter,
    observer: QueryObserver | None = None,
    tokenizer: str = "ctok",
) -> "LoadedReport":
    """`session_ref` is a session's id, an id's prefix, the path of a transcript or export, or None."""
    # These import the whole analysis, which a repeated query over all history does not need.
    from ccproxy.sessions.report_loader import load_report_and_analysis
    from ccproxy.sessions.session_repository import SessionRepository

    if session_filter.project is not None:
        raise CcproxyError("A session and a project cannot be combined. Specify only one.")
    observer = observer or QueryObserver()
    with observer.track_activity("Counting tokens"):
        loaded = load_report_and_analysis(session_ref, SessionRepository(data_directory, tokenizer))
    observer.report_skipped_lines(loaded.report.skipped)
    return loaded


def index_report(loaded: "LoadedReport") -> IndexedSession:
    """Build in memory the rows that the index would have for a session, which may be any file."""
    from ccproxy.pricing.prices import Prices
    from ccproxy.sessions.summaries import summarize_report, summarize_timeline

    report, analysis = loaded
    if analysis:
        summary, rollups = summarize_timeline(
            report.session_id, analysis.timeline, analysis.transcripts, analysis.prices
        )
    else:
        summary, rollups = summarize_report(report, Prices())
    summary.skipped = report.skipped
    storage_omissions = [item for item in report.totals.omissions if item.reason == "corrupt_records"]
    return IndexedSession(SessionFiles(report.session_id, omissions=storage_omissions), summary, rollups)

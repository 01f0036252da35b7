"""Open and analyze sessions, and decide which of their calls are copies."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ccproxy.analysis.session_analysis import SessionAnalysis
from ccproxy.client.session_variable import get_enclosing_session_id
from ccproxy.errors import CcproxyError
from ccproxy.pricing.prices import Prices
from ccproxy.schemas.omissions import set_omissions
from ccproxy.schemas.session import Report
from ccproxy.sessions import archiving
from ccproxy.sessions.catalog import (
    SessionCatalog,
    SessionFiles,
    describe_unknown_session,
    find_enclosing_session,
    get_current_project_directories,
    group_by_session,
)
from ccproxy.sessions.checkpointed_session import CheckpointedSession
from ccproxy.sessions.copied_calls import find_copied_calls, list_session_calls
from ccproxy.sessions.indexer import SessionIndexer
from ccproxy.sessions.session import FindCopied, OpenSession, is_local_session
from ccproxy.sessions.session_sources import SessionSources
from ccproxy.store.transcript_discovery import find_project_transcripts
from ccproxy.tokens.counting import Tokenizer

if TYPE_CHECKING:
    from ccproxy.analysis.advice.environment import AdviceEnvironment


class LoadedReport(NamedTuple):
    report: Report
    # None for a redacted export.
    analysis: SessionAnalysis | None


class SessionRepository:
    """Share token counts and prices between sessions, and cache them between runs."""

    def __init__(
        self,
        home: Path,
        tokenizer: str = "ctok",
        roots: list[Path] | None = None,
        catalog: SessionCatalog | None = None,
    ) -> None:
        self.catalog = catalog or SessionCatalog(home, roots)
        self.tokenizer = Tokenizer(tokenizer, home)
        self.prices = Prices(home)

    def open(self, entry: SessionFiles, is_live: bool = False) -> OpenSession:
        """Open the session of `entry`. A live session finds its own files, and needs only the id."""
        sources = self.catalog.open_sources(entry, is_listed=not is_live)
        return self.create_session(sources, partial(self._archive_and_find_copied, sources), is_live)

    def _archive_and_find_copied(self, sources: SessionSources, analysis: SessionAnalysis) -> dict[int, str]:
        self.archive_sources(sources)
        calls = list_session_calls(sources.session_id, analysis)
        return find_copied_calls(calls, self.catalog.list_sessions(), SessionIndexer(self.catalog))

    def _open_checkpointed(self, entry: SessionFiles, copied: frozenset[int] | None) -> OpenSession:
        sources = self.catalog.open_sources(entry)
        find_copied = partial(self._archive_and_find_copied, sources) if copied is None else lambda _: copied
        return CheckpointedSession(
            self.catalog, entry, sources, self.tokenizer, self.prices, find_copied, is_named=copied is None
        )

    def open_transcript(self, path: Path, is_live: bool = False) -> OpenSession:
        """Open the transcript at `path`.

        A file in the catalog opens its whole session. Any other is deduplicated against its directory.
        """
        real_path = Path(os.path.realpath(path.parent), path.name)
        if self.catalog.is_main_file(real_path):
            return self.open(SessionFiles(real_path.stem), is_live=True)
        path = path.absolute()
        sources = self.catalog.open_sources_at_path(path)

        def find_copied(analysis: SessionAnalysis) -> dict[int, str]:
            sibling_sessions = group_by_session(
                [
                    transcript
                    for transcript in find_project_transcripts(str(path.parent))
                    if transcript.path != str(path)
                ]
            )
            indexer = SessionIndexer(SessionCatalog(self.catalog.data_directory, []), is_persistent=False)
            calls = list_session_calls(sources.session_id, analysis)
            return find_copied_calls(calls, list(sibling_sessions.values()), indexer)

        return self.create_session(sources, find_copied, is_live)

    def create_session(
        self, sources: SessionSources, find_copied: FindCopied = lambda _: (), is_live: bool = False
    ) -> OpenSession:
        return OpenSession(sources, self.tokenizer, self.prices, find_copied, is_live)

    def archive_sources(self, sources: SessionSources) -> None:
        """Archive the metrics of the transcripts in `sources`, as far as they have been read."""
        archived = {file.path: file for file in self.catalog.archive.list_files(sources.session_id)}
        archiving.archive_transcripts(
            self.catalog, [archiving.build_pending_archive(self.catalog, sources, archived)]
        )

    def load_report(self, entry: SessionFiles, copied: frozenset[int] | None = None) -> LoadedReport:
        """Analyze the session of `entry`, and archive its metrics.

        A query over many sessions passes `copied`, the calls that the index assigns to other sessions.
        It archives and ranks findings itself, so the report then has neither findings nor storage faults.
        """
        if entry.redacted:
            from ccproxy.sessions.redacted_deduplication import remove_copied_calls
            from ccproxy.sessions.redacted_format import read_redacted

            report = read_redacted(Path(entry.redacted.path))
            return LoadedReport(remove_copied_calls(report, copied or frozenset()), None)
        session = self._open_checkpointed(entry, copied)
        if copied is None:
            # It imports the advice, which a profile of the history does not need.
            from ccproxy.sessions.stored_report import ReportStore

            report = ReportStore(self.catalog, entry, self.tokenizer.name).build_report(session)
        else:
            with self.tokenizer.cache_session_counts(entry.session_id):
                session.refresh()
                report = session.build_report_without_findings()
            session.save_caches()
        report.leaves = archiving.restore_archived_profile(self.catalog, entry, report.leaves)
        if copied is None:
            self.add_fault_omissions(report)
        return LoadedReport(report, session.analysis)

    def build_advice_environment(self, analysis: SessionAnalysis) -> "AdviceEnvironment":
        from ccproxy.sessions.advice_environment import build_session_environment

        return build_session_environment(self.catalog, is_local_session(analysis.transcripts))

    def add_fault_omissions(self, report: Report) -> Report:
        """Make the totals of `report` a lower bound if a storage fault may hide calls of its session."""
        if omissions := self.catalog.list_omissions(report.session_id):
            set_omissions(report.totals, report.totals.cost_usd, [*report.totals.omissions, *omissions])
        return report

    def find_current_session(self) -> SessionFiles:
        """Return the enclosing session, or outside one the current project's latest, and no other."""
        entries = self.catalog.list_sessions()
        if enclosing := find_enclosing_session(entries):
            return enclosing
        if session_id := get_enclosing_session_id():
            raise CcproxyError(f"{describe_unknown_session(session_id)} Choose one from: ccproxy sessions")
        project_directories = get_current_project_directories()
        indexer = SessionIndexer(self.catalog)
        for entry in entries:
            project = entry.project
            if entry.stored and not project:
                project = indexer.load_sessions([entry])[0].summary.metadata.project
            if project in project_directories:
                return entry
        raise CcproxyError(
            f"This project ({Path.cwd()}) has no session to check. Choose one from: ccproxy sessions"
        )

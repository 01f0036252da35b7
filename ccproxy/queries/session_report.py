"""The report of one session, or the detail of a part of it. A stored report is used if it is sufficient.

The analysis is slow to import, so each function imports it only when it is needed.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from ccproxy.schemas.detail import Detail
from ccproxy.schemas.quota_use import Unit
from ccproxy.schemas.session import Report
from ccproxy.sessions.catalog import SessionCatalog, SessionFiles
from ccproxy.sessions.detail_inputs import DetailInputs
from ccproxy.sessions.indexer import remove_orphaned_checkpoints
from ccproxy.sessions.stored_report import ReportStore, StoredReport

if TYPE_CHECKING:
    from ccproxy.sessions.session_repository import LoadedReport


class SessionReportQuery:
    """`session_ref` is a session's id, an id's prefix, the path of a transcript or export, or None."""

    def __init__(
        self, catalog: SessionCatalog, session_ref: str | None, tokenizer: str, unit: Unit | None = None
    ) -> None:
        self._catalog = catalog
        self._session_ref = session_ref
        self._tokenizer = tokenizer
        self._unit = unit
        self._entry: SessionFiles | None = None

    def load_report(self) -> Report:
        stored = self._read_stored_report()
        return stored.report if stored else self.analyze_session().report

    def load_detail(self, message: int | None, agent: str | None) -> tuple[Detail, Report]:
        from ccproxy.queries.detail import build_detail
        from ccproxy.queries.selection import select_calls

        loaded, inputs = self.load_report_for_details()
        selection = select_calls(loaded, message, agent, inputs)
        return build_detail(loaded, selection, inputs), loaded.report

    def load_report_for_details(self) -> tuple["LoadedReport", DetailInputs | None]:
        """Return the report with either its analysis or its stored detail inputs."""
        from ccproxy.sessions.session_repository import LoadedReport

        if stored := self._read_stored_report():
            return LoadedReport(stored.report, None), stored.detail_inputs
        return self.analyze_session(), None

    def analyze_session(self) -> "LoadedReport":
        from ccproxy.queries.session_quota import add_report_quota
        from ccproxy.sessions.report_loader import load_report_and_analysis
        from ccproxy.sessions.session_repository import SessionRepository

        repository = SessionRepository(self._catalog.data_directory, self._tokenizer, catalog=self._catalog)
        loaded = load_report_and_analysis(self._entry or self._session_ref, repository)
        add_report_quota(loaded, self._catalog, self._unit)
        return loaded

    def _read_stored_report(self) -> StoredReport | None:
        if self._session_ref and Path(self._session_ref).is_file():
            return None
        entries = self._catalog.list_sessions()
        remove_orphaned_checkpoints(self._catalog, entries)
        self._entry = self._catalog.find(self._session_ref, entries)
        stored = ReportStore(self._catalog, self._entry, self._tokenizer).read_report(entries)
        if stored and (self._unit == "quota" or any(message.quota for message in stored.report.messages)):
            from ccproxy.queries.session_quota import add_report_quota
            from ccproxy.sessions.session_repository import LoadedReport

            add_report_quota(LoadedReport(stored.report, None), self._catalog, self._unit, stored)
        return stored

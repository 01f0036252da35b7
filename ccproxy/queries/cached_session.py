"""A session that a server keeps open, with the reports that are derived from it."""

import time

from msgspec import Struct
from msgspec.structs import replace

from ccproxy.analysis.advice.rule_runner import add_findings
from ccproxy.analysis.next_options import estimate_next
from ccproxy.analysis.report_builder import build_report
from ccproxy.analysis.session_analysis import SessionAnalysis
from ccproxy.analysis.tool_groups import build_tool_groups
from ccproxy.errors import CcproxyError
from ccproxy.queries.advice import list_quota_findings
from ccproxy.queries.filters import SessionFilter
from ccproxy.queries.history import IndexedHistory
from ccproxy.queries.quota_model import QuotaModel
from ccproxy.queries.quota_unit import QuotaUnit
from ccproxy.queries.session_quota import SessionQuota, add_report_quota
from ccproxy.schemas.advice import Caveat, Finding
from ccproxy.schemas.files import ReadSaving
from ccproxy.schemas.quota_use import Unit
from ccproxy.schemas.session import CallReport
from ccproxy.sessions.archiving import restore_archived_profile
from ccproxy.sessions.catalog import SessionFiles
from ccproxy.sessions.session_repository import LoadedReport, SessionRepository

_BYTES_PER_SESSION = 4 << 20
_BYTES_PER_CALL = 12_000
# Enough to rewind about a hundred calls.
_RETAINED_UNDO_ENTRIES = 3000
# Findings also depend on the user's settings, whose changes are not detected.
_FINDINGS_TTL_SECONDS = 60
# The advice rules take time proportional to the session. From this size, a new call does not rerun them.
MIN_CALLS_FOR_STALE_FINDINGS = 1000


class _AdviceResult(Struct):
    findings: list[Finding]
    caveats: list[Caveat]
    # By the file's key. The advice rules set them on the report's files.
    read_savings: dict[str, ReadSaving | None]
    unit: Unit
    call_count: int
    expires_at: float


class CachedSession:
    """An open session. It, and all that it returns, may be used only inside `SessionCache.open`."""

    def __init__(self, repository: SessionRepository, entry: SessionFiles) -> None:
        self.session_id = entry.session_id
        # None for an imported redacted export.
        self.open_session = None if entry.redacted else repository.open(entry, is_live=True)
        self._repository = repository
        self._entry = entry
        self._loaded: LoadedReport | None = None
        self._advice: _AdviceResult | None = None
        # The rows of the latest report, by call number.
        self._call_rows: dict[int, CallReport] = {}

    @property
    def analysis(self) -> SessionAnalysis | None:
        return self.open_session.analysis if self.open_session else None

    @property
    def findings_call_count(self) -> int | None:
        """The number of calls that the findings cover, or None if they cover all."""
        if self._advice and self.analysis and self._advice.call_count != len(self.analysis.attributed_calls):
            return self._advice.call_count
        return None

    def load_report(self) -> LoadedReport:
        """Return the current report, which may lack findings and tool groups."""
        if not self._loaded:
            self._loaded = self._build_report()
            add_report_quota(self._loaded, self._repository.catalog, None)
        report, analysis = self._loaded
        if analysis:
            report.next = estimate_next(analysis, time.time())
        elif report.next:
            report.next = report.next.advance_to(time.time())
        return self._loaded

    def load_report_with_tool_groups(self, unit: Unit = "usd") -> LoadedReport:
        report, analysis = self.load_report()
        if analysis and not report.tool_groups:
            report.tool_groups = build_tool_groups(analysis)
        return self._copy_report(unit)[0]

    def load_report_with_findings(self, unit: Unit = "usd") -> LoadedReport:
        loaded, quota_unit = self._copy_report(unit)
        report, analysis = loaded
        if not analysis:
            return loaded
        caveats = list(report.caveats)
        if not self._advice or self._advice.unit != unit or time.monotonic() > self._advice.expires_at:
            add_findings(report, analysis, self._repository.build_advice_environment(analysis))
            if quota_unit and quota_unit.applies:
                report.findings = list_quota_findings(loaded, SessionFilter.parse(), quota_unit)
            self._advice = _AdviceResult(
                report.findings,
                report.caveats[len(caveats) :],
                {file.key: file.read_worth for file in report.files},
                unit,
                len(analysis.attributed_calls),
                time.monotonic() + _FINDINGS_TTL_SECONDS,
            )
        for file in report.files:
            file.read_worth = self._advice.read_savings.get(file.key)
        report.findings = self._advice.findings
        report.caveats = caveats + self._advice.caveats
        return loaded

    def refresh(self) -> bool:
        """Analyze new data on disk. Return False if the session has to be looked up again."""
        session = self.open_session
        if not session:
            return False
        previous_analysis = session.analysis
        if session.refresh():
            self._loaded = None
            is_large = len(session.analysis.attributed_calls) >= MIN_CALLS_FOR_STALE_FINDINGS
            if not is_large or session.analysis is not previous_analysis:
                self._advice = None
            session.trim_undo_log(_RETAINED_UNDO_ENTRIES)
            session.save_caches()
        return bool(session.sources.transcripts or session.sources.captured_calls)

    def read_sources(self) -> None:
        """Analyze the session for the first time, with the token counts that earlier commands cached."""
        with self._repository.tokenizer.cache_session_counts(self.session_id):
            has_sources = self.refresh()
        self._repository.tokenizer.save()
        if self.open_session and not has_sources:
            raise CcproxyError(f"Nothing of session {self.session_id} can be read. Run: ccproxy doctor")

    def estimate_bytes(self) -> int:
        if not self.open_session:
            return _BYTES_PER_SESSION
        call_count = len(self.open_session.analysis.attributed_calls)
        return _BYTES_PER_SESSION + _BYTES_PER_CALL * call_count + self._entry.size

    def _copy_report(self, unit: Unit) -> tuple[LoadedReport, QuotaUnit | None]:
        """Return a report in `unit` to which one request can add findings and notes, and its quota unit."""
        report, analysis = self.load_report()
        copied = replace(report, caveats=list(report.caveats))
        loaded = LoadedReport(copied, analysis)
        if unit != "quota":
            return loaded, None
        copied.totals = replace(report.totals)
        copied.messages = [replace(message) for message in report.messages]
        copied.agents = [replace(agent) for agent in report.agents]
        session_quota = SessionQuota(QuotaModel(IndexedHistory(self._repository.catalog)), loaded)
        session_quota.add_uses()
        return loaded, session_quota.build_unit(copied.calls())

    def _build_report(self) -> LoadedReport:
        session = self.open_session
        if not session:
            return self._repository.load_report(self._entry)
        analysis = session.analysis
        valid_rows = {
            number: row for number, row in self._call_rows.items() if number <= analysis.unchanged_call_count
        }
        report = build_report(analysis, self.session_id, valid_rows)
        analysis.unchanged_call_count = len(analysis.attributed_calls)
        self._call_rows = {row.number: row for row in report.calls()}
        report.leaves = restore_archived_profile(self._repository.catalog, self._entry, report.leaves)
        return LoadedReport(self._repository.add_fault_omissions(report), analysis)

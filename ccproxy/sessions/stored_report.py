"""Store the report of a long session, so that it is not analyzed again while its inputs are unchanged.

What depends on the clock, on settings or on other sessions is evaluated again at each use.
"""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ccproxy.analysis.advice.aggregate_savings import SessionSimulation, SimulatedTotals
from ccproxy.analysis.advice.report_findings import set_findings
from ccproxy.analysis.advice.rule_results import RuleResults
from ccproxy.client.installed_extensions import InstalledExtensions
from ccproxy.pricing.price_list import get_price_list_fingerprint
from ccproxy.schemas.session import Report
from ccproxy.sessions import archiving
from ccproxy.sessions.advice_environment import build_session_environment
from ccproxy.sessions.call_units import CallUnits, extract_call_units
from ccproxy.sessions.catalog import SessionCatalog, SessionFiles
from ccproxy.sessions.copied_calls import SessionCalls, find_copied_calls, list_session_calls
from ccproxy.sessions.detail_inputs import DetailInputs, extract_detail_inputs
from ccproxy.sessions.indexer import SessionIndexer
from ccproxy.store.checkpoint_files import CheckpointFile
from ccproxy.store.disk_cache import encode_exactly, get_local_timezone_fingerprint, hash_key

if TYPE_CHECKING:
    from ccproxy.sessions.session import OpenSession

# A shorter session is analyzed in about the time that Python needs to start.
MIN_CALL_COUNT = 50


class StoredReport(Struct):
    # Without findings. Its `next` is the estimate before the prompt cache expires.
    report: Report
    rule_results: RuleResults
    simulated_totals: dict[bytes, SimulatedTotals]
    detail_inputs: DetailInputs
    call_units: dict[int, CallUnits]
    calls: SessionCalls
    copied: dict[int, str]
    is_local: bool


class _ReportFile(Struct):
    # The config directory and the project in which the session's extensions are installed.
    extension_directories: tuple[str | None, str | None]
    inputs_hash: bytes
    encoded_report: memoryview


class ReportStore:
    """The stored report of the session of `entry`. It holds text, and has the lifetime of a checkpoint."""

    def __init__(self, catalog: SessionCatalog, entry: SessionFiles, tokenizer_name: str) -> None:
        self._catalog = catalog
        self._entry = entry
        self._file = CheckpointFile(catalog.data_directory, entry.session_id, f"report-{tokenizer_name}")

    def read_report(self, entries: list[SessionFiles]) -> StoredReport | None:
        """Return the report with its findings, or None if it is outdated. `entries` are all sessions."""
        catalog = self._catalog
        content = self._file.read()
        # Only an analysis archives the session.
        if not (content and archiving.is_archived(catalog, self._entry)):
            return None
        file = msgspec.msgpack.decode(content, type=_ReportFile)
        config_directory, project = (Path(path) if path else None for path in file.extension_directories)
        if file.inputs_hash != self._hash_inputs(InstalledExtensions(config_directory, project)):
            return None
        stored = msgspec.msgpack.decode(file.encoded_report, type=StoredReport)
        copied = find_copied_calls(stored.calls, entries, SessionIndexer(catalog))
        if copied != stored.copied or catalog.has_faults:
            return None
        report = stored.report
        simulation = SessionSimulation(stored.rule_results, cached_totals=stored.simulated_totals)
        set_findings(report, simulation, build_session_environment(catalog, stored.is_local))
        report.next = report.next and report.next.advance_to(time.time())
        return stored

    def build_report(self, session: "OpenSession") -> Report:
        """Analyze `session`, archive its profile, and replace its stored report."""
        # They import the whole analysis, which reading a stored report does not need.
        from ccproxy.analysis.next_options import estimate_next
        from ccproxy.sessions.session import find_installed_extensions, is_local_session

        catalog = self._catalog
        entry = self._entry
        self._file.remove()
        report, rule_results = session.build_report_and_rule_results()
        analysis = session.analysis
        caveats = list(report.caveats)
        simulation = SessionSimulation(rule_results)
        is_local = is_local_session(analysis.transcripts)
        set_findings(report, simulation, build_session_environment(catalog, is_local))
        archiving.archive_profiles(catalog, archiving.build_pending_profiles(catalog, entry, report.leaves))
        # The report of a partly deleted session also depends on its archived profile.
        is_complete = not (entry.deleted_transcripts or entry.archived_captures or catalog.has_faults)
        if is_complete and len(analysis.attributed_calls) >= MIN_CALL_COUNT:
            stored = StoredReport(
                replace(report, findings=[], caveats=caveats, next=estimate_next(analysis, 0)),
                rule_results,
                simulation.simulated_totals,
                extract_detail_inputs(analysis, report.agents),
                extract_call_units(report, analysis),
                list_session_calls(entry.session_id, analysis),
                session.get_copy_owners(),
                is_local,
            )
            self._write_report(stored, find_installed_extensions(analysis.transcripts))
        return report

    def _write_report(self, stored: StoredReport, extensions: InstalledExtensions) -> None:
        if encode_exactly(stored.report, Report) and encode_exactly(stored.detail_inputs, DetailInputs):
            config_directory, project = (str(path) if path else None for path in extensions.directories)
            encoded_report = memoryview(msgspec.msgpack.encode(stored))
            file = _ReportFile((config_directory, project), self._hash_inputs(extensions), encoded_report)
            self._file.write(msgspec.msgpack.encode(file))

    def _hash_inputs(self, extensions: InstalledExtensions) -> bytes:
        inputs = (
            self._entry.fingerprint,
            extensions.compute_fingerprint(),
            get_price_list_fingerprint(),
            get_local_timezone_fingerprint(),
        )
        return hash_key(ascii(inputs))

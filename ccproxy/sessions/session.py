"""An open session: its sources, and an analysis that is updated as they grow."""

import gc
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING

from ccproxy.analysis.report_builder import build_report
from ccproxy.analysis.session_analysis import SessionAnalysis
from ccproxy.analysis.tool_groups import build_tool_groups
from ccproxy.analysis.undo_log import UndoLimitError, UndoLog
from ccproxy.client.installed_extensions import InstalledExtensions
from ccproxy.models import TranscriptData
from ccproxy.pricing.prices import Prices
from ccproxy.schemas.session import Report
from ccproxy.sessions.session_sources import SessionSources
from ccproxy.store.transcript_discovery import IMPORTED_DIRECTORY
from ccproxy.tokens.counting import Tokenizer

# The advice is imported on demand, since a profile does not need it.
if TYPE_CHECKING:
    from ccproxy.analysis.advice.environment import AdviceEnvironment
    from ccproxy.analysis.advice.rule_results import RuleResults

# Given an analysis that has its sources, return the calls that belong to other sessions.
type FindCopied = Callable[[SessionAnalysis], Collection[int | str | None]]
type GetEnvironment = Callable[[SessionAnalysis], AdviceEnvironment]

_MIN_COLLECTED_CALL_COUNT = 1000


class OpenSession:
    """Call `refresh` before reading the analysis. With `is_live`, new calls are added incrementally."""

    def __init__(
        self,
        sources: SessionSources,
        tokenizer: Tokenizer,
        prices: Prices,
        find_copied: FindCopied = lambda _: (),
        is_live: bool = False,
    ) -> None:
        self.session_id = sources.session_id
        self.sources = sources
        self._tokenizer = tokenizer
        self._prices = prices
        self._find_copied = find_copied
        self._is_live = is_live
        self._generation = 0
        self._copied: Collection[int | str | None] = ()
        self.analysis = self._create_analysis()

    def refresh(self) -> bool:
        """Analyze new data on disk, and return whether there was any."""
        if not self.sources.refresh():
            return False
        attributed_calls = self.analysis.attributed_calls
        # Copies come first. Once the session has made a call, every later one is its own.
        is_past_copies = (
            self._generation == self.sources.generation
            and attributed_calls
            and not attributed_calls[-1].call.copied
        )
        if not (is_past_copies and self._try_incremental_update()):
            self._restart_analysis()
        self.analysis.advance(self._copied)
        return True

    def build_report(self, get_environment: GetEnvironment | None = None) -> Report:
        from ccproxy.analysis.advice.aggregate_savings import SessionSimulation
        from ccproxy.analysis.advice.environment import AdviceEnvironment
        from ccproxy.analysis.advice.report_findings import set_findings

        report, rule_results = self.build_report_and_rule_results()
        environment = get_environment(self.analysis) if get_environment else AdviceEnvironment()
        set_findings(report, SessionSimulation(rule_results), environment)
        return report

    def build_report_and_rule_results(self) -> tuple[Report, "RuleResults"]:
        """The report lacks only its findings, which `set_findings` derives from the rule results."""
        from ccproxy.analysis.advice.rule_runner import run_rules

        with self._tokenizer.cache_session_counts(self.session_id):
            self.refresh()
            report = self.build_report_without_findings()
            report.tool_groups = build_tool_groups(self.analysis)
            rule_results = run_rules(report, self.analysis)
        self.save_caches()
        return report, rule_results

    def build_report_without_findings(self) -> Report:
        """Build the report without findings, so that a live view needs no simulation."""
        return build_report(self.analysis, self.session_id)

    def get_copy_owners(self) -> dict[int, str]:
        """Return the owner's id by the key of each copied call, if `find_copied` names the owners."""
        return self._copied if isinstance(self._copied, dict) else {}

    def trim_undo_log(self, retained_count: int) -> None:
        """Free memory. A revision of more than `retained_count` changes then restarts the analysis."""
        self._undo_log.discard_oldest(retained_count)

    def save_caches(self) -> None:
        self._tokenizer.save()
        self._prices.save()

    def _restart_analysis(self) -> None:
        self._generation = self.sources.generation
        is_large = len(self.analysis.attributed_calls) >= _MIN_COLLECTED_CALL_COUNT
        self.analysis = self._create_analysis()
        if is_large:
            # The previous analysis has reference cycles, and would double the peak memory.
            gc.collect()
        self.analysis.update_sources(self.sources.captured_calls, self.sources.transcripts)
        self._copied = self._find_copied(self.analysis)

    def _try_incremental_update(self) -> bool:
        try:
            self.analysis.update_sources(self.sources.captured_calls, self.sources.transcripts)
        except UndoLimitError:
            return False
        return True

    def _create_analysis(self) -> SessionAnalysis:
        self._undo_log = UndoLog(enabled=self._is_live)
        return SessionAnalysis(
            self._tokenizer, self._prices, self._undo_log, find_installed_extensions(self.sources.transcripts)
        )


def find_installed_extensions(transcripts: list[TranscriptData]) -> InstalledExtensions:
    for transcript in transcripts:
        if transcript.cwd and (config_directory := _find_config_directory(transcript)):
            return InstalledExtensions(config_directory, Path(transcript.cwd))
    return InstalledExtensions()


def is_local_session(transcripts: list[TranscriptData]) -> bool:
    """Return whether this machine's settings apply. A session without transcripts was captured here."""
    return not transcripts or any(map(_find_config_directory, transcripts))


def _find_config_directory(transcript: TranscriptData) -> Path | None:
    """Return None for a transcript that was imported, or is outside a client's config directory."""
    config_directory = next(
        (parent.parent for parent in transcript.path.parents if parent.name == "projects"), None
    )
    return config_directory if config_directory and config_directory.name != IMPORTED_DIRECTORY else None

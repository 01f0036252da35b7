"""Keep the tables that need token counts current: `analyses`, `cost_records` and `advice`.

A session is analyzed once. No filter, grouping or time zone is part of a key.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec import Struct

from ccproxy.client.installed_extensions import InstalledExtensions, hash_definition_paths
from ccproxy.index.rollups import SLOT_SECONDS, Rollup
from ccproxy.schemas.cost_records import DELETED, NAME_NOT_ARCHIVED
from ccproxy.schemas.session import Report
from ccproxy.sessions import archiving
from ccproxy.sessions.catalog import SessionFiles
from ccproxy.sessions.indexer import IndexedSession, SessionIndexer
from ccproxy.sessions.process_pool import ProgressCallback, map_jobs
from ccproxy.store.checkpoint_files import CheckpointFile
from ccproxy.store.disk_cache import get_local_timezone_fingerprint
from ccproxy.store.faults import ReadFault
from ccproxy.store.transcript_archive import ArchivedProfile

if TYPE_CHECKING:
    from ccproxy.analysis.session_analysis import SessionAnalysis
    from ccproxy.sessions.session_repository import SessionRepository

# A full analysis takes about this many times as long as a summary.
ANALYSIS_SLOWDOWN = 20
# This bounds the memory of a query.
_SESSIONS_PER_READ = 250
# An interrupted run loses at most this many analyses that wait for their profiles to be archived.
_SESSIONS_PER_ARCHIVE_WRITE = 25


class FirstCallSize(Struct, array_like=True):
    started: float
    # Without what the user typed.
    tokens: int


class CachedAnalysis(Struct, array_like=True):
    # The number of the main agent's answered calls, by the UTC start of their slot.
    main_calls: dict[int, int]
    # The sum of the baselines of the main agent's priced calls.
    baseline_tokens_billed: int
    first_call: FirstCallSize | None
    # Some injections are missing from the cost records: a transcript is deleted, or does not show them.
    lacks_injections: bool
    rollup_count: int
    # These are stored as rows of the `cost_records` table.
    cost_rollups: list[Rollup] = []


class _AnalysisResult(Struct):
    analysis: CachedAnalysis
    # An encoded `RuleResults`. It is empty for a redacted export, which cannot be simulated, and None if
    # the rules were deferred.
    encoded_rule_results: bytes | None
    pending_archive: list[ArchivedProfile]
    faults: list[ReadFault]


_decode_analysis = msgspec.msgpack.Decoder(CachedAnalysis).decode


class AnalysisCache:
    def __init__(self, indexer: SessionIndexer) -> None:
        self._indexer = indexer
        self._database = indexer.database
        repository_key = (indexer.catalog.data_directory, tuple(indexer.catalog.roots))
        self._analyze = partial(_analyze_session, *repository_key)
        self._save_token_counts = partial(_save_token_counts, *repository_key)
        self._timezone_fingerprint = get_local_timezone_fingerprint()
        self._hash_definition_paths = cache(hash_definition_paths)
        self.get_installed_fingerprint = cache(self._compute_installed_fingerprint)

    def load_analyses(
        self, sessions: list[IndexedSession], progress: ProgressCallback | None = None
    ) -> Iterator[CachedAnalysis]:
        """Yield the analysis of each of `sessions`, with its cost rollups."""
        for batch, keys, incomplete in self._iterate_batches(sessions, "analyses", progress):
            analysis_rows = self._database.read("analyses", keys)
            cost_rows = self._database.read("cost_records", keys)
            self._database.close()
            for session, key in zip(batch, keys, strict=True):
                if key in analysis_rows:
                    analysis = _decode_analysis(analysis_rows[key][0][0])
                    analysis.cost_rollups = list(map(Rollup.from_row, cost_rows.get(key, ())))
                    if len(analysis.cost_rollups) == analysis.rollup_count:
                        yield analysis
                        continue
                yield (incomplete.pop(key, None) or self._reanalyze(session)).analysis

    def load_rule_results(
        self, sessions: list[IndexedSession], progress: ProgressCallback | None = None
    ) -> Iterator[bytes]:
        """Yield the encoded rule results of each of `sessions`."""
        for batch, keys, incomplete in self._iterate_batches(sessions, "advice", progress):
            rows = self._database.read("advice", keys)
            self._database.close()
            for session, key in zip(batch, keys, strict=True):
                if key in rows:
                    yield rows[key][0][0]
                else:
                    result = incomplete.pop(key, None) or self._reanalyze(session)
                    assert result.encoded_rule_results is not None, f"the rules of {key=} were deferred"
                    yield result.encoded_rule_results

    def build_key(self, session: IndexedSession, variant: str = "") -> bytes:
        """Return the key of rows that follow from the analysis of `session`."""
        entry = session.entry
        inputs = f"analysis {variant} {self.get_installed_fingerprint(session.summary.metadata.cwd)}"
        if entry.redacted or entry.archived_captures or entry.deleted_transcripts:
            # Costs that are stored by day are matched to calls in this machine's time zone.
            inputs += self._timezone_fingerprint
        return session.build_key(inputs)

    def _compute_installed_fingerprint(self, cwd: str | None) -> str:
        """Hash the installed extensions, since a listed skill's source is read from the disk."""
        project = Path(cwd) if cwd else None
        return "".join(
            InstalledExtensions(root.parent, project).compute_fingerprint(self._hash_definition_paths)
            for root in self._indexer.catalog.roots
        )

    def _iterate_batches(
        self,
        sessions: list[IndexedSession],
        table: Literal["analyses", "advice"],
        progress: ProgressCallback | None,
    ) -> Iterator[tuple[tuple[IndexedSession, ...], tuple[bytes, ...], dict[bytes, _AnalysisResult]]]:
        """Analyze the sessions that have no rows in `table`, then yield batches of sessions and their keys.

        The third value holds the results that were not stored because of a storage fault.
        """
        keys = list(map(self.build_key, sessions))
        stored_keys = self._database.list_keys(table)
        # A forked process must not inherit an open database.
        self._database.close()
        stale = {key: session for key, session in zip(keys, sessions, strict=True) if key not in stored_keys}
        incomplete = self._analyze_sessions(stale, table == "advice", progress) if stale else {}
        batches = zip(batched(sessions, _SESSIONS_PER_READ), batched(keys, _SESSIONS_PER_READ), strict=True)
        for batch, batch_keys in batches:
            yield batch, batch_keys, incomplete

    def _analyze_sessions(
        self, sessions: dict[bytes, IndexedSession], needs_rules: bool, progress: ProgressCallback | None
    ) -> dict[bytes, _AnalysisResult]:
        # Imported here, it is inherited by every forked process.
        import ccproxy.sessions.session_repository  # noqa: F401

        # The largest sessions run first, so that the workers finish at about the same time.
        keys = sorted(sessions, key=lambda key: -sessions[key].entry.size)
        jobs = [((sessions[key].entry, sessions[key].copied), sessions[key].entry.size) for key in keys]
        incomplete = {}
        analyze = partial(self._analyze, needs_rules=needs_rules)
        job_results = map_jobs(analyze, jobs, progress, ANALYSIS_SLOWDOWN, self._save_token_counts)
        results = zip(keys, job_results, strict=True)
        for batch in batched(results, _SESSIONS_PER_ARCHIVE_WRITE):
            # A session with rows is not analyzed again, so its profile must be in the archive before them.
            profiles = [profile for _, result in batch for profile in result.pending_archive]
            is_archived = self._archive_profiles(profiles)
            for key, result in batch:
                is_storable = is_archived or not result.pending_archive
                if is_storable or result.faults:
                    self._store_result(sessions[key], result)
                if result.faults or not is_storable:
                    incomplete[key] = result
        self._database.close()
        return incomplete

    def _archive_profiles(self, profiles: list[ArchivedProfile]) -> bool:
        """Return whether `profiles` were written."""
        catalog = self._indexer.catalog
        with catalog.tolerate_write_failure():
            catalog.archive.save_profiles(profiles)
            return True
        return False

    def _reanalyze(self, session: IndexedSession) -> _AnalysisResult:
        """Replace rows that are corrupt, or that another process has deleted."""
        result = self._analyze((session.entry, session.copied), needs_rules=True)
        self._save_token_counts()
        self._store_result(session, result)
        self._database.close()
        return result

    def _store_result(self, session: IndexedSession, result: _AnalysisResult) -> None:
        # An incomplete analysis is not stored, so that every run reports the fault until it is repaired.
        if result.faults:
            self._indexer.add_faults(session, result.faults)
            return
        key = self.build_key(session)
        encoded_analysis = msgspec.msgpack.encode(msgspec.structs.replace(result.analysis, cost_rollups=[]))
        self._database.write(
            "cost_records", key, [rollup.to_row() for rollup in result.analysis.cost_rollups]
        )
        if result.encoded_rule_results is not None:
            self._database.write("advice", key, [(result.encoded_rule_results,)])
        self._database.write("analyses", key, [(encoded_analysis,)])


def build_analysis(report: Report, analysis: "SessionAnalysis | None") -> CachedAnalysis:
    # It imports the whole analysis, which a run that finds everything in the index does not need.
    from ccproxy.index.cost_builder import build_cost_rollups

    calls = [call for call in report.calls() if not call.agent_id]
    answered_times = (call.started for call in calls if call.context_tokens and not call.side)
    rollups = build_cost_rollups(report, analysis)
    return CachedAnalysis(
        main_calls=dict(Counter(int(started - started % SLOT_SECONDS) for started in answered_times)),
        baseline_tokens_billed=sum(call.baseline_tokens or 0 for call in calls if call.cost_usd is not None),
        first_call=_find_first_call(report),
        lacks_injections=_lacks_injections(report),
        rollup_count=len(rollups),
        cost_rollups=rollups,
    )


def _find_first_call(report: Report) -> FirstCallSize | None:
    """Return the first main call, or None for a fork, which starts with another session's history."""
    first = next((call for call in report.calls() if call.is_main and call.is_billed), None)
    if not (first and first.context_tokens) or first.after:
        return None
    # The calls that it copied have numbers, but no rows.
    if min(call.number for call in report.calls()) > 1:
        return None
    return FirstCallSize(first.started, first.context_tokens - (first.conversation_tokens or 0))


def _lacks_injections(report: Report) -> bool:
    if report.lacks_agent_transcripts():
        return True
    names = {record.path[-1] for record in report.leaves}
    return DELETED in names or (report.totals.injected_tokens is None and NAME_NOT_ARCHIVED not in names)


@cache
def get_repository(data_directory: Path, roots: tuple[Path, ...]) -> "SessionRepository":
    # It imports the whole analysis, which a run that finds everything in the index does not need.
    from ccproxy.sessions.session_repository import SessionRepository

    return SessionRepository(data_directory, roots=list(roots))


def _save_token_counts(data_directory: Path, roots: tuple[Path, ...]) -> None:
    """It runs once for a batch of sessions: a write takes a quarter of the time of a short analysis."""
    get_repository(data_directory, roots).tokenizer.save()


def _analyze_session(
    data_directory: Path, roots: tuple[Path, ...], job: tuple[SessionFiles, frozenset[int]], needs_rules: bool
) -> _AnalysisResult:
    entry, copied = job
    repository = get_repository(data_directory, roots)
    fault_count = repository.catalog.faults.count
    with repository.tokenizer.cache_session_counts(entry.session_id):
        report, analysis = repository.load_report(entry, copied)
        # A session with a checkpoint is likely to change again, and `advise` can resume it if it does not.
        has_checkpoint = CheckpointFile(data_directory, entry.session_id, repository.tokenizer.name).exists()
        encoded_rule_results = None
        if needs_rules or not has_checkpoint:
            from ccproxy.analysis.advice.rule_runner import run_rules

            encoded_rule_results = msgspec.msgpack.encode(run_rules(report, analysis)) if analysis else b""
    return _AnalysisResult(
        build_analysis(report, analysis),
        encoded_rule_results,
        archiving.build_pending_profiles(repository.catalog, entry, report.leaves),
        repository.catalog.faults.list_since(fault_count),
    )

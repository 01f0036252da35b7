"""Remove the text that ccproxy stores of sessions. Their metrics are removed only on request."""

import shutil
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from ccproxy.errors import CcproxyError
from ccproxy.paths import LAB_RUN_GLOB
from ccproxy.sessions.catalog import SessionCatalog, SessionFiles, get_redacted_directory
from ccproxy.sessions.extraction import SessionMetrics, extract_metrics, get_imported_transcripts
from ccproxy.sessions.indexer import SessionIndexer, create_empty_sessions
from ccproxy.sessions.process_pool import ProgressCallback
from ccproxy.sessions.reported_quota import list_owned_feeds
from ccproxy.store import capture_removal, disk_cache, schema
from ccproxy.store.capture_reader import StoredSession
from ccproxy.store.full_export import sanitize_file_name
from ccproxy.store.transcript_archive import ArchivedTranscript
from ccproxy.store.transcript_discovery import TranscriptFile, get_project_roots


class PruneTarget(Struct):
    """What the data directory holds of one session. Claude Code's own transcripts are never part of it."""

    entry: SessionFiles
    imported_transcripts: list[TranscriptFile]
    archived_files: list[ArchivedTranscript]
    # A redacted export has only metrics.
    redacted_path: Path | None
    # The time of its latest value from the status line or the SDK.
    last_quota_time: float | None

    @property
    def last_active(self) -> float:
        return max(self.entry.last_active, self.last_quota_time or 0)

    @property
    def has_reported_quota(self) -> bool:
        return self.last_quota_time is not None

    @property
    def has_text(self) -> bool:
        return bool(self.entry.stored or self.imported_transcripts)

    @property
    def archived_call_count(self) -> int:
        """A call that was both captured and logged is in a row of each kind, so the larger sum is taken."""
        captured_count = sum(file.calls for file in self.archived_files if file.is_capture)
        logged_count = sum(file.calls for file in self.archived_files if not file.is_capture)
        return max(captured_count, logged_count)

    @property
    def has_client_transcript(self) -> bool:
        return len(self.entry.transcripts) > len(self.imported_transcripts)

    @property
    def has_exclusive_metrics(self) -> bool:
        """Whether the data directory has metrics that no present transcript can give again."""
        present_paths = {transcript.path for transcript in self.entry.transcripts}
        is_exclusive = any(file.path not in present_paths for file in self.archived_files)
        return self.has_text or is_exclusive or self.redacted_path is not None or self.has_reported_quota


def find_sessions_by_id(
    catalog: SessionCatalog, session_refs: list[str], deletes_metrics: bool
) -> list[PruneTarget]:
    """Return the targets of `session_refs`. A prefix is resolved as in every other command."""
    if not all(session_refs):
        raise CcproxyError("A session's id is empty. List the sessions with: ccproxy sessions")
    targets = _list_targets(catalog)
    entries = [target.entry for target in targets.values()]
    session_ids = dict.fromkeys(catalog.find(session_ref, entries).session_id for session_ref in session_refs)
    for session_id in session_ids:
        target = targets[session_id]
        if target.has_text or (deletes_metrics and (target.archived_files or target.has_exclusive_metrics)):
            continue
        if not target.has_client_transcript:
            raise CcproxyError(
                f"ccproxy has no text of session {session_id}, only metrics. "
                "To remove it from every total, add --delete-metrics."
            )
        raise CcproxyError(
            f"ccproxy has no text of session {session_id}. There is only Claude Code's own transcript, "
            "which prune does not change."
        )
    return [targets[session_id] for session_id in session_ids]


def find_idle_sessions(catalog: SessionCatalog, cutoff: float, deletes_metrics: bool) -> list[PruneTarget]:
    """Return the sessions with something to remove, and no call or transcript change at `cutoff` or later."""
    # The session may have been resumed under another config directory.
    active_ids = {
        file.session_id for file in catalog.archive.list_files() if _get_modified_time(file) >= cutoff
    }
    return [
        target
        for session_id, target in _list_targets(catalog).items()
        if target.last_active < cutoff
        and session_id not in active_ids
        and (target.has_exclusive_metrics if deletes_metrics else target.has_text)
    ]


def find_idle_lab_runs(data_directory: Path, cutoff: float) -> list[Path]:
    """Return the lab's run directories that have no file modified at `cutoff` or later."""
    runs = sorted(data_directory.glob(f"lab/{LAB_RUN_GLOB}"))
    return [run for run in runs if all(path.lstat().st_mtime < cutoff for path in (run, *run.rglob("*")))]


def measure_disk_usage(data_directory: Path) -> int:
    size = 0
    for path in data_directory.rglob("*"):
        with suppress(FileNotFoundError):
            size += path.lstat().st_size if path.is_file() else 0
    return size


def remove_paths(paths: list[Path]) -> None:
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def remove_outdated_caches(catalog: SessionCatalog) -> None:
    """Remove the cached text of deleted transcripts, whose sessions are not targets."""
    SessionIndexer(catalog).remove_outdated_data(create_empty_sessions(catalog.list_sessions()))


def prune_text(
    catalog: SessionCatalog, targets: list[PruneTarget], progress: ProgressCallback | None = None
) -> list[PruneTarget]:
    """Archive the metrics of `targets`, then remove their text. Return the pruned ones.

    A session with a corrupt row is skipped, since its metrics would be archived incomplete.
    """
    indexed = SessionIndexer(catalog).load_all_sessions(progress) if targets else []
    copied_keys = {session.entry.session_id: session.copied for session in indexed}
    sessions = [(target.entry, copied_keys.get(target.entry.session_id, frozenset())) for target in targets]
    readable = [
        (target, metrics)
        for target, metrics in zip(targets, extract_metrics(catalog, sessions, progress), strict=True)
        if not metrics.faults
    ]
    pruned = [target for target, _ in readable]
    all_metrics = [metrics for _, metrics in readable]
    if pruned:
        # The caches hold first prompts, and on a full disk their space is needed for the metrics.
        disk_cache.clear_all_caches(catalog.data_directory)
    try:
        _archive_metrics(catalog, all_metrics)
    except schema.StoreFull:
        capture_removal.delete_request_messages(catalog.data_directory, _get_stored_sessions(pruned))
        _archive_metrics(catalog, all_metrics)
    _remove_text(catalog.data_directory, pruned)
    return pruned


def prune_text_and_metrics(catalog: SessionCatalog, targets: list[PruneTarget]) -> None:
    if targets:
        disk_cache.clear_all_caches(catalog.data_directory)
    _remove_text(catalog.data_directory, targets)
    remove_paths([target.redacted_path for target in targets if target.redacted_path])
    catalog.archive.delete_sessions(
        [target.entry.session_id for target in targets],
        [file for target in targets for file in target.archived_files],
    )


def _list_targets(catalog: SessionCatalog) -> dict[str, PruneTarget]:
    entries = {entry.session_id: entry for entry in catalog.list_sessions()}
    quota_times: dict[str, float] = {}
    for feed in list_owned_feeds(catalog, entries):
        run_times = [run.last_time for run in feed.runs]
        quota_times[feed.session_id] = max([quota_times.get(feed.session_id, 0), *run_times])
        # A session that writes no transcript has only its readings.
        entries.setdefault(feed.session_id, SessionFiles(feed.session_id))
    archived_files: defaultdict[str, list[ArchivedTranscript]] = defaultdict(list)
    for file in catalog.list_archived_files():
        archived_files[file.session_id].append(file)
    redacted_paths = {
        path.stem: path for path in get_redacted_directory(catalog.data_directory).glob("*.json")
    }
    return {
        entry.session_id: PruneTarget(
            entry,
            get_imported_transcripts(catalog, entry),
            archived_files[entry.session_id],
            redacted_paths.get(entry.session_id),
            quota_times.get(entry.session_id),
        )
        for entry in entries.values()
    }


def _get_modified_time(file: ArchivedTranscript) -> float:
    try:
        return Path(file.path).stat().st_mtime
    except (OSError, ValueError):
        return file.modified


def _get_stored_sessions(targets: list[PruneTarget]) -> list[StoredSession]:
    return [target.entry.stored for target in targets if target.entry.stored]


def _archive_metrics(catalog: SessionCatalog, all_metrics: list[SessionMetrics]) -> None:
    catalog.archive.save_profiles([metrics.profile for metrics in all_metrics])
    catalog.archive.save_metrics((row for metrics in all_metrics for row in metrics.rows), is_durable=True)


def _remove_text(data_directory: Path, targets: list[PruneTarget]) -> None:
    imported_root = get_project_roots(data_directory)[-1]
    for target in targets:
        remove_paths(list(imported_root.glob(f"{sanitize_file_name(target.entry.session_id)}.[0-9]*")))
    try:
        capture_removal.delete_calls(data_directory, _get_stored_sessions(targets))
    finally:
        # A command that ran meanwhile may have cached the text again.
        if targets:
            disk_cache.clear_all_caches(data_directory)

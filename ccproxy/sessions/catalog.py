"""List the sessions, and group transcripts, captures and archive rows by session."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from msgspec import Struct

from ccproxy.client.projects import get_project_root
from ccproxy.client.session_variable import SESSION_ID_VARIABLE, get_enclosing_session_id
from ccproxy.errors import CcproxyError
from ccproxy.formats.json_utils import as_object, parse_object_or_empty, parse_time
from ccproxy.models import Exchange, TranscriptData
from ccproxy.schemas.omissions import Omission
from ccproxy.sessions.ownership import ArchiveOwnership
from ccproxy.sessions.session_sources import ReadExchanges, SessionSources
from ccproxy.store import schema
from ccproxy.store.capture_metrics import CaptureMetrics
from ccproxy.store.capture_reader import CaptureReader, StoredSession
from ccproxy.store.faults import FaultLog, ReadFault, print_notice_once, report_write_failure
from ccproxy.store.transcript_archive import ArchivedTranscript, TranscriptArchive
from ccproxy.store.transcript_discovery import (
    IMPORTED_DIRECTORY,
    TranscriptFile,
    build_transcript_file,
    find_all_transcripts,
    find_project_transcripts,
    find_session_directories,
    get_project_directory,
    get_project_roots,
    read_first_value,
    read_first_value_cached,
    resolve_session_id,
)


class SessionFiles(Struct):
    session_id: str
    transcripts: list[TranscriptFile] = []
    stored: StoredSession | None = None
    # An imported redacted export, used only if no better source exists.
    redacted: TranscriptFile | None = None
    # The archived transcripts by path. The client may have deleted their files.
    archived_transcripts: dict[str, ArchivedTranscript] = {}
    # The metrics of its captured calls whose text was pruned.
    archived_captures: list[ArchivedTranscript] = []
    # Set once reading it has met storage faults.
    omissions: list[Omission] = []

    @property
    def deleted_transcripts(self) -> list[ArchivedTranscript]:
        deleted = self.archived_transcripts.copy()
        for transcript in self.transcripts:
            deleted.pop(transcript.path, None)
        return [*deleted.values()]

    @property
    def last_active(self) -> float:
        times = [file.modified for file in self._list_files()]
        return max(*times, self.stored.last_started if self.stored else 0, 0)

    @property
    def project(self) -> str | None:
        main_first = sorted(self.transcripts, key=lambda transcript: transcript.agent_id is not None)
        cwd = read_first_value_cached(main_first[0].path, "cwd") if main_first else None
        archived = (*self.archived_transcripts.values(), *self.archived_captures)
        return get_project_root(cwd or next((file.cwd for file in archived if file.cwd), None))

    @property
    def fingerprint(self) -> str:
        """A value that changes whenever reading the session again could give another result."""
        file_states = "".join([f"\0{file.path}\0{file.fingerprint}" for file in self._list_files()])
        return f"{self.stored or self.redacted} {self.omissions or ''} {len(self.transcripts)}{file_states}"

    @property
    def size(self) -> int:
        """The approximate number of bytes to read, for distributing work."""
        return sum(transcript.size for transcript in self.transcripts) + 20_000 * (
            self.stored.calls if self.stored else 1
        )

    def _list_files(self) -> list[TranscriptFile | ArchivedTranscript]:
        if self.redacted:
            return [self.redacted]
        return [*self.transcripts, *self.deleted_transcripts, *self.archived_captures]


class SessionCatalog:
    """`roots` are the `projects` directories to search: by default the client's, then the imports'."""

    def __init__(self, data_directory: Path, roots: list[Path] | None = None) -> None:
        self.data_directory = data_directory
        self.faults = FaultLog()
        self._has_failed_write = False
        self.archive = TranscriptArchive(data_directory, self.faults)
        self.roots = get_project_roots(data_directory) if roots is None else roots
        # An import stays until it is pruned, so only the client's transcripts need archiving.
        client_roots = [root for root in self.roots if root != get_project_roots(data_directory)[-1]]
        self.ownership = ArchiveOwnership(self.archive, client_roots)

    @property
    def has_faults(self) -> bool:
        """Whether a read of any store, or a write to the archive, has failed."""
        return bool(self.faults.count) or self._has_failed_write

    def is_client_transcript(self, path: str) -> bool:
        """Return whether the transcript at `path` is, or was, in one of the client's directories."""
        return self.ownership.is_under_root(path)

    @contextmanager
    def tolerate_write_failure(self) -> Iterator[None]:
        """Report a failed write to the archive, which must not stop a reading command."""
        try:
            yield
        except CcproxyError as error:
            self._has_failed_write = True
            if all(fault.message != str(error) for fault in self.faults):
                report_write_failure(self.data_directory, error)

    def list_omissions(self, session_id: str | None = None) -> list[Omission]:
        """Return the faults met so far that may hide calls of `session_id`, or by default of any session."""
        count = sum(
            fault.may_hide_calls and (session_id is None or fault.session_id in (None, session_id))
            for fault in self.faults
        )
        return [Omission("corrupt_records", count)] if count else []

    def _add_archived_file(
        self, entry: SessionFiles, file: ArchivedTranscript, present: TranscriptFile | None
    ) -> None:
        """Add the archive row `file` to `entry`.

        A running client recreates a transcript that was deleted. The new file gets a separate row.
        """
        if file.is_capture:
            entry.archived_captures.append(file)
            return
        key = file.path
        if present and present.fingerprint != file.fingerprint and file.calls and file.last_time:
            started = parse_time(read_first_value(file.path, "timestamp"))
            if (started is None or started > file.last_time) and os.path.exists(file.path):  # noqa: PTH110
                key = f"{file.path} {file.fingerprint}"
                file = self.archive.rename_file(file, key)
        entry.archived_transcripts[key] = file

    def is_main_file(self, real_path: Path) -> bool:
        return self.ownership.is_root(real_path.parent.parent) and any(
            not transcript.agent_id
            for transcript in find_project_transcripts(str(real_path.parent), real_path.stem)
        )

    def list_sessions(self) -> list[SessionFiles]:
        """Return every session, the latest first."""
        transcripts = {transcript.path: transcript for transcript in find_all_transcripts(self.roots)}
        entries_by_id = group_by_session(list(transcripts.values()))
        for file in self.list_archived_files():
            if file.session_id not in entries_by_id:
                entries_by_id[file.session_id] = SessionFiles(file.session_id)
            self._add_archived_file(entries_by_id[file.session_id], file, transcripts.get(file.path))
        with self._open_captures(CaptureReader(self.data_directory, self._add_capture_fault)) as reader:
            for stored in reader.list_sessions():
                entries_by_id.setdefault(stored.session_id, SessionFiles(stored.session_id)).stored = stored
        for path in get_redacted_directory(self.data_directory).glob("*.json"):
            try:
                export = build_transcript_file(str(path), path.stat(), None, path.stem)
                if path.stem not in entries_by_id or _is_export_preferred(export, entries_by_id[path.stem]):
                    entries_by_id[path.stem] = SessionFiles(path.stem, redacted=export)
            except OSError as error:
                self.faults.add(ReadFault(path, f"Cannot read {path}: {error.strerror}.", path.stem))
        return sorted(entries_by_id.values(), key=lambda entry: entry.last_active, reverse=True)

    def list_archived_files(self) -> list[ArchivedTranscript]:
        """Return the archive's rows that count for the config directory in use."""
        if files := self.archive.list_files():
            self.ownership.resolve_moves(files)
            with self.tolerate_write_failure():
                self.ownership.save()
        return list(filter(self.ownership.is_owned, files))

    def find(self, session_ref: str | None, entries: list[SessionFiles] | None = None) -> SessionFiles:
        """Return the session whose id is, or starts with, `session_ref`.

        The default is the enclosing session, else this project's latest, else the latest of any project.
        """
        entries = entries or self.list_sessions()
        if not entries:
            raise CcproxyError(self.describe_no_sessions())
        if session_ref is None:
            if enclosing := find_enclosing_session(entries):
                return enclosing
            if session_id := get_enclosing_session_id():
                print_notice_once(f"{describe_unknown_session(session_id)} Using the latest session instead.")
            # A file with no `cwd` holds only bookkeeping.
            usable = (entry for entry in entries if entry.stored or entry.project)
            project_directories = get_current_project_directories()
            in_project = (entry for entry in entries if entry.project in project_directories)
            return next(in_project, None) or next(usable, entries[0])
        matches = [entry for entry in entries if entry.session_id == session_ref]
        if not matches:
            matches = [entry for entry in entries if entry.session_id.startswith(session_ref)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            ids = ", ".join(entry.session_id for entry in matches[:3])
            raise CcproxyError(
                f"{len(matches)} sessions start with {session_ref} ({ids}). Use a longer prefix."
            )
        raise CcproxyError(
            f"No session or file matches {session_ref}. List the sessions with: ccproxy sessions"
        )

    def describe_no_sessions(self) -> str:
        root_paths = ", ".join(map(str, self.roots[:-1] or self.roots))
        return (
            f"No sessions found. Looked for transcripts in {root_paths}, "
            f"and for captures in {self.data_directory}. "
            "Set CLAUDE_CONFIG_DIR if Claude Code keeps them elsewhere. "
            "Start a session with `ccproxy run -- claude`, or try `ccproxy --example report`."
        )

    def open_sources(self, entry: SessionFiles, is_listed: bool = True) -> SessionSources:
        """Return the sources of `entry`, which track its files when they move.

        `is_listed` means that `entry` comes from a current listing, which the first read can reuse.
        """
        session_id = entry.session_id
        directories = {
            get_project_directory(transcript.path, transcript.session_id) for transcript in entry.transcripts
        }
        unused_listing = [entry.transcripts] if is_listed else []

        def list_files() -> list[TranscriptFile]:
            if unused_listing:
                return _sort_main_first(unused_listing.pop())
            directories.update(find_session_directories(session_id, self.roots))
            return _sort_main_first(
                [
                    transcript
                    for directory in sorted(directories)
                    for transcript in _find_session_transcripts(directory, session_id)
                ]
            )

        def read_deleted_transcripts(present: list[TranscriptFile]) -> list[TranscriptData]:
            if is_listed and present == _sort_main_first(entry.transcripts):
                return self.archive.read_transcripts(entry.deleted_transcripts)
            current_entry = SessionFiles(session_id, present)
            by_path = {transcript.path: transcript for transcript in present}
            for file in filter(self.ownership.is_owned, self.archive.list_files(session_id)):
                self._add_archived_file(current_entry, file, by_path.get(file.path))
            return self.archive.read_transcripts(current_entry.deleted_transcripts)

        if not is_listed:
            read_captures = partial(self._read_archived_captures, session_id)
            return SessionSources(
                session_id,
                self._create_exchange_reader(session_id),
                list_files,
                read_deleted_transcripts,
                read_captures,
            )
        exchanges = self._create_exchange_reader(session_id) if entry.stored else lambda _: ()
        read_captures = partial(self.archive.read_captures, entry.archived_captures)
        return SessionSources(session_id, exchanges, list_files, read_deleted_transcripts, read_captures)

    def open_sources_at_path(self, path: Path) -> SessionSources:
        """Return the sources of a transcript outside the roots, with its subagents and any capture."""
        session_id = (
            path.stem if _is_uuid(path.stem) else read_first_value_cached(str(path), "sessionId") or path.stem
        )
        known_paths = [path]

        def list_files() -> list[TranscriptFile]:
            if not known_paths[-1].exists():
                known_paths.extend(
                    Path(directory, path.name)
                    for directory in find_session_directories(path.stem, [path.parent.parent])
                )
            main_file = build_transcript_file(str(known_paths[-1]), known_paths[-1].stat(), None, session_id)
            sibling_files = _find_session_transcripts(str(known_paths[-1].parent), session_id)
            return [
                main_file,
                *(
                    transcript
                    for transcript in sibling_files
                    if transcript.agent_id and transcript.path != main_file.path
                ),
            ]

        read_captures = partial(self._read_archived_captures, session_id)
        return SessionSources(
            session_id,
            self._create_exchange_reader(session_id),
            list_files,
            read_archived_captures=read_captures,
        )

    def _read_archived_captures(self, session_id: str) -> list[CaptureMetrics]:
        return self.archive.read_captures(
            [file for file in self.archive.list_files(session_id) if file.is_capture]
        )

    def _create_exchange_reader(self, session_id: str) -> ReadExchanges:
        reader = CaptureReader(self.data_directory, partial(self._add_capture_fault, session_id=session_id))

        def read_exchanges(after: int) -> Iterator[tuple[int, Exchange]]:
            with self._open_captures(reader):
                yield from reader.read_exchanges(session_id, after)

        return read_exchanges

    @contextmanager
    def _open_captures(self, reader: CaptureReader) -> Iterator[CaptureReader]:
        """A fault of the capture database ends the caller's block, and is not raised."""
        try:
            # An open connection would prevent `prune` from reclaiming disk space.
            with closing(reader):
                yield reader
        except CcproxyError as error:
            self._add_capture_fault(error)

    def _add_capture_fault(self, error: CcproxyError, session_id: str | None = None) -> None:
        self.faults.add(ReadFault(self.data_directory / schema.FILE_NAME, str(error), session_id))


def _is_export_preferred(export: TranscriptFile, entry: SessionFiles) -> bool:
    """Return whether `export` has more detail than `entry`: archived metrics win only with more calls."""
    if entry.transcripts or entry.stored or entry.archived_captures:
        return False
    report = as_object(parse_object_or_empty(Path(export.path).read_bytes()).get("report"))
    call_count = as_object(report.get("totals")).get("calls")
    return isinstance(call_count, int) and call_count >= sum(file.calls for file in entry.deleted_transcripts)


def group_by_session(transcripts: list[TranscriptFile]) -> dict[str, SessionFiles]:
    entries_by_id: dict[str, SessionFiles] = {}
    for transcript in transcripts:
        session_id = resolve_session_id(transcript)
        entries_by_id.setdefault(session_id, SessionFiles(session_id)).transcripts.append(transcript)
    return entries_by_id


def find_enclosing_session(entries: list[SessionFiles]) -> SessionFiles | None:
    """Return the session inside which this command runs."""
    session_id = get_enclosing_session_id()
    return next((entry for entry in entries if entry.session_id == session_id), None)


def describe_unknown_session(session_id: str) -> str:
    return f"{SESSION_ID_VARIABLE} names session {session_id}, of which no transcript or capture was found."


def get_current_project_directories() -> set[str]:
    """Return the working directory and its parents up to the root of its git repository."""
    project_directory = Path(get_project_root(os.path.realpath(os.curdir)) or os.curdir)
    directories = [project_directory, *project_directory.parents]
    root_index = next(
        (index for index, directory in enumerate(directories) if (directory / ".git").exists()), 0
    )
    return set(map(str, directories[: root_index + 1]))


def get_redacted_directory(data_directory: Path) -> Path:
    return data_directory / IMPORTED_DIRECTORY / "reports"


def _is_uuid(text: str) -> bool:
    return len(text) == 36 and text.count("-") == 4


def _find_session_transcripts(directory: str, session_id: str) -> list[TranscriptFile]:
    return [
        transcript
        for transcript in find_project_transcripts(directory, session_id)
        if resolve_session_id(transcript) == session_id
    ]


def _sort_main_first(transcripts: list[TranscriptFile]) -> list[TranscriptFile]:
    return sorted(transcripts, key=lambda transcript: transcript.agent_id is not None)

"""Keep the `search` table current: each session's prompts, file paths and shell commands.

It is filled by the first search or by `web`, so that no other command pays for it. Its keys start with the
session's state, so the text is deleted with the other rows once a transcript is.
"""

from collections.abc import Iterator
from functools import partial
from itertools import batched

import msgspec

from ccproxy.analysis.timeline.session_timeline import Timeline
from ccproxy.client.tools import EDIT_TOOLS, READ_TOOL, SHELL_TOOLS, get_subject_field
from ccproxy.formats.json_utils import as_text, parse_object_or_empty
from ccproxy.schemas.stats import SearchMatch
from ccproxy.sessions.catalog import SessionCatalog, SessionFiles
from ccproxy.sessions.indexer import IndexedSession, SessionIndexer
from ccproxy.sessions.process_pool import ProgressCallback, map_jobs
from ccproxy.sessions.summaries import build_transcript_timeline

# Reading with the text takes about this many times as long as a summary.
_READ_SLOWDOWN = 5
# This bounds the memory of a search.
_SESSIONS_PER_READ = 100
# The variants of a session's key. A search scans only the first, which has one line for each entry.
_TEXT = "text"
_ENTRIES = "entries"

_decode_entries = msgspec.msgpack.Decoder(list[SearchMatch]).decode


def normalize_text(text: str) -> str:
    """Return `text` in the form that is compared: one line without case, with one kind of slash."""
    return _join_lines(text).casefold().replace("\\", "/")


def _join_lines(text: str) -> str:
    """It also escapes lone surrogates, which cannot be encoded."""
    return " ".join(text.split()).encode(errors="backslashreplace").decode()


class SearchIndex:
    def __init__(self, indexer: SessionIndexer) -> None:
        self._catalog = indexer.catalog
        self._database = indexer.database

    def load_texts(
        self, sessions: list[IndexedSession], progress: ProgressCallback | None = None
    ) -> Iterator[tuple[IndexedSession, bytes]]:
        """Yield each of `sessions` with its normalized text in UTF-8, in any order."""
        return self._load_values(sessions, _TEXT, progress)

    def load_entries(
        self, sessions: list[IndexedSession]
    ) -> Iterator[tuple[IndexedSession, list[SearchMatch]]]:
        """Yield each of `sessions` with the original of each line of its text, in any order."""
        for session, value in self._load_values(sessions, _ENTRIES, None):
            yield session, _decode_entries(value)

    def _load_values(
        self, sessions: list[IndexedSession], variant: str, progress: ProgressCallback | None
    ) -> Iterator[tuple[IndexedSession, bytes]]:
        stale = []
        for batch in batched(sessions, _SESSIONS_PER_READ):
            keys = [session.build_key(variant) for session in batch]
            rows = self._database.read("search", keys)
            for session, key in zip(batch, keys, strict=True):
                if key in rows:
                    yield session, rows[key][0][0]
                else:
                    stale.append(session)
        # A forked process must not inherit an open database.
        self._database.close()
        jobs = [((session.entry, session.copied), session.entry.size) for session in stale]
        results = map_jobs(partial(_read_session, self._catalog), jobs, progress, _READ_SLOWDOWN)
        for session, (values, is_complete) in zip(stale, results, strict=True):
            if is_complete:
                for name, value in values.items():
                    self._database.write("search", session.build_key(name), [(value,)])
            yield session, values[variant]
        self._database.close()


def _read_session(
    catalog: SessionCatalog, job: tuple[SessionFiles, frozenset[int]]
) -> tuple[dict[str, bytes], bool]:
    """Return the session's values by key variant, and whether no storage fault was met."""
    fault_count = catalog.faults.count
    entries: dict[str, SearchMatch] = {}
    for entry in _extract_entries(catalog, *job):
        entry.text = _join_lines(entry.text)
        if entry.text:
            entries.setdefault(entry.text, entry)
    values = {
        _TEXT: "".join(f"{normalize_text(text)}\n" for text in entries).encode(),
        _ENTRIES: msgspec.msgpack.encode(list(entries.values())),
    }
    return values, catalog.faults.count == fault_count


def _extract_entries(
    catalog: SessionCatalog, files: SessionFiles, copied: frozenset[int]
) -> Iterator[SearchMatch]:
    if files.transcripts or files.stored:
        timeline = _build_timeline(catalog, files, copied)
        for number in range(1, len(timeline.messages) + 1):
            yield SearchMatch("prompt", timeline.messages.get_prompt(number).text, number)
        yield from _extract_tool_entries(timeline)
    yield SearchMatch("session", files.session_id, None)


def _extract_tool_entries(timeline: Timeline) -> Iterator[SearchMatch]:
    for timeline_call in timeline.calls:
        for block in timeline_call.call.reply:
            if block.name and block.name in (READ_TOOL, *EDIT_TOOLS, *SHELL_TOOLS):
                arguments = parse_object_or_empty(block.text.encode(errors="replace"))
                text = as_text(arguments.get(get_subject_field(block.name)))
                yield SearchMatch(
                    "command" if block.name in SHELL_TOOLS else "file", text, timeline_call.message
                )


def _build_timeline(catalog: SessionCatalog, files: SessionFiles, copied: frozenset[int]) -> Timeline:
    sources = catalog.open_sources(files)
    if not (files.stored or files.archived_captures):
        return build_transcript_timeline(sources, copied)
    # Only the analysis finds the typed text of a captured call. It is slow to import.
    from ccproxy.pricing.prices import Prices
    from ccproxy.sessions.session import OpenSession
    from ccproxy.tokens.counting import UNCOUNTED, Tokenizer

    prices = Prices(catalog.data_directory)
    session = OpenSession(sources, Tokenizer(UNCOUNTED), prices, lambda _: copied)
    session.refresh()
    return session.analysis.timeline

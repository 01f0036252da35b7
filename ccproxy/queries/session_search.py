"""Find the sessions that have a text in a prompt, a file path or a shell command."""

import re

from msgspec.structs import replace

from ccproxy.queries.history import IndexedHistory
from ccproxy.schemas.stats import SearchMatch
from ccproxy.sessions.indexer import IndexedSession
from ccproxy.sessions.search_index import SearchIndex, normalize_text

_EXCERPT_CHARACTERS = 160
# An excerpt starts this many characters before the match.
_LEADING_CHARACTERS = 20


class SessionSearch:
    """In `text`, `*` and `**/` match any characters, and `?` matches one."""

    def __init__(self, history: IndexedHistory, text: str) -> None:
        self._observer = history.observer
        self._index = SearchIndex(history.indexer)
        pattern = _normalize_pattern(text)
        # The fragments between the stars are searched for in turn, which needs no backtracking.
        self._fragments = [
            re.compile(re.escape(fragment).replace(r"\?", ".")) for fragment in pattern.split("*")
        ]
        self._longest_literal = _find_longest_literal(pattern)
        # By session id: the index of the first matching entry.
        self._entry_indexes: dict[str, int] = {}

    def find_session_ids(self, sessions: list[IndexedSession]) -> set[str]:
        progress = self._observer.create_progress("Indexing prompts")
        for session, text in self._index.load_texts(sessions, progress):
            index = self._find_line_index(text)
            if index is not None:
                self._entry_indexes[session.entry.session_id] = index
        return set(self._entry_indexes)

    def load_matches(self, sessions: list[IndexedSession]) -> dict[str, SearchMatch]:
        """Return by id an excerpt of the first match in each of `sessions`, which must have been found."""
        matches = {}
        for session, entries in self._index.load_entries(sessions):
            index = self._entry_indexes[session.entry.session_id]
            # A transcript can be deleted between the two reads.
            if index < len(entries):
                entry = entries[index]
                matches[session.entry.session_id] = replace(entry, text=self._build_excerpt(entry.text))
        return matches

    def _find_line_index(self, text: bytes) -> int | None:
        literal = self._longest_literal.encode()
        position = text.find(literal)
        while position >= 0:
            start = text.rfind(b"\n", 0, position) + 1
            end = text.index(b"\n", position)
            if self._matches_line(text[start:end].decode()):
                return text.count(b"\n", 0, start)
            position = text.find(literal, end + 1, -1)
        return None

    def _matches_line(self, line: str) -> bool:
        position = 0
        for fragment in self._fragments:
            match = fragment.search(line, position)
            if not match:
                return False
            position = match.end()
        return True

    def _build_excerpt(self, text: str) -> str:
        start = max(0, normalize_text(text).find(self._longest_literal) - _LEADING_CHARACTERS)
        end = start + _EXCERPT_CHARACTERS
        prefix = "…" if start else ""
        suffix = "…" if end < len(text) else ""
        return prefix + text[start:end] + suffix


def split_excerpt(excerpt: str, search: str) -> tuple[str, str, str]:
    """Split `excerpt` around the longest literal of `search`. The middle is empty if that is not found."""
    literal = _find_longest_literal(_normalize_pattern(search))
    match = re.search(re.escape(literal), excerpt.replace("\\", "/"), re.IGNORECASE)
    start, end = match.span() if match else (0, 0)
    return excerpt[:start], excerpt[start:end], excerpt[end:]


def _normalize_pattern(search: str) -> str:
    return normalize_text(search).replace("**/", "*")


def _find_longest_literal(pattern: str) -> str:
    return max(re.split(r"[*?]", pattern), key=len)

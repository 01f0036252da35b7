"""A model of one agent's `readFileState` table.

Before each call the client sends a diff of every watched file that has changed. An Edit or a Write
starts watching a file; a Read, or the diff itself, stops it. A rebuild replaces the table with one
derived from the history, which can hold an older state of the file.
"""

from heapq import nlargest
from itertools import islice
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ccproxy.analysis.undo_log import UndoLog
from ccproxy.client.read_file_state_rules import ReadFileStateRules
from ccproxy.schemas.files import ReadExtent


class ReadFileEntry(Struct, frozen=True):
    is_watched: bool
    # Whether the file has changed since the client stored this copy.
    is_stale: bool = False
    # Whether a rebuild reloads the file from disk, so that this entry is never stale.
    reloads_on_rebuild: bool = False
    extent: ReadExtent | None = None
    # The order in the history. A table that exceeds its capacity retains the latest entries.
    sequence_number: int = 0

    @property
    def has_pending_diff(self) -> bool:
        return self.is_watched and self.is_stale


class ReadFileState:
    """`read`, `edit` and `write` apply the tool of that name."""

    def __init__(self, rules: ReadFileStateRules, undo_log: UndoLog | None = None) -> None:
        self.rules = rules
        self._undo_log = undo_log or UndoLog()
        self.live_entries: dict[str, ReadFileEntry] = {}
        # The keys whose diff the next call would carry. It is a dict because the undo log supports no sets.
        self.pending_diffs: dict[str, None] = {}
        # The entries that a rebuild would derive from the history.
        self._history_entries: dict[str, ReadFileEntry] = {}
        # The entries for which the transcript, which a resume reads, has less than the in-memory history.
        self._resume_overrides: dict[str, ReadFileEntry | None] = {}
        self._instruction_keys: dict[str, None] = {}
        self._sequence_number = 0

    def is_watched(self, key: str) -> bool:
        return key in self.live_entries and self.live_entries[key].is_watched

    def read(self, key: str, extent: ReadExtent, is_last_in_reply: bool = True) -> None:
        if extent == "unchanged":
            return
        self._set_live_entry(key, ReadFileEntry(is_watched=False, extent=extent))
        release = self.rules.release
        if extent == "whole" or release.rebuild_follows_partial_reads:
            entry = ReadFileEntry(is_watched=not release.rebuild_follows_edits, extent=extent)
            self._set_history_entry(key, entry, is_last_in_reply)

    def predict_read_extent(self, key: str, extent: ReadExtent) -> ReadExtent:
        """Return the extent that the client would answer a Read of `extent` with."""
        entry = self.live_entries.get(key)
        is_up_to_date = entry and not entry.is_stale and entry.extent == extent
        return "unchanged" if is_up_to_date and self.rules.release.stubs_reads else extent

    def attach_file(self, key: str) -> None:
        self._set_live_entry(key, ReadFileEntry(is_watched=False, extent="whole"))

    def edit(self, key: str) -> None:
        self.mark_stale(key)
        self._set_live_entry(key, ReadFileEntry(is_watched=True))
        if self.rules.release.rebuild_follows_edits:
            self._set_history_entry(key, ReadFileEntry(is_watched=True, reloads_on_rebuild=True))

    def write(self, key: str, is_last_in_reply: bool = True) -> None:
        self.mark_stale(key)
        self._set_live_entry(key, ReadFileEntry(is_watched=True))
        self._set_history_entry(key, ReadFileEntry(is_watched=True), is_last_in_reply)

    def load_instructions(self, key: str, at_start: bool) -> None:
        """Load an instructions file. That of a subdirectory is loaded later, by the first Read in it."""
        if at_start and self.rules.watches_instructions:
            self._undo_log.put(self._instruction_keys, key, None)
        if key not in self.live_entries and (key in self._instruction_keys or not at_start):
            self._set_live_entry(key, ReadFileEntry(is_watched=True))

    def mark_stale(self, key: str) -> None:
        """Record that the file changed on disk."""
        if entry := self.live_entries.get(key):
            self._set_live_entry(key, replace(entry, is_stale=True))
        entry = self._history_entries.get(key)
        if entry and not entry.reloads_on_rebuild:
            self._undo_log.put(self._history_entries, key, replace(entry, is_stale=True))
        if entry := self._resume_overrides.get(key):
            self._undo_log.put(self._resume_overrides, key, replace(entry, is_stale=True))

    def send_diff(self, key: str) -> None:
        """Record that the client sent the file's diff."""
        self._set_live_entry(key, ReadFileEntry(is_watched=False, extent="whole"))
        if self.rules.release.rebuild_follows_diffs:
            self._set_history_entry(key, ReadFileEntry(is_watched=True))

    def reload_after_hook(self, key: str) -> None:
        """Record that a hook changed the file, and that the client reloaded it instead of sending a diff."""
        self.mark_stale(key)
        self._set_live_entry(key, ReadFileEntry(is_watched=True))

    def remove_key(self, key: str) -> None:
        for mapping in (self.live_entries, self.pending_diffs, self._history_entries, self._resume_overrides):
            self._discard_key(mapping, key)

    def start_prompt(self) -> None:
        if self.rules.rebuilds_every_prompt:
            self._replace_live_entries(self.compute_rebuilt_entries(is_resume=False))

    def resume(self) -> None:
        self._replace_live_entries(self.compute_rebuilt_entries())
        for key, entry in self._resume_overrides.items():
            if entry:
                self._undo_log.put(self._history_entries, key, entry)
            else:
                self._undo_log.remove(self._history_entries, key)
        self._undo_log.assign(self, "_resume_overrides", {})

    def compact(self) -> None:
        self._replace_live_entries({})
        # Until the process exits, the history that each prompt rebuilds from retains the compacted turns.
        if self.rules.rebuilds_every_prompt:
            self._undo_log.assign(self, "_resume_overrides", dict.fromkeys(self._history_entries))
        else:
            self._undo_log.assign(self, "_history_entries", {})
            self._undo_log.assign(self, "_resume_overrides", {})

    def compute_rebuilt_entries(self, is_resume: bool = True) -> dict[str, ReadFileEntry]:
        """Return the entries that a rebuild would produce, without applying them."""
        entries: dict[str, ReadFileEntry] = {}
        for key in self._history_entries:
            if entry := self._get_history_entry(key, is_resume):
                entries[key] = entry
        if len(entries) > self.rules.capacity:
            latest_keys = nlargest(self.rules.capacity, entries, key=lambda key: entries[key].sequence_number)
            entries = {key: entries[key] for key in reversed(latest_keys)}
        return entries | dict.fromkeys(self._instruction_keys, ReadFileEntry(is_watched=True))

    def expects_diff_on_prompt(self, key: str) -> bool:
        if self.rules.rebuilds_every_prompt:
            return self._expects_diff_on_rebuild(key, is_resume=False)
        return key in self.pending_diffs

    def expects_diff_on_resume(self, key: str) -> bool:
        return self._expects_diff_on_rebuild(key, is_resume=True)

    def is_watched_after_resume(self, key: str) -> bool:
        if key in self._instruction_keys:
            return True
        entry = self._get_history_entry(key, is_resume=True)
        return entry is not None and entry.is_watched and self._is_within_capacity(entry, is_resume=True)

    def _expects_diff_on_rebuild(self, key: str, is_resume: bool) -> bool:
        entry = self._get_history_entry(key, is_resume)
        if not (entry and entry.has_pending_diff) or key in self._instruction_keys:
            return False
        return self._is_within_capacity(entry, is_resume)

    def _get_history_entry(self, key: str, is_resume: bool) -> ReadFileEntry | None:
        if is_resume and key in self._resume_overrides:
            return self._resume_overrides[key]
        return self._history_entries.get(key)

    def _is_within_capacity(self, entry: ReadFileEntry, is_resume: bool) -> bool:
        """Return whether a rebuild retains `entry`. For an old one, the scan stops after `capacity` keys."""
        capacity = self.rules.capacity
        if len(self._history_entries) <= capacity:
            return True
        entries = (self._get_history_entry(key, is_resume) for key in reversed(self._history_entries))
        later_entries = (
            other for other in entries if other and other.sequence_number > entry.sequence_number
        )
        return len(list(islice(later_entries, capacity))) < capacity

    def _replace_live_entries(self, entries: dict[str, ReadFileEntry]) -> None:
        self._undo_log.assign(self, "live_entries", entries)
        self._undo_log.assign(self, "pending_diffs", find_pending_diffs(entries))

    def _set_live_entry(self, key: str, entry: ReadFileEntry) -> None:
        self._undo_log.put(self.live_entries, key, entry)
        if entry.has_pending_diff:
            self._undo_log.put(self.pending_diffs, key, None)
        else:
            self._discard_key(self.pending_diffs, key)

    def _set_history_entry(self, key: str, entry: ReadFileEntry, is_last_in_reply: bool = True) -> None:
        if is_last_in_reply or not self.rules.release.resume_drops_parallel_calls:
            self._discard_key(self._resume_overrides, key)
        elif key not in self._resume_overrides:
            self._undo_log.put(self._resume_overrides, key, self._history_entries.get(key))
        self._undo_log.assign(self, "_sequence_number", self._sequence_number + 1)
        self._undo_log.put(self._history_entries, key, replace(entry, sequence_number=self._sequence_number))

    def _discard_key(self, mapping: dict[str, Any], key: str) -> None:
        if key in mapping:
            self._undo_log.remove(mapping, key)


def find_pending_diffs(entries: dict[str, ReadFileEntry]) -> dict[str, None]:
    """Return the keys of the entries that are watched and stale, as an ordered set."""
    return {key: None for key, entry in entries.items() if entry.has_pending_diff}

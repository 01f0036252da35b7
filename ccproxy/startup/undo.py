"""Revert applied setting overrides in any order. Overrides of the same key form a stack in the record."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from ccproxy.client import settings
from ccproxy.errors import CcproxyError
from ccproxy.paths import get_config_directories
from ccproxy.schemas.startup import SettingsChange
from ccproxy.startup.pending_edits import PendingSettingsEdits
from ccproxy.store.applied_settings import (
    SETUP_ID,
    AppliedOverride,
    SettingsEdit,
    get_next_timestamp,
    read_applied_entries,
)


def undo_overrides(
    ids: Sequence[str], project: Path, data_directory: Path, confirm: Callable[[SettingsChange], bool]
) -> SettingsChange:
    """Revert the overrides `ids` that are active in `project`, or else the latest applied together."""
    record = read_applied_entries(data_directory)
    indexes = _select_entries(record, ids, project.resolve())
    selected = [record[index] for index in indexes]
    timestamp = get_next_timestamp(record)
    record = [relocate_entry(entry) for entry in record]
    pending = PendingSettingsEdits()
    edited_since = []
    for index in reversed(indexes):
        if not _revert_entry(record, index, pending):
            edited_since.append(record[index].id)
        record[index].undone = timestamp
    for file in dict.fromkeys(record[index].file for index in indexes):
        pending.remove_empty_containers(Path(file), find_overlapping_entries(record, file, timestamp))
    change = SettingsChange(
        ids=list(dict.fromkeys(entry.id for entry in selected)),
        files=pending.list_changes(),
        edited_since=edited_since,
    )

    def mark_undone(current_record: list[AppliedOverride]) -> list[AppliedOverride]:
        return [replace(entry, undone=timestamp) if entry in selected else entry for entry in current_record]

    if confirm(change):
        pending.commit(data_directory, mark_undone)
        change.is_written = True
    return change


def _select_entries(record: list[AppliedOverride], ids: Sequence[str], project: Path) -> list[int]:
    active = {
        index: entry
        for index, entry in enumerate(record)
        if entry.id != SETUP_ID and not entry.undone and project.is_relative_to(entry.project or project)
    }
    if not active:
        raise CcproxyError(
            "No lever that ccproxy applied is active in this directory, so there is nothing to undo."
        )
    known_ids = list(dict.fromkeys(entry.id for entry in active.values()))
    if unknown_ids := [name for name in ids if name not in known_ids]:
        raise CcproxyError(
            f"ccproxy did not apply {unknown_ids[0]} here. You can undo: {' '.join(known_ids)}"
        )
    if ids:
        return [index for index, entry in active.items() if entry.id in ids]
    latest_time = active[max(active)].time
    return [index for index, entry in active.items() if entry.time == latest_time]


def relocate_entry(entry: AppliedOverride) -> AppliedOverride:
    """Return a copy of `entry` with the file's current path.

    The file may have become a symlink, or moved with the home directory.
    """
    path = Path(entry.file)
    if entry.project is None and not path.parent.exists():
        path = get_config_directories()[0] / "settings.json"
    file = os.path.realpath(path)
    # A file that the user has moved is not deleted, because a link may point to it.
    return replace(entry, file=file, made_file=entry.made_file and file == entry.file)


def _revert_entry(record: list[AppliedOverride], index: int, pending: PendingSettingsEdits) -> bool:
    """Revert `record[index]`. Return False if the user has changed one of its values."""
    entry = record[index]
    if Path(entry.file).is_relative_to(settings.MANAGED_DIRECTORY.resolve()):
        raise CcproxyError(f"{entry.file} contains managed settings, which ccproxy never changes.")
    later_entries = [later for later in record[index + 1 :] if not later.undone]
    is_unchanged = True
    for edit in reversed(entry.edits):
        # The later entry keeps its value, and restores the original one when it is undone.
        if any(_find_edit_of_same_key(later, entry.file, edit) for later in later_entries):
            continue
        original_edit = replace(edit, before=_find_original_value(record, index, edit))
        is_unchanged &= pending.revert_edit(Path(entry.file), original_edit)
    return is_unchanged


def _find_original_value(record: list[AppliedOverride], index: int, edit: SettingsEdit) -> str | None:
    """Return the JSON text that `edit` replaced, skipping the values of overrides undone since."""
    entry = record[index]
    for earlier in reversed(record[:index]):
        earlier_edit = _find_edit_of_same_key(earlier, entry.file, edit)
        if not earlier_edit or (earlier.undone and earlier.undone <= entry.time):
            continue
        if not earlier.undone or edit.before is None or json.loads(edit.before) != earlier_edit.value:
            break
        entry = earlier
        edit = earlier_edit
    return edit.before


def _find_edit_of_same_key(entry: AppliedOverride, file: str, edit: SettingsEdit) -> SettingsEdit | None:
    """Return the edit of `entry` with the same key as `edit`. List items do not replace each other."""
    if entry.file != file or edit.is_item:
        return None
    return next((other for other in entry.edits if other.path == edit.path), None)


def find_overlapping_entries(
    record: list[AppliedOverride], file: str, timestamp: float
) -> list[AppliedOverride]:
    """Return the entries for `file` since the last time before `timestamp` at which none was active."""
    entries = [entry for entry in record if entry.file == file]
    start_time = timestamp
    for entry in reversed(entries):
        if not entry.undone or entry.undone >= start_time:
            start_time = min(start_time, entry.time)
    return [entry for entry in entries if entry.time >= start_time]

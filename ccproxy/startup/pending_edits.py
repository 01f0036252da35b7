"""Pending edits of settings files: their diff, and writing them together with the record in applied.json."""

import contextlib
import json
import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ccproxy.errors import CcproxyError
from ccproxy.models import Json
from ccproxy.paths import open_atomic
from ccproxy.schemas.startup import SettingsFileChange
from ccproxy.startup import json_edits
from ccproxy.store.applied_settings import (
    AppliedOverride,
    SettingsEdit,
    read_applied_entries,
    write_applied_overrides,
)

_MAX_FILE_BYTES = 16_000_000
_EMPTY_OBJECT = "{}\n"
_BLANK_CHARACTERS = "\ufeff \t\r\n"


class PendingSettingsEdits:
    """The text of each settings file before and after the edits. None means a missing file."""

    def __init__(self) -> None:
        self._before: dict[Path, str | None] = {}
        self._after: dict[Path, str | None] = {}
        self._edits: dict[Path, list[SettingsEdit]] = {}

    def get_blank_text(self, path: Path) -> str | None:
        """Return the file's text if the file exists and contains only whitespace."""
        text = self.get_original_text(path)
        return text if text is not None and not text.strip(_BLANK_CHARACTERS) else None

    def get_settings(self, path: Path) -> Json:
        """Return the settings in `path` with the edits so far."""
        return json_edits.parse(self._get_json_text(path))

    def replace_text(self, path: Path, text: str | None) -> None:
        """Replace the whole of a file that holds no settings. If `text` is None, remove the file."""
        self.get_original_text(path)
        self._after[path] = text

    def apply_edit(self, path: Path, edit: SettingsEdit) -> SettingsEdit | None:
        """Apply `edit`. Return it with the data to revert it, or None if the file already has the value."""
        try:
            text, applied_edit = json_edits.apply_edit(self._get_json_text(path), edit)
        except ValueError as error:
            raise _create_read_error(path, error) from error
        if applied_edit:
            self._record_edit(path, text, applied_edit)
        return applied_edit

    def revert_edit(self, path: Path, edit: SettingsEdit) -> bool:
        """Revert `edit`. Return False if the file no longer has its value."""
        text = json_edits.revert_edit(self._get_json_text(path), edit)
        if text:
            self._record_edit(path, text, edit)
        return bool(text)

    def remove_empty_containers(self, path: Path, entries: Sequence[AppliedOverride]) -> None:
        """Remove the objects, lists and file that `entries` created, where they are now empty."""
        text = self._after.get(path)
        if not text:
            return
        edits = [edit for entry in entries for edit in entry.edits]
        created_paths = {created for edit in edits for created in json_edits.list_created_paths(edit)}
        for container_path in sorted(created_paths, key=len, reverse=True):
            text = json_edits.remove_if_empty(text, container_path)
        for edit in edits:
            text = json_edits.restore_padding(text, edit)
        self._after[path] = text
        if json_edits.parse(text):
            return
        for entry in entries:
            if entry.blank_text is not None:
                self._after[path] = entry.blank_text
            elif entry.made_file and not _has_hard_link(path):
                self._after[path] = None

    def list_changes(self) -> list[SettingsFileChange]:
        changes = []
        for path, before, after in self._list_changed_files():
            edits = self._edits.get(path)
            diff = list(_format_diff(_parse_settings(before), _parse_settings(after), edits)) if edits else []
            if before is None:
                changes.append(SettingsFileChange(str(path), "create", diff))
            elif after is None:
                changes.append(SettingsFileChange(str(path), "remove", diff))
            else:
                changes.append(SettingsFileChange(str(path), "edit", diff))
        return changes

    def commit(
        self, data_directory: Path, update_record: Callable[[list[AppliedOverride]], list[AppliedOverride]]
    ) -> None:
        """Write all files and the record, or after a failure none of them."""
        for path, before, _ in self._list_changed_files():
            if _read_text(path) != before:
                raise CcproxyError(
                    f"{path} was modified by another program, so nothing was written. Try again."
                )
            if before is not None and not path.stat().st_mode & stat.S_IWUSR:
                raise CcproxyError(f"{path} is read-only, and was not changed. Check its permissions.")
        record = update_record(read_applied_entries(data_directory))
        with contextlib.ExitStack() as rollback:
            for path, before, after in self._list_changed_files():
                _write_text(path, after)
                rollback.callback(_write_text, path, before)
            write_applied_overrides(data_directory, record)
            rollback.pop_all()

    def _record_edit(self, path: Path, text: str, edit: SettingsEdit) -> None:
        self._after[path] = text
        self._edits.setdefault(path, []).append(edit)

    def _list_changed_files(self) -> list[tuple[Path, str | None, str | None]]:
        versions = ((path, self._before[path], after) for path, after in self._after.items())
        return [(path, before, after) for path, before, after in versions if before != after]

    def get_original_text(self, path: Path) -> str | None:
        if path not in self._before:
            self._before[path] = _read_text(path)
        return self._before[path]

    def _get_json_text(self, path: Path) -> str:
        text = self._after.get(path) or self.get_original_text(path) or ""
        if not text.strip(_BLANK_CHARACTERS):
            return _EMPTY_OBJECT
        try:
            json_edits.parse(text)
        except ValueError as error:
            raise _create_read_error(path, error) from error
        return text


def _parse_settings(text: str | None) -> Json:
    return json_edits.parse(text) if text and text.strip(_BLANK_CHARACTERS) else {}


def _format_diff(before: Json, after: Json, edits: Sequence[SettingsEdit]) -> Iterator[str]:
    """Yield diff lines built from the edited values, because a line of the file can also hold a secret."""
    pairs = ((_format_value(before, edit), _format_value(after, edit)) for edit in edits)
    for old_line, new_line in dict.fromkeys(pairs):
        if old_line and old_line != new_line:
            yield f"- {old_line}"
        if new_line and old_line != new_line:
            yield f"+ {new_line}"


def _format_value(settings: Json, edit: SettingsEdit) -> str | None:
    """Format the value or list item that `edit` changes. Return None if `settings` does not have it."""
    value: object = settings
    for key in edit.path:
        if not isinstance(value, dict) or key not in value:
            return None
        value = value[key]
    name = ".".join(edit.path)
    if not edit.is_item:
        return f"{name}: {json.dumps(value, ensure_ascii=False)}"
    if isinstance(value, list) and edit.value in value:
        return f"{name}[]: {json.dumps(edit.value, ensure_ascii=False)}"
    return None


def _create_read_error(path: Path, cause: object) -> CcproxyError:
    return CcproxyError(
        f"{path} cannot be read as settings ({cause}), and was not changed. Correct it first."
    )


def _read_text(path: Path) -> str | None:
    if not path.exists():
        return None
    if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
        raise _create_read_error(path, "it is not a regular file of at most 16 MB")
    try:
        return path.read_bytes().decode()
    except UnicodeError as error:
        raise _create_read_error(path, "it is not UTF-8") from error


def _has_hard_link(path: Path) -> bool:
    return path.exists() and path.stat().st_nlink > 1


def _write_text(path: Path, text: str | None) -> None:
    if text is None:
        path.unlink()
        with contextlib.suppress(OSError):
            path.parent.rmdir()
    elif _has_hard_link(path):
        _overwrite_file(path, text.encode())
    else:
        _replace_file(path, text.encode())


def _replace_file(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_atomic(path) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
        if sys.platform != "win32" and path.exists():
            status = path.stat()
            os.fchmod(file.fileno(), status.st_mode)
            with contextlib.suppress(PermissionError):
                os.fchown(file.fileno(), status.st_uid, status.st_gid)


def _overwrite_file(path: Path, data: bytes) -> None:
    """Write `data` in place, preserving the inode.

    Padding with spaces leaves valid JSON after each step, even if the disk is full.
    """
    old_size = path.stat().st_size
    try:
        with path.open("ab") as file:
            file.write(b" " * (len(data) - old_size))
    except OSError:
        os.truncate(path, old_size)
        raise
    with path.open("r+b") as file:
        file.write(data.ljust(old_size))
        file.truncate(len(data))
        os.fsync(file.fileno())

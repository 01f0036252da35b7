"""Edit single values in a JSON text, preserving all other characters."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ccproxy.models import Json
from ccproxy.store.applied_settings import SettingsEdit

_WHITESPACE_PATTERN = re.compile(r"[ \t\r\n]*")
_INDENT_PATTERN = re.compile(r"[ \t]*")
_DEFAULT_INDENT = "  "


def _reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_DECODER = json.JSONDecoder(parse_constant=_reject_constant)


class _Entry(NamedTuple):
    """A member of an object, or an item of a list."""

    key: str | None
    start: int
    value_start: int
    end: int
    value: Any


def parse(text: str) -> Json:
    """Parse `text`. Raise ValueError unless it is exactly one JSON object."""
    try:
        value = _DECODER.decode(text.removeprefix("\ufeff"))
    except RecursionError:
        raise ValueError("it nests too deeply") from None
    if isinstance(value, dict):
        return value
    raise ValueError("it is not a JSON object")


def generate_edits(fragment: Json, path: tuple[str, ...] = ()) -> Iterator[SettingsEdit]:
    """Yield the edits that merge `fragment` into a settings file.

    Objects are merged and lists are extended, as the client does with its settings layers.
    """
    for key, value in fragment.items():
        if isinstance(value, dict):
            yield from generate_edits(value, (*path, key))
        elif isinstance(value, list):
            yield from (SettingsEdit((*path, key), item, is_item=True) for item in value)
        else:
            yield SettingsEdit((*path, key), value)


def apply_edit(text: str, edit: SettingsEdit) -> tuple[str, SettingsEdit | None]:
    """Return the edited text, and `edit` with the data to revert it, or None if `text` has the value."""
    chain = _resolve_path(text, edit.path)
    target = chain[-1]
    missing_keys = edit.path[len(chain) - 1 :]
    if missing_keys or edit.is_item:
        if missing_keys and not isinstance(target.value, dict):
            raise ValueError(f"{target.key} is not an object")
        if not missing_keys and not isinstance(target.value, list):
            raise ValueError(f"{target.key} is not a list")
        if not missing_keys and edit.value in target.value:
            return text, None
        value = [edit.value] if edit.is_item and missing_keys else edit.value
        for key in reversed(missing_keys[1:]):
            value = {key: value}
        created_count = len(missing_keys) if edit.is_item else len(missing_keys) - 1
        padding = "" if target.value else text[target.value_start + 1 : target.end - 1]
        applied_edit = SettingsEdit(edit.path, edit.value, edit.is_item, made=created_count, padding=padding)
        new_key = missing_keys[0] if missing_keys else None
        return _append_entry(text, target, new_key, value), applied_edit
    if _is_same_value(target.value, edit.value):
        return text, None
    applied_edit = SettingsEdit(edit.path, edit.value, before=text[target.value_start : target.end])
    return text[: target.value_start] + json.dumps(edit.value) + text[target.end :], applied_edit


def revert_edit(text: str, edit: SettingsEdit) -> str | None:
    """Return `text` with `edit` reverted, or None if the value has changed since the edit."""
    chain = _resolve_path(text, edit.path)
    target = chain[-1]
    if len(chain) <= len(edit.path):
        return None
    if edit.is_item:
        items = _parse_entries(text, target) if isinstance(target.value, list) else []
        matching_items = [item for item in items if _is_same_value(item.value, edit.value)]
        return _remove_entry(text, target, matching_items[-1]) if matching_items else None
    if not _is_same_value(target.value, edit.value):
        return None
    if edit.before is None:
        return _remove_entry(text, chain[-2], target)
    return text[: target.value_start] + edit.before + text[target.end :]


def list_created_paths(edit: SettingsEdit) -> list[tuple[str, ...]]:
    """Return the paths of the objects and lists that `edit` created, innermost first."""
    container_depth = _get_container_depth(edit)
    return [edit.path[: container_depth - level] for level in range(edit.made)]


def remove_if_empty(text: str, path: Sequence[str]) -> str:
    chain = _resolve_path(text, path)
    is_empty = len(chain) > len(path) and chain[-1].value in ({}, [])
    return _remove_entry(text, chain[-2], chain[-1]) if is_empty else text


def restore_padding(text: str, edit: SettingsEdit) -> str:
    """Restore the whitespace of the object or list to which `edit` was added, if that is empty again."""
    path = edit.path[: _get_container_depth(edit) - edit.made]
    chain = _resolve_path(text, path)
    container = chain[-1]
    if not edit.padding or len(chain) <= len(path) or container.value not in ({}, []):
        return text
    return text[: container.value_start + 1] + edit.padding + text[container.end - 1 :]


def _get_container_depth(edit: SettingsEdit) -> int:
    """Return the length of the path to the object or list that contains the value of `edit`."""
    return len(edit.path) if edit.is_item else len(edit.path) - 1


def _is_same_value(left: object, right: object) -> bool:
    return type(left) is type(right) and left == right


def _skip_whitespace(text: str, position: int) -> int:
    whitespace = _WHITESPACE_PATTERN.match(text, position)
    return whitespace.end() if whitespace else position


def _resolve_path(text: str, path: Sequence[str]) -> list[_Entry]:
    """Return the root object, followed by each member along `path` as far as it exists."""
    bom_length = 1 if text.startswith("\ufeff") else 0
    start = _skip_whitespace(text, bom_length)
    value, end = _DECODER.raw_decode(text, start)
    chain = [_Entry(None, start, start, end, value)]
    for key in path:
        if not (isinstance(chain[-1].value, dict) and key in chain[-1].value):
            break
        # If a key is duplicated, the last member takes effect.
        chain.append([entry for entry in _parse_entries(text, chain[-1]) if entry.key == key][-1])
    return chain


def _parse_entries(text: str, parent: _Entry) -> list[_Entry]:
    entries = []
    start = _skip_whitespace(text, parent.value_start + 1)
    while start < parent.end - 1:
        key = None
        value_start = start
        if isinstance(parent.value, dict):
            key, key_end = _DECODER.raw_decode(text, start)
            value_start = _skip_whitespace(text, _skip_whitespace(text, key_end) + 1)
        value, end = _DECODER.raw_decode(text, value_start)
        entries.append(_Entry(key, start, value_start, end, value))
        start = _skip_whitespace(text, _skip_whitespace(text, end) + 1)
    return entries


def _append_entry(text: str, parent: _Entry, key: str | None, value: object) -> str:
    """Return `text` with `value` appended to `parent`, formatted like its siblings."""
    entries = _parse_entries(text, parent)
    root = _resolve_path(text, ())[0]
    root_entries = _parse_entries(text, root)
    newline = "\r\n" if "\r\n" in text else "\n"
    indent_unit = _get_line_indent(text, root_entries[0].start) if root_entries else _DEFAULT_INDENT
    if entries:
        position = entries[-1].end
        is_multiline = "\n" in text[parent.value_start : entries[0].start]
        indent = _get_line_indent(text, entries[-1].start)
        prefix = ","
        suffix = ""
    else:
        position = parent.value_start + 1
        is_multiline = not root_entries or "\n" in text[root.start : root.end]
        parent_indent = _get_line_indent(text, parent.start)
        indent = parent_indent + indent_unit
        prefix = ""
        suffix = newline + parent_indent if is_multiline and parent.end - position == 1 else ""
    if is_multiline:
        separator = newline + indent
    elif entries:
        separator = " "
    else:
        separator = ""
    key_text = "" if key is None else f"{json.dumps(key, ensure_ascii=False)}: "
    value_text = json.dumps(value, indent=indent_unit if is_multiline else None, ensure_ascii=False)
    entry_text = key_text + value_text.replace("\n", separator)
    return text[:position] + prefix + separator + entry_text + suffix + text[position:]


def _remove_entry(text: str, parent: _Entry, entry: _Entry) -> str:
    entries = _parse_entries(text, parent)
    index = [sibling.start for sibling in entries].index(entry.start)
    if index:
        return text[: entries[index - 1].end] + text[entry.end :]
    if len(entries) > 1:
        return text[: entry.start] + text[entries[1].start :]
    return text[: parent.value_start + 1] + text[parent.end - 1 :]


def _get_line_indent(text: str, position: int) -> str:
    indent = _INDENT_PATTERN.match(text, text.rfind("\n", 0, position) + 1)
    return indent[0] if indent else ""

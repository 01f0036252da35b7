"""Record what `startup --apply` and `setup` wrote: when, in which file, and how to undo it."""

import heapq
import math
import time
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ccproxy.errors import CcproxyError
from ccproxy.paths import write_private_file

FILE_NAME = "applied.json"
FORMAT_VERSION = 1
# The id of the entries of `ccproxy setup`. No override has it.
SETUP_ID = "setup"


class SettingsEdit(Struct, frozen=True, omit_defaults=True):
    """A value that was set at the key path `path`, or with `is_item` appended to the list there."""

    path: tuple[str, ...]
    value: Any
    is_item: bool = False
    # The JSON text of the value that it replaced.
    before: str | None = None
    # How many of the innermost enclosing objects and lists were created for the value.
    made: int = 0
    # The whitespace inside the empty object or list to which it was added.
    padding: str = ""


class AppliedOverride(Struct, kw_only=True):
    """A setting override that was written. Overrides that were applied together have the same `time`."""

    id: str
    title: str
    time: float
    undone: float | None = None
    file: str
    made_file: bool = False
    # The previous text of a file that had only whitespace.
    blank_text: str | None = None
    # The project directory whose sessions it affects, or None for all sessions.
    project: str | None
    client_version: str | None
    # The measured reduction of the first call by all overrides with this `time` together.
    saving_tokens: int | None
    edits: list[SettingsEdit]


class _FileHeader(Struct, omit_defaults=True):
    format: int


class _AppliedFile(_FileHeader):
    levers: list[AppliedOverride]
    # A separate list, so that an earlier ccproxy does not mistake an installation for an override.
    setups: list[AppliedOverride] = []


def read_applied_overrides(data_directory: Path) -> list[AppliedOverride]:
    """Return the overrides, oldest first, including those that were undone."""
    return [entry for entry in read_applied_entries(data_directory) if entry.id != SETUP_ID]


def read_applied_entries(data_directory: Path) -> list[AppliedOverride]:
    """Return the overrides and the entries of `setup`, oldest first."""
    path = data_directory / FILE_NAME
    try:
        data = path.read_bytes()
        if msgspec.json.decode(data, type=_FileHeader).format > FORMAT_VERSION:
            raise CcproxyError(f"{path} was written by a newer ccproxy. Upgrade to read it.")
        content = msgspec.json.decode(data, type=_AppliedFile)
        return list(heapq.merge(content.levers, content.setups, key=lambda entry: entry.time))
    except FileNotFoundError:
        return []
    except (ValueError, RecursionError) as error:
        raise CcproxyError(
            f"{path} is corrupt ({error}). Correct it, or delete it and lose the undo history."
        ) from error


def get_next_timestamp(overrides: list[AppliedOverride]) -> float:
    """Return a timestamp later than all in `overrides`, even if the clock was set back.

    Undo depends on their order.
    """
    latest = max((override.undone or override.time for override in overrides), default=0.0)
    return max(time.time(), math.nextafter(latest, math.inf))


def write_applied_overrides(data_directory: Path, entries: list[AppliedOverride]) -> None:
    overrides = [entry for entry in entries if entry.id != SETUP_ID]
    setups = [entry for entry in entries if entry.id == SETUP_ID]
    data = msgspec.json.encode(_AppliedFile(FORMAT_VERSION, overrides, setups))
    write_private_file(data_directory / FILE_NAME, msgspec.json.format(data) + b"\n")

"""An undo log for the state of an incremental analysis.

The last calls of a live session get revised: a reply gains lines, or its capture arrives. The analysis
makes every state change through an undo log, so it can rewind a few calls instead of starting over.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

# Enough to rewind a few thousand calls.
_MAX_UNDO_ENTRIES = 50_000


class UndoLimitError(Exception):
    """The checkpoint is older than the oldest undo entry, so the analysis has to start over."""


class UndoLog:
    """Applies changes to dicts, lists and attributes, and records how to undo each."""

    def __init__(self, enabled: bool = True) -> None:
        """Unless `enabled`, store no undo entries. That saves memory for sources that are read once."""
        self._undo_entries: deque[tuple[Callable[..., object], *tuple[Any, ...]]]
        self._undo_entries = deque(maxlen=_MAX_UNDO_ENTRIES if enabled else 0)
        self._is_recording = enabled
        self._change_count = 0

    def get_checkpoint(self) -> int:
        """Return a checkpoint to pass to `rewind`."""
        return self._change_count

    def rewind(self, checkpoint: int) -> None:
        """Undo every change made since `checkpoint`."""
        undo_count = self._change_count - checkpoint
        if undo_count > len(self._undo_entries):
            raise UndoLimitError(
                f"checkpoint={checkpoint} needs {undo_count} undo entries, "
                f"but only {len(self._undo_entries)} are stored"
            )
        for _ in range(undo_count):
            undo, *arguments = self._undo_entries.pop()
            undo(*arguments)
        self._change_count = checkpoint

    def discard_oldest(self, retained_count: int) -> None:
        """Discard all undo entries but the latest `retained_count`."""
        latest_entries = deque(self._undo_entries, maxlen=retained_count)
        self._undo_entries = deque(latest_entries, maxlen=self._undo_entries.maxlen)

    @contextmanager
    def apply_temporarily(self) -> Iterator[None]:
        """Undo all changes made inside the `with` block when it exits."""
        saved_entries = self._undo_entries
        was_recording = self._is_recording
        checkpoint = self._change_count
        self._undo_entries = deque()
        self._is_recording = True
        try:
            yield
        finally:
            self.rewind(checkpoint)
            self._undo_entries = saved_entries
            self._is_recording = was_recording

    def put[K, V](self, mapping: dict[K, V], key: K, value: V) -> None:
        self._change_count += 1
        if self._is_recording:
            if key in mapping:
                self._undo_entries.append((dict.__setitem__, mapping, key, mapping[key]))
            else:
                self._undo_entries.append((dict.pop, mapping, key))
        mapping[key] = value

    def remove[K, V](self, mapping: dict[K, V], key: K) -> None:
        self._change_count += 1
        self._undo_entries.append((dict.__setitem__, mapping, key, mapping.pop(key)))

    def assign(self, target: object, name: str, value: object) -> None:
        self._change_count += 1
        if self._is_recording:
            self._undo_entries.append((setattr, target, name, getattr(target, name)))
        setattr(target, name, value)

    def append[T](self, items: list[T], item: T) -> None:
        self._change_count += 1
        if self._is_recording:
            self._undo_entries.append((list.pop, items))
        items.append(item)

"""Find and cache the messages that consecutive requests of a conversation have in common."""

from collections.abc import Sequence

_MAX_CACHED_BYTES = 24 * 1024 * 1024
_MAX_CACHED_CONVERSATIONS = 64


def count_common_prefix(first: Sequence[object], second: Sequence[object]) -> int:
    """Return the length of the common prefix. The search starts at the end, where they usually differ."""
    max_length = min(len(first), len(second))
    length = max_length
    step = 1
    while first[:length] != second[:length]:
        length = max(0, length - step)
        step *= 2
    while length < max_length and first[length] == second[length]:
        length += 1
    return length


class PrefixCache[T]:
    """A size-bounded cache of one value per recent conversation, keyed by its first message."""

    def __init__(self) -> None:
        self._entries: dict[bytes, tuple[T, int]] = {}

    def pop(self, first_message: bytes) -> T | None:
        entry = self._entries.pop(first_message, None)
        return entry[0] if entry else None

    def put(self, first_message: bytes, value: T, size: int) -> None:
        self._entries[first_message] = (value, size)
        while len(self._entries) > 1 and self._exceeds_limits():
            del self._entries[next(iter(self._entries))]

    def clear(self) -> None:
        self._entries.clear()

    def _exceeds_limits(self) -> bool:
        total_size = sum(size for _, size in self._entries.values())
        return total_size > _MAX_CACHED_BYTES or len(self._entries) > _MAX_CACHED_CONVERSATIONS

"""Sort a session's messages by a column of their table."""

from collections.abc import Callable, Sequence

from ccproxy.schemas.session import Message

# In the order of the columns. An unknown value is None.
SORT_KEYS: dict[str, Callable[[Message], float | None]] = {
    "index": lambda message: message.index,
    "calls": lambda message: len(message.calls),
    "context": lambda message: max((call.context_tokens or 0 for call in message.calls), default=0) or None,
    "typed": lambda message: message.typed_tokens,
    "injected": lambda message: message.injected_tokens,
    "injected_cost": lambda message: (
        message.injected_quota_use.units if message.injected_quota_use else message.injected_cost_usd
    ),
    "cost": lambda message: message.quota_use.units if message.quota_use else message.cost_usd,
}


def list_sort_values(message: Message) -> list[float | None]:
    return [get_value(message) for get_value in SORT_KEYS.values()]


def sort_messages(messages: Sequence[Message], column: str, is_descending: bool) -> list[Message]:
    """Unknown values sort last in both directions, as in session.js."""
    sign = -1 if is_descending else 1

    def get_key(message: Message) -> tuple[bool, float]:
        value = SORT_KEYS[column](message)
        return value is None, sign * (value or 0)

    return sorted(messages, key=get_key)

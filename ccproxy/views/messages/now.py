"""The sentences of the Now view."""

from collections import Counter
from collections.abc import Iterable

from ccproxy.views.formatting import format_count, format_duration

_STATE_PREDICATES = {
    "waiting": ("is waiting for you", "are waiting for you"),
    "dead": ("ended on an error", "ended on an error"),
    "working": ("is working", "are working"),
    "idle": ("is idle", "are idle"),
    "unknown": ("is in an unknown state", "are in an unknown state"),
}


def summarize_states(state_names: Iterable[str]) -> str:
    """Summarize the unfinished sessions, as in "1 session is waiting for you, and 2 are working."."""
    counts = Counter(state_names)
    clauses: list[str] = []
    for name, (singular, plural) in _STATE_PREDICATES.items():
        if count := counts[name]:
            subject = f"{count:,}" if clauses else format_count(count, "session")
            clauses.append(f"{subject} {singular if count == 1 else plural}")
    if not clauses:
        return "No session is running."
    if len(clauses) > 1:
        clauses[-1] = f"and {clauses[-1]}"
    return f"{', '.join(clauses)}."


def format_age(seconds: float) -> str:
    return "just now" if seconds < 10 else f"{format_duration(seconds)} ago"


def describe_cache_expiry(expires_at: float | None, now: float) -> tuple[str, str]:
    """Return the cache's state, and its explanation."""
    if expires_at is None:
        return "unknown", "no call shows its lifetime"
    if now >= expires_at:
        return "cold", f"expired ~{format_duration(max(10, now - expires_at))} ago"
    return "warm", f"expires in ~{format_duration(expires_at - now)}"

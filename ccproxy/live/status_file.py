"""The latest metrics of a session, which the daemon writes to disk.

Loading the tokenizer alone takes longer than a status line may, so `statusline` only reads this file.
"""

from pathlib import Path
from typing import TypedDict

from ccproxy.live.daemon_client import DaemonClient

_UPDATE_TIMEOUT_SECONDS = 0.06
# A new session has no earlier metrics to show, and is counted quickly, so its first ones are awaited.
_FIRST_UPDATE_TIMEOUT_SECONDS = 2.0
_NEW_SESSION_BYTES = 512 * 1024


class StatusMetrics(TypedDict, total=False):
    """Before the first message only `injected_tokens` is set, and after an error only `has_failed`."""

    message: int
    injected_tokens: int | None
    estimated: bool
    context_tokens: int | None
    is_context_estimated: bool
    cache_expires_at: float | None
    # The next call's input cost before and after `cache_expires_at`, since the reader has the clock.
    warm_call_usd: float | None
    cold_call_usd: float | None
    repeating_files: list[str]
    # The calls of the loops that are active in the latest message, subagents included.
    loop_calls: int
    has_failed: bool


class StatusFile:
    def __init__(self, data_directory: Path, session_id: str, transcript_path: str) -> None:
        self.data_directory = data_directory
        self.session_id = session_id
        self.transcript_path = transcript_path

    def read_latest(self) -> tuple[StatusMetrics | None, bool]:
        """Start the daemon if needed. Return the metrics, and whether they cover the current transcript."""
        client = DaemonClient(str(self.data_directory), self.session_id, self.transcript_path, "status")
        client.send_request()
        is_first = not client.read_state() and client.fingerprint[1] < _NEW_SESSION_BYTES
        state = client.read_state(_FIRST_UPDATE_TIMEOUT_SECONDS if is_first else _UPDATE_TIMEOUT_SECONDS)
        return state.get("metrics"), client.is_current(state)

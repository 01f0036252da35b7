"""What a query reports while it runs, apart from its result."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ccproxy.schemas.session import SkippedLines


class QueryObserver:
    """This base class ignores every event. The command line overrides its methods to print to stderr."""

    def create_progress(self, activity: str) -> Callable[[int, int], None] | None:
        """Return a function that is called with the bytes done and the total bytes of `activity`."""
        return None

    def track_activity(self, activity: str) -> AbstractContextManager[None]:
        """Return a context manager that encloses `activity`, whose progress is unknown."""
        return nullcontext()

    def report_empty_history(self, message: str) -> None:
        """No session exists. `message` says where ccproxy searched."""

    def report_skipped_lines(self, skipped: "list[SkippedLines]") -> None:
        """These lines of transcripts are corrupt, and are not in the result."""

"""Captured calls whose text was pruned. The archive has their metrics, and a transcript may have text."""

from msgspec.structs import replace

from ccproxy.analysis.timeline.call_matching import merge_matched_calls
from ccproxy.models import Call

_UNKNOWN_PROMPT_TEXT = "(not archived)"


def restore_archived_call(archived_call: Call, logged_call: Call | None) -> Call:
    """Return the call with the capture's usage. The analysis must not expect a request body of it."""
    if not logged_call:
        return replace(archived_call, source="transcript")
    return replace(
        merge_matched_calls(archived_call, logged_call),
        source="transcript",
        history=logged_call.history,
        reply=logged_call.reply,
        baseline=logged_call.baseline,
        settings=logged_call.settings,
        delegations=logged_call.delegations,
    )


def get_quoted_prompt(archived_call: Call) -> str | None:
    """Return a placeholder for a side call, such as a title request, that preceded its message's prompt."""
    if archived_call.side and archived_call.prompt and archived_call.prompt.time > archived_call.started:
        return _UNKNOWN_PROMPT_TEXT
    return None

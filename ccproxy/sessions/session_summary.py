"""The row of the `sessions` table."""

from msgspec import Struct

from ccproxy.analysis.timeline.session_metadata import SessionMetadata
from ccproxy.schemas.advice import Subject
from ccproxy.schemas.session import SkippedLines
from ccproxy.schemas.stats import SessionAgent
from ccproxy.sessions.deduplication import CallKeys


class SessionSummary(Struct, array_like=True):
    metadata: SessionMetadata
    # The start of each message's prompt.
    prompts: list[str] = []
    agents: list[SessionAgent] = []
    call_keys: CallKeys = CallKeys()
    skipped: list[SkippedLines] = []
    # The number of its rows in the `calls` table.
    rollup_count: int = 0
    # Its `QuotaEvidence`, if any. It stays encoded, because most commands do not read it.
    encoded_quota_evidence: bytes = b""
    # The MCP tools, skills and agent types that it used.
    invoked_subjects: list[Subject] = []


EMPTY_SUMMARY = SessionSummary(SessionMetadata())

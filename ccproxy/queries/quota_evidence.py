"""Collect the quota readings, limit hits and billing changes of all sessions."""

import math
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from ccproxy.models.quota import LimitHit, QuotaEvidence
from ccproxy.queries.history import IndexedHistory
from ccproxy.sessions.reported_quota import convert_feed, list_owned_feeds

# A reset in words has no seconds.
_RESET_TOLERANCE_SECONDS = 60

_decode_evidence = msgspec.msgpack.Decoder(QuotaEvidence).decode
_get_time = attrgetter("time")


def load_quota_evidence(history: IndexedHistory, since: float = -math.inf) -> QuotaEvidence:
    """Merge every source, for the sessions that were active at `since` or later. It reads no transcript."""
    # A fork repeats the hits of its source, which must come first to keep them.
    sessions = history.sessions if history.overview.has_quota_evidence else []
    sessions = sorted(sessions, key=lambda session: len(session.copied))
    parts = [
        _decode_evidence(summary.encoded_quota_evidence)
        for summary in (session.summary for session in sessions)
        if summary.encoded_quota_evidence and (summary.metadata.last_time or since) >= since
    ]
    session_ids = {entry.session_id for entry in history.entries}
    parts += map(convert_feed, list_owned_feeds(history.catalog, session_ids, since))
    return QuotaEvidence(
        sorted((reading for part in parts for reading in part.readings), key=_get_time),
        _deduplicate_hits([hit for part in parts for hit in part.limit_hits]),
        sorted((change for part in parts for change in part.billing_changes), key=_get_time),
    )


def _deduplicate_hits(hits: list[LimitHit]) -> list[LimitHit]:
    """Keep each session's first hit of a window, with the details that any source gives."""
    owners: dict[tuple[float, float | None], str | None] = {}
    hits_by_session: dict[str | None, list[LimitHit]] = {}
    for hit in sorted(hits, key=_get_time):
        if owners.setdefault((hit.time, hit.resets_at), hit.session_id) != hit.session_id:
            continue
        session_hits = hits_by_session.setdefault(hit.session_id, [])
        if session_hits and _is_same_window(session_hits[-1], hit):
            first = session_hits[-1]
            session_hits[-1] = replace(
                first,
                kind=first.kind or hit.kind,
                resets_at=max(first.resets_at or 0, hit.resets_at or 0),
                account=first.account or hit.account,
            )
        else:
            session_hits.append(hit)
    return sorted((hit for session_hits in hits_by_session.values() for hit in session_hits), key=_get_time)


def _is_same_window(first: LimitHit, second: LimitHit) -> bool:
    if not (first.resets_at and second.resets_at):
        return False
    return (
        abs(first.resets_at - second.resets_at) < _RESET_TOLERANCE_SECONDS
        and len({first.kind, second.kind} - {None}) < 2
        and len({first.account, second.account} - {None}) < 2
    )

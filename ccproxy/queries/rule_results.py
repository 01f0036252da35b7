"""Each session's rule results, limited to a time range."""

from bisect import bisect_left
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from ccproxy.analysis.advice.rule_results import RuleResults
from ccproxy.queries.history import IndexedHistory
from ccproxy.sessions.analysis_cache import get_repository
from ccproxy.sessions.catalog import SessionCatalog
from ccproxy.sessions.indexer import IndexedSession


class _RangeResults(Struct, array_like=True):
    time_range: tuple[float, float]
    # Of all the session's calls and messages, sorted.
    start_times: list[float]
    encoded_results: bytes

    def matches_range(self, time_range: tuple[float, float]) -> bool:
        """Return whether `time_range` selects the same calls and messages. `--since 5h` moves every slot."""
        return all(
            bisect_left(self.start_times, stored_bound) == bisect_left(self.start_times, bound)
            for stored_bound, bound in zip(self.time_range, time_range, strict=True)
        )


_decode_range_results = msgspec.msgpack.Decoder(_RangeResults).decode
_decode_rule_results = msgspec.msgpack.Decoder(RuleResults).decode


def load_rule_results(
    history: IndexedHistory, sessions: list[IndexedSession], time_range: tuple[float, float]
) -> Iterator[RuleResults]:
    """Yield the rule results of each of `sessions`, none of which may be a redacted export.

    The rules run again only for a session that has calls both inside and outside `time_range`.
    """
    start, end = time_range
    progress = history.observer.create_progress("Simulating savings")
    all_encoded_results = history.analysis_cache.load_rule_results(sessions, progress)
    for session, encoded_results in zip(sessions, all_encoded_results, strict=True):
        results = _decode_rule_results(encoded_results)
        requests = results.trace.requests
        selected_count = sum(start <= request.time < end for request in requests)
        if 0 < selected_count < len(requests):
            results = _load_range_results(history, session, time_range)
        yield results


def _load_range_results(
    history: IndexedHistory, session: IndexedSession, time_range: tuple[float, float]
) -> RuleResults:
    """The index holds one range for each session, so that it does not grow with each query."""
    database = history.indexer.database
    key = history.analysis_cache.build_key(session, "range")
    rows = database.read("advice", [key]).get(key)
    range_results = _decode_range_results(rows[0][0]) if rows else None
    if not (range_results and range_results.matches_range(time_range)):
        range_results = _analyze_range(history.catalog, session, time_range)
        if not session.entry.omissions:
            database.write("advice", key, [(msgspec.msgpack.encode(range_results),)])
    database.close()
    return _decode_rule_results(range_results.encoded_results)


def _analyze_range(
    catalog: SessionCatalog, session: IndexedSession, time_range: tuple[float, float]
) -> _RangeResults:
    # It imports the whole analysis, which a run that finds everything in the index does not need.
    from ccproxy.analysis.advice.rule_runner import run_rules

    repository = get_repository(catalog.data_directory, tuple(catalog.roots))
    with repository.tokenizer.cache_session_counts(session.entry.session_id):
        report, analysis = repository.load_report(session.entry, session.copied)
        assert analysis, f"session {session.entry.session_id} is a redacted export, and has no rule results"
        results = run_rules(report, analysis, time_range)
    repository.tokenizer.save()
    start_times = [message.started for message in report.messages]
    start_times += (attributed_call.call.started for attributed_call in analysis.attributed_calls)
    return _RangeResults(time_range, sorted(start_times), msgspec.msgpack.encode(results))

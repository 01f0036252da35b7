"""Infer the calls that only the client's cost total shows, such as a compaction with no line."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import add, sub

from ccproxy.analysis.timeline.call_position import TimelineCall
from ccproxy.client.constants import UNLOGGED_CALLS
from ccproxy.client.model_ids import normalize_model_id
from ccproxy.models import Call, CostState, Usage
from ccproxy.pricing.cache_miss_costs import ONE_HOUR


def infer_unlogged_calls(
    state: CostState, previous_state: CostState | None, known_calls: Sequence[TimelineCall]
) -> Iterator[Call]:
    """Yield one call per model for the growth since `previous_state` beyond `known_calls`.

    Yield nothing if any count is below that of `known_calls`, or if the total includes another session's.
    """
    if state.is_inherited or any(timeline_call.call.copied for timeline_call in known_calls):
        return
    remaining_tokens: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0, 0, 0])
    known_usages = [
        (model, usage)
        for timeline_call in known_calls
        for model, usage in _list_model_usages(timeline_call.call)
    ]
    if previous_state and previous_state.counted_since == state.counted_since:
        known_usages += previous_state.by_model.items()
    for combine, usages in ((add, state.by_model.items()), (sub, known_usages)):
        for model, usage in usages:
            token_counts = (usage.input, usage.cache_read, usage.cache_write, usage.output)
            remaining_tokens[normalize_model_id(model)] = list(
                map(combine, remaining_tokens[normalize_model_id(model)], token_counts)
            )
    if any(count < 0 for token_counts in remaining_tokens.values() for count in token_counts):
        return
    last_main = next(
        (timeline_call for timeline_call in reversed(known_calls) if timeline_call.call.is_main), None
    )
    model_names = {
        normalize_model_id(model): model for model, _ in (*state.by_model.items(), *known_usages[::-1])
    }
    for model, (input_tokens, read_tokens, write_tokens, output_tokens) in remaining_tokens.items():
        if input_tokens or read_tokens or write_tokens:
            is_main_model = not last_main or normalize_model_id(last_main.call.model or "") == model
            has_hour_cache = is_main_model and last_main and last_main.cache_lifetime == ONE_HOUR
            hour_write_tokens = write_tokens if has_hour_cache else 0
            compaction_time = state.compaction_time if is_main_model else None
            yield Call(
                source="transcript",
                started=compaction_time or state.previous_time,
                model=model_names[model].removesuffix("[1m]"),
                status=200,
                usage=Usage(
                    input_tokens,
                    read_tokens,
                    write_tokens - hour_write_tokens,
                    hour_write_tokens,
                    output_tokens,
                ),
                side="compaction" if compaction_time else UNLOGGED_CALLS,
                client_version=last_main.call.client_version if last_main else None,
            )


def _list_model_usages(call: Call) -> list[tuple[str, Usage]]:
    passes = ((None, call.usage), *call.usage.extra) if call.usage else ()
    return [(model or call.model or "", usage) for model, usage in passes]

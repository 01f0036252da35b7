import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccproxy.analysis.advice.session_savings import compute_break_even_messages
from ccproxy.analysis.simulation.call_trace import (
    CallTrace,
    InsertedCall,
    SimulatedRequest,
    SimulatedThread,
    Splice,
    TraceEdit,
    merge_edits,
)
from ccproxy.analysis.simulation.simulator import pin_compactions, simulate_costs
from ccproxy.analysis.simulation.trace_builder import CallTraceBuilder
from ccproxy.client import compaction
from ccproxy.harness.prompt_cache import LIFETIMES, PromptCache
from ccproxy.paths import get_data_directory
from ccproxy.pricing.prices import Rates
from ccproxy.sessions.session_repository import SessionRepository
from tests.builders import MODEL
from tests.clients import require_public_data

RATES = Rates(input=10, cache_read=1, cache_write_5m=12.5, cache_write_1h=20, output=50, web_search=0)
BASELINE_TOKENS = 5000
# Each turn is the tokens that it adds, and the idle seconds before it.
TURNS = st.lists(
    st.tuples(st.integers(1, 9000), st.sampled_from([1, 299, 301, 3599, 3601])), min_size=1, max_size=12
)


def build_trace(turns) -> CallTrace:
    """Return a trace of one thread with the five-minute TTL. `turns` has the form of `TURNS`."""
    requests = []
    context_tokens = BASELINE_TOKENS
    for message, (added_tokens, idle_seconds) in enumerate(turns, 1):
        context_tokens += added_tokens
        request = SimulatedRequest(
            thread_index=0,
            message=message,
            time=0,
            rates_index=0,
            context_tokens=context_tokens,
            output_tokens=0,
            fees_usd=0,
            uncached_tokens=0,
            lifetime=300,
            one_hour_fraction=0,
            idle_seconds=idle_seconds,
        )
        requests.append(request)
    thread = SimulatedThread(
        is_subagent=False, baseline_tokens=BASELINE_TOKENS, initial_prompt_tokens=BASELINE_TOKENS
    )
    return CallTrace(requests, [thread], [RATES], summary_tokens=2000)


def compute_reference_cost(turns, ttl):
    """Return the cost of `turns` by the lab's independent model of the prompt cache."""
    cache = PromptCache(lambda _, block: block["size"])
    write_rate = RATES.cache_write_1h if ttl == "1h" else RATES.cache_write_5m
    timestamp = 0
    total_cost = 0
    blocks = [{"type": "text", "size": BASELINE_TOKENS}]
    for added_tokens, idle_seconds in turns:
        timestamp += idle_seconds
        blocks.append({"type": "text", "size": added_tokens})
        request = {
            "model": MODEL,
            "messages": [{"role": "user", "content": blocks}],
            "cache_control": {"ttl": ttl},
        }
        usage = cache.compute_usage(request, timestamp)
        total_cost += usage["cache_read_input_tokens"] + usage["cache_creation_input_tokens"] * write_rate
    return total_cost


@given(TURNS, st.sampled_from(["5m", "1h"]), st.data())
def test_edited_trace_costs_the_same_as_the_edited_conversation_in_the_lab_cache(turns, ttl, data):
    trace = build_trace(turns)
    splices = []
    shortened_turns = []
    for call_index, (added_tokens, idle_seconds) in enumerate(turns):
        removed_tokens = data.draw(st.integers(0, added_tokens))
        position = trace.requests[call_index].context_tokens - removed_tokens
        splices.append(Splice(call_index, len(turns), position, removed_tokens, -removed_tokens))
        shortened_turns.append((added_tokens - removed_tokens, idle_seconds))
    assert sum(simulate_costs(trace).costs) == pytest.approx(compute_reference_cost(turns, "5m"))
    edited_costs = simulate_costs(trace, TraceEdit(splices, lifetime=LIFETIMES[ttl])).costs
    assert sum(edited_costs) == pytest.approx(compute_reference_cost(shortened_turns, ttl))


@pytest.mark.parametrize("dataset_name", ["sessions", "transcripts"])
def test_unedited_trace_reproduces_the_cost_of_each_real_session(dataset_name, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(require_public_data(dataset_name)))
    repository = SessionRepository(get_data_directory())
    session_count = 0
    for session_files in repository.catalog.list_sessions():
        report, rule_results = repository.open(session_files).build_report_and_rule_results()
        assert sum(simulate_costs(rule_results.trace).costs) == pytest.approx(
            report.totals.cost_usd or 0, rel=0.02
        )
        session_count += 1
    assert session_count >= 16


def test_real_hits_and_expiries_are_predicted_from_sizes_and_times_alone(monkeypatch):
    """The trace omits the expiries, and the unlogged calls that refreshed a cache entry."""
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(require_public_data("sessions")))
    repository = SessionRepository(get_data_directory())
    expiry_count = 0
    for session_files in repository.catalog.list_sessions():
        session = repository.open(session_files)
        report = session.build_report()
        builder = CallTraceBuilder(session.analysis.attributed_calls, report.cache_misses)
        expired_calls = {miss.call for miss in report.cache_misses if miss.cause == "expiry"}
        for attributed_call, request in zip(builder.attributed_calls, builder.trace.requests, strict=True):
            request.idle_seconds = attributed_call.gap_seconds
            if attributed_call.number in expired_calls:
                request.divergence_position = None
        assert sum(simulate_costs(builder.trace).costs) == pytest.approx(report.totals.cost_usd, rel=0.02)
        expiry_count += len(expired_calls)
    assert expiry_count > 10


def test_cache_is_rewritten_from_the_divergence_position_unless_the_miss_is_fixed():
    trace = build_trace([(1000, 1), (1000, 1)])
    trace.requests[1].divergence_position = BASELINE_TOKENS
    assert simulate_costs(trace).costs[1] == BASELINE_TOKENS + 2000 * 12.5
    assert simulate_costs(trace, TraceEdit(fixed_miss_calls=[1])).costs[1] == 6000 + 1000 * 12.5
    assert (
        simulate_costs(trace, TraceEdit([Splice(0, 2, 1000, 400, -400)])).costs[1]
        == BASELINE_TOKENS - 400 + 2000 * 12.5
    )


def test_fixing_a_miss_does_not_prevent_an_expiry():
    trace = build_trace([(1000, 1), (1000, 400)])
    assert simulate_costs(trace, TraceEdit(fixed_miss_calls=[1])).costs == simulate_costs(trace).costs
    assert simulate_costs(trace, TraceEdit(unexpired_calls=[1])).costs[1] == 6000 + 1000 * 12.5


def test_inserted_call_is_charged_and_stays_in_the_context_until_a_compaction():
    trace = build_trace([(1000, 1)] * 3)
    trace.requests[2].follows_compaction = True
    trace.requests[2].divergence_position = BASELINE_TOKENS
    inserted_call = InsertedCall(after_call=0, reply_tokens=50, result_tokens=950)
    original_costs = simulate_costs(trace).costs
    edited_costs = simulate_costs(trace, TraceEdit(inserted_calls=[inserted_call])).costs
    added_costs = [edited - original for original, edited in zip(original_costs, edited_costs, strict=True)]
    assert added_costs == [6000 + 1000 * 12.5 + 50 * 50, 1000, 0]


def test_auto_compaction_is_charged_for_the_summary_and_for_caching_the_new_context():
    trace = build_trace([(30_000, 1)] * 4)
    edit = TraceEdit(window=100_000)
    result = simulate_costs(trace, edit)
    summary_cost = 65_000 + compaction.REQUEST_TOKENS * 10 + 2000 * 50
    assert result.auto_compaction_calls[0] == 2
    assert result.costs[2] == summary_cost + BASELINE_TOKENS + (2000 + 30_000) * 12.5
    assert simulate_costs(trace, pin_compactions(trace, edit)).costs == result.costs


def test_an_old_release_also_summarizes_the_latest_turn():
    trace = build_trace([(30_000, 1)] * 4)
    trace.requests[2].retains_latest_turn = False
    summary_cost = 65_000 + (30_000 + compaction.REQUEST_TOKENS) * 10 + 2000 * 50
    result = simulate_costs(trace, TraceEdit(window=100_000))
    assert result.costs[2] == summary_cost + BASELINE_TOKENS + 2000 * 12.5


@pytest.mark.parametrize(
    ("reads_cache", "idle_seconds", "history_cost", "baseline_rate"),
    [(True, 301, 65_000 * 12.5, 1), (False, 1, 60_000 * 12.5, 1), (False, 301, 60_000 * 12.5, 12.5)],
)
def test_summary_call_writes_what_it_cannot_read(reads_cache, idle_seconds, history_cost, baseline_rate):
    trace = build_trace([(30_000, 1), (30_000, 1), (30_000, idle_seconds)])
    trace.requests[2].compaction_reads_cache = reads_cache
    summary_cost = history_cost + compaction.REQUEST_TOKENS * 10 + 2000 * 50
    result = simulate_costs(trace, TraceEdit(window=100_000))
    assert result.costs[2] == summary_cost + BASELINE_TOKENS * baseline_rate + (2000 + 30_000) * 12.5


@pytest.mark.parametrize(("restores_files", "restored_tokens"), [(True, 3000), (False, 0)])
def test_small_file_is_restored_only_by_a_release_that_does_so(restores_files, restored_tokens):
    trace = build_trace([(30_000, 1)] * 3)
    cost_without_file = simulate_costs(trace, TraceEdit(window=100_000)).costs[2]
    trace.requests[1].file_accesses = ((0, 3000, False),)
    trace.requests[2].compaction_restores_files = restores_files
    cost_with_file = simulate_costs(trace, TraceEdit(window=100_000)).costs[2]
    assert cost_with_file - cost_without_file == restored_tokens * 12.5


def test_smaller_window_removes_the_recorded_compaction():
    trace = build_trace([(30_000, 1)] * 5)
    trace.requests[4].is_side = True
    trace.requests[4].is_compaction = True
    recorded_cost = simulate_costs(trace).costs[4]
    assert recorded_cost > 0
    assert simulate_costs(trace, TraceEdit(window=100_000)).costs[4] == 0
    assert simulate_costs(trace, TraceEdit(window=500_000)).costs[4] == recorded_cost


def test_large_file_is_read_again_before_an_edit_that_follows_a_compaction():
    trace = build_trace([(30_000, 1), (30_000, 1), (10_000, 1), (10, 1)])
    costs_without_file = simulate_costs(trace, TraceEdit(window=100_000)).costs
    trace.requests[1].file_accesses = ((0, 9000, False),)
    trace.requests[3].file_accesses = ((0, 9000, True),)
    costs_with_file = simulate_costs(trace, TraceEdit(window=100_000)).costs
    assert costs_with_file[3] - costs_without_file[3] > 9000 * 12.5


def test_overlapping_removals_count_once():
    trace = build_trace([(1000, 1)] * 2)
    outer_removal = TraceEdit([Splice(0, 2, BASELINE_TOKENS, 1000, -1000)])
    inner_removal = TraceEdit([Splice(0, 2, BASELINE_TOKENS + 100, 300, -300)])
    merged_edit = merge_edits([outer_removal, inner_removal, outer_removal])
    assert simulate_costs(trace, merged_edit).costs == simulate_costs(trace, outer_removal).costs


@pytest.mark.parametrize(
    ("savings", "expected_message_count"), [([1, 1], 1), ([-3, 2, 2], 3), ([1, -2, 3], 3), ([-3, 1, 1], None)]
)
def test_break_even_is_where_the_cumulative_saving_stays_positive(savings, expected_message_count):
    assert compute_break_even_messages(dict(enumerate(savings, 4)), 4) == expected_message_count


@given(
    TURNS,
    st.sampled_from([None, 40_000, 60_000]),
    st.sampled_from([None, 300, 3600]),
    st.sampled_from([0, 100, 20_000]),
    st.integers(-3000, 3000),
)
def test_unedited_calls_cost_the_same_on_the_fast_path(turns, window, lifetime, uncached_tokens, delta):
    trace = build_trace(turns)
    for request in trace.requests[::2]:
        request.uncached_tokens = uncached_tokens
    edit = TraceEdit(window=window, lifetime=lifetime, splices=[Splice(0, len(turns), 1000, 3000, delta)])
    # A call that any edit names takes the general path.
    neutral_edit = TraceEdit(removed_fees_usd=dict.fromkeys(range(len(turns)), 0.0))
    assert simulate_costs(trace, edit) == simulate_costs(trace, merge_edits([edit, neutral_edit]))

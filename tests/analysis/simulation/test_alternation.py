"""Sessions that alternate between models, agents or settings from message to message."""

import cProfile
import pstats
import uuid

import pytest

from tests.builders import SessionBuilder, make_reply, make_tool_result, make_tool_use, make_usage
from tests.cached_session_builder import CachedSessionBuilder, find_action, make_hook_output

SONNET = "claude-sonnet-4-6"
OPUS = "claude-opus-4-7"
NEWER_OPUS = "claude-opus-5-6"
THINKING = {"type": "thinking", "thinking": "Check the cart first. " * 5, "signature": "signed"}
BASELINE_TOKENS = 15_000
# By name: the values that the messages cycle through.
ALTERNATIONS = {
    "two vocabularies": [{"model": SONNET}, {"model": OPUS}],
    "three models": [{"model": SONNET}, {"model": OPUS}, {"model": NEWER_OPUS}],
    "one vocabulary": [{"model": SONNET}, {"model": "claude-opus-4-6"}],
    "effort": [{"effort": "low"}, {"effort": "high"}],
    "releases": [{"version": "2.1.150"}, {"version": "2.1.232"}],
    "agents": [{}, {"agent": "a1", "model": SONNET}, {"agent": "a1"}, {"agent": "a2"}],
}


def build_session(variants, message_count):
    session = SessionBuilder(str(uuid.UUID(int=message_count)))
    context_sizes = {}
    for index in range(message_count):
        variant = variants[index % len(variants)]
        agent_id = variant.get("agent")
        model = variant.get("model", OPUS)
        fields = {"version": variant.get("version", "2.1.358"), "effort": variant.get("effort", "high")}
        if agent_id:
            fields |= {"path": session.get_agent_path(agent_id), "isSidechain": True, "agentId": agent_id}
        context_size = context_sizes.get(agent_id, BASELINE_TOKENS + 5000) + 100
        context_sizes[agent_id] = context_size + 100
        tool_call = make_tool_use("Read", file_path="/shop/cart.py")
        missed_usage = make_usage(0, BASELINE_TOKENS, context_size - BASELINE_TOKENS, output=60)
        session.log_user(f"prompt {index}", **fields)
        session.log_reply(make_reply([THINKING, tool_call], missed_usage, model), **fields)
        session.log_user(make_tool_result(tool_call, "1\ttotal = 0\n2\treturn total"), **fields)
        session.log_reply(make_reply([], make_usage(0, context_size, 100), model), **fields)
    return session


def count_function_calls(session):
    """Return each function's call count in a second report, because the first loads the vocabularies."""
    session.report()
    profiler = cProfile.Profile()
    profiler.runcall(session.report)
    return {function: row[1] for function, row in pstats.Stats(profiler).stats.items()}


@pytest.mark.parametrize("name", ALTERNATIONS)
@pytest.mark.slow
def test_no_function_is_called_a_quadratic_number_of_times(name):
    small_counts = count_function_calls(build_session(ALTERNATIONS[name], 60))
    large_counts = count_function_calls(build_session(ALTERNATIONS[name], 240))
    # Four times the messages: linear work grows 4-fold, and quadratic work 16-fold.
    superlinear_counts = {
        function: (small_counts[function], count)
        for function, count in large_counts.items()
        if count > 5000 and count > 7 * small_counts.get(function, count)
    }
    assert superlinear_counts == {}


@pytest.mark.parametrize("models", [[SONNET, OPUS] * 3, [SONNET] * 3 + [OPUS] * 3, [OPUS, OPUS, SONNET] * 2])
def test_saving_is_counted_in_the_vocabulary_of_each_call(models):
    def build_hook_session(repeats_hook) -> CachedSessionBuilder:
        builder = CachedSessionBuilder()
        for index, model in enumerate(models):
            builder.model = model
            builder.send_prompt(injected=[make_hook_output()] if repeats_hook or index == 0 else [])
        return builder

    builder = build_hook_session(repeats_hook=True)
    expected_saving = builder.total_cost_usd - build_hook_session(repeats_hook=False).total_cost_usd
    saving = find_action(builder.get_finding("hook_repeat"), "hook_once").saving_usd
    assert saving == pytest.approx(expected_saving, rel=0.02)

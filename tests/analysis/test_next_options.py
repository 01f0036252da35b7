"""The options of `next` follow the cache's state, and what a compaction retains."""

import random
import time

import pytest

from ccproxy import api
from ccproxy.analysis.next_options import estimate_next
from ccproxy.client import compaction
from tests.builders import make_usage, run_cli, run_cli_json
from tests.logged_session_builder import INITIAL_TOKENS, load_analysis, start_session

INPUT_RATE = 3e-6
READ_RATE = 0.3e-6
WRITE_RATE = 3.75e-6
OUTPUT_RATE = 15e-6
DAY = 86400


def start_large_session(tokens=150_000, version="2.1.358"):
    agent = start_session(version)
    agent.reply()
    agent.log_user("more")
    agent.new_tokens = tokens - agent.cached_tokens
    agent.reply()
    return agent


def estimate_after(agent, seconds=0):
    return estimate_next(load_analysis(agent.session), agent.session.time + seconds)


def test_a_warm_session_reads_its_context_and_a_cold_one_writes_it():
    agent = start_large_session()
    warm = estimate_after(agent)
    cold = estimate_after(agent, 300)
    assert (warm.is_cache_warm, cold.is_cache_warm) == (True, False)
    assert warm.get_option("continue").first_call_usd == pytest.approx(150_000 * READ_RATE, 0.01)
    assert cold.get_option("continue").first_call_usd == pytest.approx(150_000 * WRITE_RATE, 0.01)
    assert cold.get_option("continue").later_call_usd == pytest.approx(150_000 * READ_RATE, 0.01)
    assert cold.get_option("clear").first_call_usd == pytest.approx(INITIAL_TOKENS * WRITE_RATE, 0.01)
    assert cold.get_option("clear").break_even_calls == 0
    summary_usd = 150_000 * WRITE_RATE + 1500 * INPUT_RATE + compaction.SUMMARY_TOKENS * OUTPUT_RATE
    assert cold.get_option("compact").summary_call_usd == pytest.approx(summary_usd, 0.01)


@pytest.mark.parametrize("seed", range(5))
def test_the_break_even_is_the_first_call_count_with_no_higher_total(seed):
    next_call = estimate_after(start_large_session(random.Random(seed).randrange(40_000, 190_000)))
    option = next_call.get_option("compact")
    continue_option = next_call.get_option("continue")

    def compute_extra_cost(call_count):
        later_difference = option.later_call_usd - continue_option.later_call_usd
        return option.first_call_usd - continue_option.first_call_usd + call_count * later_difference

    assert compute_extra_cost(option.break_even_calls) <= 0
    assert compute_extra_cost(option.break_even_calls - 1) > 0


def test_a_compaction_that_grows_the_context_never_breaks_even():
    assert estimate_after(start_large_session(21_000)).get_option("compact").break_even_calls is None


def test_a_compaction_after_the_latest_call_replaces_the_context():
    agent = start_large_session()
    agent.compact(is_manual=True)
    next_call = estimate_after(agent)
    assert next_call.is_context_estimated
    assert next_call.context_tokens == pytest.approx(INITIAL_TOKENS + 700, 0.05)


@pytest.mark.parametrize(("version", "restored_file_count"), [("2.1.341", 5), ("2.1.345", 0)])
def test_the_latest_small_files_are_restored(version, restored_file_count):
    agent = start_large_session(version=version)
    tokens_without_files = estimate_after(agent).get_option("compact").context_tokens
    for index in range(7):
        agent.call_tool("Read", " word" * 2000, file_path=f"/shop/{index}.py")
    agent.call_tool("Write", file_path="/shop/new.py", content=" word" * 2000)
    agent.reply()
    restored_tokens = estimate_after(agent).get_option("compact").context_tokens - tokens_without_files
    assert restored_tokens == pytest.approx(2000 * restored_file_count, 0.1)


def test_the_one_hour_cache_has_its_own_expiry_and_rate():
    agent = start_session()
    agent.reply(usage_fields=make_usage(0, write_1h=50_000))
    assert estimate_after(agent, 3000).is_cache_warm
    assert estimate_after(agent, 3600).options[0].first_call_usd == pytest.approx(50_000 * 6e-6, 0.01)


def test_an_unpriced_model_has_null_costs(capsys):
    agent = start_session()
    agent.reply(model="unlisted-model")
    options = run_cli_json(capsys, "report", agent.session.id)["next"]["options"]
    assert [option["action"] for option in options] == ["continue", "compact", "clear"]
    for option in options:
        assert (option["first_call_usd"], option["later_call_usd"], option["break_even_calls"]) == (None,) * 3


@pytest.mark.parametrize("flags", [[], ["--full"]])
def test_an_export_turns_cold_with_the_clock(capsys, monkeypatch, tmp_path, flags):
    agent = start_large_session()
    monkeypatch.setattr(time, "time", lambda: agent.session.time)
    path = tmp_path / "export"
    assert run_cli(capsys, "export", agent.session.id, "--output", str(path), *flags)[0] == 0
    assert api.report(path).next.is_cache_warm
    agent.session.time += 300
    assert api.report(path).next.is_cache_warm is False
    assert api.report(path).next == api.report(agent.session.id).next


@pytest.mark.parametrize(
    ("tokens", "idle_days", "is_shown"),
    [(30_000, 0, True), (30_000, 2, False), (150_000, 2, True), (150_000, 90, False)],
)
def test_the_terminal_omits_the_options_of_an_old_session(capsys, monkeypatch, tokens, idle_days, is_shown):
    session = start_large_session(tokens).session
    monkeypatch.setattr(time, "time", lambda: session.time + idle_days * DAY)
    assert ("Estimated cost per call" in run_cli(capsys, "report", session.id)[1]) == is_shown

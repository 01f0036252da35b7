"""A warning comes early, comes again only at twice the cost, and stays away from ordinary work."""

import time
from itertools import pairwise

import pytest

from ccproxy.live.poller import create_poller
from ccproxy.live.warning_tracker import WarningTracker
from ccproxy.paths import get_data_directory
from ccproxy.views.messages.alerts import format_alerts
from ccproxy.views.messages.cost_warnings import format_warning
from ccproxy.views.tui.header import render_header
from tests.analysis.advice.test_read_savings import build_diff_session
from tests.builders import make_tool_use
from tests.clients import require_public_data
from tests.live.transcript_replay import replay_transcript
from tests.logged_session_builder import THINKING_BLOCK, list_waste_findings, load_analysis, start_session
from tests.views.sample_sessions import HOSTILE_TEXT

ROUND_COUNT = 20


def retry_command(agent, index):
    agent.run_command("npm ci", "Cannot resolve", is_error=True)


def poll_status(agent, index):
    agent.run_command("sleep 30; gh run view", f"Running for {index} min")


def fire_job(agent, index):
    agent.fire_job("ab12")
    agent.run_command("./status")
    agent.reply()


def block_stop(agent, index):
    agent.block_stop()
    agent.reply()


def notify_agent(agent, index):
    agent.notify("m1", f"Event {index}")
    agent.reply()


def spawn_nested_agent(agent, index):
    child, child_tool_use = agent.spawn_agent(f"a{index}")
    grandchild, grandchild_tool_use = child.spawn_agent(f"b{index}")
    grandchild.reply()
    child.log_result(grandchild_tool_use)
    child.reply()
    agent.log_result(child_tool_use)


def reach_output_limit(agent, index):
    agent.log_user("Go on")
    agent.reply(THINKING_BLOCK, output_tokens=32_000, stop_reason="max_tokens")


def build_loop(run_round):
    agent = start_session()
    agent.reply()
    if run_round in (retry_command, poll_status, spawn_nested_agent):
        agent.log_user("Go on")
    for index in range(ROUND_COUNT):
        run_round(agent, index)
    return agent


def find_warnings(agent, offset_seconds=0, warn_cost_usd=None):
    now = agent.session.time + offset_seconds
    return WarningTracker().find_active(load_analysis(agent.session), now, warn_cost_usd)


@pytest.mark.parametrize(
    ("run_round", "expected_event"),
    [
        (retry_command, "`npm ci` was retried 3 times with the same failure"),
        (poll_status, "`gh run` was repeated 3 times with the same result"),
        (fire_job, "Job ab12 ran 4 times"),
        (block_stop, "The Stop hook `sh gate.sh` blocked 4 times"),
        (notify_agent, "Notifications from m1 woke Claude 4 times"),
        (spawn_nested_agent, "Subagents started 3 nested agents"),
        (reach_output_limit, "2 replies reached the output limit"),
    ],
)
def test_a_loop_warns_before_a_quarter_of_its_cost_and_at_each_doubling(run_round, expected_event):
    session = build_loop(run_round).session
    issued_warnings, analysis = replay_transcript(session.path)
    (finding,) = list_waste_findings(session)
    first = issued_warnings[0]
    assert first.text.startswith(f"ccproxy: {expected_event}")
    (run,) = analysis.waste.runs
    spent_usd = sum(cost for call, cost in run.call_costs.items() if call.number <= first.call_count)
    assert spent_usd < finding.cost_usd / 4
    costs = [issued.warning.cost_usd for issued in issued_warnings]
    assert all(later >= 2 * earlier for earlier, later in pairwise(costs))
    assert finding.cost_usd / 2 < costs[-1] <= finding.cost_usd + 1e-9


def test_a_cheap_loop_warns_after_an_expensive_one():
    agent = build_loop(retry_command)
    agent.reply()
    agent.log_user("Check the deployment")
    for index in range(5):
        poll_status(agent, index)
    issued_warnings, _ = replay_transcript(agent.session.path)
    assert issued_warnings[-1].warning.details.cause == "polling"


def test_a_loop_of_an_earlier_message_is_not_active():
    agent = build_loop(retry_command)
    agent.reply()
    assert len(find_warnings(agent)) == 1
    agent.log_user("Next task")
    for index in range(4):
        agent.call_tool("Read", file_path=f"/shop/{index}.py")
    assert find_warnings(agent) == []


def test_a_new_tracker_with_the_saved_amounts_repeats_nothing():
    warnings = find_warnings(build_loop(block_stop))
    issued_amounts = {}
    assert WarningTracker(issued_amounts).issue(warnings) == warnings
    assert WarningTracker(issued_amounts).issue(warnings) == []


def test_a_loop_without_a_price_warns_as_its_rounds_double():
    agent = start_session()
    agent.reply(model="unknown-model")
    for _ in range(ROUND_COUNT):
        agent.block_stop()
        agent.reply(model="unknown-model")
    issued_warnings, _ = replay_transcript(agent.session.path)
    assert [issued.warning.details.times for issued in issued_warnings] == [4, 8, 16]
    assert "cost unknown" in issued_warnings[0].text


def test_each_message_past_the_limit_warns_once():
    agent = start_session()
    for output_tokens in (100_000, 40, 100_000):
        tool_use = make_tool_use("Read", file_path="/shop/cart.py")
        agent.reply(tool_use, output_tokens=output_tokens)
        agent.log_result(tool_use)
        agent.reply()
        agent.log_user("Next task")
    issued_warnings, _ = replay_transcript(agent.session.path, warn_cost_usd=1)
    assert [issued.call_count for issued in issued_warnings] == [1, 5]
    assert issued_warnings[0].text == (
        "ccproxy: This message exceeded $1.00 (1 call): $1.58 so far. If it is still running, Esc stops it."
    )


@pytest.mark.parametrize(
    ("context_tokens", "idle_seconds", "expected_count"),
    [(475_000, 4000, 1), (475_000, 200, 0), (30_000, 4000, 0)],
)
def test_only_a_large_context_warns_when_its_cache_expires(context_tokens, idle_seconds, expected_count):
    agent = start_session()
    agent.new_tokens = context_tokens
    agent.reply()
    warnings = find_warnings(agent, idle_seconds)
    assert [warning.kind for warning in warnings] == ["expired_cache"] * expected_count


@pytest.mark.parametrize(("file_lines", "diff_lines", "has_read"), [(120, 120, True), (1500, 110, False)])
def test_a_repeated_diff_names_the_read_only_if_it_pays(file_lines, diff_lines, has_read):
    builder = build_diff_session(file_lines, diff_lines, 4)
    (warning,) = find_warnings(builder)
    text = format_warning(warning, 0)
    assert text.startswith("ccproxy: The diff of cart.py repeated 3 times with no change")
    assert ("Read all of /shop/cart.py" in text) == has_read
    assert "Upgrade" not in text
    snapshot = create_poller(None, get_data_directory()).poll(builder.session.time)
    assert [(alert.kind, alert.text) for alert in format_alerts(snapshot, 0)] == [("repeat", text)]


def test_a_negligible_diff_that_no_step_pays_for_does_not_warn():
    assert find_warnings(build_diff_session(1500, 3, 4)) == []


def test_a_diff_that_a_read_stopped_does_not_warn():
    assert find_warnings(build_diff_session(120, 120, 6, read_message=4)) == []


def test_captured_text_cannot_control_the_terminal():
    agent = start_session()
    agent.reply()
    for _ in range(4):
        agent.fire_job(HOSTILE_TEXT)
        agent.reply()
    (warning,) = find_warnings(agent)
    assert format_warning(warning, 0).isprintable()


def test_watch_shows_the_whole_warning_and_changes_it_only_at_twice_the_cost():
    agent = build_loop(block_stop)
    poller = create_poller(agent.session.id, get_data_directory())
    now = agent.session.time
    snapshot = poller.poll(now)
    (alert,) = format_alerts(snapshot, now)
    assert alert.text == format_warning(*find_warnings(agent), now)
    assert render_header(snapshot, now, 80)[-1].plain == f"! {alert.text}"
    block_stop(agent, 0)
    assert poller.poll(time.time()).warnings == snapshot.warnings
    for index in range(ROUND_COUNT):
        block_stop(agent, index)
    assert poller.poll(time.time()).warnings[0].details.times == 41


def test_public_sessions_give_at_most_one_warning_in_20_messages():
    warning_count = 0
    message_count = 0
    for path in require_public_data("sessions").glob("projects/*/*.jsonl"):
        issued_warnings, analysis = replay_transcript(path)
        warning_count += sum(issued.warning.kind != "expired_cache" for issued in issued_warnings)
        message_count += analysis.message_count
    assert message_count == 125
    assert warning_count <= message_count / 20


def test_a_loop_warning_says_that_a_subagent_made_the_calls():
    main_agent = start_session()
    agent, _ = main_agent.spawn_agent("a1")
    for index in range(6):
        retry_command(agent, index)
    (warning,) = find_warnings(main_agent)
    assert "calls) in a subagent: " in format_warning(warning, main_agent.session.time)

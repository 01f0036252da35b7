import random
import re
import uuid

import pytest

from ccproxy import api
from ccproxy.paths import get_data_directory
from ccproxy.queries.profile_diff import compare_ratios
from ccproxy.store.applied_settings import AppliedOverride, write_applied_overrides
from tests.builders import START_TIME, SessionBuilder, make_reply, make_usage, run_cli, run_cli_json
from tests.history_builder import SECONDS_PER_DAY, build_work_session
from tests.logged_session_builder import LoggedAgent

CHANGE = "2026-12-11"


def build_sessions_around_change(before=6, after=6, **after_options):
    for number in range(before):
        build_work_session(number, day=number, baseline=20_000 + 10 * number)
    for number in range(after):
        build_work_session(
            100 + number, day=11 + number, **{"baseline": 20_000 + 10 * number} | after_options
        )


def build_override(day, id="tool:Workflow", undone=None, project=None):
    times = {
        "time": START_TIME + day * SECONDS_PER_DAY,
        "undone": undone and START_TIME + undone * SECONDS_PER_DAY,
    }
    return AppliedOverride(
        id=id,
        title=id,
        file="settings.json",
        project=project,
        client_version=None,
        saving_tokens=8000,
        edits=[],
        **times,
    )


def run_compare(capsys, *arguments):
    code, output, err = run_cli(capsys, "compare", *arguments)
    assert code == 0, err
    assert max(map(len, output.splitlines())) <= 80
    return " ".join(output.split())


def test_more_sessions_are_not_a_regression(capsys):
    build_sessions_around_change(5, 15)
    comparison = api.compare(at=CHANGE)
    assert comparison.after.total_cost_usd > 2.9 * comparison.before.total_cost_usd
    assert abs(comparison.cost_usd_per_call.change) < 0.005 * comparison.cost_usd_per_call.before
    assert not comparison.too_few_sessions
    assert not comparison.model_changed
    assert not comparison.client_changed


def test_a_smaller_baseline_is_attributed_to_its_category(capsys):
    build_sessions_around_change(baseline=12_000)
    comparison = api.compare(at=CHANGE)
    assert comparison.cost_usd_per_call.verdict == "lower"
    assert comparison.cost_usd_per_message.verdict == "lower"
    assert comparison.first_call_tokens.change == pytest.approx(-8025)
    assert comparison.difference[0].name == "baseline"
    assert comparison.difference[0].verdict == "lower"
    total_change = sum(part.change.cost_usd_per_call for part in comparison.difference)
    assert total_change == pytest.approx(comparison.cost_usd_per_call.change)
    assert "A call costs" in run_compare(capsys, "--at", CHANGE)
    assert "% less" in run_compare(capsys, "--at", CHANGE)
    per_message_output = run_compare(capsys, "--at", CHANGE, "--per", "message")
    assert "cost per message" in per_message_output
    assert "A message costs" in per_message_output


def test_removing_a_loop_is_reported_as_a_saving(capsys):
    for day in (*range(5), *range(11, 16)):
        agent = LoggedAgent(SessionBuilder(session_id=str(uuid.UUID(int=day))))
        agent.session.time += day * SECONDS_PER_DAY
        agent.log_user("Install the packages")
        for _ in range(20 if day < 5 else 1):
            agent.run_command("npm ci", "Cannot resolve", is_error=True)
        agent.reply()
    assert api.compare(at=CHANGE).cost_usd_per_call.verdict == "higher"
    assert re.search(r"A message costs \d+% less", run_compare(capsys, "--at", CHANGE))


def test_empty_history_prints_only_the_notice(capsys):
    _, stdout, stderr = run_cli(capsys, "compare", "--at", CHANGE)
    assert stdout == ""
    assert "ccproxy --example" in stderr


def test_each_side_of_a_day_is_that_sides_profile():
    build_sessions_around_change(2, 2)
    build_work_session(50, day=9, pause=SECONDS_PER_DAY, messages=3)
    comparison = api.compare(at=CHANGE, timezone="Asia/Tokyo")
    assert comparison.before == api.profile(until="2026-12-10", timezone="Asia/Tokyo")
    assert comparison.after == api.profile(since=CHANGE, timezone="Asia/Tokyo")


@pytest.mark.parametrize("after", [0, 4])
def test_too_few_sessions_are_reported(capsys, after):
    build_sessions_around_change(after=after, baseline=12_000)
    comparison = run_cli_json(capsys, "compare", "--at", CHANGE)
    assert comparison["too_few_sessions"]
    assert comparison["cost_usd_per_call"]["verdict"] in ("too_few_sessions", "unknown")
    text = run_compare(capsys, "--at", CHANGE)
    assert f"Too few sessions to tell: 6 before and {after} after" in text
    assert "less" not in text
    assert "baseline." not in text


def test_a_model_change_is_reported(capsys):
    build_sessions_around_change(model="claude-haiku-4-5")
    assert api.compare(at=CHANGE).model_changed
    assert "The model changed too, from claude-sonnet-4-6 to claude-haiku-4-5" in run_compare(
        capsys, "--at", CHANGE
    )


def test_an_unknown_price_is_not_a_saving(capsys):
    build_sessions_around_change(model="a-model-with-no-price")
    comparison = api.compare(at=CHANGE)
    assert comparison.cost_usd_per_call.change is comparison.cost_usd_per_message.change is None
    assert {part.change.cost_usd_per_call for part in comparison.difference} == {None}
    assert "tokens per call" in run_compare(capsys, "--at", CHANGE)


def test_an_upgrade_divides_by_release_and_not_by_time(capsys):
    build_sessions_around_change(version="2.1.358", baseline=25_000)
    build_work_session(50, day=30, version="2.1.99")
    resumed = build_work_session(51)
    resumed.version = "2.1.358"
    build_work_session(51, session=resumed)
    comparison = api.compare(upgrade=True)
    assert comparison.version == "2.1.358"
    assert comparison.before.sessions == 7
    assert comparison.after.sessions == 6
    assert comparison.left_out_sessions == 1
    assert comparison.first_call_tokens.verdict == "higher"
    assert api.compare(upgrade="2.1.250").before.sessions == 1
    assert "1 session that ran on both sides" in run_compare(capsys, "--upgrade")


def test_an_override_counts_only_in_its_project_and_time_range(capsys):
    build_sessions_around_change(after=7, baseline=12_000)
    build_work_session(50, day=12, project="/farm")
    build_work_session(51, day=9, pause=2 * SECONDS_PER_DAY)
    overrides = [
        build_override(0.5, undone=1.5),
        build_override(10, undone=16.5, project="/shop"),
        build_override(12.5, "memory"),
    ]
    write_applied_overrides(get_data_directory(), overrides)
    comparison = api.compare(lever="tool:Workflow")
    assert comparison.before.sessions == 5
    assert comparison.after.sessions == 6
    assert comparison.left_out_sessions == 1
    assert "memory" in comparison.other_levers
    assert comparison.cost_usd_per_call.verdict == "lower"
    assert api.compare(lever=True).lever.ids == ["memory"]
    output = run_compare(capsys, "--lever", "tool:Workflow")
    saved_tokens = -comparison.first_call_tokens.change
    assert saved_tokens == pytest.approx(8000, abs=50)
    assert f"A first call is {saved_tokens:,.0f} tokens smaller" in output
    assert "a saving of 8,000 tokens" in output
    assert "Applied levers: tool:Workflow, memory" in run_cli(capsys, "compare", "--lever", "git")[2]


def test_a_time_of_day_keeps_sessions_whole():
    build_work_session(1)
    build_work_session(2, day=0.25)
    build_work_session(3, pause=SECONDS_PER_DAY / 4)
    comparison = api.compare(at="2026-12-01T12:00", timezone="UTC")
    assert comparison.before.sessions == 1
    assert comparison.after.sessions == 1
    assert comparison.left_out_sessions == 1


def test_two_sessions_show_a_part_that_only_one_has(capsys):
    first = build_work_session(1)
    second = build_work_session(2, path="/shop/\x1b[2Jtax.py", messages=4)
    comparison = api.compare(first.id, second.path)
    (read,) = next(part for part in comparison.difference if part.name == "tool_results").children
    assert read.change.tokens_per_call == pytest.approx(0, abs=1)
    assert sorted(part.change.tokens > 0 for part in read.children) == [False, True]
    text = run_compare(capsys, first.id[:8], second.id[:8])
    assert "cannot show whether" in text
    assert "tax.py" in text
    assert "\x1b" not in text


@pytest.mark.parametrize(
    "arguments", ["", "a", "a b c", "a b --at 2026-12-01", "--at soon", "--lever --upgrade"]
)
def test_invalid_arguments_are_rejected(capsys, arguments):
    with pytest.raises(SystemExit, match="2"):
        run_cli(capsys, "compare", *arguments.split())


@pytest.mark.parametrize("sessions", [5, 20])
def test_sessions_of_very_uneven_size_seldom_look_like_a_change(sessions):
    generator = random.Random(1)

    def generate_side():
        sizes = (1 + int(generator.lognormvariate(3, 1.3)) for _ in range(sessions))
        return [(calls**1.3 * generator.lognormvariate(0, 0.4), calls) for calls in sizes]

    assert (
        sum(compare_ratios(generate_side(), generate_side()).verdict != "unclear" for _ in range(1000)) < 60
    )


@pytest.mark.parametrize(("context_after", "expected"), [(1000, "unclear"), (9000, "higher")])
def test_output_that_was_not_logged_is_no_change_in_cost(capsys, context_after, expected):
    for index in range(12):
        is_before = index < 6
        session = SessionBuilder(f"{index:08x}-0000-4000-8000-000000000001")
        session.time = START_TIME + (index if is_before else 11 + index) * SECONDS_PER_DAY
        session.log_user("go")
        tokens = make_usage(1000 + index, output=1) if is_before else make_usage(context_after, output=950)
        session.log_reply(make_reply(["x" * 3800], tokens, stop_reason=None))
    comparison = api.compare(at=CHANGE)
    assert comparison.cost_usd_per_call.verdict == expected
    assert comparison.cost_usd_per_message.verdict == expected
    output = run_compare(capsys, "--at", CHANGE)
    assert "cost per call ≥ $0.0030 $" in output
    assert ("usage that was not logged could explain" in output) == (expected == "unclear")

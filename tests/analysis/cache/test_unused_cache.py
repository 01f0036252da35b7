import json
import random

import pytest

from tests.builders import (
    MODEL,
    SessionBuilder,
    make_assistant_turn,
    make_reply,
    make_text_block,
    make_tool_result,
    make_tool_use,
    make_usage,
    make_user_turn,
    run_cli,
    run_cli_json,
)
from tests.cached_session_builder import CachedSessionBuilder, find_action, make_read_step

INPUT_RATE = 3e-6
READ_RATE = 0.3e-6
WRITE_RATE = 3.75e-6
CONTEXT_SIZES = range(25_000, 55_000, 3_000)
PREFIX_TOKENS = 30_000


def log_tool_loop(session, usages, model=MODEL, gap_seconds=0):
    session.log_user("go")
    for usage in usages:
        tool_use = make_tool_use("Bash", command=f"check {session.time}")
        session.log_reply(make_reply([tool_use], usage, model))
        session.time += gap_seconds
        session.log_user(make_tool_result(tool_use, "ok"))
    return session


def find_unused_finding(session):
    return next((finding for finding in session.report().findings if finding.kind == "cache_unused"), None)


@pytest.mark.parametrize("seed", range(5))
def test_an_uncached_session_costs_the_difference_from_an_ideal_cache(seed):
    generator = random.Random(seed)
    sizes = sorted(generator.sample(range(20_000, 90_000), generator.randint(4, 12)))
    session = log_tool_loop(SessionBuilder(), map(make_usage, sizes))
    ideal_cost = sizes[-1] * WRITE_RATE + sum(sizes[:-1]) * READ_RATE
    finding = find_unused_finding(session)
    assert finding.cost_usd == pytest.approx(sum(sizes) * INPUT_RATE - ideal_cost)
    assert find_action(finding, "enable_cache").saving_usd == pytest.approx(finding.cost_usd)


def test_cache_lists_unused_prefixes(capsys):
    session = log_tool_loop(SessionBuilder(), map(make_usage, CONTEXT_SIZES))
    cache_report = run_cli_json(capsys, "cache", session.id)
    assert {(row["reason"], row["basis"]) for row in cache_report["unused"]} == {("not_cached", "inferred")}
    assert cache_report["totals"]["unused_tokens"] == sum(CONTEXT_SIZES[:-1])
    output = run_cli(capsys, "cache", session.id)[1]
    assert "9 calls could have read" in output
    assert "No call paid again" not in output


@pytest.mark.parametrize(
    "usages",
    [
        [make_usage(size - 20_000, 20_000) for size in CONTEXT_SIZES],
        [make_usage(0, 20_000, size - 20_000) for size in CONTEXT_SIZES],
        [make_usage(size - 20_000, 20_000 + size // 1000) for size in CONTEXT_SIZES],
        [make_usage(0, 20_000 + size // 1000, size - 20_000) for size in CONTEXT_SIZES],
    ],
    ids=["plain input", "written again", "plain input, varying count", "written again, varying count"],
)
def test_a_prefix_that_stops_advancing_is_unused_cache(usages):
    finding = find_unused_finding(log_tool_loop(SessionBuilder(), usages))
    assert "stopped growing" in finding.title
    assert finding.tokens == pytest.approx(sum(size - 20_000 for size in CONTEXT_SIZES[:-1]), rel=0.05)
    assert find_action(finding, "check_gateway").saving_usd == pytest.approx(finding.cost_usd, rel=0.01)


def test_the_first_miss_of_a_stall_is_in_the_same_finding():
    report = log_tool_loop(SessionBuilder(), [make_usage(0, write=size) for size in CONTEXT_SIZES]).report()
    (finding,) = (finding for finding in report.findings if finding.kind.startswith("cache_"))
    assert finding.tokens == sum(CONTEXT_SIZES[:-1])


@pytest.mark.parametrize("read_tokens", [25_000, 24_000])
def test_a_miss_of_only_the_last_write_is_described(capsys, read_tokens):
    usages = [
        make_usage(0, write=25_000),
        make_usage(0, 25_000, 9000),
        make_usage(0, read_tokens, 35_000 - read_tokens),
    ]
    session = log_tool_loop(SessionBuilder(), usages)
    output = run_cli(capsys, "cache", session.id)[1]
    assert "The cause is unknown" in output
    assert ("only the previous call's cache write" in output) == (read_tokens == 25_000)


@pytest.mark.parametrize("is_cached", [False, True])
def test_stats_points_out_uncached_input(capsys, is_cached):
    usages = [make_usage(0, size, 3000) if is_cached else make_usage(size) for size in CONTEXT_SIZES]
    log_tool_loop(SessionBuilder(), usages)
    assert ("Not cached: 100% of the input" in run_cli(capsys, "stats")[1]) != is_cached


def test_misses_of_a_shrinking_prompt_are_not_a_stall():
    usages = [make_usage(0, 20_000, size - 20_000) for size in reversed(CONTEXT_SIZES)]
    report = log_tool_loop(SessionBuilder(), usages).report()
    assert {miss.cause for miss in report.cache_misses} == {"unknown"}


def test_no_token_is_both_missed_and_unused():
    usages = [make_usage(0, write=25_000), *map(make_usage, CONTEXT_SIZES[1:])]
    report = log_tool_loop(SessionBuilder(), usages).report()
    rows = [*report.cache_misses, *report.unused_cache]
    assert [row.tokens for row in rows] == list(CONTEXT_SIZES[:-1])


@pytest.mark.parametrize(
    "arguments",
    [
        {"usages": [make_usage(size) for size in range(1000, 4000, 500)]},
        {"usages": [make_usage(size) for size in CONTEXT_SIZES], "model": "qwen3-coder"},
        {"usages": [make_usage(size) for size in CONTEXT_SIZES], "gap_seconds": 400},
        {"usages": [make_usage(size) for size in reversed(CONTEXT_SIZES)]},
        {"usages": [make_usage(5000, size - 30, 30) for size in range(25_000, 25_300, 30)]},
    ],
    ids=["below the minimum", "another maker", "expired anyway", "shrinking", "text after the breakpoint"],
)
def test_a_prefix_that_no_cache_could_serve_is_not_reported(arguments):
    assert log_tool_loop(SessionBuilder(), **arguments).report().unused_cache == []


@pytest.mark.parametrize("changes_system", [False, True])
def test_a_capture_shows_whether_the_prefix_was_the_same(changes_system):
    session = SessionBuilder()
    messages = []
    for size in CONTEXT_SIZES[:3]:
        messages.append(make_user_turn(f"prompt {size}"))
        system = [make_text_block(f"It is {size if changes_system else 0} o'clock.")]
        session.call(messages, make_reply(tokens=make_usage(size)), system=system)
        messages.append(make_assistant_turn())
    assert [row.basis for row in session.report().unused_cache] == (
        [] if changes_system else ["observed"] * 2
    )


def build_agents(start_times, agent_types=("worker",), read_tokens=None, reply_seconds=2):
    """Build one-call subagents that start at `start_times`, in seconds. `read_tokens` is by index."""
    session = SessionBuilder(version="2.1.330")
    session.log_user("go")
    session.log_reply()
    first_time = session.time
    for index, start_time in enumerate(start_times):
        session.time = first_time + start_time
        fields = {"path": session.get_agent_path(f"a{index}"), "isSidechain": True, "agentId": f"a{index}"}
        session.log_user(f"task {index}", **fields)
        metadata = {"agentType": agent_types[index % len(agent_types)]}
        fields["path"].with_suffix(".meta.json").write_text(json.dumps(metadata))
        read = (read_tokens or {}).get(index, 0)
        session.time += reply_seconds
        session.log_reply(make_reply(tokens=make_usage(2, read, PREFIX_TOKENS - read)), **fields)
    return session


def test_subagents_that_start_cold_are_given_the_hour_cache():
    finding = find_unused_finding(build_agents(range(0, 2500, 420)))
    assert finding.title.startswith("Subagents of type worker each wrote the same prefix again")
    assert "inferred" in finding.title
    assert finding.cost_usd == pytest.approx(5 * PREFIX_TOKENS * (WRITE_RATE - READ_RATE), rel=0.01)
    action = find_action(finding, "subagent_hour_cache")
    assert action.settings == {"subagentPromptCacheTtl": "1h"}
    assert action.is_upper_bound
    assert action.saving_usd == pytest.approx(
        finding.cost_usd - PREFIX_TOKENS * (6e-6 - WRITE_RATE), rel=0.01
    )


@pytest.mark.parametrize(
    ("arguments", "expected_agent_ids"),
    [
        ({"start_times": [0, 0.5, 1]}, []),
        ({"start_times": [0, 4000]}, []),
        ({"start_times": [0, 420], "agent_types": ("worker", "Explore")}, []),
        ({"start_times": [0, 420, 840], "agent_types": ("worker", "Explore")}, ["a2"]),
        ({"start_times": [0, 60], "read_tokens": {1: 20_000}}, []),
        ({"start_times": [0, 0.5, 600, 600.5]}, ["a2", "a3"]),
        ({"start_times": [0, 4000, 4000.5]}, []),
    ],
)
def test_only_an_agent_that_could_follow_an_earlier_one_is_reported(arguments, expected_agent_ids):
    assert [row.agent_id for row in build_agents(**arguments).report().unused_cache] == expected_agent_ids


def test_a_warm_start_measures_the_shared_prefix():
    (row,) = build_agents([0, 60, 600], read_tokens={1: 20_000}).report().unused_cache
    assert row.tokens == 20_000


def test_a_longer_lifetime_is_not_advised_if_the_entry_was_alive():
    finding = find_unused_finding(build_agents([0, 60, 120]))
    assert finding.facts.times == 2
    assert finding.actions == []


@pytest.mark.parametrize("new_ttl", ["5m", "1h"])
def test_a_ttl_that_fell_with_a_release_is_named(capsys, new_ttl):
    for day, (version, ttl) in enumerate([("2.1.217", "1h"), ("2.1.218", new_ttl)]):
        builder = CachedSessionBuilder(version, ttl, day=day).send_prompt(make_read_step(count=3000))
        for _ in range(4):
            builder.pause(7).send_prompt()
    findings = run_cli_json(capsys, "advise", "--all")["findings"]
    remedies = " ".join(finding["remedy"] for finding in findings)
    assert ("Sessions on 2.1.217 wrote the 1-hour cache, and those on 2.1.218" in remedies) == (
        new_ttl == "5m"
    )
    comparison = run_cli_json(capsys, "compare", "--upgrade")
    assert comparison["cache_ttl_changed"] == (new_ttl == "5m")
    assert comparison["after_mix"]["cache_ttls"] == {new_ttl: 1.0}

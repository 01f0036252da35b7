import pytest
from msgspec.structs import replace

from ccproxy.views.html.agent_timeline import build_agent_timeline, list_agent_rows
from tests.views.sample_sessions import build_agent_session


@pytest.fixture
def report():
    return build_agent_session("task").report()


def test_an_agent_is_followed_by_its_nested_agents(report):
    parents = {"a": None, "b": None, "c": "a", "d": "c"}
    agents = [replace(report.agents[0], agent_id=name, parent_id=parent) for name, parent in parents.items()]
    rows = list_agent_rows(agents)
    assert [(row.agent.agent_id, row.depth) for row in rows] == [("a", 0), ("c", 1), ("d", 2), ("b", 0)]


def test_overlaps_are_retained_and_idle_periods_are_shortened(report):
    start_times = {"a": 1000, "b": 1050, "c": 90_000}
    agents = [replace(report.agents[0], agent_id=name) for name in start_times]
    call = next(report.calls())
    calls = [replace(call, agent_id=name, started=time, seconds=100) for name, time in start_times.items()]
    timeline = build_agent_timeline(list_agent_rows(agents), calls)
    first, second, third = timeline.bars.values()
    assert second.left == pytest.approx(first.width / 2, abs=1)
    assert third.width == first.width
    assert third.left + third.width == pytest.approx(100, abs=0.02)
    assert second.left + second.width < timeline.gap_positions[0] < third.left
    assert third.left - (second.left + second.width) < 5

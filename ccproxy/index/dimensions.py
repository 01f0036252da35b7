"""Find the dimensions of a call."""

from ccproxy.analysis.timeline.agents import get_agent_type
from ccproxy.analysis.timeline.call_position import TimelineCall
from ccproxy.analysis.timeline.session_timeline import Timeline
from ccproxy.index.rollups import Dimensions
from ccproxy.schemas.cost_records import SUBAGENT
from ccproxy.schemas.session import Report

# The fields of `Dimensions` as a plain tuple, which is equal to it and much faster to create.
type DimensionValues = tuple[str | None, str | None, str | None, str | None]


def get_dimension_values(timeline: Timeline, timeline_call: TimelineCall) -> DimensionValues:
    call = timeline_call.call
    agent = (get_agent_type(timeline, timeline_call) or SUBAGENT) if call.agent_id else None
    return call.model, agent, call.client_version, timeline_call.trigger.type


def get_dimensions(timeline: Timeline, timeline_call: TimelineCall) -> Dimensions:
    return Dimensions._make(get_dimension_values(timeline, timeline_call))


def get_report_dimensions(report: Report) -> dict[int, Dimensions]:
    """Return the dimensions by call number, for a redacted export, which has no timeline."""
    agent_types = {agent.agent_id: agent.agent_type for agent in report.agents}
    dimensions = {}
    for call in report.calls():
        agent = (agent_types.get(call.agent_id) or SUBAGENT) if call.agent_id else None
        dimensions[call.number] = Dimensions(call.model, agent, report.client_version, call.trigger)
    return dimensions

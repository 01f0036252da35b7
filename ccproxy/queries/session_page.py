"""Select what the pages of a session show beyond its report."""

import heapq

from ccproxy.queries.detail import build_detail
from ccproxy.queries.selection import select_calls
from ccproxy.schemas.detail import Detail
from ccproxy.schemas.files import FileReport
from ccproxy.schemas.session import Report
from ccproxy.sessions.detail_inputs import DetailInputs, extract_detail_inputs
from ccproxy.sessions.session_repository import LoadedReport

# A detail takes time proportional to the session, and adds up to a few kilobytes to an offline page.
MAX_EXPLAINED_MESSAGES = 50
MAX_EXPLAINED_AGENTS = 25


def build_most_expensive_details(
    loaded: LoadedReport,
    message_count: int = MAX_EXPLAINED_MESSAGES,
    agent_count: int = MAX_EXPLAINED_AGENTS,
    inputs: DetailInputs | None = None,
) -> list[Detail]:
    """Return the details of the `message_count` most expensive messages, and of `agent_count` agents."""
    report, analysis = loaded
    messages = heapq.nlargest(
        message_count,
        report.messages,
        lambda message: message.quota_use.units if message.quota_use else message.cost_usd or 0,
    )
    agents = heapq.nlargest(
        agent_count, report.agents, lambda agent: agent.estimated_cost_usd or agent.cost_usd or 0
    )
    if analysis and agents and not inputs:
        inputs = extract_detail_inputs(analysis, report.agents)
    selections = [select_calls(loaded, message.index, None) for message in messages]
    selections += [select_calls(loaded, None, agent.agent_id, inputs) for agent in agents]
    return [build_detail(loaded, selection, inputs) for selection in selections]


def find_tracked_file(report: Report, path: str) -> FileReport | None:
    """Return the file whose key, or else one of whose aliases, is `path`. The disk is not read."""
    matches = [file for file in report.files if file.key == path]
    matches += [file for file in report.files if path in file.aliases]
    return matches[0] if matches else None

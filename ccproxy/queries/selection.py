"""Select one message or one agent of a session, for `report` and `profile`."""

from msgspec import Struct

from ccproxy.errors import CcproxyError
from ccproxy.formats.escaping import escape_control_characters
from ccproxy.schemas.omissions import Omission, build_unpriced_omission
from ccproxy.schemas.session import Agent, CallReport, Message, Report
from ccproxy.sessions.detail_inputs import DetailInputs, extract_agent_omissions
from ccproxy.sessions.session_repository import LoadedReport

_MAX_LISTED_AGENTS = 20
_MAX_DESCRIPTION_CHARACTERS = 50
# The name of an agent's transcript is this prefix and its id.
_FILE_PREFIX = "agent-"


class Selection(Struct):
    """A message with its agents' calls, or an agent without the calls of its nested agents."""

    target: Message | Agent
    calls: list[CallReport]
    omissions: list[Omission]

    def includes(self, message: int, agent_id: str | None) -> bool:
        if isinstance(self.target, Message):
            return message == self.target.index
        return agent_id == self.target.agent_id


def select_calls(
    loaded: LoadedReport, message_index: int | None, agent_ref: str | None, inputs: DetailInputs | None = None
) -> Selection:
    """Raise CcproxyError unless exactly one of `message_index` and `agent_ref` is set, and is valid."""
    if message_index is not None and agent_ref is None:
        message = find_message(loaded.report, message_index)
        return Selection(message, message.calls, message.omissions)
    if agent_ref is None or message_index is not None:
        raise CcproxyError("Specify either a message or an agent.")
    agent = find_agent(loaded.report, agent_ref)
    calls = [call for call in loaded.report.calls() if call.agent_id == agent.agent_id]
    return Selection(agent, calls, _list_agent_omissions(loaded, agent, calls, inputs))


def find_message(report: Report, index: int) -> Message:
    message = next((message for message in report.messages if message.index == index), None)
    if message:
        return message
    if not report.messages:
        raise CcproxyError(f"There is no message {index!r}: this session has no messages.")
    raise CcproxyError(
        f"There is no message {index!r}: this session has messages "
        f"{report.messages[0].index} to {report.messages[-1].index}."
    )


def find_agent(report: Report, agent_ref: str) -> Agent:
    """Return the agent whose id is `agent_ref`, or is the only one that starts with it."""
    if not report.agents:
        raise CcproxyError(f"There is no agent {agent_ref!r}: this session has no subagents.")
    prefixes = tuple(filter(None, (agent_ref, agent_ref.removeprefix(_FILE_PREFIX))))
    matches = [agent for agent in report.agents if agent.agent_id in prefixes]
    matches = matches or [agent for agent in report.agents if agent.agent_id.startswith(prefixes)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise CcproxyError(f"{len(matches)} agent ids start with {agent_ref!r}:{_list_agents(matches)}")
    raise CcproxyError(f"There is no agent {agent_ref!r}. This session has:{_list_agents(report.agents)}")


def _list_agents(agents: list[Agent]) -> str:
    lines = []
    for agent in agents[:_MAX_LISTED_AGENTS]:
        description = " ".join((agent.description or agent.agent_type or "").split())
        lines.append(f"{agent.agent_id}  {description[:_MAX_DESCRIPTION_CHARACTERS]}".rstrip())
    if len(agents) > _MAX_LISTED_AGENTS:
        lines.append(f"and {len(agents) - _MAX_LISTED_AGENTS} more, which `ccproxy report` lists")
    return "".join(f"\n  {escape_control_characters(line)}" for line in lines)


def _list_agent_omissions(
    loaded: LoadedReport, agent: Agent, calls: list[CallReport], inputs: DetailInputs | None
) -> list[Omission]:
    omissions = [build_unpriced_omission(sum(call.is_billed and call.cost_usd is None for call in calls))]
    if agent.estimated_cost_usd is not None:
        missing_cost = agent.estimated_cost_usd - (agent.cost_usd or 0.0)
        omissions.append(Omission("missing_subagents", 1, 1, None, missing_cost))
    elif agent.calls is None:
        omissions.append(Omission("missing_subagents", agent.workflow_agents or 1))
    if inputs:
        omissions += inputs.agent_omissions.get(agent.agent_id, ())
    elif loaded.analysis:
        omissions += extract_agent_omissions(loaded.analysis).get(agent.agent_id, ())
    return omissions

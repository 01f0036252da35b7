"""Detect which agent sent a captured call. Old clients label no subagents or side calls, so use histories."""

from collections.abc import Iterable
from itertools import takewhile

from msgspec.structs import replace

from ccproxy.analysis.undo_log import UndoLog
from ccproxy.client.injection_prefixes import SIDE_PROMPT, match_prefix_rule
from ccproxy.client.prompts import WARM_UP_PROMPT
from ccproxy.formats.transcript_schema import compute_task_fingerprint
from ccproxy.models import Call, Conversation, Turn, iterate_newest_first

_SERVER_TOOLS = ("web_search", "web_fetch")


def has_client_tools(call: Call) -> bool:
    return bool(call.baseline and any(tool.name not in _SERVER_TOOLS for tool in call.baseline.tools))


def find_quoted_prompt(side_call: Call, later_calls: Iterable[Call]) -> str | None:
    """Return the prompt that a title request quotes. It is sent just before that prompt."""
    if not (side_call.history and side_call.history.length == 1):
        return None
    request_texts = _list_user_texts([side_call.history.turn])
    prompts = (
        text for call in later_calls for text in _list_user_texts(_list_turns_since_reply(call)[::-1])[-1:]
    )
    return next(
        (text for text in prompts if text and any(text in request_text for request_text in request_texts)),
        None,
    )


def _list_turns_since_reply(call: Call) -> list[Turn]:
    return list(takewhile(lambda turn: turn.role != "assistant", iterate_newest_first(call.history)))


def _list_user_texts(turns: list[Turn]) -> list[str]:
    blocks = (block for turn in turns if turn.role == "user" for block in turn.blocks)
    return [block.text.strip() for block in blocks if block.type == "text"]


class AgentDetector:
    def __init__(self, undo_log: UndoLog) -> None:
        self.agents_have_tools = False
        self._undo_log = undo_log
        # By task fingerprint: the ids of the spawning tool calls whose agent has not replied yet.
        self._pending_tool_ids: dict[int | None, tuple[str, ...]] = {}
        self._agent_by_tool_id: dict[str | None, str | None] = {}

    def identify_call(self, call: Call, is_logged: bool, transcripts: list[Conversation]) -> Call:
        new_turns = _list_turns_since_reply(call)
        texts = _list_user_texts(new_turns)
        is_first = len(new_turns) == (call.history.length if call.history else 0)
        tasks = [
            task
            for task in map(compute_task_fingerprint, texts if is_first else ())
            if self._pending_tool_ids.get(task)
        ]
        if not is_logged:
            side = call.side or self._detect_side_call(call, texts, is_first)
            agent_id = call.agent_id or self._detect_agent(new_turns, [] if side else tasks, transcripts)
            call = replace(call, side=side, agent_id=agent_id)
        if call.agent_id and not call.error:
            for task in tasks:
                self._undo_log.put(self._pending_tool_ids, task, self._pending_tool_ids[task][1:])
        for block in call.reply:
            if block.type == "tool_use":
                self._undo_log.put(self._agent_by_tool_id, block.tool_id, call.agent_id)
        for delegation in call.delegations:
            task = delegation.task_fingerprint or 0
            self._undo_log.put(
                self._pending_tool_ids, task, (*self._pending_tool_ids.get(task, ()), delegation.tool_id)
            )
        return call

    def _detect_side_call(self, call: Call, texts: list[str], is_first: bool) -> str | None:
        rule_match = (
            match_prefix_rule(texts[-1].removeprefix("<system-reminder>").lstrip()) if texts else None
        )
        if rule_match and rule_match[0].kind == SIDE_PROMPT:
            return rule_match[1]
        if is_first and texts[-1:] == [WARM_UP_PROMPT]:
            return "warm-up"
        if call.baseline is None or (self.agents_have_tools and not has_client_tools(call)):
            return "helper"
        return None

    def _detect_agent(
        self, new_turns: list[Turn], tasks: list[int], transcripts: list[Conversation]
    ) -> str | None:
        for block in (block for turn in new_turns for block in turn.blocks):
            if block.type == "tool_result" and block.tool_id in self._agent_by_tool_id:
                return self._agent_by_tool_id[block.tool_id]
        if not tasks:
            return None
        tool_id = self._pending_tool_ids[tasks[0]][0]
        by_result = (
            agent
            for transcript in transcripts
            for agent, spawn_tool_id in transcript.spawning_tool_ids.items()
            if spawn_tool_id == tool_id
        )
        by_task = (
            transcript.agent_id
            for transcript in reversed(transcripts)
            if transcript.task_fingerprint == tasks[0]
        )
        return next(by_result, None) or next(by_task, None) or tool_id

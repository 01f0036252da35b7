"""End a turn that is past `--stop-cost` or `--stop-quota`. A hook imports this module."""

import os
import time

from ccproxy.client.hook_inputs import RELEASE_VARIABLE, is_notification_prompt, list_scheduled_prompts
from ccproxy.client.hook_stopping import build_stop_output
from ccproxy.live.daemon_client import DaemonClient
from ccproxy.live.limits import Limits
from ccproxy.store.status_cache import hash_text, read_record, write_record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_STATE_TIMEOUT_SECONDS = 0.25
# The client truncates a long prompt in its list of jobs.
_COMPARED_PROMPT_CHARACTERS = 200
_TOOL_EVENTS = ("PreToolUse", "PostToolUse", "PostToolUseFailure")


class _TurnRecord:
    """What the session's earlier hooks saw. It does not depend on the daemon, which may be behind."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._stored = read_record(path) or {}
        self.typed_at: float = self._stored.get("typed_at", 0)
        self.job_hashes: list[str] = self._stored.get("job_hashes", [])
        # The user has been told of the quota limit, so the next typed prompt confirms that it may be passed.
        self.is_quota_reported: bool = self._stored.get("is_quota_reported", False)
        self.is_quota_confirmed: bool = self._stored.get("is_quota_confirmed", False)

    def save(self) -> None:
        fields = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        if fields != self._stored:
            write_record(self._path, fields)


def enforce_stop_limits(client: DaemonClient, event: "dict[str, Any]", limits: Limits) -> dict[str, object]:
    """Return the output that ends the turn or blocks the prompt, or an empty one."""
    turn = _TurnRecord(f"{client.prefix}turn")
    turn.job_hashes = sorted({*turn.job_hashes, *map(_hash_prompt, list_scheduled_prompts(event))})
    event_name = event["hook_event_name"]
    output: dict[str, object] = {}
    if event_name == "UserPromptSubmit":
        output = _check_prompt(client, event["prompt"], limits, turn)
    elif event_name in _TOOL_EVENTS or event.get("stop_hook_active"):
        output = _check_running_turn(client, event, limits, turn)
    # If this raises, nothing is stopped: without the record, the user could not go on.
    turn.save()
    return output


def _check_prompt(client: DaemonClient, prompt: str, limits: Limits, turn: _TurnRecord) -> dict[str, object]:
    is_scheduled = _hash_prompt(prompt) in turn.job_hashes
    is_automatic = is_scheduled or is_notification_prompt(prompt)
    has_quota_limit = limits.stop_quota_percent is not None
    timeout_seconds = _STATE_TIMEOUT_SECONDS if is_automatic or has_quota_limit else 0
    state = client.read_state(timeout_seconds, needs_refresh=True)
    if is_automatic:
        # A confirmation covers the tasks of its message, but not a job that could fire for ever.
        turn.is_quota_confirmed &= not is_scheduled
        reason = _find_stop_reason(state, limits, turn)
        subject = "a scheduled prompt" if is_scheduled else "a task's notification"
        text = f"ccproxy skipped {subject}: {reason} To continue, type a new prompt."
    else:
        turn.typed_at = client.requested_at
        turn.is_quota_confirmed = turn.is_quota_reported
        turn.is_quota_reported = False
        reason = None if turn.is_quota_confirmed else _find_quota_reason(state, limits, turn)
        text = f"ccproxy did not send this prompt: {reason} To continue, send it again."
    return {"decision": "block", "reason": text} if reason else {}


def _check_running_turn(
    client: DaemonClient, event: "dict[str, Any]", limits: Limits, turn: _TurnRecord
) -> dict[str, object]:
    # A subagent's calls do not change the main transcript.
    state = client.read_state(_STATE_TIMEOUT_SECONDS, needs_refresh=bool(event.get("agent_id")))
    reason = _find_stop_reason(state, limits, turn) or _find_agent_reason(state, limits, event)
    if not reason:
        return {}
    text = f"ccproxy stopped this turn: {reason} To continue, type a new prompt."
    return build_stop_output(event, text, os.environ.get(RELEASE_VARIABLE, ""))


def _find_stop_reason(state: "dict[str, Any]", limits: Limits, turn: _TurnRecord) -> str | None:
    message = state.get("message")
    # Until the reply to a typed prompt is logged, the latest message is the one before it.
    if message and message["replied_at"] < turn.typed_at:
        message = None
    # A job whose prompt was not recognized must not count as the user's confirmation.
    is_confirmed = turn.is_quota_confirmed and not (message and message["is_scheduled"])
    if not is_confirmed and (reason := _find_quota_reason(state, limits, turn)):
        return reason
    if message and limits.stop_cost_usd is not None and message["cost_usd"] > limits.stop_cost_usd:
        return f"this message has cost {message['cost_text']}, over --stop-cost {limits.stop_cost_usd:g}."
    return None


def _find_agent_reason(state: "dict[str, Any]", limits: Limits, event: "dict[str, Any]") -> str | None:
    cost_text = state.get("agent_costs", {}).get(event.get("agent_id"))
    if not cost_text or limits.stop_cost_usd is None:
        return None
    return f"this agent's message has cost {cost_text}, over --stop-cost {limits.stop_cost_usd:g}."


def _find_quota_reason(state: "dict[str, Any]", limits: Limits, turn: _TurnRecord) -> str | None:
    if limits.stop_quota_percent is None:
        return None
    for window in state.get("quota_windows", ()):
        if window["used_percent"] >= limits.stop_quota_percent and window["resets_at"] > time.time():
            turn.is_quota_reported = True
            return f"the quota has reached --stop-quota {limits.stop_quota_percent:g}: {window['text']}."
    return None


def _hash_prompt(prompt: str) -> str:
    return hash_text(" ".join(prompt.split())[:_COMPARED_PROMPT_CHARACTERS])

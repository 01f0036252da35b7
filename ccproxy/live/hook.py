"""The hook that `setup` installs. It runs after every tool call, so it imports as little as it can."""

import json
import os
import sys

from ccproxy.client.hook_inputs import RELEASE_VARIABLE
from ccproxy.client.hook_output import COMMAND_EVENT, list_quiet_events
from ccproxy.live.daemon_client import DaemonClient
from ccproxy.live.limits import Limits
from ccproxy.store.status_cache import write_record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SUMMARY_COMMAND = "/ccproxy"
_SUMMARY_TIMEOUT_SECONDS = 4
_RESUME_TIMEOUT_SECONDS = 2
_LAST_CALL_TIMEOUT_SECONDS = 1
# An older state was left by a daemon that has exited, and its warnings may no longer apply.
_MAX_STATE_AGE_SECONDS = 600
# The events whose `systemMessage` no release sends to the model, and SessionStart, which can be made quiet.
_WARNING_EVENTS = ("SessionStart", "PostToolUse", "PostToolUseFailure", "Stop")
# The other warnings are about a running turn, and a session starts without one.
_ACCOUNT_WARNING_KINDS = ("quota_limit", "background_sessions")


def parse_arguments(arguments: list[str]) -> tuple[str, Limits]:
    """Return the data directory and the limits. Unknown names are ignored."""
    options = dict(argument.split("=", 1) for argument in arguments)
    limits = Limits(**{name: float(options[name]) for name in Limits._fields if name in options})
    return options["data_directory"], limits


def _answer_summary_command(client: DaemonClient) -> dict[str, object]:
    try:
        summary = client.request_summary(_SUMMARY_TIMEOUT_SECONDS)
    except OSError as error:
        return {"decision": "block", "reason": f"ccproxy: {error}. Run: ccproxy doctor"}
    fallback = "ccproxy: the metrics are not ready. Try again, or run: ccproxy report"
    return {"decision": "block", "reason": summary or fallback}


def _claim_warnings(client: DaemonClient, event: "dict[str, Any]", limits: Limits) -> list[str]:
    """Return the texts of the warnings that no other hook has printed, and record them as printed."""
    is_resume = event.get("source") == "resume"
    if is_resume:
        state = client.read_state(_RESUME_TIMEOUT_SECONDS, needs_refresh=True)
    elif event["hook_event_name"] == "Stop" and limits.warn_cost_usd is not None:
        # No later hook could report a message that passes the limit with its last call.
        state = client.read_state(_LAST_CALL_TIMEOUT_SECONDS)
    else:
        state = client.read_state()
    age_seconds = client.requested_at - state.get("refreshed_at", 0)
    if age_seconds > _MAX_STATE_AGE_SECONDS:
        return []
    texts = []
    for warning in state.get("warnings", ()):
        if warning["kind"] == "expired_cache":
            is_relevant = is_resume and age_seconds <= 0
        else:
            is_relevant = (
                event["hook_event_name"] != "SessionStart" or warning["kind"] in _ACCOUNT_WARNING_KINDS
            )
        if not is_relevant:
            continue
        try:
            write_record(client.prefix + warning["marker_name"], warning["marker"], is_exclusive=True)
        except OSError:
            continue
        texts.append(warning["text"])
    return texts


def build_output(event: "dict[str, Any]", arguments: list[str]) -> dict[str, object]:
    data_directory, limits = parse_arguments(arguments)
    data_directory = os.path.abspath(os.path.expanduser(os.environ.get("CCPROXY_HOME") or data_directory))
    event_name = event["hook_event_name"]
    is_prompt_event = event_name in ("UserPromptSubmit", COMMAND_EVENT)
    is_summary_command = is_prompt_event and event["prompt"].strip() == _SUMMARY_COMMAND
    client_name = "summary" if is_summary_command else "hook"
    client = DaemonClient(data_directory, event["session_id"], event["transcript_path"], client_name)
    if is_summary_command:
        return _answer_summary_command(client)
    client.send_request(limits=limits._asdict())
    if limits.has_stop_limit:
        from ccproxy.live.stop_limits import enforce_stop_limits

        if output := enforce_stop_limits(client, event, limits):
            return output
    quiet_events = list_quiet_events(os.environ.get(RELEASE_VARIABLE, ""))
    # A subagent's messages are not displayed, so its warnings wait for the main agent's next hook.
    if event_name not in _WARNING_EVENTS or event_name in quiet_events or event.get("agent_id"):
        return {}
    texts = _claim_warnings(client, event, limits)
    return {"systemMessage": "\n".join(texts)} if texts else {}


def main() -> None:
    """Print one JSON object or nothing, and exit with 0. Any other output could reach the model."""
    try:
        if output := build_output(json.loads(sys.stdin.buffer.read()), sys.argv[1:]):
            print(json.dumps(output), flush=True)
    finally:
        # This also discards any exception, and skips the interpreter's finalization.
        os._exit(0)

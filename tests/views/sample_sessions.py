"""Synthetic sessions shared by the tests of the HTML pages and the live view."""

import json
import os
import time
from pathlib import Path

from tests.builders import (
    SessionBuilder,
    make_assistant_turn,
    make_diff_text,
    make_reply,
    make_tool_result,
    make_tool_use,
    make_usage,
    make_user_turn,
    wrap_in_reminder,
)
from tests.clients import ROOT

EXAMPLE_CAPTURE = str(ROOT / "captures" / "example.ccproxy")
HOSTILE_TEXT = (
    "</pre></script><img src=x onerror=alert(1)>[red]x[/] [@click=app.quit]\x1b[2J\x1b]0;t\x07\u202eend"
)


def build_numbered_session(number, **fields):
    return SessionBuilder(f"{number:08x}-0000-4000-8000-000000000000", **fields)


def build_transcript_session(number=1, **fields):
    """Build a session with one answered prompt, which has a transcript and no capture."""
    session = build_numbered_session(number, **fields)
    session.log_user(f"prompt {number}")
    session.log_reply(make_reply(tokens=make_usage(write=4000)))
    return session


def build_repeated_diff_session(prompt="go on", path="/shop/cart.py", lines=("total = 0", "return total")):
    """Build a session of three captured messages. The second and third inject the same diff."""
    session = build_numbered_session(1)
    history = []
    for turn in range(3):
        injections = [wrap_in_reminder(make_diff_text(path, lines))] if turn > 0 else []
        history.append(make_user_turn(*injections, f"{prompt} {turn}"))
        quota_headers = {"anthropic-ratelimit-unified-5h-utilization": f"0.{10 + 2 * turn}"}
        tokens = make_usage(read=1000 * turn, write=1000)
        session.call(history, make_reply(tokens=tokens), response_headers=quota_headers)
        history.append(make_assistant_turn())
    return session


def build_agent_session(text):
    """Build a session with one subagent, a1b2c3d4, whose description, task and result start with `text`."""
    session = build_numbered_session(2)
    session.log_user("delegate it")
    spawn = make_tool_use("Agent", description=text, prompt=f"{text}: task", subagent_type="Explore")
    session.log_reply(make_reply([spawn], make_usage(write=20_000)))
    fields = {"path": session.get_agent_path("a1b2c3d4"), "isSidechain": True, "agentId": "a1b2c3d4"}
    session.log_user(f"{text}: task", **fields)
    command = make_tool_use("Bash", command="pytest")
    session.log_reply(make_reply([command], make_usage(write=1000)), **fields)
    session.log_user(make_tool_result(command, "1 failed") | {"is_error": True}, **fields)
    session.log_reply(make_reply([f"{text}: result"], make_usage(read=1000, write=100)), **fields)
    recorded_result = {"agentId": "a1b2c3d4", "totalTokens": 1100, "totalToolUseCount": 1}
    session.log_user(make_tool_result(spawn, f"{text}: result"), toolUseResult=recorded_result)
    session.log_reply(make_reply(tokens=make_usage(read=20_000, write=100)))
    return session


def set_status(session, status, **fields):
    """Write a client's status file, with the test process as the client process."""
    path = Path(os.environ["CLAUDE_CONFIG_DIR"]) / "sessions" / f"{session.id}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    content = {"pid": os.getpid(), "sessionId": session.id, "status": status}
    path.write_text(json.dumps(content | fields))


def backdate_transcript(session, seconds):
    timestamp = time.time() - seconds
    os.utime(session.path, (timestamp, timestamp))

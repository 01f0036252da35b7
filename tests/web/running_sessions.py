"""Build sessions that appear to be running now."""

import json
import os
import time

from tests.builders import SessionBuilder
from tests.logged_session_builder import LoggedAgent


def start_running_session(session_id, status="busy", prompt="Do the work", project="/shop", **status_fields):
    agent = LoggedAgent(SessionBuilder(session_id, "2.1.358", project))
    agent.session.time = time.time() - 60
    agent.log_user(prompt)
    agent.run_command("ls")
    write_status(agent, status, **status_fields)
    return agent


def write_status(agent, status, **fields):
    """Write a client's status file that names this process. With None, remove it."""
    path = agent.session.path.parents[2] / "sessions" / f"{agent.session.id}.json"
    path.parent.mkdir(exist_ok=True)
    if status is None:
        path.unlink(missing_ok=True)
        return
    path.write_text(
        json.dumps({"pid": os.getpid(), "sessionId": agent.session.id, "status": status} | fields)
    )

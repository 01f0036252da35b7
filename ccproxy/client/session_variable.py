"""The session inside which a command runs."""

import os

# The client sets it for the commands of its Bash tool and of the `!` prefix.
SESSION_ID_VARIABLE = "CLAUDE_CODE_SESSION_ID"


def get_enclosing_session_id() -> str | None:
    return os.environ.get(SESSION_ID_VARIABLE, "").strip() or None

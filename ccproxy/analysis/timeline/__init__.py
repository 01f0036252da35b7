"""Order and deduplicate a session's calls, and assign each to its agent and message."""

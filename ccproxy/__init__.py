"""See what Claude Code sends that you never typed. The Python API is in `ccproxy.api`."""

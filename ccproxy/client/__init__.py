"""Data and rules that describe the behaviour of Claude Code."""

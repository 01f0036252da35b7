"""Explain cache misses: calls that paid again for context that had been cached."""

"""Offline token counting, and the token overhead of the API's request format."""

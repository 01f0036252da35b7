"""The proxy that captures a client's API calls."""

"""One Flask blueprint for each view."""

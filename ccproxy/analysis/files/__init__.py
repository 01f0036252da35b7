"""Reconstruct the client's `readFileState` table, to explain each file diff that it injected."""

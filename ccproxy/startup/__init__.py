"""Measure a session's first call on the user's own client, and change the settings that shape it."""

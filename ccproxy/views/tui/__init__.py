"""`ccproxy watch`: the report of a running session, kept up to date."""

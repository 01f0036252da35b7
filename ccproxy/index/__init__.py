"""The index: SQLite tables of sessions, calls and cost records. It is derived data, and can be rebuilt."""

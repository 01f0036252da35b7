"""Analyze a session: order its calls, attribute their costs, and derive findings."""

"""Render reports for the terminal, as JSON, as HTML and in the live view."""

"""Print reports in the terminal."""

"""Build the messages that the views share from report data."""

"""The public result types, shared by the views, the Python API and JSON output."""

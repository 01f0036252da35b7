"""Self-contained HTML pages for `report --html` and `profile --html`, with no network access."""

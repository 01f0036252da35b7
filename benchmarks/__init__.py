"""Compare ccproxy with claude-tap and ccusage. The method and results are in docs/performance.md."""

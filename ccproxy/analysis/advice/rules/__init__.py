"""The rules. Each finds candidates in one session, and simulates the actions against them."""

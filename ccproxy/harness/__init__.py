"""Run real clients offline: one mock server, one sandbox and one set of client drivers."""

"""Parsers that convert captures and transcripts to the internal data types."""

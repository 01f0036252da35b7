"""Persistent data: captures, transcripts, the metrics archive, export files and the disk cache."""

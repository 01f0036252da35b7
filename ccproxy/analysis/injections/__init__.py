"""Find the text that the client injected into a turn, its kind, and its line in the transcript."""

"""One call's request as a list of blocks, and its difference from another request."""

"""One filter and one group-by over the index, and the query behind each reading command."""

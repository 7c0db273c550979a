"""One training iteration of a transformer, across all its groups of ranks."""

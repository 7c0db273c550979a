"""Steps that want the same links at the same time."""

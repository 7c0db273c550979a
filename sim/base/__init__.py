"""Units, errors, and reading YAML and tables."""

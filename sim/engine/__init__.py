"""Times an operation graph. Knows no algorithm by name."""

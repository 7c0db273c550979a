"""From a scenario file to its points."""

"""The jobs that users ask for, such as run, check, tune, details and report."""

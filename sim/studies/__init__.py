"""The jobs that users ask for: run, sweep, tune, calibrate, validate."""

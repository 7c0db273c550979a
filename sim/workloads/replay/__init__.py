"""The `replay` workload: a profiler's trace, timed again under other conditions."""

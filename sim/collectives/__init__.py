"""Schedules: their types, the algorithms that build them, their bounds and their verifier."""

"""Profilers' traces: a reader for each format, and the one type that they all give."""

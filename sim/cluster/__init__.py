"""Levels, links, devices, faults, presets and rank tables."""

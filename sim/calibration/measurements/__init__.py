"""Measured times of collectives, from benchmark logs, tables or a DataFrame."""

"""Simulating points again with every step observed, for detail tables and traces."""

"""Rank groups, and their place on the cluster."""

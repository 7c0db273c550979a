"""Predicted iteration times beside published ones, and the fit of the accelerators to them."""

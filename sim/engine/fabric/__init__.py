"""Which links a transfer crosses, and at what share of their rate."""

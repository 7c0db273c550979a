"""From benchmark logs to a cluster that predicts the machine, and how far to trust it."""

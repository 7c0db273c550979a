"""From benchmark logs to a cluster that predicts the machine, and how far to trust it.

The data meets the modules in this order:

1. `measurements` turns files and DataFrames into rows, and `series` groups them by operation and scale.
2. `fit` calls `solver`, which tries each `design` and finds the parameters of its `model`.
3. `cluster_file` turns the best fit into a cluster's keys, and writes them.
4. `predict` runs rows on the engine, for `holdout` and `chart`.
"""

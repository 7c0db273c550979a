"""From benchmark logs to a cluster that predicts the machine, and how far to trust it.

`fit` takes the data through the modules in this order:

1. `measurements` turns files and DataFrames into rows, and `series` groups them by operation and scale.
2. `machines` tries kinds of machine. For each, `physics` fits the `figures`, with times from `timing`.
3. `limits` keeps the rates between what the rows need and what the hardware has.
4. `residuals` records what is left, and `cluster_file` writes both layers.

`predict` runs rows on any cluster. `holdout` tests the whole procedure beside the `baselines`.
"""

"""From benchmark logs to a cluster that predicts the machine, and how far to trust it.

Start at `fit` or at `validate`.

- Reading: `logs` and `measurements` turn files and DataFrames into rows.
- Calibrating: `fit` hands the rows to the package `fitting`, and `cluster_file` writes the result.
- Judging: `predict` runs rows on the engine, for `validate`, `holdout` (beside `alpha_beta`) and `chart`.
- Afterwards: `range` tells a run that it lies outside the measurements.
"""

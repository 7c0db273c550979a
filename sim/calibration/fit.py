"""`sim.calibrate`: a cluster from measurements."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, cast

from sim.base.errors import InputError, within
from sim.base.outputs import guard
from sim.base.spec import pick
from sim.calibration.cluster_file import CLUSTER_FILE, assumed_keys, cluster_keys, write_cluster
from sim.calibration.measurements.readings import (
    File,
    Measurement,
    Readings,
    listed,
    measurements_in,
    paths_of,
    read_files,
)
from sim.calibration.predict import Errors, relative_errors
from sim.calibration.series import series_of
from sim.calibration.solver import assumed_topology, best_fit, measured_topology
from sim.cluster.calibration import FORMAT, Calibration
from sim.cluster.cluster import Cluster

if TYPE_CHECKING:
    import pandas as pd

MAX_SCORED_ROWS = 3000


def calibrate(
    measurements: File | Iterable[File] | pd.DataFrame,
    *,
    op: str | Sequence[str] = (),
    ranks: int | Sequence[int] = (),
    nodes: int | Sequence[int] = (),
    family: str | None = None,
    topology: str | None = None,
    out: File | None = None,
    force: bool = False,
) -> Cluster:
    """Fit a cluster to logs, CSV tables or a DataFrame. Writes its file only if `out` is given.

    `op`, `ranks` and `nodes` fill in what a log does not say: one value for all files, or one for each.
    Whatever was left out is told as a warning. `out` replaces only a calibrated cluster file; with `force` it
    replaces any file but an input.
    """
    paths = [] if hasattr(measurements, "columns") else paths_of(measurements)
    output = None if out is None else guard(out, CLUSTER_FILE, paths, force=force)
    if hasattr(measurements, "columns"):
        if op or ranks or nodes:
            raise InputError("op, ranks and nodes are for logs; a DataFrame has columns for them")
        readings = Readings(measurements_in(cast("pd.DataFrame", measurements)))
        if family is None and len({row.family for row in readings.rows}) > 1:
            readings.notes.append("the rows are of several families, and are fitted as one machine")
        rows = readings.rows if family is None else readings.of_family(family)
    else:
        readings = read_files(paths, listed(op), listed(ranks), listed(nodes))
        rows = readings.of_family(family)
    for note in readings.notes:
        warnings.warn(note, stacklevel=2)
    cluster = fit_cluster(rows, topology, [path.name for path in paths])
    if output:
        write_cluster(cluster, output)
    return cluster


def fit_cluster(
    rows: Iterable[Measurement], topology: str | None = None, sources: Sequence[str] = ()
) -> Cluster:
    """The cluster, with its record of the rows and of the engine's error on them."""
    rows = sorted(row for row in rows if row.crosses_a_link)
    if not rows:
        raise InputError("there is nothing to fit: no usable row has a size above 0 and at least 2 ranks")
    series = series_of(rows)
    with within("topology"):
        known = (
            measured_topology(series) if topology is None else pick("topology", topology, ("mesh", "switch"))
        )
    fit = best_fit(series, known or assumed_topology(series))
    cluster = Cluster.parse(cluster_keys(fit))
    errors = Errors.of(relative_errors(cluster, rows[:: 1 + len(rows) // MAX_SCORED_ROWS]))
    record = {
        "format": FORMAT,
        "sources": sources,
        "rows": len(rows),
        "median_error": round(errors.median, 3),
        "p90_error": round(errors.p90, 3),
        "measured": {op: _ranges([row for row in rows if row.point.op == op]) for op in fit.parameters.ops},
        "assumed": assumed_keys(fit, known is not None),
    }
    return cluster.model_copy(update={"calibration": Calibration.parse(record)})


def _ranges(rows: Sequence[Measurement]) -> dict[str, tuple[int, int]]:
    nodes, widths, _, sizes = zip(*(row.point for row in rows), strict=True)
    columns = {"nodes": nodes, "ranks_per_node": widths, "size": sizes}
    return {key: (min(values), max(values)) for key, values in columns.items()}

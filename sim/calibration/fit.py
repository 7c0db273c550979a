"""`sim.calibrate`: a cluster from measurements."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from sim.base.errors import InputError, within
from sim.base.outputs import guard
from sim.base.spec import pick
from sim.base.units import MIB, format_exact_rate
from sim.calibration.alignment import with_alignment
from sim.calibration.cluster_file import CLUSTER_FILE, write_cluster
from sim.calibration.figures import Figure
from sim.calibration.limits import within_limits
from sim.calibration.machines import Candidate, best_machine, candidates, node_topology, preset_machine
from sim.calibration.measurements.readings import (
    File,
    Measurement,
    Readings,
    listed,
    measurements_in,
    paths_of,
    read_files,
)
from sim.calibration.physics import Fit
from sim.calibration.predict import Errors
from sim.calibration.residuals import residual_of
from sim.calibration.series import Series, series_of, without_spikes
from sim.calibration.timing import Timing
from sim.cluster.calibration import FORMAT, Calibration
from sim.cluster.cluster import Cluster
from sim.cluster.presets import PRESETS

if TYPE_CHECKING:
    import pandas as pd

MAX_SCORED_ROWS = 200

_DETERMINED_SPREAD = 0.5
_DETERMINING_SHARE, _DETERMINING_BYTES = 0.5, 64 * MIB
"""A bandwidth counts as fitted if some row of that size spends that much of its time on those links."""


def calibrate(
    measurements: File | Iterable[File] | pd.DataFrame,
    preset: str | None = None,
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

    `preset` names the kind of machine to start from. Without it, `calibration.machine` says which was taken.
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
    cluster, notes, _ = fit_cluster(rows, preset, topology, [path.name for path in paths])
    for note in notes:
        warnings.warn(note, stacklevel=2)
    if output:
        write_cluster(cluster, output)
    return cluster


class Calibrated(NamedTuple):
    cluster: Cluster
    notes: list[str]
    """What the user must know of the fit."""
    figures: int
    """How many physical numbers the rows bear on."""


def fit_cluster(
    rows: Iterable[Measurement],
    preset: str | None = None,
    topology: str | None = None,
    sources: Sequence[str] = (),
) -> Calibrated:
    """The cluster at the largest measured scale, with its residual and the record of its fit."""
    rows = sorted(row for row in rows if row.crosses_a_link)
    if not rows:
        raise InputError("there is nothing to fit: no usable row has a size above 0 and at least 2 ranks")
    series = [without_spikes(one) for one in series_of(rows)]
    machines = [
        one._replace(cluster=with_alignment(one.cluster, series))
        for one in _machines(series, preset, topology)
    ]
    machine, fit = best_machine(machines, series)
    rated = [
        figure
        for figure in fit.figures
        if figure.is_rate
        and machine.is_preset
        and (preset or figure.levels[0] < machine.cluster.levels_in_node)
    ]
    physics, too_fast = within_limits(fit, series, rated)
    scale = max(one.nodes for one in series), max(one.ranks_per_node for one in series)
    timing = Timing(physics := _rounded(physics))
    record = {
        "format": FORMAT,
        "machine": machine.name,
        "sources": sources,
        "rows": len(rows),
        "median_error": 0,
        "p90_error": 0,
        "measured": {
            op: _ranges([row for row in rows if row.point.op == op])
            for op in sorted({one.op for one in series})
        },
        "assumed": _assumed_keys(fit, preset, topology),
        "algorithm": physics.algorithm,
        "residual": [residual_of(timing, one) for one in series],
    }
    cluster = physics.model_copy(update={"calibration": Calibration.parse(record)})
    errors = _errors(cluster, rows)
    record |= {"median_error": round(errors.median, 3), "p90_error": round(errors.p90, 3)}
    notes = [_too_fast(machine, physics, figure) for figure in too_fast]
    keys = physics.resized(*scale).model_copy(update={"absent": ()}).written()
    return Calibrated(Cluster.parse(keys | {"calibration": record}), notes, int(fit.shares.any(axis=0).sum()))


def _machines(series: Sequence[Series], preset: str | None, topology: str | None) -> list[Candidate]:
    with within("topology"):
        topology = None if topology is None else pick("topology", topology, ("mesh", "switch"))
    if preset is None:
        return candidates(series, topology)
    with within("preset"):
        machine = preset_machine(pick("preset", preset, PRESETS))
    if topology not in (None, own := node_topology(machine.cluster)):
        raise InputError(f"a node of {machine.name} is a {own}; leave out one of the two", key="topology")
    return [machine]


def _rounded(cluster: Cluster) -> Cluster:
    """With figures that a person can read. The residual takes up what rounding loses."""

    def short(spec: Any, digits: int, *fields: str) -> Any:
        return spec.model_copy(
            update={
                field: float(f"{getattr(spec, field):.{digits}g}") for field in fields if getattr(spec, field)
            }
        )

    levels = tuple(
        short(short(level, 4, "bandwidth_bytes_per_s"), 3, "latency_us") for level in cluster.levels
    )
    device = short(
        cluster.device, 3, "launch_us", "floor_us", "task_us", "copy_bytes_per_s", "reduce_bytes_per_s"
    )
    return cluster.model_copy(update={"levels": levels, "device": device})


def _errors(cluster: Cluster, rows: Sequence[Measurement]) -> Errors:
    # Drawn at random, since a fixed stride could fall in step with the sizes of a series.
    drawn = [rows[at] for at in np.random.default_rng(0).permutation(len(rows))[:MAX_SCORED_ROWS]]
    return Errors.of(Timing(cluster).errors(drawn))


def _fitted_keys(fit: Fit) -> list[str]:
    """The dotted keys that the rows determine."""
    is_large = np.array([point.size_bytes >= _DETERMINING_BYTES for point in fit.sample.points])
    keys = []
    for figure, spread, shares in zip(fit.figures, fit.uncertainties(), fit.shares.T, strict=True):
        if any(shares[is_large] > _DETERMINING_SHARE) if figure.is_rate else spread < _DETERMINED_SPREAD:
            keys += figure.dotted_keys(fit.machine)
    return keys


def _assumed_keys(fit: Fit, preset: str | None, topology: str | None) -> list[str]:
    fitted = _fitted_keys(fit)
    keys = [key for figure in fit.figures for key in figure.dotted_keys(fit.machine) if key not in fitted]
    if preset is None:
        keys += [] if topology else [f"levels.{fit.machine.levels[0].name}.topology"]
        keys += ["algorithm", *(["gpu"] if fit.machine.gpu else [])]
        keys += [] if fit.machine.device.base == "ideal" else ["device.base"]
    return keys


def _too_fast(machine: Candidate, cluster: Cluster, figure: Figure) -> str:
    rated, fitted = (one.levels[figure.levels[0]] for one in (machine.cluster, cluster))
    return (
        f"the rows are faster than the hardware of {machine.name} allows: level {rated.name} has "
        f"{format_exact_rate(rated.bandwidth_bytes_per_s)}, and was given "
        f"{format_exact_rate(fitted.bandwidth_bytes_per_s)}; check the preset, the ranks and the units"
    )


def _ranges(rows: Sequence[Measurement]) -> dict[str, tuple[int, int]]:
    nodes, widths, _, sizes = zip(*(row.point for row in rows), strict=True)
    columns = {"nodes": nodes, "ranks_per_node": widths, "size": sizes}
    return {key: (min(values), max(values)) for key, values in columns.items()}

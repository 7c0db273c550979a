"""The simple predictors that calibration has to beat, and the noise that no predictor can."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from math import log2
from statistics import median

import numpy as np

from sim.base.operations import bus_factor
from sim.base.types import Floats
from sim.calibration.measurements.readings import Measurement, Point

Rows = Sequence[Measurement]

_MAX_REPEATS = 16


def interpolation_errors(fitted: Rows, tested: Rows) -> list[float]:
    """Relative errors of straight lines, time against bus bytes, between the fitted rows of a run.

    A run is one operation at one scale. A row without one takes the nearest scale's, of its own operation if
    that was measured. Above the largest size the last line goes on.
    """
    times_us: dict[Point, dict[float, list[float]]] = defaultdict(lambda: defaultdict(list))
    for point, time_us, _ in sorted(fitted):
        times_us[point._replace(size_bytes=0)][_bus_bytes(point)].append(time_us)
    runs = {run: np.array([[*own], [*map(median, own.values())]]) for run, own in times_us.items()}
    nearest = {
        run: min(runs, key=lambda other: _distance(run, other))
        for run in {row.point._replace(size_bytes=0) for row in tested}
    }
    return [
        _interpolated(_bus_bytes(point), *runs[nearest[point._replace(size_bytes=0)]]) / time_us - 1
        for point, time_us, _ in tested
    ]


def _distance(one: Point, other: Point) -> tuple[bool, bool, float]:
    doublings = abs(log2(one.nodes / other.nodes)) + abs(log2(one.ranks_per_node / other.ranks_per_node))
    return one.op != other.op, (one.nodes > 1) != (other.nodes > 1), doublings


def _interpolated(size: float, sizes: Floats, times_us: Floats) -> float:
    if size <= sizes[-1]:
        return float(np.interp(size, sizes, times_us))
    slope = (times_us[-1] - times_us[-2]) / (sizes[-1] - sizes[-2]) if len(sizes) > 1 else 0.0
    return float(times_us[-1] + (size - sizes[-1]) * (slope if slope > 0 else times_us[-1] / sizes[-1]))


def alpha_beta_errors(fitted: Rows, tested: Rows) -> list[float]:
    """Relative errors of time = α + β × bus bytes, by least squares on the relative error.

    Each operation has one line within a node and one between nodes. Where a kind of row was not among the
    fitted ones, the line through all of them stands in.
    """
    from scipy.optimize import nnls

    lines = {}
    for kind in {_kind(row.point) for row in tested}:
        own = [row for row in fitted if _kind(row.point) == kind] or fitted
        lines[kind] = nnls(np.array([_terms(row) for row in own]), np.ones(len(own)))[0]
    return [float(lines[_kind(row.point)] @ _terms(row)) - 1 for row in tested]


def _kind(point: Point) -> tuple[str, bool]:
    return point.op, point.nodes > 1


def _terms(row: Measurement) -> tuple[float, float]:
    return 1 / row.time_us, _bus_bytes(row.point) / 1e6 / row.time_us


def _bus_bytes(point: Point) -> float:
    return point.size_bytes * bus_factor(point.op, point.ranks)


def repeat_errors(rows: Rows) -> list[float]:
    """For each two measurements of one point, their difference over their mean."""
    repeats = defaultdict(list)
    for point, time_us, _ in rows:
        repeats[point].append(time_us)
    pairs = (pair for own in repeats.values() for pair in combinations(own[:_MAX_REPEATS], 2))
    return [2 * (one - other) / (one + other) for one, other in pairs]

"""The plain α-β model, against which the calibration is judged."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls

from sim.base.operations import bus_factor
from sim.studies.calibration.measurements.readings import Measurement, Point


def alpha_beta_errors(fitted: Sequence[Measurement], tested: Sequence[Measurement]) -> list[float]:
    """Relative errors of time = α + β × bus bytes, by least squares on the relative error.

    Each operation has one line within a node and one between nodes. Where a kind of row was not among the
    fitted ones, the line through all of them stands in.
    """
    lines = {}
    for kind in {_kind(row.point) for row in tested}:
        own = [row for row in fitted if _kind(row.point) == kind] or fitted
        lines[kind] = nnls(np.array([_terms(row) for row in own]), np.ones(len(own)))[0]
    return [float(lines[_kind(row.point)] @ _terms(row)) - 1 for row in tested]


def _kind(point: Point) -> tuple[str, bool]:
    return point.op, point.nodes > 1


def _terms(row: Measurement) -> tuple[float, float]:
    bus_megabytes = row.point.size_bytes * bus_factor(row.point.op, row.point.ranks) / 1e6
    return 1 / row.time_us, bus_megabytes / row.time_us
